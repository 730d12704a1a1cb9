"""Running a script on real areas, one op a step. A step that would block is explained, never sent."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

from tfctl.findings import Exit, Finding, TfctlError, error, warning
from tfctl.notation import count, listing
from tfctl.runtime import protos
from tfctl.runtime.builder import Builder
from tfctl.runtime.capi import Code, TensorFlowError
from tfctl.runtime.devices import Place
from tfctl.runtime.graph import Graph
from tfctl.runtime.session import Call, Session, placed_on
from tfctl.runtime.tensor_report import to_lists
from tfctl.staging.area import Area, AreaOps
from tfctl.staging.deadlocks import show_keys
from tfctl.staging.guard import Guard, borrowed
from tfctl.staging.items import ItemTensor
from tfctl.staging.scripts.area_model import AreaModel, charge, sizes
from tfctl.staging.scripts.parser import Step


@dataclass(frozen=True)
class StepResult:
    line: int
    op: str
    key: int | None
    values: list[Any] | None
    size: int
    incomplete: int
    shared_name: str
    container: str


@dataclass(frozen=True)
class ScriptReport:
    device: str
    area: Area
    steps: list[StepResult]
    findings: list[Finding]
    needed_capacity: int | None = None


def _identity(area: Area) -> Area:
    return replace(area, container=area.container or "localhost")


class ScriptGraph:
    def __init__(self, steps: Sequence[Step], tensors: Sequence[ItemTensor], device: str) -> None:
        builder = Builder(device=device)
        self.key = builder.placeholder("key", "int64", ())
        self.values = [
            builder.placeholder(f"value_{n}", tensor.dtype, tensor.shape) for n, tensor in enumerate(tensors)
        ]
        self.guards: dict[Area, Guard] = {}
        self.fetches: dict[tuple[Area, str], list[str]] = {}
        self.puts: dict[tuple[Area, tuple[int, ...]], str] = {}
        for area in {_identity(step.area): step.area for step in steps}.values():
            ops, known_as = AreaOps(builder, area, [tensor.dtype for tensor in tensors]), _identity(area)
            self.guards[known_as] = Guard(area, ops)
            own = [step for step in steps if _identity(step.area) == known_as]
            for op in {step.op for step in own} & {"get", "peek", "pop"}:
                node = ops.pop() if op == "pop" else getattr(ops, op)(self.key)
                self.fetches[known_as, op] = [node, *ops.outputs(node, 1)] if op == "pop" else ops.outputs(node)
            for only in dict.fromkeys(tuple(sizes(step)) for step in own if step.op == "put"):
                self.puts[known_as, only] = ops.put(self.key, [self.values[n] for n in only], only)
        self.graph_def: protos.GraphDef = builder.graph_def


def _needed_capacity(steps: Sequence[Step], area: Area) -> int:
    model, needed = AreaModel(replace(area, capacity=0, memory_limit=0)), 1
    for step in (step for step in steps if _identity(step.area) == area):
        if step.op == "put" and len(sizes(step)) == len(step.values):
            needed = max(needed, len(model.held) + 1)
        model.apply(step)
    return needed


def _absent_key(step: Step, model: AreaModel, models: dict[Area, AreaModel]) -> tuple[str, str]:
    unfinished = [key for key in model.incomplete if step.key in (None, key)]
    elsewhere = [
        other.area
        for other in models.values()
        if other is not model and (step.key in other.held or (step.key is None and other.held))
    ]
    if unfinished:
        present = model.incomplete[unfinished[0]]
        return (
            f"key {unfinished[0]} is incomplete: it has only tensor {listing(sorted(present))}",
            "Put its other tensors first.",
        )
    holds = f"the area holds {show_keys(model.held)}" if model.held else "the area is empty"
    if elsewhere:
        return (
            holds,
            f"Area '{elsewhere[0].shared_name}' in container '{elsewhere[0].container}' has it; areas share nothing.",
        )
    return holds, f"Put {'an item' if step.key is None else f'key {step.key}'} before this line."


def _hang(
    step: Step, wait: str, models: dict[Area, AreaModel], steps: Sequence[Step], where: str
) -> tuple[list[Finding], int | None]:
    model = models[_identity(step.area)]
    area, needed, more = model.area, None, []
    who = f"deadlock at line {step.line}: {step.op} waits for"
    if wait == "key":
        state, hint = _absent_key(step, model, models)
        message = f"{who} {'an item' if step.key is None else f'key {step.key}'}, but {state}"
    elif wait == "capacity":
        needed = _needed_capacity(steps, area)
        message = (
            f"{who} room for key {step.key}, but the area is full ({len(model.held)} of {area.capacity}, "
            f"{show_keys(model.held)})"
        )
        hint = f"This script needs --capacity {needed}, or a get before this line."
    else:
        wanted = model.true_bytes + sum(sizes(step).values())
        message = (
            f"{who} memory for key {step.key}; the area holds {show_keys(model.held)}, {model.true_bytes:,} of "
            f"{area.memory_limit:,} bytes"
        )
        hint = f"This put needs --memory-limit {wanted}, or a get before this line."
        if wanted <= area.memory_limit:
            hint = "The item would fit. A clear resets TensorFlow's count."
            counted = model.counted - 2**64 * (model.counted >= 2**63)
            cause = (
                f"TensorFlow counts {counted:,} bytes where there are {model.true_bytes:,}: {listing(model.miscounts)}"
            )
            more = [
                error(
                    "memory-limit-miscount",
                    cause,
                    "Bound the area by capacity, or use one tensor an item, unique keys and no peek.",
                    where,
                )
            ]
    return [error("deadlock", message, hint, where), *more], needed


def _perform(step: Step, graph: ScriptGraph, session: Session) -> tuple[int | None, list[Any] | None]:
    area = _identity(step.area)
    if step.op == "clear":
        session.run([], targets=[graph.guards[area].clear])
    elif step.op == "put":
        feeds = {graph.key: step.key} | {
            name: value for name, value in zip(graph.values, step.values, strict=True) if value is not None
        }
        # The model can be wrong about a server's older area, or about a TensorFlow that counts bytes another way.
        unsure = session.target or area.memory_limit
        watched: AbstractContextManager[None] = (
            graph.guards[area].putting(session, charge(step)) if unsure else nullcontext()
        )
        with watched:
            session.run([], feeds, [graph.puts[area, tuple(sizes(step))]])
        return step.key, [None if value is None else to_lists(value) for value in step.values]
    elif step.op == "pop":
        key, *values = session.run(graph.fetches[area, "pop"])
        return int(key), list(map(to_lists, values))
    elif step.op in ("get", "peek"):
        return step.key, list(map(to_lists, session.run(graph.fetches[area, step.op], {graph.key: step.key})))
    return None, None


def _refusal(step: Step, problem: TensorFlowError, where: str) -> Finding:
    if problem.code == Code.RESOURCE_EXHAUSTED and "memory limit" in problem.text:
        message = (
            f"line {step.line}: the item takes {count(sum(sizes(step).values()), 'byte')}, more than the memory limit "
            f"of {step.area.memory_limit:,}"
        )
        return error("item-too-large", message, "It can never be staged. Raise --memory-limit.", where)
    if "already initialized" in problem.text:
        return error(
            "duplicate-key",
            f"line {step.line}: the incomplete item {step.key} already has one of these tensors",
            "Put each tensor once, and _ for the others.",
            where,
        )
    return replace(problem.findings[0], message=f"line {step.line}: {problem}", where=where)


def run_script(
    steps: Sequence[Step], name: str, area: Area, tensors: Sequence[ItemTensor], place: Place, shared: bool = False
) -> ScriptReport:
    graph = ScriptGraph(steps, tensors, place.device)
    models = {known_as: AreaModel(known_as) for known_as in graph.guards}
    with (
        Session(Graph(graph.graph_def), place.config(private=not shared), place.target) as session,
        borrowed(session, list(graph.guards.values())),
    ):
        probe = graph.guards[_identity(steps[0].area)].size
        report = ScriptReport(placed_on(Call(session, [probe]).traced()[1], probe) or place.device, area, [], [])
        for step in steps:
            model, guard, where = (
                models[_identity(step.area)],
                graph.guards[_identity(step.area)],
                f"{name}:{step.line}",
            )
            if wait := model.waits_for(step):
                findings, needed = _hang(step, wait, models, steps, where)
                raise TfctlError(Exit.STUCK, *findings, report=replace(report, needed_capacity=needed))
            try:
                key, values = _perform(step, graph, session)
            except TensorFlowError as problem:
                raise TfctlError(problem.status, _refusal(step, problem, where), report=report) from None
            if model.apply(step):
                message = f"line {step.line}: the area already holds key {step.key}, so this value was dropped"
                report.findings.append(
                    warning("duplicate-key", message, "TensorFlow keeps the first value and reports no error.", where)
                )
            if (
                step.op == "put"
                and 0 < area.memory_limit < model.true_bytes
                and not any(f.code == "memory-limit-miscount" for f in report.findings)
            ):
                message = (
                    f"line {step.line}: the area holds {model.true_bytes:,} bytes, over its limit of "
                    f"{area.memory_limit:,}"
                )
                report.findings.append(
                    warning("memory-limit-miscount", message, f"In TensorFlow {listing(model.miscounts)}.", where)
                )
            size, incomplete = guard.counts(session)
            guard.expect(size, len(model.held))
            report.steps.append(
                StepResult(
                    step.line, step.op, key, values, size, incomplete, step.area.shared_name, step.area.container
                )
            )
    return report
