"""Reading a staging script. All of it is checked before any of it runs."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tfctl.files import formats
from tfctl.files.inputs import decode_text, label, read_all
from tfctl.files.npy import Array
from tfctl.findings import Exit, Finding, TfctlError, bad_file, usage
from tfctl.graphs.execution.values import parse_value
from tfctl.notation import MIB, count, did_you_mean, parse_integer
from tfctl.runtime.graph import TensorSpec
from tfctl.staging.area import Area
from tfctl.staging.items import ItemTensor

MAX_BYTES = 16 * MIB
MAX_AREAS = 256
#: Each step, and the words that follow it.
_FORMS = {
    "put": "KEY VALUE...",
    "get": "KEY",
    "peek": "KEY",
    "pop": "",
    "size": "",
    "incomplete": "",
    "clear": "",
    "use": "SHARED_NAME [CONTAINER]",
}
_PIECE = re.compile(r""""(?:[^"\\]|\\.)*"|(?<![^\s\[,])'[^']*'|\s+|.""")


@dataclass(frozen=True)
class Step:
    line: int
    op: str
    area: Area
    key: int | None = None
    #: None stands for a tensor that is left out.
    values: tuple[Array | None, ...] = ()


def _words(line: str) -> Iterator[str]:
    """Split at blanks, except inside quotes and brackets. A # outside quotes starts a comment."""
    word, depth = "", 0
    for piece in _PIECE.findall(line):
        if piece == "#":
            break
        if piece == '"':
            raise usage("a quote is never closed")
        depth += (piece == "[") - (piece == "]")
        if piece.isspace() and depth <= 0:
            yield from filter(None, [word])
            word = ""
        elif len(piece) > 1 and piece[0] == "'":
            word += '"' + piece[1:-1].replace("\\", "\\\\").replace('"', '\\"') + '"'
        else:
            word += piece
    if depth > 0:
        raise usage("a [ is never closed")
    yield from filter(None, [word])


def _step(number: int, words: list[str], current: Area, first: Area, tensors: Sequence[ItemTensor]) -> Step:
    op, arguments = words[0].lower(), words[1:]
    if op not in _FORMS:
        raise usage(f"'{words[0][:40]}' is not a step", did_you_mean(op, _FORMS))
    if op == "put" and len(arguments) != 1 + len(tensors):
        hint = "Give one value for each --tensor; _ leaves a tensor out."
        raise usage(
            f"put takes a key and {count(len(tensors), 'value')}, not {count(max(0, len(arguments) - 1), 'value')}",
            hint,
        )
    if op != "put" and len(arguments) not in ((1, 2) if op == "use" else (len(_FORMS[op].split()),)):
        raise usage(f"{op} takes {_FORMS[op] or 'nothing after it'}")
    if op == "use":
        name, container = (word.strip('"') for word in [*arguments, first.container][:2])
        return Step(number, op, replace(first, shared_name=name, container=container).checked())
    key = parse_integer(arguments[0], "the key") if arguments else None
    specs = (TensorSpec(f"tensor {n}", tensor.dtype, tensor.shape) for n, tensor in enumerate(tensors))
    values = tuple(
        None if word == "_" else parse_value(word, spec, number)
        for word, spec in zip(arguments[1:], specs, strict=False)
    )
    if op == "put" and all(value is None for value in values):
        raise usage("put leaves every tensor out", "Give at least one value.")
    return Step(number, op, current, key, values)


def parse_script(text: str, name: str, area: Area, tensors: Sequence[ItemTensor]) -> list[Step]:
    steps: list[Step] = []
    mistakes: list[Finding] = []
    for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
        try:
            if words := list(_words(line.removeprefix("\ufeff"))):
                steps.append(_step(number, words, steps[-1].area if steps else area, area, tensors))
        except TfctlError as failure:
            code = {"usage": "parse-error"}.get(failure.findings[0].code, failure.findings[0].code)
            mistakes.append(
                replace(
                    failure.findings[0],
                    code=code,
                    message=f"{label(name)}, line {number}: {failure}",
                    where=f"{name}:{number}",
                )
            )
            if len(mistakes) == 20:
                break
    if mistakes:
        raise TfctlError(Exit.USAGE, *mistakes)
    if not steps:
        raise bad_file("empty-file", f"{label(name)} has no steps", f"The steps are {', '.join(_FORMS)}.", name)
    if len({step.area for step in steps}) > MAX_AREAS:
        raise usage(f"{label(name)} uses more than {MAX_AREAS} areas", "", name, "too-large")
    return steps


def read_script(path: str, area: Area, tensors: Sequence[ItemTensor]) -> list[Step]:
    data = read_all(path, MAX_BYTES, "a script")
    formats.refuse_lfs_pointer(data, path)
    is_binary = bad_file("wrong-format", f"{label(path)} is binary data, not a script", "", path)
    try:
        text = decode_text(data, "surrogateescape")  # a string keeps the very bytes that the file has
    except UnicodeDecodeError:
        raise is_binary from None
    if "\0" in text:
        raise is_binary
    return parse_script(text, path, area, tensors)
