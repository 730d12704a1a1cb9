"""Declaring a flag as a field of a verb's options. `commands/parsing.py` reads these, and fills in the values.

A field's annotation chooses how the flag's text becomes its value; see `commands/values.py`. A module that declares
flags is imported for `--help` too, so it must import neither NumPy nor TensorFlow's messages.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import MISSING, dataclass, field, fields
from typing import Any, NamedTuple

LOADING, PLACE, OUTPUT = "Loading a graph", "Where it runs", "Output"
VALUE_HELP = "VALUE is JSON, @file.npy, @file (its bytes), or ones, zeros or random with an optional :SHAPE."
DEVICE_HELP = "cpu, gpu, auto, cpu:N, gpu:N or a full name."

#: Types that tell how a flag is typed: 64KiB; 20 for 0.02 s; 1.5; a,b for two names.
Size = int
Milliseconds = float
Seconds = float
ListedName = str


class Flag(NamedTuple):
    #: The long name, and then any short one. An argument has none.
    names: tuple[str, ...]
    metavar: str | None
    help: str
    section: str = "Options"
    least: int | None = None
    most: int | None = None
    #: The value for each word that it offers, and further words that it takes for those.
    choices: Mapping[str, object] = {}
    aliases: Mapping[str, str] = {}
    envvar: str | None = None


class Group(NamedTuple):
    """A field that holds further options. With a `prefix` they are twins of other flags, such as --into-init."""

    options: type
    prefix: str = ""
    help: str = ""
    section: str = ""


def option(
    names: str, metavar: str | None, help: str, section: str = "Options", default: Any = None, **more: Any
) -> Any:
    """A field whose type is a Sequence is a flag that can be repeated."""
    return field(default=default, metadata={"flag": Flag(tuple(names.split()), metavar, help, section, **more)})


def switch(name: str, help: str, section: str = "Options", **more: Any) -> Any:
    return option(name, None, help, section, False, **more)


def argument(metavar: str, help: str, default: Any = MISSING) -> Any:
    return option("", metavar, help, default=default)


def group(options: type, **twins: str) -> Any:
    return field(default_factory=options, metadata={"group": Group(options, **twins)})


def flags_of(options: type) -> list[str]:
    """The long names."""
    names = []
    for each in fields(options):
        if "group" in each.metadata:
            names += flags_of(each.metadata["group"].options)
        elif "flag" in each.metadata:
            names += each.metadata["flag"].names[:1]
    return names


def graph_argument() -> Any:
    kinds = "A GraphDef, MetaGraphDef, SavedModel, event file or Keras model"
    return argument("GRAPH", f"{kinds}; binary, text or gzipped; - reads standard input.")


def deny_any_op_option() -> Any:
    """For the verbs that run nothing."""
    return option("--deny-op", "OP", "Exit 1 if the graph or one of its functions uses this op.", LOADING, ())


def emit_graph_option() -> Any:
    return option("--emit-graph", "FILE", "Save the pipeline as a GraphDef (.pb or .pbtxt).", OUTPUT)


@dataclass(frozen=True, kw_only=True)
class TargetOption:
    target: str = option("--target", "grpc://HOST:PORT", "Use a TensorFlow cluster that is already running.", PLACE, "")


@dataclass(frozen=True, kw_only=True)
class DeviceOptions(TargetOption):
    device: str = option("--device", "DEVICE", DEVICE_HELP, PLACE, "cpu")
