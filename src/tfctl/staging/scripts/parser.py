"""Reading a staging script. All of it is checked before any of it runs."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tfctl.buffers.spec import MAX_ITEM_BYTES, BufferSpec, ItemTensor
from tfctl.files import formats
from tfctl.files.inputs import decode_text, label, read_all
from tfctl.findings import Exit, Finding, TfctlError, bad_file, usage
from tfctl.notation import MIB, count, did_you_mean, parse_integer, show_size
from tfctl.runtime.graph import TensorSpec
from tfctl.staging.scripts.step_values import PutValue, ValueChecker

MAX_BYTES = 16 * MIB
MAX_AREAS = 256
_MOST_MISTAKES = 20
#: Each step, and the words that follow it.
_FORMS = {
    "put": "KEY VALUE...",
    "get": "KEY [INDEX...]",
    "peek": "KEY [INDEX...]",
    "pop": "[INDEX...]",
    "size": "",
    "incomplete": "",
    "clear": "",
    "use": "SHARED_NAME [CONTAINER]",
}
#: A string in double quotes, one in single quotes at the start of a value, a run of blanks, or any one character.
_PIECE = re.compile(r""""(?:[^"\\]|\\.)*"|(?<![^\s\[,])'[^']*'|\s+|.""")


@dataclass(frozen=True, kw_only=True)
class ScriptStep:
    line: int
    op: str
    area: BufferSpec
    key: int | None = None
    #: None stands for a tensor that is left out.
    values: tuple[PutValue | None, ...] = ()
    #: The numbers of the tensors to take, in ascending order, if not all of them.
    only: tuple[int, ...] = ()

    @property
    def sizes(self) -> dict[int, int]:
        """By its number, the bytes of each tensor that is put."""
        return {number: value.bytes for number, value in enumerate(self.values) if value is not None}

    @property
    def bytes(self) -> int:
        return sum(self.sizes.values())

    @property
    def is_partial(self) -> bool:
        return any(value is None for value in self.values)


@dataclass(frozen=True, kw_only=True)
class Script:
    path: str
    #: The area that it starts in. Every other has the same capacity and memory limit.
    area: BufferSpec
    tensors: Sequence[ItemTensor]
    steps: Sequence[ScriptStep]
    #: Those that its values name.
    files: Sequence[str]

    def where(self, step: ScriptStep) -> str:
        return f"{self.path}:{step.line}"


def _double_quoted(single_quoted: str) -> str:
    return '"' + single_quoted[1:-1].replace("\\", "\\\\").replace('"', '\\"') + '"'


def _words(line: str) -> list[str]:
    """Split at blanks, except inside quotes and brackets. A # outside quotes starts a comment."""
    words: list[list[str]] = [[]]
    depth = 0
    for piece in _PIECE.findall(line):
        if piece == "#":
            break
        if piece == '"':
            raise usage("a quote is never closed")
        if piece == "[":
            depth += 1
        elif piece == "]":
            depth -= 1
        if piece.isspace() and depth <= 0:
            words.append([])
        elif len(piece) > 1 and piece[0] == "'":
            words[-1].append(_double_quoted(piece))
        else:
            words[-1].append(piece)
    if depth > 0:
        raise usage("a [ is never closed")
    return ["".join(pieces) for pieces in words if pieces]


class _StepParser:
    def __init__(self, area: BufferSpec, tensors: Sequence[ItemTensor]) -> None:
        self._first_area = self._area = area
        self._specs = [TensorSpec(f"tensor {n}", tensor.dtype, tensor.shape) for n, tensor in enumerate(tensors)]
        self.values = ValueChecker()

    def parse(self, line: int, words: list[str]) -> ScriptStep:
        op, arguments = words[0].lower(), words[1:]
        if op not in _FORMS:
            raise usage(f"'{words[0][:40]}' is not a step", did_you_mean(op, _FORMS))
        if op == "put":
            return self._put(line, arguments)
        if op == "use" and len(arguments) in (1, 2):
            return self._use(line, arguments)
        has_key = op in ("get", "peek")
        if op == "use" or len(arguments) < has_key or (arguments and not _FORMS[op]):
            raise usage(f"{op} takes {_FORMS[op] or 'nothing after it'}")
        key = parse_integer(arguments[0], "the key") if has_key else None
        return ScriptStep(line=line, op=op, area=self._area, key=key, only=self._indexes(op, arguments[has_key:]))

    def _indexes(self, op: str, words: list[str]) -> tuple[int, ...]:
        numbers = [parse_integer(word, "a tensor's index") for word in words]
        if beyond := [number for number in numbers if not 0 <= number < len(self._specs)]:
            message = (
                f"an item has {count(len(self._specs), 'tensor')}, counted from 0, so it has no tensor {beyond[0]}"
            )
            raise usage(message, f"{op} takes {_FORMS[op]}")
        if len(set(numbers)) < len(numbers):
            raise usage(f"{op} names a tensor twice")
        return tuple(sorted(numbers))

    def _use(self, line: int, arguments: list[str]) -> ScriptStep:
        name = arguments[0].strip('"')
        container = arguments[1].strip('"') if len(arguments) == 2 else self._first_area.container
        self._area = replace(self._first_area, shared_name=name, container=container).checked()
        return ScriptStep(line=line, op="use", area=self._area)

    def _put(self, line: int, arguments: list[str]) -> ScriptStep:
        words = arguments[1:]
        if len(words) != len(self._specs):
            message = f"put takes a key and {count(len(self._specs), 'value')}, not {count(len(words), 'value')}"
            raise usage(message, "Give one value for each --tensor; _ leaves a tensor out.")
        key = parse_integer(arguments[0], "the key")
        values = tuple(
            None if word == "_" else self.values.check(word, spec, seed=line)
            for word, spec in zip(words, self._specs, strict=True)
        )
        step = ScriptStep(line=line, op="put", area=self._area, key=key, values=values)
        if not step.sizes:
            raise usage("put leaves every tensor out", "Give at least one value.")
        if step.bytes > MAX_ITEM_BYTES:
            message = f"the item would take {show_size(step.bytes)}; the limit is {show_size(MAX_ITEM_BYTES)}"
            raise usage(message, "Put a smaller value.", code="too-large")
        return step


def _mistake(failure: TfctlError, path: str, line: int) -> Finding:
    finding = failure.findings[0]
    return replace(
        finding,
        code="parse-error" if finding.code == "usage" else finding.code,
        message=f"{label(path)}, line {line}: {failure}",
        where=f"{path}:{line}",
    )


def parse_script(text: str, path: str, area: BufferSpec, tensors: Sequence[ItemTensor]) -> Script:
    parser = _StepParser(area, tensors)
    steps: list[ScriptStep] = []
    mistakes: list[Finding] = []
    for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
        try:
            if words := _words(line.removeprefix("\ufeff")):
                steps.append(parser.parse(number, words))
        except TfctlError as failure:
            mistakes.append(_mistake(failure, path, number))
        if len(mistakes) == _MOST_MISTAKES:
            break
    if mistakes:
        raise TfctlError(Exit.USAGE, *mistakes)
    if not steps:
        raise bad_file("empty-file", f"{label(path)} has no steps", f"The steps are {', '.join(_FORMS)}.", path)
    if len({step.area for step in steps}) > MAX_AREAS:
        raise usage(f"{label(path)} uses more than {MAX_AREAS} areas", "", path, "too-large")
    return Script(path=path, area=area, tensors=tensors, steps=steps, files=parser.values.files)


def read_script(path: str, area: BufferSpec, tensors: Sequence[ItemTensor]) -> Script:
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
