"""After a pipeline has failed: the file and the record that it failed on, and what is wrong with them."""

from __future__ import annotations

import math
import os
import re
import time
from collections.abc import Collection, Iterator, Sequence

from tfctl.execution.feeds.examples import first_misfit
from tfctl.files.inputs import label
from tfctl.findings import Finding, TfctlError, error
from tfctl.graphs.analysis.datasets import Datasets
from tfctl.graphs.analysis.features import Feature, parsed_features
from tfctl.graphs.analysis.file_lists import FileList, file_lists
from tfctl.graphs.analysis.strings import PickedStrings, Place, places_run_by
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.attributes import attribute, text_attribute
from tfctl.graphs.ir.index import GraphIndex
from tfctl.notation import count, listing, show_shape
from tfctl.pipelines.files import paths_of
from tfctl.records.checking.pictures import PictureCheck
from tfctl.records.options import RecordOptions
from tfctl.records.sources.table import open_source
from tfctl.runtime import activity, constants, dtypes, protos
from tfctl.runtime.example_messages import record_class

_MOST_SECONDS = 30
#: What TensorFlow's message has if a record is at fault, for each kind of fault.
_PICTURE, _PARSING, _RAW = r"(?i)jpe?g|png|image|gif|bmp", r"Feature:|Key:|(?i:pars)", r"DecodeRaw|shape"
_USUAL_DTYPES = ("uint8", "float16", "float32", "float64")


def all_empty(paths: Sequence[str]) -> Finding | None:
    if paths and all(os.path.isfile(path) and not os.path.getsize(path) for path in paths):
        return error(
            "empty-file", f"{listing(map(label, paths), 3)} {'is' if len(paths) == 1 else 'are'} empty", "", paths[0]
        )
    return None


def _raw_fault(data: bytes, dtype: str, shape: Sequence[int] | None) -> tuple[str, str] | None:
    """What is wrong with bytes for `decode_raw` and a reshape, and the cure."""
    values, size = math.prod(shape or [0]), dtypes.size(dtype)
    if len(data) == values * size or (values <= 0 and not len(data) % (size * max(1, -values))):
        return None
    tensor = protos.parse(protos.TensorProto, data)
    if tensor and tensor.tensor_content and dtypes.name(tensor.dtype) in dtypes.PLAIN:
        held, held_shape = dtypes.name(tensor.dtype), show_shape(constants.read_shape(tensor.tensor_shape))
        return (
            f"is a serialized {held} tensor of {held_shape}, not raw bytes",
            f"Read it with tf.io.parse_tensor(..., tf.{held}).",
        )
    wanted = f"{values:,} {dtype} values" if values > 0 else f"whole rows of {dtype}"
    fitting = [each for each in _USUAL_DTYPES if len(data) == values * dtypes.size(each)]
    hint = f"That is {values:,} {fitting[0]} values: decode it as tf.{fitting[0]}." if fitting and values > 0 else ""
    return f"has {count(len(data), 'byte')}, which are not {wanted}", hint


class _Search:
    def __init__(self, index: GraphIndex, nodes: Collection[str], failure: str) -> None:
        self._index, self._nodes, self._failure = index, nodes, failure
        self._strings, self._until = PickedStrings(index, nodes), time.monotonic() + _MOST_SECONDS
        self._features = parsed_features(index, None, nodes)
        self._pictures = (
            PictureCheck() if re.search(_PICTURE, failure) and index.run_by(nodes, traits.PICTURE_DECODERS) else None
        )
        self._raw = dict(self._raw_features()) if re.search(_RAW, failure) else {}

    def _raw_features(self) -> Iterator[tuple[str, tuple[str, Sequence[int] | None]]]:
        for decoder in places_run_by(self._index, self._nodes, {"DecodeRaw"}):
            scope, way, shape = decoder.scope, self._strings.behind(decoder.inputs()), None
            for edge in scope.readers_of(decoder.ref):
                if scope.ops[edge.node] == "Reshape" and (given := scope.constant(scope.data_inputs(edge.node)[1])):
                    shape = constants.read_tensor(given).ravel().tolist()
            dtype = dtypes.name(attribute(decoder.node, "out_type").type)
            yield from ((feature.name, (dtype, shape)) for feature in self._features if feature.output in way)

    def _feature_fault(self, feature: Feature, values: Sequence[bytes]) -> tuple[str, str] | None:
        for data in values:
            if feature.is_picture and self._pictures and (fault := self._pictures.fault(data)):
                return fault, "Mend it, or drop such records with .ignore_errors()."
            if feature.name in self._raw and (raw := _raw_fault(data, *self._raw[feature.name])):
                return raw
        return None

    def _record_fault(self, data: bytes, record: str, path: str) -> Finding | None:
        if not self._features:
            fault = self._pictures.fault(data) if self._pictures else ""
            return error("bad-record", f"{record} {fault}", "", path) if fault else None
        parsed = protos.parse(record_class(), data)
        held = parsed.context.feature if parsed else {}
        misfit = first_misfit(self._features, [data]) if re.search(_PARSING, self._failure) else None
        # The pipeline may skip some records, so the fault has to be the one that TensorFlow tells of.
        is_missing = "could not be found" in self._failure
        if (
            misfit
            and misfit.message.endswith("is missing") == is_missing
            and (misfit.feature or "example input") in self._failure
        ):
            hint = f"Its features are {listing(sorted(held), 12)}." if held and misfit.feature not in held else ""
            return error(
                "feature-mismatch", f"{record}: {misfit.message.replace('the model', 'the parser')}", hint, path
            )
        for feature in self._features:
            if feature.name in held and (found := self._feature_fault(feature, held[feature.name].bytes_list.value)):
                return error("bad-record", f"{record}: the feature '{feature.name}' {found[0]}", found[1], path)
        return None

    def _wrong_compression(self, reader: Place, path: str, actual: str) -> Finding | None:
        if reader.op in traits.READS:
            said: list[str | None] = [text_attribute(reader.inputs()[0].node, "compression_type")]
        else:
            said = Datasets(self._index, self._nodes).text(reader, "compression_type")
        if None in said or actual in said:
            return None
        message = f"{label(path)} is {actual.lower() or 'not'} compressed, and is read as {said[0] or 'plain'}"
        return error("wrong-format", message, f'Give the reader compression_type="{actual}".', path)

    def _in_tfrecords(self, reader: Place, path: str) -> Iterator[Finding | None]:
        with open_source([path], RecordOptions()) as source:
            summary = source.summary()
            if summary.input_format == "tfrecord":
                yield self._wrong_compression(reader, path, summary.layout.encoding)
                for block in source.blocks():
                    for number, data in enumerate(block.rows, block.first):
                        yield self._record_fault(data, f"{label(path)}: record {number}", path)

    def _in_file(self, found: FileList, path: str) -> Iterator[Finding | None]:
        reader = found.reader
        op = reader.inputs()[0].op if reader.op in traits.READS else reader.op
        if op.startswith("TFRecord") and os.path.getsize(path):
            try:
                yield from self._in_tfrecords(reader, path)
            except TfctlError as damage:
                is_damage = damage.findings[0].code in ("corrupt", "truncated")
                yield (
                    damage.findings[0]
                    if is_damage
                    else error("corrupt", f"{label(path)} is not a TFRecord file", "", path)
                )
        elif op.startswith(("ReadFile", "WholeFile")) and self._pictures:
            with open(path, "rb") as file:
                if fault := self._pictures.fault(file.read()):
                    yield error(
                        "bad-record", f"{label(path)} {fault}", "Save it as a JPEG or a PNG, or leave it out.", path
                    )

    def first_fault(self) -> Finding | None:
        for found in file_lists(self._index, self._nodes):
            for path in filter(os.path.isfile, paths_of(found.names)):
                activity.announce(f"looking for the record that failed, in {path}")
                for finding in self._in_file(found, path):
                    if finding or time.monotonic() > self._until:
                        return finding
        return None


def find_bad_data(index: GraphIndex, nodes: Collection[str], failure: str) -> Finding | None:
    """`failure` is TensorFlow's message. Only faults of the kind that it tells of are looked for."""
    is_about_data = re.search(f"(?i:corrupt|truncated|inflate|record|header)|{_PARSING}|{_RAW}", failure)
    return _Search(index, nodes, failure).first_fault() if is_about_data or re.search(_PICTURE, failure) else None
