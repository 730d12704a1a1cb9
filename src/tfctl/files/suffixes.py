"""The suffixes that each kind of output may have, so that a file is what its name says."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass

from tfctl.findings import usage

#: A shard's, step's or version's number, as in data.tfrecord-00001-of-00004, model.ckpt-900 or model_1.2.
_NUMBER = re.compile(r"([-._][0-9]+-of-[0-9]+|-[0-9]+|\.v?[0-9]+)+$")
_GZIP = re.compile(r"\.(gz|gzip)$")


def split_suffix(path: str) -> tuple[str, bool]:
    """The suffix that tells the format, in lower case, and whether .gz follows it. A number is no suffix."""
    name, gzip_suffixes = _GZIP.subn("", _NUMBER.sub("", os.path.basename(path).lower()))
    suffix = os.path.splitext(_NUMBER.sub("", name))[1]
    is_version = suffix[1:2].isdigit() and suffix != ".7z"  # as in mobilenet_1.0_224
    return "" if is_version else suffix, bool(gzip_suffixes)


@dataclass(frozen=True)
class OutputKind:
    #: With its article, such as "a trace".
    noun: str
    #: The empty one stands for a name with no suffix.
    suffixes: tuple[str, ...]
    may_be_gzip: bool = False
    #: Where to turn for another format.
    advice: str = ""
    #: Whole names that promise another format.
    reserved: tuple[str, ...] = ()

    def check_name(self, path: str) -> None:
        if os.path.basename(path) in self.reserved:
            raise usage(f"{path} is no name for {self.noun}", ["Choose another name.", self.advice], path)
        suffix, is_gzip = split_suffix(path)
        if suffix in self.suffixes and (self.may_be_gzip or not is_gzip):
            return
        hint = f"End the name in {', '.join(filter(None, self.suffixes))}"
        if "" in self.suffixes:
            hint += ", or give it no suffix"
        hint += ". Add .gz to compress." if self.may_be_gzip else "."
        raise usage(f"{path} is no name for {self.noun}", [hint, self.advice], path)


TEXT_GRAPH_SUFFIXES = (".pbtxt", ".pbtext", ".prototxt", ".textproto", ".txtpb", ".txt")
GRAPH = OutputKind(
    "a GraphDef",
    (".pb", ".binpb", ".graphdef", *TEXT_GRAPH_SUFFIXES, ""),
    may_be_gzip=True,
    advice="import and convert also write a SavedModel, with --to saved-model.",
    reserved=("saved_model.pb", "saved_model.pbtxt"),
)
PIPELINE = OutputKind("a graph", (".meta", *GRAPH.suffixes), may_be_gzip=True, reserved=GRAPH.reserved)
SAVED_MODEL = OutputKind("a SavedModel", (".savedmodel", ".tf", ""), advice="To name a folder freely, end it in /.")
REPRO = OutputKind("a folder of --repro", (".repro", ""), advice=SAVED_MODEL.advice)
CHECKPOINT = OutputKind("a checkpoint", (".ckpt", ".checkpoint", ".tf", ""))
ARRAYS = OutputKind("arrays", (".npy", ".npz"))
TRACE = OutputKind("a trace", (".json",))
ALLOCATION_LOG = OutputKind("an allocation log", (".jsonl", ".ndjson", ".log", ""))
DOT = OutputKind("a Graphviz file", (".dot", ".gv"), advice="For a picture, use --plot.")
PLOT = OutputKind("a plot", (".png", ".jpg", ".jpeg", ".pdf", ".svg"))
MODEL_PICTURE = OutputKind("a picture of a model", (".svg", ".png", ".pdf"))


def picture_format(path: str) -> str:
    """As Matplotlib, Pillow and Graphviz call it. A pipe with some other name gets a PNG."""
    suffix = split_suffix(path)[0]
    return suffix.removeprefix(".").replace("jpg", "jpeg") if suffix in PLOT.suffixes else "png"
