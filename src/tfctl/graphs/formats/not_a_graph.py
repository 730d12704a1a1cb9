"""Saying what a file is, once it has failed to parse as a graph."""

from __future__ import annotations

import os
import re
from itertools import islice

from tfctl.files import formats, wire
from tfctl.files.formats import Format
from tfctl.files.inputs import decode_text, label
from tfctl.findings import TfctlError, bad_file
from tfctl.notation import listing

_AGAIN = "Copy or download it again."
_BESIDE = "Give tfctl the SavedModel folder that it belongs to."
_TEXTS = (
    (
        r'\s*\{.*"(modelTopology|weightsManifest)"',
        "a TensorFlow.js model (JSON)",
        "Use the SavedModel that it was converted from.",
    ),
    (
        r'\s*\{.*"(class_name|keras_version)"',
        "a Keras architecture (JSON)",
        "Load it in Keras with its weights, and call model.export('folder').",
    ),
    (
        r'\s*\{\s*"node"',
        "a GraphDef written as JSON",
        "Turn it back into a protocol buffer with google.protobuf.json_format.Parse.",
    ),
    (
        r'\s*(\{\s*["}]|\[\s*[\[{"\d\]])',
        "a JSON document",
        "Check that you named the right file; a failed download often leaves JSON.",
    ),
    (
        r"\s*model_checkpoint_path\s*:",
        "a checkpoint state file",
        "The graph is the .meta file beside it. tfctl checkpoint lists the variables.",
    ),
    (r".*^\s*layers?\s*\{", "a Caffe network (prototxt)", "Convert it to TensorFlow with a tool for that format."),
    (
        r"(\s*#[^\n]*\n)*\s*(model|item|train_config)\s*\{",
        "an Object Detection config or label map",
        "The graph is frozen_inference_graph.pb or the saved_model folder.",
    ),
    (
        r"\s*(ir_version\s*:|graph\s*\{)",
        "an ONNX model as text",
        "Convert it to a SavedModel with a tool such as onnx2tf.",
    ),
)
# A length-prefixed field 1 or 2 whose own first field is a string or a message; or a SavedModel's version 1.
_GRAPH_START = re.compile(
    rb"(\x08\x01)?[\x0a\x12][\x80-\xff]{0,4}[\x00-\x7f]([\x0a\x12\x22]|$)|\x08\x01\x12?$|\x0a[\x80-\xff]*$", re.DOTALL
)


def _other_protobuf(data: bytes, path: str) -> Format | None:
    numbers = [number for number, _, _ in islice(wire.fields(data), 12)]
    if data[:1] == b"\x08" and 7 in numbers and numbers == sorted(numbers) and data[:3] != b"\x08\x01\x12":
        return Format("an ONNX model", "Convert it to a SavedModel with a tool such as onnx2tf.")
    if b"_tf_keras_" in data[:400]:
        return Format("Keras metadata (keras_metadata.pb)", _BESIDE)
    if data[:1] == b"\x08" and numbers[:5] == [1, 2, 3, 4, 5] and len(data) < 200:
        return Format("a SavedModel's fingerprint (fingerprint.pb)", _BESIDE)
    if re.search(r"\.data-\d{5}-of-\d{5}$", path):  # raw values, with no signature of their own
        return Format("a checkpoint's data shard", "It holds variables, not a graph. tfctl checkpoint lists them.")
    return None


def _known_text(text: str) -> Format | None:
    for pattern, name, advice in _TEXTS:
        if re.match(pattern, text, re.DOTALL | re.MULTILINE):
            return Format(name, advice)
    return None


def explain(data: bytes, path: str) -> TfctlError:
    name = label(path)
    text = decode_text(data[: formats.HEAD_BYTES], "replace")
    if not data:
        return bad_file("empty-file", f"{name} is empty", _AGAIN, path)
    if not re.sub(r"#[^\r\n]*", "", text).strip() and len(data) <= formats.HEAD_BYTES:
        return bad_file("empty-file", f"{name} is empty, but for blanks and comments", _AGAIN, path)
    if not data[: 2**20].strip(b"\0"):
        return bad_file("corrupt", f"{name} holds only zero bytes where a graph should start", _AGAIN, path)
    is_text = not re.search(r"[\x00-\x08\x0e-\x1f]", text)
    known = formats.identify(data, data[-8:]) or _other_protobuf(data, path)
    if is_text and not known:
        known = _known_text(text)
    if known:
        return bad_file("wrong-format", f"{name} is {known.name}, not a TensorFlow graph", known.advice, path)
    if data[:1] == b"\r" and _GRAPH_START.match(data[:20].replace(b"\r\n", b"\n")):
        message = f"{name} is a binary graph whose line ends were converted"
        return bad_file("corrupt", message, "Copy it again in binary mode.", path)
    if _GRAPH_START.match(data):
        return _damaged(data, path)
    hint = ["tfctl opens GraphDefs, MetaGraphDefs, SavedModels and event files, and Keras and TFLite models."]
    if is_text and text.strip():
        hint.insert(0, f"It starts with: {text.strip().splitlines()[0][:60]}")
    return bad_file("wrong-format", f"{name} is not a TensorFlow graph", hint, path)


def _damaged(data: bytes, path: str) -> TfctlError:
    whole = 0
    for number, _, end in wire.fields(data):
        if number > 8:
            break
        if end > len(data):
            message = f"{label(path)} is cut short: it has {len(data):,} bytes, and needs at least {end:,}"
            return bad_file("truncated", message, _AGAIN, path)
        whole = end
    if whole == len(data) < 64 and b"\x12" not in data[1:]:
        return bad_file("truncated", f"{label(path)} ends before its first node", _AGAIN, path)
    where = "a part of it is damaged, or nested over 100 deep"
    if whole < len(data):
        where = f"its structure breaks after byte {whole:,}"
    return bad_file("corrupt", f"{label(path)} starts like a graph, but {where}", _AGAIN, path)


def explain_folder(folder: str, names: list[str]) -> TfctlError:
    paths = [os.path.join(folder, name) for name in names]
    graphs = [
        path
        for path in paths
        if re.search(r"\.(pb|pbtxt|meta)(\.gz)?$|tfevents", path)
        or os.path.exists(os.path.join(path, "saved_model.pb"))
    ]
    hint = f"Name one of the graphs in it: {listing(graphs)}." if graphs else ""
    if not graphs and any(name.endswith(".index") for name in names):
        hint = "It holds a checkpoint, which has no graph. tfctl checkpoint lists its variables."
    return bad_file("wrong-format", f"{folder} is a folder with no saved_model.pb in it", hint, folder)
