"""Sizes, shapes, counts and names as people type and read them."""

from __future__ import annotations

import math
import re
import shlex
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

from tfctl.findings import usage

NODE_NAME = re.compile(r"[A-Za-z0-9.][A-Za-z0-9_.\-/>]*")
#: None is an unknown rank; a None inside is an unknown dimension.
Shape = tuple[int | None, ...] | None

KIB, MIB, GIB = 2**10, 2**20, 2**30
MAX_INT64 = 2**63 - 1
MAX_RANK = 32
_UNITS = {"": 1, "b": 1} | {
    letter + suffix: base**power
    for power, letter in enumerate("kmgt", 1)
    for suffix, base in (("b", 1000), ("ib", 1024), ("i", 1024), ("", 1024))
}


def parse_size(text: str, flag: str) -> int:
    match = re.fullmatch(r"([0-9]{1,30})(?:\.([0-9]{1,30}))?\s*([a-z]*)", text.strip().lower())
    if not match or match[3] not in _UNITS:
        raise usage(f"{flag}: '{text}' is not a size", "Write it as 4096, 64KiB or 1.5GB.", flag)
    decimals, unit = match[2] or "", _UNITS[match[3]]
    size, rest = divmod(int(match[1] + decimals) * unit, int(10 ** len(decimals)))
    if rest and (unit == 1 or size == 0):
        raise usage(f"{flag}: '{text}' is not a whole number of bytes", "", flag)
    if size > MAX_INT64:
        raise usage(f"{flag}: {text} does not fit in 64 bits", "", flag)
    return size


def parse_integer(text: str, what: str) -> int:
    if not re.fullmatch(r"[-+]?[0-9]{1,19}", text.strip()) or not -MAX_INT64 - 1 <= int(text) <= MAX_INT64:
        raise usage(f"{what}: '{text}' is not a whole number that fits in 64 bits", "", what)
    return int(text)


def parse_shape(text: str, what: str) -> tuple[int | None, ...]:
    text = text.strip()
    if text.lower() in ("", "scalar"):
        return ()
    parts = text.lower().split("x")
    if len(parts) > MAX_RANK or not all(re.fullmatch(r"\?|[0-9]{1,18}", part) for part in parts):
        hint = f"Write it as 32x28x28, with ? for an unknown dimension and at most {MAX_RANK} dimensions."
        raise usage(f"{what}: '{text}' is not a shape", hint, what)
    shape = tuple(None if part == "?" else int(part) for part in parts)
    if math.prod(dim or 1 for dim in shape) > MAX_INT64 // 16:
        raise usage(f"{what}: the shape {text} has too many elements", "", what, "too-large")
    return shape


def parse_full_shape(text: str, what: str) -> tuple[int, ...]:
    shape = parse_shape(text, what)
    if None in shape:
        raise usage(f"{what}: every dimension of '{text}' must be known", "Replace ? with a number.", what)
    return tuple(dim for dim in shape if dim is not None)


def split_assignment(text: str, flag: str, form: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (equals and name.strip() and value):
        raise usage(f"{flag} wants {form}, not '{text}'", "", flag)
    return name.strip(), value


class Value(NamedTuple):
    """A VALUE: a file, a made-up value, or else a literal, which only its tensor's dtype can tell how to read."""

    text: str
    file: str | None = None
    #: ones, zeros or random, and the shape if one is given.
    fill: str | None = None
    shape: tuple[int, ...] | None = None

    @classmethod
    def parse(cls, text: str, what: str) -> Value:
        if made_up := re.fullmatch(r"(ones|zeros|random)(?::(.*))?", text, re.IGNORECASE):
            shape = None if made_up[2] is None else parse_full_shape(made_up[2], what)
            return cls(text, fill=made_up[1].lower(), shape=shape)
        return cls(text, file=text[1:] if text.startswith("@") else None)

    @property
    def has_made_up_shape(self) -> bool:
        return self.fill is not None and self.shape is None


class Assignment(NamedTuple):
    """NAME=VALUE."""

    name: str
    value: Value


def show_shape(shape: Sequence[int | None] | None) -> str:
    if shape is None:
        return "unknown rank"
    return "x".join("?" if dim is None else str(dim) for dim in shape) or "scalar"


def compatible(a: Sequence[int | None] | None, b: Sequence[int | None] | None) -> bool:
    if a is None or b is None:
        return True
    return len(a) == len(b) and all(x is None or y is None or x == y for x, y in zip(a, b, strict=True))


def show_size(size: int) -> str:
    for unit, scale in (("TiB", 2**40), ("GiB", GIB), ("MiB", MIB), ("KiB", KIB)):
        if size >= scale:
            return f"{size / scale:.1f}".removesuffix(".0") + f" {unit}"
    return f"{size} B"


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def listing(items: Iterable[object], most: int = 5) -> str:
    """'a, b and c', or 'a, b and 7 more'."""
    words = [str(item) for item in items]
    if len(words) > most:
        words = [*words[:most], f"{len(words) - most:,} more"]
    if len(words) < 2:
        return "".join(words)
    return f"{', '.join(words[:-1])} and {words[-1]}"


def flag(name: str, value: object) -> str:
    """A flag for a hint, quoted so that it is safe to paste into a shell whatever a file named things."""
    return f"{name} {shlex.quote(str(value))}"


class Namer:
    """Hands out names that are neither in `taken` nor handed out before."""

    def __init__(self, taken: Container[str] = ()) -> None:
        self._taken, self._given = taken, set[str]()
        self._last_numbers: dict[str, int] = {}

    def claim(self, wanted: str, suffix: str = "") -> str:
        """`wanted` if it is free. Otherwise it gets a number, or `suffix` as often as it takes."""
        name = wanted
        while name in self._taken or name in self._given:
            number = self._last_numbers[wanted] = self._last_numbers.get(wanted, 0) + 1
            name = name + suffix if suffix else f"{wanted}_{number}"
        self._given.add(name)
        return name


def nearest(name: str, known: Iterable[str], most: int = 3) -> list[str]:
    """The real names that a wrong one most likely meant: a scope or case apart, then by spelling."""
    import difflib
    import heapq

    wanted, names = name.lower()[:200], list(known)

    def differs_by_scope(other: str) -> bool:
        return other == wanted or other.endswith("/" + wanted) or wanted.endswith("/" + other)

    found = sorted((n for n in names if differs_by_scope(n.lower())), key=lambda n: abs(len(n) - len(name)))
    if len(names) > 500:  # difflib takes seconds on a large graph, so shortlist by shared letter triples
        triples = {wanted[i : i + 3] for i in range(0, max(1, len(wanted) - 2), 1 + len(wanted) // 12)}
        names = heapq.nlargest(500, names, key=lambda n: (sum(t in n for t in triples), -abs(len(n) - len(name))))
    by_lower = {n.lower(): n for n in names}
    found += [by_lower[n] for n in difflib.get_close_matches(wanted, by_lower, most, 0.6)]
    return list(dict.fromkeys(found))[:most]


def did_you_mean(name: str, known: Iterable[str]) -> str:
    names = list(known)
    if close := nearest(name, names):
        return f"Did you mean {' or '.join(close)}?"
    return f"The choices are {listing(names, 8)}." if names else ""


def check_new_name(name: str, flag: str) -> str:
    if not NODE_NAME.fullmatch(name):
        hint = "Use letters, digits and _ . - /, starting with a letter or digit."
        raise usage(f"{flag}: '{name}' is not a valid node name", hint, flag)
    return name


def check_resource_names(container: str, shared_name: str) -> None:
    """TensorFlow accepts any name at import, and fails on a bad one only when the op runs."""
    if container and not re.fullmatch(r"[A-Za-z0-9.][A-Za-z0-9_.\-/]*", container):
        hint = "Use letters, digits and _ . - /, starting with a letter, digit or dot."
        raise usage(f"'{container}' is not a valid container name", hint, "--container")
    if shared_name.startswith("_"):
        raise usage(f"a shared name cannot start with _, as '{shared_name}' does", "", "--shared-name")
