"""Playing a script on models of its areas, and explaining why a step would block."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from tfctl.buffers import wording
from tfctl.buffers.area_model import AreaModel, Wait
from tfctl.buffers.spec import BufferSpec
from tfctl.buffers.wording import show_keys
from tfctl.findings import Finding, error
from tfctl.notation import listing
from tfctl.staging.scripts.parser import Script, ScriptStep


def empty_models(script: Script) -> dict[BufferSpec, AreaModel]:
    """One for each area that the script uses, by its identity."""
    return {step.area.identity: AreaModel(step.area.identity, len(script.tensors)) for step in script.steps}


def waits_for(model: AreaModel, step: ScriptStep) -> Wait | None:
    if step.op == "put":
        return model.put_waits_for(step.sizes)
    return Wait.KEY if step.op in ("get", "peek", "pop") and not model.has(step.key) else None


def play(model: AreaModel, step: ScriptStep) -> bool:
    """Returns whether a duplicate key's value was dropped."""
    key = min(model.held, default=0) if step.op == "pop" else step.key or 0
    if step.op == "put":
        return model.put(key, step.sizes)
    if step.op in ("get", "pop"):
        model.take(key, step.only)
    elif step.op == "peek":
        model.peek(key, step.only)
    elif step.op == "clear":
        model.clear()
    return False


@dataclass(frozen=True)
class Hang:
    findings: list[Finding]
    needed_capacity: int | None = None


def _deadlock(script: Script, step: ScriptStep, awaited: str, hint: str) -> Finding:
    return error("deadlock", f"deadlock at line {step.line}: {step.op} waits for {awaited}", hint, script.where(step))


def _absent_key(script: Script, step: ScriptStep, model: AreaModel, models: Iterable[AreaModel]) -> Hang:
    wanted = wording.wanted(step.key)
    unfinished = [key for key in model.incomplete if step.key in (None, key)]
    elsewhere = [other.area for other in models if other.has(step.key)]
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


def _needed_capacity(script: Script, area: BufferSpec) -> int:
    unbounded = AreaModel(replace(area, capacity=0, memory_limit=0), len(script.tensors))
    needed = 1
    for step in script.steps:
        if step.area.identity != area:
            continue
        if step.op == "put" and not step.is_partial:
            needed = max(needed, len(unbounded.held) + 1)
        play(unbounded, step)
    return needed


def _no_room(script: Script, step: ScriptStep, model: AreaModel) -> Hang:
    needed = _needed_capacity(script, model.area)
    full = wording.is_full(f"{len(model.held)} of {model.area.capacity}", model.held)
    hint = f"This script needs --capacity {needed}, or a get before this line."
    finding = _deadlock(script, step, f"room for key {step.key}, but {full}", hint)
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
    return Hang([deadlock, error("memory-limit-miscount", cause, wording.AVOID_MISCOUNTS, script.where(step))])


def explain_hang(script: Script, step: ScriptStep, wait: Wait, models: dict[BufferSpec, AreaModel]) -> Hang:
    model = models[step.area.identity]
    if wait is Wait.KEY:
        return _absent_key(script, step, model, models.values())
    if wait is Wait.CAPACITY:
        return _no_room(script, step, model)
    return _no_memory(script, step, model)
