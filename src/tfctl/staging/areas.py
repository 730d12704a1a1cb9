"""The areas of a pipeline, as `--area` describes them."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tfctl.buffers.spec import FIFO, MAP, ORDERED_MAP, BufferSpec
from tfctl.findings import usage
from tfctl.notation import did_you_mean, parse_integer, parse_size

KINDS = {"ordered": ORDERED_MAP, "map": MAP, "fifo": FIFO}
_KEYS = ("kind", "capacity", "memory-limit", "container", "device")


@dataclass(frozen=True)
class AreaChoice:
    spec: BufferSpec
    #: If not, it is tfctl's to choose, or to sweep.
    has_capacity: bool
    device: str = ""

    def with_default(self, capacity: int) -> BufferSpec:
        return self.spec if self.has_capacity or self.spec.memory_limit else replace(self.spec, capacity=capacity)


def parse_area(text: str, flag: str) -> AreaChoice:
    name, *parts = (part.strip() for part in text.split(","))
    example = f"For example: {flag} near,kind=fifo,capacity=2,device=gpu"
    if not name or "=" in name:
        raise usage(f"{flag} begins with the area's name, and '{text}' does not", example, flag)
    given: dict[str, str] = {}
    for part in filter(None, parts):
        word, _, value = part.partition("=")
        key = word.strip().lower().replace("_", "-")
        if key not in _KEYS:
            raise usage(f"{flag}: '{word}' is not one of {', '.join(_KEYS)}", did_you_mean(key, _KEYS) or example, flag)
        if key in given or not value.strip():
            raise usage(f"{flag} {name}: {key} needs one value", example, flag)
        given[key] = value.strip()
    if (kind := given.get("kind", "ordered").lower()) not in KINDS:
        raise usage(f"{flag}: the kind '{kind}' is not one of {', '.join(KINDS)}", "", flag)
    if (capacity := parse_integer(given.get("capacity", "0"), f"{flag}: the capacity")) < 0:
        raise usage(f"{flag}: a capacity cannot be negative", "0 means unbounded.", flag)
    spec = BufferSpec(
        shared_name=name,
        kind=KINDS[kind],
        capacity=capacity,
        memory_limit=parse_size(given.get("memory-limit", "0"), flag),
        container=given.get("container", ""),
    )
    return AreaChoice(spec.checked(), "capacity" in given, given.get("device", ""))
