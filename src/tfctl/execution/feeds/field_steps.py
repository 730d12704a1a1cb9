"""The steps of --map on one field, on its way to an input: with picture files decoded for it, as `run` decodes them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tfctl.execution.feeds.fitting import CHANNELS_FIRST, CHANNELS_LAST
from tfctl.execution.feeds.picture_layout import PictureLayout, layout_for
from tfctl.findings import usage
from tfctl.records.steps import mapping
from tfctl.records.steps.step import GRAPH, Step
from tfctl.runtime import dtypes, protos
from tfctl.runtime.builder import Builder, Type
from tfctl.runtime.graph import TensorSpec

_ANY_PICTURE = PictureLayout(height=None, width=None, channels=3, axes="HWC")


@dataclass(frozen=True, kw_only=True)
class FieldSteps:
    steps: Sequence[Step]
    #: Whether the field holds picture files, and what they must measure if nothing else says.
    has_files: bool
    usual_size: Callable[[], tuple[int, int] | None] = lambda: None
    seed: int = 0
    channels_last: bool = False
    #: The model's input that takes it.
    target: TensorSpec | None = None

    @cached_property
    def _with_decoding(self) -> tuple[list[Step], mapping.Decoding | None]:
        """Picture files get the channels of the input, and its size unless a step gives them one."""
        steps, target = list(self.steps), self.target
        taker = steps[0].graph.input if steps and steps[0].graph else None
        if not self.has_files or (taker and taker.dtype == "string"):
            return steps, None
        if target and target.dtype in ("bool", "uint16"):
            message = f"{target.name} takes {target.dtype}, and the pictures are decoded to 8 bits"
            raise usage(
                message, "Feed a tensor further on, or one picture at a time with run.", "--feed", "dtype-mismatch"
            )
        layout = (layout_for(target.shape, _ANY_PICTURE) if target else None) or _ANY_PICTURE
        first = (layout_for(taker.shape, _ANY_PICTURE) if taker else None) or layout
        decoding = mapping.Decoding(first.channels if first.channels in (1, 4) else 3)
        if any(step.sets_size for step in steps):
            return steps, decoding
        if layout.height and layout.width:
            size = layout.height, layout.width
            return [*steps, Step(f"resize:{layout.height}x{layout.width}", "resize", size)], decoding
        return steps, replace(decoding, size=self.usual_size())

    def _as_integers(self, builder: Builder, batch: TensorSpec, target: TensorSpec) -> TensorSpec:
        """Resized pixels are rounded, and picture files go from -128 to 127 for an input of int8."""
        steps, decoding = self._with_decoding
        kinds = [step.kind for step in steps]
        if GRAPH in kinds:
            return batch
        if "standardize" in kinds:
            raise steps[kinds.index("standardize")].misfit(
                f"it gives fractions, and {target.name} takes {target.dtype}"
            )
        if "resize" in kinds and dtypes.is_float(batch.dtype):
            batch = replace(batch, name=builder.op("Round", batch.name, T=Type(batch.dtype)))
        if decoding and target.dtype == "int8":
            values, middle = builder.cast(batch.name, "float32", source=batch.dtype), builder.constant(128, "float32")
            return TensorSpec(builder.op("Sub", values, middle, T=Type("float32")), "float32", batch.shape)
        return batch

    def add(
        self, builder: Builder, graph_def: protos.GraphDef, key: str, batch: TensorSpec
    ) -> tuple[TensorSpec, dict[str, str]]:
        """The result, and its stages by their name scopes. `graph_def` gets the functions."""
        steps, target = (
            mapping.Mapping(builder, key, self.seed, f"tfctl_{len(graph_def.library.function)}_"),
            self.target,
        )
        is_planar = mapping.has_channels_first(batch.shape or ()) and not self.channels_last
        if self.channels_last and len(batch.shape or ()) == 3:
            batch = mapping.add_transpose(builder, batch, CHANNELS_LAST)
        result = steps.add(batch, *self._with_decoding, is_planar=is_planar)
        steps.library.add_to(graph_def)
        if steps.has_turned and len(result.shape or ()) == 3 and target and len(target.shape or ()) < 3:
            result = mapping.add_transpose(builder, result, CHANNELS_FIRST)  # the input does not ask for the move
        if target and not dtypes.is_float(target.dtype):
            result = self._as_integers(builder, result, target)
        return result, steps.stages
