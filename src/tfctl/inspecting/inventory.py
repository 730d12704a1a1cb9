"""`inspect --recursive`: every model, checkpoint and file of records under a folder, and whether it is sound."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from tfctl.checkpoints.index import open_checkpoint
from tfctl.checkpoints.locating import is_v1_file
from tfctl.checkpoints.values import verify
from tfctl.files import formats, tfrecord
from tfctl.files.inputs import note_read, reading
from tfctl.findings import Finding, TfctlError, as_warnings, bad_file, error, has_error
from tfctl.graphs.analysis.checking.declared_sizes import check_counts
from tfctl.graphs.analysis.checking.diagnosis import attempt_import
from tfctl.graphs.analysis.checking.faults import Subject
from tfctl.graphs.formats.companions import incomplete_parts, own_checkpoint
from tfctl.graphs.formats.opening import SAVED_MODEL_NAMES, open_model
from tfctl.inspecting.keras_file import inspect_keras
from tfctl.inspecting.tflite_file import inspect_tflite
from tfctl.inspecting.warm_up import unreadable_warm_up
from tfctl.notation import count, listing
from tfctl.process.isolation import isolated
from tfctl.records.options import RecordOptions
from tfctl.records.sources.table import open_source
from tfctl.runtime import activity, wheel

#: What a file claims to be by its name, so that one which is too broken to be recognised is listed too.
_BY_NAME = {
    r"\.(h5|hdf5|keras)$": formats.KERAS,
    r"\.tflite$": formats.TFLITE,
    r"\.(pb|pbtxt|meta)(\.gz)?$": "graphdef",
    r"\.(tfrecords?|tfrec|record)(-\d+-of-\d+)?(\.gz)?$": "tfrecord",
    r"\.[ct]sv(\.gz)?$": "csv",
    r"\.parquet$": "parquet",
    r"\.npz$": "npz",
    r"(\.npy|-ubyte(\.gz)?)$": "fixed-length",
}
_CHECKPOINT_PART = re.compile(r"(.+)\.(index|data-\d{5}-of-\d{5})")
_MODEL_FILES = (*SAVED_MODEL_NAMES, "fingerprint.pb", "keras_metadata.pb")
_DAMAGE = ("truncated", "corrupt", "empty-file", "lfs-pointer", "unreadable", "not-found")
_CPU_SECONDS = 600


@dataclass(frozen=True)
class Found:
    path: str
    kind: str
    written_by: str = ""
    ok: bool = True
    findings: tuple[Finding, ...] = ()


@dataclass(frozen=True)
class Inventory:
    files: list[Found]
    #: How many files are of no kind that tfctl reads by itself.
    other_files: int
    findings: list[Finding]


def _keras(path: str) -> Found:
    report = inspect_keras(path)
    kind = formats.KERAS if report.model_class else "keras_weights"
    return Found(path, kind, report.keras_version and f"Keras {report.keras_version}", findings=tuple(report.findings))


def _tflite(path: str) -> Found:
    report = inspect_tflite(path)
    return Found(path, formats.TFLITE, report.written_by, findings=tuple(report.findings))


def _graph(path: str) -> Found:
    model = open_model(path)
    check_counts(model.index, model.label)
    attempt = attempt_import(Subject(model.index, model.label), model.serialized())
    faults = [each.at("error") for each in incomplete_parts(model)]
    if model.format == "saved_model" and not faults and (checkpoint := own_checkpoint(model)):
        faults += verify(checkpoint)
    findings = attempt.findings if attempt.results is None else as_warnings(attempt.findings)
    version = model.meta.meta_info_def.tensorflow_version if model.meta else ""
    written_by = f"TensorFlow {version}" if version else f"producer {model.graph_def.versions.producer}"
    return Found(path, model.format, written_by, findings=(*faults, *findings, *unreadable_warm_up(model)))


def _checkpoint(path: str) -> Found:
    return Found(path, "checkpoint", findings=tuple(verify(open_checkpoint(path))))


def _records(path: str) -> Found:
    with open_source([path], RecordOptions(), whole=True) as source:
        for _ in () if source.is_verified else source.blocks():
            pass
        kind = "events" if "tfevents" in os.path.basename(path) else source.summary().input_format
        return Found(path, kind, findings=tuple(source.findings()))


_READERS: dict[str, Callable[[str], Found]] = {
    formats.KERAS: _keras,
    formats.TFLITE: _tflite,
    "saved_model": _graph,
    "graphdef": _graph,
    "checkpoint": _checkpoint,
}


def _kind_of_file(path: str) -> str | None:
    named = next((kind for pattern, kind in _BY_NAME.items() if re.search(pattern, path, re.IGNORECASE)), None)
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return named if not os.path.exists(path) or os.path.isfile(path) else None  # a pipe would wait for ever
    with reading(path), open(path, "rb") as file:
        is_tfrecord = tfrecord.payload_length(file.read(tfrecord.HEADER_BYTES)) is not None
    by_content = formats.model_format(path) or ("tfrecord" if is_tfrecord else None)
    return by_content or named or ("checkpoint" if is_v1_file(path) else None)


def _candidates(folder: str, above: tuple[str, ...] = ()) -> Iterator[tuple[str, str | None]]:
    """Each path with its likely kind. What belongs to a model or a checkpoint is no entry of its own."""
    if (real := os.path.realpath(folder)) in above:  # a link may lead back
        return
    if formats.model_format(folder):
        yield folder, formats.KERAS
        return
    if above and not os.access(folder, os.R_OK | os.X_OK):
        yield folder, "saved_model"  # reading it says why it cannot be read
        return
    with reading(folder):
        names = [name for name in sorted(os.listdir(folder)) if not name.startswith(".")]
    if any(name in _MODEL_FILES for name in names):
        yield folder, "saved_model"
        parts = (*_MODEL_FILES, "variables", "assets", "assets.extra", "debug")
        names = [name for name in names if name not in parts]
    for name in names:
        path = os.path.normpath(os.path.join(folder, name))
        if os.path.isdir(path):
            yield from _candidates(path, (*above, real))
        elif (part := _CHECKPOINT_PART.fullmatch(path)) and (part[2] != "index" or _is_index(part[1], names)):
            yield part[1], "checkpoint"
        elif name != "checkpoint":
            yield path, _kind_of_file(path)


def _is_index(prefix: str, beside: list[str]) -> bool:
    """Many other programs give a file that suffix."""
    has_data = any(name.startswith(os.path.basename(prefix) + ".data-") for name in beside)
    return has_data or (os.path.isfile(prefix + ".index") and is_v1_file(prefix + ".index")) or "ckpt" in prefix


def _examined(path: str, kind: str) -> Found | None:
    """None for a sound file of another kind, such as a label map in a .pbtxt file, or arrays that are no records."""
    activity.announce(f"reading {path}")
    try:
        found = isolated(partial(_READERS.get(kind, _records), path), path, _CPU_SECONDS)
    except TfctlError as failure:
        code, is_hdf5 = failure.findings[0].code, kind == formats.KERAS and formats.model_format(path)
        is_foreign = code == "wrong-format" and (is_hdf5 or path.endswith(".pbtxt"))
        if is_foreign or (path.endswith((".npy", ".npz")) and code not in _DAMAGE):
            return None
        found = Found(path, kind, findings=failure.findings)
    return replace(found, ok=not has_error(found.findings))


def take_inventory(folder: str) -> Inventory:
    if os.path.isfile(folder):
        raise bad_file("wrong-format", f"--recursive takes a folder, and {folder} is a file", "Leave it out.", folder)
    note_read(folder)
    candidates = dict(_candidates(folder))
    if set(candidates.values()) - {formats.KERAS, formats.TFLITE, None}:
        wheel.library()  # once, and not in each fork
    files = [found for path, kind in candidates.items() if kind and (found := _examined(path, kind))]
    if not files:
        raise bad_file("no-data", f"{folder} holds no model, checkpoint or file of records", "", folder)
    broken = [each.path for each in files if not each.ok]
    message = f"{len(broken):,} of {count(len(files), 'file')} cannot be used: {listing(broken)}"
    findings = [error("corrupt", message, "", broken[0])] if broken else []
    return Inventory(files, len(candidates) - len(files), findings)
