"""TensorFlow's staging area as it really behaves, miscounts included, so that a step's hang is known beforehand."""

from __future__ import annotations

from dataclasses import dataclass, field

from tfctl.files.npy import Array
from tfctl.runtime import dtypes
from tfctl.staging.area import Area
from tfctl.staging.scripts.parser import Step

_WRAP = 2**64  # TensorFlow's count is unsigned, and refunds can take it below zero


def tensor_bytes(value: Array) -> int:
    return sum(dtypes.size("string") + len(text) for text in value.flat) if value.dtype == object else value.nbytes


def sizes(step: Step) -> dict[int, int]:
    return {number: tensor_bytes(value) for number, value in enumerate(step.values) if value is not None}


def charge(step: Step) -> int:
    """A put is charged for its last tensor only."""
    return list(sizes(step).values())[-1]


@dataclass
class AreaModel:
    area: Area
    #: By key, the bytes of each tensor that is present.
    held: dict[int, dict[int, int]] = field(default_factory=dict)
    incomplete: dict[int, dict[int, int]] = field(default_factory=dict)
    counted: int = 0
    #: Why `counted` has drifted from the truth.
    miscounts: dict[str, None] = field(default_factory=dict)

    @property
    def true_bytes(self) -> int:
        return sum(sum(item.values()) for items in (self.held, self.incomplete) for item in items.values())

    def waits_for(self, step: Step) -> str | None:
        """What the step would wait for: "key", "capacity" or "memory". None if it returns, if only with an error."""
        if step.op in ("get", "peek", "pop"):
            return None if (self.held if step.op == "pop" else step.key in self.held) else "key"
        limit = self.area.memory_limit
        if step.op != "put" or 0 < limit < charge(step):
            return None
        if len(sizes(step)) == len(step.values) and 0 < self.area.capacity <= len(
            self.held
        ):  # a partial put ignores it
            return "capacity"
        return "memory" if limit and (self.counted + charge(step)) % _WRAP > limit else None

    def apply(self, step: Step) -> bool:
        """Returns whether a duplicate key's value was dropped."""
        key = min(self.held, default=0) if step.key is None and step.op == "pop" else step.key or 0
        if step.op == "clear":
            self.held, self.incomplete, self.counted, self.miscounts = {}, {}, 0, {}
        elif step.op in ("get", "pop", "peek"):
            item = self.held.get(key, {}) if step.op == "peek" else self.held.pop(key, {})
            self.counted = (self.counted - sum(item.values())) % _WRAP
            if step.op == "peek":
                self.miscounts["a peek refunds bytes that stay in the area"] = None
        elif step.op == "put":
            return self._put(key, step)
        return False

    def _put(self, key: int, step: Step) -> bool:
        item = sizes(step)
        self.counted = (self.counted + charge(step)) % _WRAP
        if charge(step) != sum(item.values()):
            self.miscounts["a put is charged for its last tensor only, while a get refunds all"] = None
        if len(item) < len(step.values):
            item = self.incomplete.pop(key, {}) | item
            if len(item) < len(step.values):
                self.incomplete[key] = item
                return False
        if key in self.held:
            self.miscounts["a duplicate key's bytes are never refunded"] = None
            return True
        self.held[key] = item
        return False
