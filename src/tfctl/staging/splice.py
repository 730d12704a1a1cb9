"""Putting a model behind the area, through the importer's input map."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from tfctl.findings import Exit, Finding, TfctlError, usage, warning
from tfctl.graphs.analysis.checks import Subject
from tfctl.graphs.analysis.diagnosis import attempt_import
from tfctl.graphs.analysis.shapes import describe
from tfctl.graphs.formats.model import Model
from tfctl.graphs.ir.index import GraphIndex
from tfctl.notation import compatible, show_shape
from tfctl.runtime import dtypes
from tfctl.runtime.builder import Builder, Type
from tfctl.runtime.capi import TensorFlowError
from tfctl.runtime.devices import Place
from tfctl.runtime.graph import Graph, ImportOptions, Ref, TensorSpec
from tfctl.runtime.session import Session
from tfctl.tasks.run import ModelRequest, parse_feeds, resolve

if TYPE_CHECKING:
    from tfctl.staging.supply import Supply

SCOPE = "model/"
_RECORD = re.compile(r"record(?:\.(.+))?")


def parse_normalize(text: str) -> tuple[float, float]:
    try:
        mean, std = map(float, text.split(","))
    except ValueError:
        raise usage(
            f"--normalize wants MEAN,STD, not '{text}'", "For bytes scaled to 0..1: --normalize 0,255", "--normalize"
        ) from None
    if not (math.isfinite(mean) and math.isfinite(std) and std):
        raise usage("--normalize needs finite numbers, and a STD other than 0", "", "--normalize")
    return mean, std


def _fit(record: Sequence[int], target: TensorSpec, batch: int) -> list[int]:
    """The shape that a batch of records takes for an input. `batch` is 0 for a generated item, which is not a batch."""
    size, wanted = math.prod(record), target.shape
    if wanted is None:
        return [-1] * bool(batch) + list(record)
    # The first axis is the batch, unless the input has none and the records come one at a time.
    for lead, rest in [([-1], wanted[1:])] * bool(batch and wanted) + [([], wanted)] * (batch <= 1):
        known, unknown = math.prod(dim for dim in rest if dim is not None), rest.count(None)
        for same in (list(record), [*record, 1], [1, *record]):
            if compatible(same, rest):
                return lead + same
        if known and (size == known if unknown == 0 else unknown == 1 and size % known == 0):
            return lead + [size // known if dim is None else dim for dim in rest]
    message = f"records of {size:,} values ({show_shape(record)}) do not fit the input {describe(target)}"
    hint = (
        "Check the layout. --field NAME:DTYPE:SHAPE gives the records a shape, and an input with no batch axis needs "
        "--batch-size 1."
    )
    raise usage(message, hint, target.name, "shape-mismatch")


@dataclass
class Splice:
    model: Model
    request: ModelRequest
    place: Place
    normalize: tuple[float, float] | None = None
    channels_last: bool = False
    findings: list[Finding] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._resolved = resolved = resolve(self.model, self.request)
        self._records = {
            ref: (spec, match[1] or "")
            for ref, (spec, text) in resolved.feeds.items()
            if (match := _RECORD.fullmatch(text))
        }
        self.runnable = resolved.prepare(self.model, self.place, self.request.checkpoint, sample_value="record")
        if not self._records:
            raise usage("no input of the model takes the items", "Add --feed NAME=record.", "--feed")
        if self.normalize and not any(dtypes.is_float(spec.dtype) for spec, _ in self._records.values()):
            raise usage("--normalize applies to float inputs, and the records feed none", "", "--normalize")
        self._values = parse_feeds({ref: feed for ref, feed in resolved.feeds.items() if ref not in self._records})
        self.labels, self._failure_hint = resolved.labels, ""

    def explain(self, problem: TensorFlowError) -> TfctlError:
        failure = self.runnable.explain(problem)
        return TfctlError(failure.status, *(replace(f, hint=f.hint or self._failure_hint) for f in failure.findings))

    def set_up(self, session: Session) -> None:
        self.runnable.set_up(session, scope=SCOPE)

    def _adapt(self, builder: Builder, part: TensorSpec, target: TensorSpec, batch: int) -> str:
        if ("string" in (part.dtype, target.dtype) and part.dtype != target.dtype) or target.dtype not in dtypes.PLAIN:
            raise usage(
                f"{part.dtype} records cannot feed {describe(target)}",
                "Feed a numeric tensor further on.",
                target.name,
                "dtype-mismatch",
            )
        tensor, shape = part.name, [dim or 1 for dim in part.shape or ()]
        planes = len(shape) == 3 and shape[0] in (3, 4)
        if self.channels_last and len(shape) == 3:
            tensor = builder.reshape("input/planes", tensor, part.dtype, [-1, *shape])
            order = builder.constant("input/order", [0, 2, 3, 1], "int32")
            tensor, shape = (
                builder.add("Transpose", "input/pixels", [tensor, order], T=Type(part.dtype)),
                [*shape[1:], shape[0]],
            )
        elif planes and shape[0] != shape[2] and target.shape and target.shape[1:] == (*shape[1:], shape[0]):
            message = (
                f"the records are {show_shape(shape)} and {describe(target)} has its channels last, so reshaping "
                "scrambles the pixels"
            )
            self.findings.append(warning("shape-mismatch", message, "Add --channels-last.", target.name))
        fitted = _fit(shape, target, batch)
        if fitted[:1] == [-1] and target.shape and target.shape[0] not in (None, batch):
            # Most such graphs take any batch, so this is only worth saying if the run fails.
            self._failure_hint = f"The input is {describe(target)}: try --batch-size {target.shape[0]}."
        tensor = builder.cast("input/cast", tensor, part.dtype, target.dtype)
        if self.normalize and dtypes.is_float(target.dtype):
            for op, name, value in zip(("Sub", "RealDiv"), ("mean", "std"), self.normalize, strict=True):
                tensor = builder.add(
                    op,
                    f"input/{op.lower()}",
                    [tensor, builder.constant(f"input/{name}", value, target.dtype)],
                    T=Type(target.dtype),
                )
        return builder.reshape("input/shaped", tensor, target.dtype, fitted)

    def build(self, builder: Builder, supply: Supply, taken: Sequence[str]) -> tuple[Graph, list[str]]:
        """The builder's graph with the model in it, and the tensors to fetch."""
        feeds = self._resolved.feeds
        sources = {
            ref: builder.constant("input/value", value, feeds[ref][0].dtype) for ref, value in self._values.items()
        }
        for ref, (target, part) in self._records.items():
            sources[ref] = self._adapt(builder, supply.add_part(builder, taken, part), target, supply.batch_size)
        runnable = self.runnable
        input_map = {runnable.feeds[ref]: Ref.parse(name) for ref, name in sources.items()}
        options = ImportOptions(SCOPE.rstrip("/"), input_map, runnable.fetches, default_device=builder.device)
        subject = Subject(
            GraphIndex(runnable.graph_def), {runnable.feeds[ref]: dtypes.code(feeds[ref][0].dtype) for ref in sources}
        )
        attempt = attempt_import(
            subject, runnable.graph_def.SerializeToString(), options, lambda: Graph(builder.graph_def), warn=False
        )
        if attempt.results is None:
            raise TfctlError(Exit.NO, *(replace(f, hint=self._failure_hint or f.hint) for f in attempt.findings))
        return attempt.graph, [str(ref) for ref in attempt.results.tensors]
