"""Batches of records after the steps of --map. An item holds the fields that are used, each as a tensor."""

from __future__ import annotations

import io
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from tfctl.buffers.spec import MAX_ITEM_BYTES, ItemTensor
from tfctl.execution.feeds.fitting import CHANNELS_FIRST, CHANNELS_LAST
from tfctl.execution.feeds.picture_layout import PictureLayout, layout_for
from tfctl.files.npy import Array
from tfctl.findings import Exit, Finding, TfctlError, error, usage
from tfctl.notation import listing, show_size
from tfctl.records.layout import Field
from tfctl.records.sources.datasets import Dataset
from tfctl.records.steps import mapping
from tfctl.records.steps.step import GRAPH, Step
from tfctl.runtime import dtypes
from tfctl.runtime.builder import Builder, Type
from tfctl.runtime.capi import TensorFlowError
from tfctl.runtime.graph import Graph, TensorSpec
from tfctl.runtime.session import Session
from tfctl.staging.items.batches import Batches
from tfctl.staging.items.source import Item

if TYPE_CHECKING:
    from tfctl.graphs.analysis.features import Feature

_ANY_PICTURE = PictureLayout(height=None, width=None, channels=3, axes="HWC")


@dataclass(frozen=True, kw_only=True)
class FieldSteps:
    """What is done to one field."""

    field: Field
    steps: Sequence[Step]
    seed: int = 0
    channels_last: bool = False
    #: The model's input that takes it.
    target: TensorSpec | None = None


def mapped_field(batches: Batches, fed: Sequence[str]) -> Field:
    """The field that the model takes, or else the one that holds pictures. `fed` are the parts that it takes."""
    fields = list(dict.fromkeys(map(batches.field, fed))) or list(batches.fields.values())
    pictures = [each for each in fields if each.is_image or (each.is_numeric and mapping.is_picture(each.shape))]
    for candidates in (fields, pictures):
        if len(candidates) == 1:
            return candidates[0]
    message = f"--map needs one field to work on, and there are {listing(each.name for each in pictures or fields)}"
    hint = (
        "It takes the one that a model is fed, or else the one with pictures. --field NAME:DTYPE:SHAPE gives a shape."
    )
    raise usage(message, hint, "--map", "shape-mismatch")


class Mapped:
    def __init__(self, batches: Batches, how: FieldSteps, used: Sequence[str]) -> None:
        """`used` are the parts that an item must hold."""
        self._batches, self._how = batches, how
        self._fields = list(dict.fromkeys(map(batches.field, used)))
        self.keys, self.total, self.batch_size = batches.keys, batches.total, batches.batch_size
        self.repeatable, self.names = batches.repeatable, [field.name for field in self._fields]
        self.made_from_key: Sequence[ItemTensor] = ()
        self.stages: Mapping[str, str] = {}
        self._steps, self._decoding = self._with_decoding()
        self._alone = Builder()
        key = self._alone.placeholder("key", "int64", ())
        self._specs, fed = self._add_fields(self._alone, key, ())
        self._feeds = [key, *fed]
        try:
            self._graph = Graph(self._alone.graph_def)
        except TfctlError as failure:
            reason = failure.findings[0].message.partition(";")[0]
            raise usage(
                f"the steps do not work on '{how.field.name}': {reason}", "", "--map", "dtype-mismatch"
            ) from None
        self.dtypes = [spec.dtype for spec in self._specs]
        self._record_bytes = sum(
            math.prod(size or 1 for size in spec.shape or ()) * dtypes.size(spec.dtype)
            + (field.bytes if spec.dtype == "string" else 0)
            for spec, field in zip(self._specs, self._fields, strict=True)
        )
        self.largest_item, self.largest_is_exact = (
            batches.most_records * self._record_bytes,
            "string" not in self.dtypes,
        )
        if self.largest_item > MAX_ITEM_BYTES:
            message = f"a batch would take {show_size(self.largest_item)}; the limit is {show_size(MAX_ITEM_BYTES)}"
            raise usage(message, "", "--batch-size", "too-large")

    def _first_size(self) -> tuple[int, int]:
        from tfctl.execution.feeds.picture_files import open_picture

        name = self._how.field.name
        for _, *tensors in self._batches.parts():
            data = self._batches.decode([tensor[:1] for tensor in tensors])[self._batches.names.index(name)].item()
            if picture := open_picture(io.BytesIO(data or b""), f"the first '{name}'"):
                return picture.image.height, picture.image.width
            break
        return 1, 1

    def _with_decoding(self) -> tuple[list[Step], mapping.Decoding | None]:
        """As in `run`, picture files get the channels of the input, and its size unless a step gives them one."""
        how, steps = self._how, list(self._how.steps)
        taker = steps[0].graph.input if steps and steps[0].graph else None
        if not how.field.is_image or (taker and taker.dtype == "string"):
            return steps, None
        if how.target and how.target.dtype in ("bool", "uint16"):
            message = f"{how.target.name} takes {how.target.dtype}, and the pictures are decoded to 8 bits"
            raise usage(
                message, "Feed a tensor further on, or one picture at a time with run.", "--feed", "dtype-mismatch"
            )
        layout = (layout_for(how.target.shape, _ANY_PICTURE) if how.target else None) or _ANY_PICTURE
        first = (layout_for(taker.shape, _ANY_PICTURE) if taker else None) or layout
        decoding = mapping.Decoding(first.channels if first.channels in (1, 4) else 3)
        if any(step.sets_size for step in steps):
            return steps, decoding
        if layout.height and layout.width:
            return [
                *steps,
                Step(f"resize:{layout.height}x{layout.width}", "resize", (layout.height, layout.width)),
            ], decoding
        return steps, replace(decoding, size=self._first_size())

    def _add_steps(self, builder: Builder, key: str, batch: TensorSpec) -> TensorSpec:
        how, steps = self._how, mapping.Mapping(builder, key, self._how.seed)
        is_planar, target = mapping.has_channels_first(batch.shape or ()) and not how.channels_last, how.target
        if how.channels_last and len(batch.shape or ()) == 3:
            batch = mapping.add_transpose(builder, batch, CHANNELS_LAST)
        result = steps.add(batch, self._steps, self._decoding, is_planar=is_planar)
        steps.library.add_to(builder.graph_def)
        self.stages = steps.stages
        if steps.has_turned and len(result.shape or ()) == 3 and target and len(target.shape or ()) < 3:
            result = mapping.add_transpose(builder, result, CHANNELS_FIRST)  # the input does not ask for the move
        return self._as_integers(builder, result, target) if target and not dtypes.is_float(target.dtype) else result

    def _as_integers(self, builder: Builder, batch: TensorSpec, target: TensorSpec) -> TensorSpec:
        """As in `run`: resized pixels are rounded, and picture files go from -128 to 127 for an input of int8."""
        kinds = [step.kind for step in self._steps]
        if GRAPH in kinds:
            return batch
        if "standardize" in kinds:
            raise self._steps[kinds.index("standardize")].misfit(
                f"it gives fractions, and {target.name} takes {target.dtype}"
            )
        if "resize" in kinds and dtypes.is_float(batch.dtype):
            batch = replace(batch, name=builder.op("Round", batch.name, T=Type(batch.dtype)))
        if self._decoding and target.dtype == "int8":
            values = builder.cast(batch.name, "float32", source=batch.dtype)
            return TensorSpec(
                builder.op("Sub", values, builder.constant(128, "float32"), T=Type("float32")), "float32", batch.shape
            )
        return batch

    def _add_fields(self, builder: Builder, key: str, read: Sequence[str]) -> tuple[list[TensorSpec], list[str]]:
        rows, fed = self._batches.add_values(builder, key, read)
        specs = []
        for field in self._fields:
            column = self._batches.add_part(builder, rows, field.name if field.name in self._batches.fields else "")
            shape = [size or 1 for size in column.shape or ()]
            batch = replace(
                column, name=builder.reshape(column.name, [-1, *shape], dtype=column.dtype, name="field/rows")
            )
            specs.append(self._add_steps(builder, key, batch) if field == self._how.field else batch)
        return specs, fed

    @property
    def findings(self) -> Sequence[Finding]:
        return self._batches.findings

    def items(self) -> Iterator[Item]:
        return (replace(item, bytes=len(item.numbers) * self._record_bytes) for item in self._batches.items())

    def add_dataset(self, builder: Builder) -> Dataset:
        return self._batches.add_dataset(builder)

    def add_values(self, builder: Builder, key: str, read: Sequence[str]) -> tuple[list[str], list[str]]:
        specs, fed = self._add_fields(builder, key, read)
        return [spec.name for spec in specs], fed

    def add_part(self, builder: Builder, taken: Sequence[str], part: str) -> TensorSpec:
        number = self._fields.index(self._batches.field(part))
        return replace(self._specs[number], name=taken[number])

    def decode(self, taken: Sequence[Array]) -> list[Array]:
        return list(taken)

    def _fails(self, session: Session, key: int, tensors: Sequence[Array]) -> TensorFlowError | None:
        try:
            session.run([spec.name for spec in self._specs], dict(zip(self._feeds, [key, *tensors], strict=True)))
        except TensorFlowError as problem:
            return problem
        return None

    def misfit(
        self, items: Sequence[Item], parts: Mapping[str, Sequence[Feature]], casts: Sequence[tuple[str, TensorSpec]]
    ) -> TfctlError | None:
        others = [(part, target) for part, target in casts if self._batches.field(part) != self._how.field]
        read = {name: () for name in self.names if name in self._batches.fields}
        if failure := self._batches.misfit(items, {**read, **parts}, others):
            return failure
        with Session(self._graph) as session:
            for item in (item for item in items if self._fails(session, item.key, item.feeds)):
                for position in range(len(item.numbers)):
                    if problem := self._fails(
                        session, item.key, [each[position : position + 1] for each in item.feeds]
                    ):
                        record, path = self._batches.name_record(item, position)
                        hint = (
                            "Pictures of several sizes need --map resize:HxW." if "EnsureShape" in problem.text else ""
                        )
                        message = f"{record}: '{self._how.field.name}' cannot be used: {problem.summary}"
                        return TfctlError(Exit.FAILED, error("bad-record", message, hint, path))
        return None
