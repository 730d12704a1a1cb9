"""Parsing text-format graphs. Large ones go through TensorFlow's C++ parser, which is 15 times faster."""

from __future__ import annotations

import re
from functools import partial
from itertools import accumulate
from typing import Any

from tfctl.files.inputs import label
from tfctl.findings import TfctlError, bad_file
from tfctl.runtime import protos

MAX_DEPTH = 100
#: Up to this size, Python's parser is done before a TensorFlow session has started.
_MOST_BYTES_FOR_PYTHON = 100_000

_FIRST_FIELDS = {
    "GraphDef": ("node", "library", "versions", "version", "debug_info"),
    "MetaGraphDef": ("meta_info_def", "graph_def", "saver_def", "collection_def", "signature_def", "asset_file_def"),
    "SavedModel": ("saved_model_schema_version", "meta_graphs"),
}
_NOT_STRUCTURE = bytes(set(range(256)) - set(b"{}<>\"'#\n"))
_STEPS = bytes.maketrans(b"{<}>", b"\x01\x01\xff\xff")


def message_kind(text: str) -> str | None:
    """Which message a text holds, going by its first field; or, if that is misspelt, by the look of a node."""
    code = re.sub(r"#[^\r\n]*", "", text)
    if not (first := re.match(r"\s*(\w+)\s*[:{<]", code)):
        return "GraphDef" if re.match(r"\s*node\b", code) else None
    for kind, fields in _FIRST_FIELDS.items():
        if first[1] in fields:
            return kind
    return "GraphDef" if re.match(r"\s*\w+\s*\{\s*name\s*:[^{}]{0,500}\bop\s*:", code) else None


def _nesting(data: bytes) -> tuple[int, int]:
    """The deepest nesting, and the braces left open at the end."""
    for escape in (b"\\\\", b'\\"', b"\\'"):
        data = data.replace(escape, b"")
    braces = re.sub(rb""""[^"\n]*"?|'[^'\n]*'?|#[^\n]*""", b"", data.translate(None, _NOT_STRUCTURE))
    steps = braces.translate(_STEPS, b"\n")
    return max(accumulate(memoryview(steps).cast("b")), default=0), steps.count(1) - steps.count(255)


class _SyntaxError(Exception):
    def __init__(self, line: int, column: int, reason: str) -> None:
        self.line, self.column, self.reason = line, column, reason


def parse(text: str, kind: str, path: str) -> Any:
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    data, message_class = text.encode(), getattr(protos, kind)
    depth, left_open = _nesting(data)
    if depth > MAX_DEPTH:
        raise bad_file("too-large", f"{label(path)} is nested {depth:,} deep; the limit is {MAX_DEPTH}", "", path)
    problems: list[_SyntaxError] = []
    parsers = [partial(_parse_natively, data), partial(_parse_in_python, text)]
    is_plain = len(data) <= _MOST_BYTES_FOR_PYTHON and "\\" not in text  # TensorFlow's reading of an escape counts
    for parser in reversed(parsers) if is_plain else parsers:
        try:
            if (message := parser(message_class)) is not None:
                return message
        except _SyntaxError as problem:
            problems.append(problem)
            if len(data) > _MOST_BYTES_FOR_PYTHON:
                break
    raise _explain(max(problems, key=lambda problem: problem.line), text, left_open, path)


def _explain(problem: _SyntaxError, text: str, left_open: int, path: str) -> TfctlError:
    lines = text.rstrip().split("\n")
    number = min(problem.line or len(lines), len(lines))
    where = f"{path}:{number}:{problem.column}"
    position = f"{label(path)}, line {number}, column {problem.column}"
    start = max(0, problem.column - 40)
    hint = f"The line reads: {lines[number - 1][start : start + 80].strip()}"
    if left_open > 0 and number == len(lines):
        message = f"{position}: the text ends with {left_open} '{{' still open"
        return bad_file("truncated", message, "The file is cut short, or a '}' is missing further up.", where)
    return bad_file("parse-error", f"{position}: {problem.reason[:200].rstrip('.')}", hint, where)


def _parse_in_python(text: str, message_class: Any) -> Any:
    from google.protobuf import text_format

    try:
        return text_format.Parse(text, message_class(), descriptor_pool=protos.pool())
    except text_format.ParseError as problem:
        reason = re.sub(r"(?s)^\d+:\d+ : ('.*?': )?", "", str(problem))
        raise _SyntaxError(problem.GetLine() or 0, problem.GetColumn() or 1, reason) from None
    except (ValueError, TypeError) as problem:
        raise _SyntaxError(0, 1, str(problem)) from None


def _descriptors(message_class: Any) -> bytes:
    """The message's descriptors, and one for `Text { value { ... } }`: DecodeProtoV2 returns fields, not messages."""
    from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorSet

    files, seen = FileDescriptorSet(), set()

    def add(file: Any) -> None:
        if file.name not in seen:
            seen.add(file.name)
            for dependency in file.dependencies:
                add(dependency)
            files.file.add().MergeFromString(file.serialized_pb)

    descriptor = message_class.DESCRIPTOR
    add(descriptor.file)
    wrapper = files.file.add(name="tfctl.proto", dependency=[descriptor.file.name]).message_type.add(name="Text")
    kind, optional = FieldDescriptorProto.TYPE_MESSAGE, FieldDescriptorProto.LABEL_OPTIONAL
    wrapper.field.add(name="value", number=1, type=kind, label=optional, type_name="." + descriptor.full_name)
    return files.SerializeToString()


def _parse_natively(data: bytes, message_class: Any) -> Any:
    """The message, or None if Python's parser should have a go instead."""
    from google.protobuf.message import DecodeError

    from tfctl.runtime import native_log
    from tfctl.runtime.builder import Builder, Types
    from tfctl.runtime.capi import TensorFlowError
    from tfctl.runtime.graph import Graph
    from tfctl.runtime.session import Call, Session
    from tfctl.runtime.tensors import Tensor

    builder = Builder()
    builder.add(
        "DecodeProtoV2",
        "parse",
        [builder.placeholder("text", "string", ())],
        message_type="Text",
        field_names=["value"],
        output_types=Types(["string"]),
        descriptor_source=b"bytes://" + _descriptors(message_class),
        message_format="text",
    )
    with native_log.capture() as log, Session(Graph(builder.graph_def)) as session:
        try:
            (parsed,) = Call(session, ["parse:1"], ["text"]).tensors(Tensor.from_strings([b"value {\n%b\n}" % data]))
            return message_class.FromString(parsed.strings()[0])
        except (TensorFlowError, DecodeError):
            # The status has no position, but the log has. This parser does not know the types inside an Any.
            for line in log.new_lines():
                if (found := re.search(r"text-format Text: (\d+):(\d+): (.*)", line)) and "googleapis" not in line:
                    raise _SyntaxError(int(found[1]) - 1, int(found[2]), found[3]) from None
            return None
