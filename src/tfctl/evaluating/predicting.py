"""Running a model over some records, on one device or on several, with each batch's results handed on in order."""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from tfctl.buffers.spec import BufferSpec
from tfctl.evaluating.matching import JOINED, Matched, match_inputs
from tfctl.execution.options import DataOptions, ModelOptions
from tfctl.execution.resolving import Resolved, resolve
from tfctl.files.npy import Array, storable
from tfctl.findings import Exit, Finding, TfctlError, error, usage
from tfctl.graphs.formats.model import Model
from tfctl.graphs.loading import needs_graph
from tfctl.notation import MIB
from tfctl.process.context import Context
from tfctl.records.layout import Field
from tfctl.records.sources.source import Source
from tfctl.runtime.devices import LOCAL_CPU, Place
from tfctl.staging.assembling import scorer_for, with_model, with_steps
from tfctl.staging.drivers.threads import run_all
from tfctl.staging.graph import PipelineGraph
from tfctl.staging.items.batches import Batches
from tfctl.staging.items.passes import Passes
from tfctl.staging.items.salvaging import only_sound
from tfctl.staging.items.source import Item, with_items
from tfctl.staging.meter import Meter
from tfctl.staging.options import StagedModel, Workers
from tfctl.staging.run_once import run_once
from tfctl.staging.setup import Area, StageSetup
from tfctl.staging.splice import Splice

if TYPE_CHECKING:
    from tfctl.execution.lite_runner import LiteRunner

#: Of a batch, as float32 inputs.
_BATCH_BYTES, _MOST_RECORDS, _MOST_THREADS = 8 * MIB, 256, 8
_ABOUT_A_RECORD = ("bad-record", "feature-mismatch", "dtype-mismatch")
#: Gets a batch, with the model's outputs and then its labels.
Receive = Callable[[Item, list[Array]], None]


@dataclass(frozen=True, kw_only=True)
class Task:
    request: ModelOptions
    data: DataOptions
    places: Sequence[Place]
    #: The field that is fetched with the outputs. An output is then chosen for the score.
    label: str | None = None
    #: The field that no input may take.
    hidden: Field | None = None
    salvages: bool = False


def _fixed_batch(matched: Matched) -> int | None:
    return min(filter(None, (spec.shape[0] for spec in matched.inputs if spec.shape and spec.shape[1:])), default=None)


def _batch_size(matched: Matched) -> int:
    record = sum(4 * math.prod(size or 64 for size in (spec.shape or ())[1:]) for spec in matched.inputs)
    return _fixed_batch(matched) or max(1, min(_MOST_RECORDS, _BATCH_BYTES // max(1, record)))


class Predictor:
    def __init__(self, model: Model, source: Source, task: Task, context: Context) -> None:
        if random := [step.text for step in task.data.steps if step.is_random]:
            raise usage(f"--map {random[0]} is random, and a score must not be", "Leave it out, or use crop.", "--map")
        self._model, self._task, self._context = model, task, context
        self.matched = matched = match_inputs(
            model, task.request, source, [task.label, task.hidden.name if task.hidden else None]
        )
        wanted = {value.text.partition(".")[2] for _, value in matched.feeds} | {
            task.label or "",
            *["path"] * source.is_folder,
        }
        self._source = matched.source if "" in wanted - {task.label or ""} else matched.source.with_only(wanted)
        size = task.data.batch_size or _batch_size(matched)
        try:
            self._assemble(size)
        except TfctlError as failure:
            if task.data.batch_size or size == 1 or failure.findings[0].code != "shape-mismatch":
                raise
            self._assemble(1)  # the input may have no batch axis

    def _assemble(self, batch_size: int) -> None:
        request, data = self._task.request, self._task.data
        self.batches = Batches(self._source, batch_size, Passes())
        given = {name: getattr(request, name) for name in ("checkpoint", "signature", "init", "deny_ops", "fetches")}
        asked = StagedModel(
            **given,
            feeds=self.matched.feeds,
            normalization=data.normalization,
            channels_last=data.channels_last,
            cast=data.cast,
        )
        resolved = resolve(self._model, asked)
        #: Of the outputs.
        self.names = resolved.labels
        self.new_scorer = (
            scorer_for(resolved.model, resolved.tensors, bool(asked.fetches)) if self._task.label else None
        )
        self._lite = self._lite_runner(resolved) if self._model.lite else None
        if self._lite:  # the pipeline ends at the model's inputs
            asked = replace(asked, fetches=list(map(str, self._lite.inputs)))
        threads = max(1, min(_MOST_THREADS, (os.cpu_count() or 1) // len(self._task.places)))
        self._setups = []
        for place in self._task.places:
            area = Area(BufferSpec(capacity=2 * threads), place)
            setup = StageSetup(areas=[area], source=self.batches, workers=Workers(consumers=threads), place=place)
            setup = with_model(
                setup, self._model, asked, self._task.label or "", self.batches.likely_feed, self._context
            )
            setup = with_steps(setup, self.batches, data.steps, False, self._context)
            if setup.source.stages:
                setup = replace(setup, workers=replace(setup.workers, producers=threads))
            self._setups.append(setup)
        self.setup = self._setups[0]
        PipelineGraph(self.setup)  # it refuses records that do not fit

    def _lite_runner(self, resolved: Resolved) -> LiteRunner:
        from tfctl.execution.lite_runner import outline_runner

        is_on_cpu = [(each.device, each.target) for each in self._task.places] == [(LOCAL_CPU.device, "")]
        if not is_on_cpu or resolved.checkpoint or resolved.init or self._task.request.deny_ops:
            raise needs_graph(self._model.label, "each of --device, --target, --checkpoint, --init and --deny-op")
        return outline_runner(self._model, list(resolved.feeds), [ref for ref, _ in resolved.tensors])

    @property
    def splice(self) -> Splice:
        assert self.setup.splice
        return self.setup.splice

    def _gap(self, items: Sequence[Item]) -> TfctlError | None:
        """A table's empty cell is a NaN, which most models would turn into an answer like any other."""
        fields = [self.batches.fields.get(name) for name in (*self.matched.used, self._task.label or "")]
        for field in (each for each in fields if each and each in self._source.added and "float" in each.dtype):
            for item in items:
                if (gaps := np.isnan(storable(self.batches.column(item, field.name)))).any():
                    what = "a cell" if field.name == JOINED else f"'{field.name}'"
                    place, path = self.batches.name_record(item, int(gaps.nonzero()[0][0]))
                    return TfctlError(
                        Exit.BAD_FILE, error("bad-record", f"{place}: {what} is missing or NaN", "", path)
                    )
        return None

    def _items(self) -> Iterator[Item]:
        source, splice = self.setup.source, self.splice
        if self._task.salvages:
            misfit = partial(source.misfit, parts=splice.parsed_from, casts=splice.casts)
            source = only_sound(source, lambda items: self._gap(items) or misfit(items), self._context.findings)
        for item in source.items():
            if failure := self._gap([item]):
                raise failure
            yield item

    @property
    def _fixed_rows(self) -> int:
        """0 unless the model takes only whole batches."""
        return size if (size := self.batches.batch_size) == _fixed_batch(self.matched) else 0

    def _filled_up(self, item: Item) -> Item:
        """A short batch repeats its last record, whose further results are dropped."""
        records = len(item.numbers)
        return item.part([min(n, records - 1) for n in range(self._fixed_rows)]) if records < self._fixed_rows else item

    def run(self, receive: Receive) -> tuple[float, list[Finding]]:
        """The seconds without the set-up. One thread at a time calls `receive`."""
        items, reading, receiving = self._items(), threading.Lock(), threading.Lock()
        done: dict[int, tuple[Item, list[Array]]] = {}
        meters, findings, begun, received = [Meter() for _ in self._setups], list(self.matched.findings), 0, 0

        def run_on(setup: StageSetup, meter: Meter) -> None:
            own: dict[int, Item] = {}

            def share() -> Iterator[Item]:
                nonlocal begun
                for key in range(2**62):
                    with reading:
                        if (item := next(items, None)) is None:
                            return
                        own[key], begun = item, begun + 1
                    yield self._filled_up(item)

            def deliver(key: int, arrays: list[Array]) -> None:
                nonlocal received
                if lite := self._lite:
                    arrays = [*lite.run(dict(zip(lite.inputs, arrays, strict=False))), *arrays[len(lite.inputs) :]]
                with receiving:
                    item = own.pop(key)
                    records, rows = len(item.numbers), self._fixed_rows
                    done[item.key] = item, [each[:records] if each.shape[:1] == (rows,) else each for each in arrays]
                    while received in done:
                        receive(*done.pop(received))
                        received += 1

            report = run_once(replace(setup, source=with_items(setup.source, share)), meter, deliver)
            findings.extend(report.findings)

        try:
            run_all([partial(run_on, *each) for each in zip(self._setups, meters, strict=True)])
        except TfctlError as failure:
            first = failure.findings[0]
            if first.code not in _ABOUT_A_RECORD or failure.status == Exit.USAGE or self._task.salvages:
                raise
            advice = "To go on without such records, add: --salvage"
            raise TfctlError(Exit.BAD_FILE, first.with_hint([*first.hint_lines, advice])) from None
        assert begun == received, "a batch was lost"
        findings += self._lite.refuse_clipping() if self._lite else []
        return max(meter.seconds for meter in meters), findings
