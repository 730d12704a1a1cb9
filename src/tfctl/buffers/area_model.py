"""TensorFlow's staging area as it really behaves, miscounts included, so that a step's hang is known beforehand."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from enum import Enum, auto

from tfctl.buffers.area_ops import Area
from tfctl.staging.scripts.parser import Script, ScriptStep

_WRAP = 2**64  # TensorFlow's count is unsigned, and refunds can take it below zero


class Wait(Enum):
    KEY = auto()
    CAPACITY = auto()
    MEMORY = auto()


def identity(area: Area) -> Area:
    """The same for every spelling of one area."""
    return replace(area, container=area.container or "localhost")


def charge(step: ScriptStep) -> int:
    """A put is charged for its last tensor only."""
    return list(step.sizes.values())[-1]


@dataclass
class AreaModel:
    area: Area
    #: By key, the bytes of each tensor that is present.
    held: dict[int, dict[int, int]] = field(default_factory=dict)
    incomplete: dict[int, dict[int, int]] = field(default_factory=dict)
    true_bytes: int = 0
    #: What TensorFlow takes `true_bytes` to be.
    counted: int = 0
    #: Why `counted` has drifted from the truth, each reason once.
    miscounts: dict[str, None] = field(default_factory=dict)

    def waits_for(self, step: ScriptStep) -> Wait | None:
        """None if the step would return, if only with an error."""
        if step.op == "pop" and not self.held:
            return Wait.KEY
        if step.op in ("get", "peek") and step.key not in self.held:
            return Wait.KEY
        if step.op != "put":
            return None
        limit = self.area.memory_limit
        if 0 < limit < charge(step):
            return None  # it is refused at once
        if 0 < self.area.capacity <= len(self.held) and not step.is_partial:
            return Wait.CAPACITY
        if 0 < limit < (self.counted + charge(step)) % _WRAP:
            return Wait.MEMORY
        return None

    def apply(self, step: ScriptStep) -> bool:
        """Returns whether a duplicate key's value was dropped."""
        key = step.key or 0
        if step.op == "put":
            return self._put(key, step)
        if step.op == "get":
            self._take(key)
        elif step.op == "pop":
            self._take(min(self.held, default=0))
        elif step.op == "peek":
            self.counted -= sum(self.held.get(key, {}).values())
            self.miscounts["a peek refunds bytes that stay in the area"] = None
        elif step.op == "clear":
            self.held, self.incomplete, self.miscounts = {}, {}, {}
            self.true_bytes = self.counted = 0
        return False

    def _take(self, key: int) -> None:
        size = sum(self.held.pop(key, {}).values())
        self.true_bytes -= size
        self.counted -= size

    def _put(self, key: int, step: ScriptStep) -> bool:
        item = step.sizes
        self.true_bytes += step.bytes
        self.counted += charge(step)
        if charge(step) != step.bytes:
            self.miscounts["a put is charged for its last tensor only, while a get refunds all"] = None
        if step.is_partial:
            item = self.incomplete.pop(key, {}) | item
            if len(item) < len(step.values):
                self.incomplete[key] = item
                return False
        if key in self.held:
            self.true_bytes -= sum(item.values())
            self.miscounts["a duplicate key's bytes are never refunded"] = None
            return True
        self.held[key] = item
        return False


def empty_models(script: Script) -> dict[Area, AreaModel]:
    """One for each area that the script uses, by its identity."""
    areas = dict.fromkeys(step.area for step in script.steps)
    return {identity(area): AreaModel(identity(area)) for area in areas}
