"""Explaining why a script's step would block, and the advice."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from tfctl.buffers.area_model import AreaModel, Wait, identity
from tfctl.buffers.area_ops import Area
from tfctl.findings import Finding, error
from tfctl.notation import listing
from tfctl.staging.deadlocks import show_keys
from tfctl.staging.scripts.parser import Script, ScriptStep


@dataclass(frozen=True)
class Hang:
    findings: list[Finding]
    needed_capacity: int | None = None


def _deadlock(script: Script, step: ScriptStep, awaited: str, hint: str) -> Finding:
    return error("deadlock", f"deadlock at line {step.line}: {step.op} waits for {awaited}", hint, script.where(step))


def _has(model: AreaModel, key: int | None) -> bool:
    return bool(model.held) if key is None else key in model.held


def _absent_key(script: Script, step: ScriptStep, model: AreaModel, models: Iterable[AreaModel]) -> Hang:
    wanted = "an item" if step.key is None else f"key {step.key}"
    unfinished = [key for key in model.incomplete if step.key in (None, key)]
    elsewhere = [other.area for other in models if _has(other, step.key)]
    state = f"the area holds {show_keys(model.held)}" if model.held else "the area is empty"
    if unfinished:
        key = unfinished[0]
        state = f"key {key} is incomplete: it has only tensor {listing(sorted(model.incomplete[key]))}"
        hint = "Put its other tensors first."
    elif elsewhere:
        other = elsewhere[0]
        hint = f"Area '{other.shared_name}' in container '{other.container}' has it; areas share nothing."
    else:
        hint = f"Put {wanted} before this line."
    return Hang([_deadlock(script, step, f"{wanted}, but {state}", hint)])


def _needed_capacity(script: Script, area: Area) -> int:
    unbounded = AreaModel(replace(area, capacity=0, memory_limit=0))
    needed = 1
    for step in script.steps:
        if identity(step.area) != area:
            continue
        if step.op == "put" and not step.is_partial:
            needed = max(needed, len(unbounded.held) + 1)
        unbounded.apply(step)
    return needed


def _no_room(script: Script, step: ScriptStep, model: AreaModel) -> Hang:
    needed = _needed_capacity(script, model.area)
    fill = f"{len(model.held)} of {model.area.capacity}, {show_keys(model.held)}"
    hint = f"This script needs --capacity {needed}, or a get before this line."
    finding = _deadlock(script, step, f"room for key {step.key}, but the area is full ({fill})", hint)
    return Hang([finding], needed_capacity=needed)


def _no_memory(script: Script, step: ScriptStep, model: AreaModel) -> Hang:
    limit = model.area.memory_limit
    fill = f"{show_keys(model.held)}, {model.true_bytes:,} of {limit:,} bytes"
    awaited = f"memory for key {step.key}; the area holds {fill}"
    needed = model.true_bytes + step.bytes
    if needed > limit:
        hint = f"This put needs --memory-limit {needed}, or a get before this line."
        return Hang([_deadlock(script, step, awaited, hint)])
    deadlock = _deadlock(script, step, awaited, "The item would fit. A clear resets TensorFlow's count.")
    cause = (
        f"TensorFlow counts {model.counted:,} bytes where there are {model.true_bytes:,}: {listing(model.miscounts)}"
    )
    hint = "Bound the area by capacity, or use one tensor an item, unique keys and no peek."
    return Hang([deadlock, error("memory-limit-miscount", cause, hint, script.where(step))])


def explain_hang(script: Script, step: ScriptStep, wait: Wait, models: dict[Area, AreaModel]) -> Hang:
    model = models[identity(step.area)]
    if wait is Wait.KEY:
        return _absent_key(script, step, model, models.values())
    if wait is Wait.CAPACITY:
        return _no_room(script, step, model)
    return _no_memory(script, step, model)
