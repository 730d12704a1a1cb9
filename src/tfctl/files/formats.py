"""Telling a file's format by its first bytes, most often to say why it is not what a command wanted."""

from __future__ import annotations

import os
import re
import shlex
from dataclasses import dataclass

from tfctl.files import tfrecord
from tfctl.files.inputs import label, reading
from tfctl.findings import bad_file

TABLE_MAGIC = bytes.fromhex("57fb808b247547db")
HEAD_BYTES = 8192


@dataclass(frozen=True)
class Format:
    name: str
    advice: str

    @property
    def is_packed(self) -> bool:
        """Whether its data lies among a structure of its own, which no layout can step over."""
        return "archive" in self.name or self.name == _PARQUET


_MODEL = "tfctl inspect and tfctl run take such a model by its file's name."
_RECORDS = "tfctl read-records reads it with no layout flags."
_CONVERT = "Convert it to a TensorFlow SavedModel with a tool for that format."
_UNPACK = "Unpack it, and give tfctl what is inside."
_PARQUET = "a Parquet file"
_HDF5, _TFLITE = rb"\x89HDF\r\n\x1a\n", rb"....TFL3"
_KERAS_ZIP = rb"PK\x03\x04.{26}(metadata\.json|config\.json|model\.weights\.h5|assets/)"
KERAS, TFLITE = "keras", "tflite"
_SIGNATURES = (
    (rb"PAR1\x15", _PARQUET, _RECORDS),
    (_HDF5, "an HDF5 file, such as a Keras .h5 model", _MODEL),
    (_TFLITE, "a TensorFlow Lite model", _MODEL),
    (_KERAS_ZIP, "a Keras .keras model (a zip archive)", _MODEL),
    (rb"PK\x03\x04.*data\.pkl", "a PyTorch model (a zip archive)", _CONVERT),
    (
        rb"PK\x03\x04.{26,200}?\.npy",
        "a NumPy .npz file (a zip archive)",
        "tfctl read-records reads it under a name that ends in .npz.",
    ),
    (rb"\x93NUMPY", "a NumPy .npy array", _RECORDS),
    (rb"GGUF[\x01-\x09]\0\0\0", "a GGUF model", _CONVERT),
    (rb'....\0\0\0\0\{"', "a safetensors file", "It holds weights only. Export the model as a SavedModel."),
    (rb"\x80\x02\x8a\nl\xfc\x9cF", "a PyTorch model (a pickle)", _CONVERT),
    (
        rb"\x80[\x04\x05]\x95....\0\0\0\0|\x80[\x02\x03]([}\]]q[\0\x01]|c[\w.]+\n|\(?[XTBU].[\0-\x0f]\0\0)"
        rb"|[}\]]q[\0\x01]\(?[XU]|\([dl]p[01]\n|c[\w.]+\n\w+\np[01]\n",
        "a Python pickle",
        "tfctl never unpickles. If you trust the file, load it in Python and save what it holds in another format.",
    ),
    (
        rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body)",
        "an HTML page",
        "A download saved the web page instead of the file. Fetch it again from the raw link.",
    ),
    (rb"(\xef\xbb\xbf)?\s*<\?xml", "an XML document", "A failed download often leaves the server's error as XML."),
)
# Kinds that the `filetype` package knows by four bytes or more. Its shorter signatures match raw data by chance.
_ARCHIVES = {"zip", "tar", "gz", "bz2", "xz", "zst", "7z", "rar", "lz4"}
_MEDIA = {"png", "jpg", "gif", "webp", "pdf", "wav", "flac", "ogg", "mp4", "sqlite", "elf"}


def identify(head: bytes, tail: bytes = b"") -> Format | None:
    """The well-known format that these first and last bytes belong to, if any."""
    head = head[:HEAD_BYTES]
    if tail.endswith(TABLE_MAGIC):
        return Format("a TensorFlow checkpoint", "It holds variables, not a graph. tfctl checkpoint lists them.")
    for pattern, name, advice in _SIGNATURES:
        if re.match(pattern, head, re.DOTALL):
            return Format(name, advice)
    if tfrecord.payload_length(head) is not None:
        return Format("a TFRecord file", _RECORDS)
    import filetype

    kind = filetype.guess_extension(head) if head else None
    if kind in _ARCHIVES:
        return Format(f"a {kind} archive", _UNPACK)
    if kind in _MEDIA:
        return Format(f"a file in {kind.upper()} format", "Check that you named the right file.")
    return None


def model_format(path: str) -> str | None:
    """KERAS or TFLITE, if it is a model that holds no GraphDef. A pipe is never looked into."""
    if os.path.isfile(os.path.join(path, "config.json")) and os.path.isfile(os.path.join(path, "model.weights.h5")):
        return KERAS
    if not os.path.isfile(path):
        return None
    with reading(path), open(path, "rb") as file:
        head = file.read(64)
    if re.match(_TFLITE, head, re.DOTALL):
        return TFLITE
    is_named_zip = head.startswith(b"PK") and path.endswith(".keras")
    return KERAS if is_named_zip or re.match(_HDF5 + b"|" + _KERAS_ZIP, head, re.DOTALL) else None


def is_lfs_pointer(head: bytes) -> bool:
    return bool(re.match(rb"(\xef\xbb\xbf)?version https://(git-lfs|hawser)\.github\.com/spec/", head))


def refuse_lfs_pointer(head: bytes, path: str) -> None:
    if is_lfs_pointer(head):
        hint = "In its repository, run: git lfs pull"
        if path != "-":
            hint += f" --include {shlex.quote(path)}"
        raise bad_file("lfs-pointer", f"{label(path)} is a Git LFS pointer, not the file itself", hint, path)
