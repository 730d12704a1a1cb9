"""Putting steps in a row: decoding picture files, moving channels, and drawing the random numbers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tfctl.files.npy import Array
from tfctl.findings import usage
from tfctl.notation import compatible, show_shape
from tfctl.records.steps.functions import Library, count_rows, first_row
from tfctl.records.steps.pictures import add_picture_step
from tfctl.records.steps.step import Step
from tfctl.runtime import dtypes
from tfctl.runtime.builder import Builder, Dims, Type
from tfctl.runtime.graph import Graph, TensorSpec
from tfctl.runtime.session import Session

SCOPE = "map/"
_CHANNELS, _CHANNELS_LAST = range(1, 5), (1, 2, 0)
_INT, _LONG = Type("int32"), Type("int64")


@dataclass(frozen=True)
class Decoding:
    """For a field of picture files."""

    channels: int = 3
    #: What every picture must measure, if no step gives them one size.
    size: tuple[int, int] | None = None


def has_channels_first(shape: Sequence[int | None]) -> bool:
    """Three channels or one are likelier than two or four."""
    for usual in ((3, 1), (4, 2)):
        if len(shape) == 3 and (shape[2] in usual or shape[0] in usual):
            return shape[2] not in usual
    return False


def is_picture(shape: Sequence[int | None]) -> bool:
    return len(shape) == 2 or (len(shape) == 3 and (shape[2] in _CHANNELS or shape[0] in _CHANNELS))


def add_transpose(builder: Builder, batch: TensorSpec, order: Sequence[int]) -> TensorSpec:
    """`order` is that of a record's axes."""
    axes, shape = builder.constant([0, *(axis + 1 for axis in order)], "int32"), batch.shape or ()
    moved = builder.op("Transpose", batch.name, axes, T=Type(batch.dtype))
    return TensorSpec(moved, batch.dtype, tuple(shape[axis] for axis in order))


def _with_channel(builder: Builder, batch: TensorSpec) -> TensorSpec:
    expanded = builder.op("ExpandDims", batch.name, builder.constant(-1, "int32"), T=Type(batch.dtype))
    return TensorSpec(expanded, batch.dtype, (*(batch.shape or ()), 1))


def _add_picture_step(builder: Builder, batch: TensorSpec, step: Step, draws: str, is_planar: bool) -> TensorSpec:
    """The result has its channels last."""
    shape = batch.shape or ()
    if not (dtypes.is_float(batch.dtype) or "int" in batch.dtype) or not is_picture(shape):
        hint = "A picture has a height, a width and up to 4 channels. --field NAME:DTYPE:SHAPE gives a field its shape."
        raise step.misfit(f"it takes pictures, and a record is {batch.dtype} {show_shape(shape)}", hint)
    if len(shape) == 2:
        batch = _with_channel(builder, batch)
    if not is_planar:
        return add_picture_step(builder, batch, step, draws, is_planar=False)
    if step.kind.endswith("crop"):
        return add_transpose(builder, add_picture_step(builder, batch, step, draws, is_planar=True), _CHANNELS_LAST)
    return add_picture_step(builder, add_transpose(builder, batch, _CHANNELS_LAST), step, draws, is_planar=False)


class Mapping:
    """Adds steps to one graph. A record's draws depend only on the seed, its batch's `key` and its place there."""

    def __init__(self, builder: Builder, key: str, seed: int, prefix: str = "tfctl_") -> None:
        self._builder, self._key, self._seed = builder, key, seed
        self.library = Library(prefix)
        self._is_planar = False
        #: Whether a step has moved the channels from the first axis to the last.
        self.has_turned = False
        #: For each name scope that holds a stage, what a report calls it.
        self.stages: dict[str, str] = {}

    def _stage(self, word: str, title: str) -> Builder:
        scope = f"{SCOPE}{len(self.stages)}_{word.replace('-', '_').replace('@', 'graph')}/"
        self.stages[scope] = title
        return self._builder.within(scope)

    def _draws(self, builder: Builder, batch: TensorSpec, number: int) -> str:
        shape = builder.op("Pack", count_rows(builder, batch), builder.constant(2, "int32"), N=2, T=_INT)
        own = builder.constant((self._seed * 1009 + number) % 2**63, "int64")
        seed = builder.op("Pack", own, self._key, N=2, T=_LONG)
        limits = [builder.constant(limit, "int32") for limit in (0, 2**31 - 1)]
        return builder.op("StatelessRandomUniformInt", shape, seed, *limits, dtype=_INT, T=_INT, Tseed=_LONG)

    def _add_step(self, builder: Builder, batch: TensorSpec, step: Step, draws: str) -> TensorSpec:
        is_planar = self._is_planar
        if step.graph is None:
            self._is_planar, self.has_turned = False, self.has_turned or is_planar
            return _add_picture_step(builder, batch, step, draws, is_planar)
        shape, wanted = batch.shape or (), step.graph.input.shape
        if len(shape) == 2 and wanted == (None, None, None):
            hint = "Give its input 4 axes for a batch of pictures, or end it in 1 for one picture."
            raise step.misfit("its input, ?x?x?, could be one picture or a batch of grey ones", hint)
        if len(shape) == 2 and wanted and len(wanted) > 2 and not compatible(shape, wanted[1:]):
            batch = _with_channel(builder, batch)
        if is_planar and wanted and not compatible(shape, wanted[-3:]):
            batch, self.has_turned = add_transpose(builder, batch, _CHANNELS_LAST), True
        result = self.library.add_graph_step(builder, batch, step)
        self._is_planar = (
            is_planar and batch.shape == shape
            if result.shape == batch.shape
            else has_channels_first(result.shape or ())
        )
        return result

    def _decode(self, files: TensorSpec, decoding: Decoding, steps: Sequence[Step]) -> TensorSpec:
        """Pictures differ in size, so each is worked on alone until the last of these steps has given them one."""
        builder = self._stage("decode", ", ".join(["decode", *(step.text for step in steps)]))
        random = [number for number, step in enumerate(steps) if step.is_random]
        draws = [TensorSpec(self._draws(builder, files, number), "int32", (2,)) for number in random]

        def on_one(inner: Builder, arguments: list[str]) -> TensorSpec:
            shape = (*(decoding.size or (None, None)), decoding.channels)
            pixels = inner.op("DecodeImage", arguments[0], channels=decoding.channels, expand_animations=False)
            pixels = inner.apply("EnsureShape", pixels, shape=Dims(shape))
            rows = [inner.apply("ExpandDims", each, inner.constant(0, "int32")) for each in (pixels, *arguments[1:])]
            batch, drawn = TensorSpec(rows[0], "uint8", shape), dict(zip(random, rows[1:], strict=True))
            for number, step in enumerate(steps):
                batch = self._add_step(inner, batch, step, drawn.get(number, ""))
            return replace(batch, name=first_row(inner, batch))

        return self.library.for_each(builder, [files, *draws], on_one)

    def add(
        self, batch: TensorSpec, steps: Sequence[Step], decoding: Decoding | None = None, *, is_planar: bool
    ) -> TensorSpec:
        """The shapes are one record's, and the tensors have a batch axis before them. `is_planar`: channels first."""
        alone, self._is_planar = 0, is_planar
        if decoding:
            if not decoding.size:
                alone = next((number + 1 for number, step in enumerate(steps) if step.sets_size), len(steps))
            batch = self._decode(batch, decoding, steps[:alone])
        for number, step in enumerate(steps[alone:], alone):
            builder = self._stage(step.kind, step.text)
            batch = self._add_step(builder, batch, step, self._draws(builder, batch, number) if step.is_random else "")
        if None in (batch.shape or ()):
            message = f"after the steps a record is {show_shape(batch.shape)}, and a batch needs one shape"
            raise usage(message, "End them with resize:HxW or crop:HxW.", "--map", "shape-mismatch")
        return batch


def map_picture(pixels: Array, steps: Sequence[Step], seed: int) -> Array:
    """Of one float32 picture, height x width x channels."""
    builder = Builder()
    mapping, given = (
        Mapping(builder, builder.constant(0, "int64"), seed),
        builder.placeholder("pixels", "float32", None),
    )
    result = mapping.add(TensorSpec(given, "float32", pixels.shape), steps, is_planar=False)
    mapping.library.add_to(builder.graph_def)
    fetch = builder.cast(result.name, "float32", source=result.dtype)
    with Session(Graph(builder.graph_def)) as session:
        return np.asarray(session.run([fetch], {given: pixels[None]})[0][0])
