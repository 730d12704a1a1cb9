"""Running a script on real areas, one op a step. A step that would block is explained, never sent."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace

from tfctl.buffers.area_model import AreaModel, charge
from tfctl.buffers.area_ops import AreaOps, device_of_area
from tfctl.buffers.spec import BufferSpec
from tfctl.files.npy import Array
from tfctl.files.suffixes import GRAPH
from tfctl.findings import Exit, Finding, TfctlError, error, note, usage, warning
from tfctl.graphs.formats.write_graph_def import save_graph
from tfctl.notation import GIB, count, listing, show_size
from tfctl.process.context import Context
from tfctl.runtime.builder import Builder
from tfctl.runtime.capi import Code, TensorFlowError
from tfctl.runtime.devices import Place, resolve
from tfctl.runtime.graph import Graph
from tfctl.runtime.session import Session
from tfctl.runtime.tensor_report import SHOWN_VALUES
from tfctl.staging.guard import Guard, borrowed
from tfctl.staging.options import StageOptions
from tfctl.staging.scripts.parser import Script, ScriptStep, read_script
from tfctl.staging.scripts.results import MAX_LISTED_ELEMENTS, ScriptReport, StepResult, ValueLister
from tfctl.staging.scripts.simulation import empty_models, explain_hang, play, waits_for

MAX_HELD_BYTES = 4 * GIB


class AreaNodes:
    """Those ops on one area that its steps use."""

    def __init__(self, ops: AreaOps, steps: Sequence[ScriptStep], key: str, values: Sequence[str]) -> None:
        self.guard = Guard(steps[-1].area, ops)
        #: By the op, and the tensors that it takes. A pop's first tensor is the key.
        self.fetches: dict[tuple[str, tuple[int, ...]], list[str]] = {}
        for op, only in sorted({(step.op, step.only) for step in steps}):
            if op == "pop":
                pop = ops.pop(only)
                self.fetches[op, only] = [pop, *ops.outputs(pop, 1, only)]
            elif op in ("get", "peek"):
                self.fetches[op, only] = ops.outputs((ops.get if op == "get" else ops.peek)(key, only), 0, only)
        #: By the numbers of the tensors that they put.
        self.puts: dict[tuple[int, ...], str] = {}
        for step in steps:
            numbers = tuple(step.sizes)
            if step.op == "put" and numbers not in self.puts:
                self.puts[numbers] = ops.put(key, [values[number] for number in numbers], numbers)


class ScriptGraph:
    def __init__(self, script: Script, device: str) -> None:
        builder = Builder(device=device)
        self.graph_def = builder.graph_def
        self.key = builder.placeholder("key", "int64", ())
        self.values = [
            builder.placeholder(f"value_{number}", tensor.dtype, tensor.shape)
            for number, tensor in enumerate(script.tensors)
        ]
        steps_by_area: dict[BufferSpec, list[ScriptStep]] = {}
        for step in script.steps:
            steps_by_area.setdefault(step.area.identity, []).append(step)
        #: By the area's identity.
        self.areas: dict[BufferSpec, AreaNodes] = {}
        for known_as, steps in steps_by_area.items():
            ops = AreaOps(builder, steps[-1].area, [tensor.dtype for tensor in script.tensors])
            self.areas[known_as] = AreaNodes(ops, steps, self.key, self.values)


def check_memory(script: Script) -> None:
    """A few short lines can ask for any amount, so play the script on the models alone first."""
    models = empty_models(script)
    held = 0
    for step in script.steps:
        model = models[step.area.identity]
        if waits_for(model, step):
            return
        before = model.true_bytes
        play(model, step)
        held += model.true_bytes - before
        if held > MAX_HELD_BYTES:
            message = (
                f"line {step.line}: the areas would hold {show_size(held)}; the limit is {show_size(MAX_HELD_BYTES)}"
            )
            raise usage(message, "Put smaller values, or take some before this line.", script.where(step), "too-large")


def _refusal(step: ScriptStep, problem: TensorFlowError, where: str) -> Finding:
    if problem.code == Code.RESOURCE_EXHAUSTED and "memory limit" in problem.text:
        limit = step.area.memory_limit
        message = (
            f"line {step.line}: the item takes {count(step.bytes, 'byte')}, more than the memory limit of {limit:,}"
        )
        return error("item-too-large", message, f"It needs at least --memory-limit {step.bytes}.", where)
    if gone := re.search(r"index '(\d+)' for key '(-?\d+)' has already been removed", problem.text):
        message = f"line {step.line}: tensor {gone[1]} of item {gone[2]} has been taken already"
        return replace(problem.findings[0], message=message, where=where).with_hint("Name the tensors that are left.")
    if "already initialized" in problem.text:
        message = f"line {step.line}: the incomplete item {step.key} already has one of these tensors"
        return error("duplicate-key", message, "Put each tensor once, and _ for the others.", where)
    return replace(problem.findings[0], message=f"line {step.line}: {problem}", where=where)


class _Interpreter:
    def __init__(self, script: Script, graph: ScriptGraph, session: Session, device: str) -> None:
        self._script, self._graph, self._session = script, graph, session
        self._models = empty_models(script)
        self._lister = ValueLister()
        #: Codes of the findings that are made only once.
        self._said: set[str] = set()
        self.report = ScriptReport(device=device, area=script.area, steps=[], findings=[])

    def run(self, step: ScriptStep) -> None:
        area = step.area.identity
        model, nodes = self._models[area], self._graph.areas[area]
        if wait := waits_for(model, step):
            hang = explain_hang(self._script, step, wait, self._models)
            report = replace(self.report, needed_capacity=hang.needed_capacity)
            raise TfctlError(Exit.STUCK, *hang.findings, report=report)
        try:
            key, arrays = self._send(step, nodes)
        except TensorFlowError as problem:
            finding = _refusal(step, problem, self._script.where(step))
            raise TfctlError(problem.status, finding, report=self.report) from None
        was_dropped = play(model, step)
        size, incomplete = nodes.guard.counts(self._session)
        nodes.guard.expect(size, len(model.held))
        result = StepResult(
            line=step.line,
            op=step.op,
            key=key,
            values=[self._lister.listed(array) for array in arrays] or None,
            size=size,
            incomplete=incomplete,
            shared_name=step.area.shared_name,
            container=step.area.container,
        )
        self.report.steps.append(result)
        self._remark_on(step, model, was_dropped)

    def _send(self, step: ScriptStep, nodes: AreaNodes) -> tuple[int | None, Sequence[Array | None]]:
        """The key and the values that were put or taken."""
        if step.op == "put":
            return step.key, self._put(step, nodes)
        if step.op == "pop":
            key, *values = self._session.run(nodes.fetches[step.op, step.only])
            return int(key), self._in_their_places(step, values)
        if step.op in ("get", "peek"):
            values = self._session.run(nodes.fetches[step.op, step.only], {self._graph.key: step.key})
            return step.key, self._in_their_places(step, values)
        if step.op == "clear":
            self._session.run([], targets=[nodes.guard.clear])
        return None, []

    def _in_their_places(self, step: ScriptStep, values: Sequence[Array]) -> list[Array | None]:
        numbers = range(len(self._script.tensors))
        return list(map(dict(zip(step.only or numbers, values, strict=True)).get, numbers))

    def _put(self, step: ScriptStep, nodes: AreaNodes) -> list[Array | None]:
        arrays = [None if value is None else value.build() for value in step.values]
        feeds: dict[str, object] = {self._graph.key: step.key}
        for number in step.sizes:
            feeds[self._graph.values[number]] = arrays[number]
        # The model can be wrong about a server's older area, or about a TensorFlow that counts bytes another way.
        unsure = self._session.target or step.area.memory_limit
        watched = nodes.guard.putting(self._session, charge(step.sizes)) if unsure else nullcontext()
        with watched:
            self._session.run([], feeds, [nodes.puts[tuple(step.sizes)]])
        return arrays

    def _say_once(self, finding: Finding) -> None:
        if finding.code not in self._said:
            self._said.add(finding.code)
            self.report.findings.append(finding)

    def _remark_on(self, step: ScriptStep, model: AreaModel, was_dropped: bool) -> None:
        where, limit = self._script.where(step), step.area.memory_limit
        if was_dropped:
            message = f"line {step.line}: the area already holds key {step.key}, so this value was dropped"
            hint = "TensorFlow keeps the first value and reports no error."
            self.report.findings.append(warning("duplicate-key", message, hint, where))
        if step.op == "put" and 0 < limit < model.true_bytes:
            message = f"line {step.line}: the area holds {model.true_bytes:,} bytes, over its limit of {limit:,}"
            hint = f"In TensorFlow {listing(model.miscounts)}."
            self._say_once(warning("memory-limit-miscount", message, hint, where))
        if self._lister.has_shortened:
            message = f"from line {step.line} on, a large value is listed as its first {SHOWN_VALUES} elements"
            hint = f"The area holds all of it, but a report lists at most {MAX_LISTED_ELEMENTS:,} elements."
            self._say_once(note("too-large", message, hint, where))


def run_script(script: Script, place: Place, *, shared: bool = False) -> ScriptReport:
    graph = ScriptGraph(script, place.device)
    guards = [nodes.guard for nodes in graph.areas.values()]
    config = place.config(private=not shared)
    with Session(Graph(graph.graph_def), config, place.target) as session, borrowed(session, guards):
        device = device_of_area(session, guards[0].size) or place.device
        interpreter = _Interpreter(script, graph, session, device)
        for step in script.steps:
            interpreter.run(step)
    return interpreter.report


def stage_script(path: str, options: StageOptions, context: Context, *, shared: bool) -> ScriptReport:
    script = read_script(path, options.area, options.tensors)
    context.files.reads([path, *script.files])
    check_memory(script)
    place = resolve(options.device, options.target)
    if graph_file := context.files.file(options.emit_graph, GRAPH, evidence=True):
        save_graph(ScriptGraph(script, place.portable).graph_def, graph_file)
    return run_script(script, place, shared=shared)
