"""Flags that several commands share, each declared once."""

from dataclasses import dataclass
from typing import Annotated

from tfctl.commands.flags.choices import GraphFormat, choice
from tfctl.commands.job import Job
from tfctl.commands.parsing import argument, option, switch
from tfctl.findings import usage
from tfctl.graphs.loading import LoadOptions
from tfctl.notation import split_assignment

LOADING, PLACE, OUTPUT = "Loading a graph", "Where it runs", "Output"

GraphPath = Annotated[
    str,
    argument(
        "GRAPH", "A GraphDef, MetaGraphDef, SavedModel or event file; binary, text or gzipped; - reads standard input."
    ),
]
Signature = Annotated[
    str | None, option("--signature", "NAME", "The signature to use. Default: serving_default.", LOADING)
]
Checkpoint = Annotated[
    str | None,
    option(
        "--checkpoint",
        "PATH",
        "Where the variables are. Default: the SavedModel's own, or beside the .meta file.",
        LOADING,
    ),
]
ByPosition = Annotated[
    bool, switch("--by-position", "Match variables to a checkpoint's of other names, by their place.", LOADING)
]
GraphOnly = Annotated[bool, switch("--graph-only", "Write the graph without the weights that it came with.", OUTPUT)]
Init = Annotated[list[str] | None, option("--init", "NODE", "A node to run first, such as an initialiser.", LOADING)]
DenyOp = Annotated[
    list[str] | None, option("--deny-op", "OP", "Exit 1, before anything runs, if this op would run.", LOADING)
]
EmitGraph = Annotated[
    str | None, option("--emit-graph", "FILE", "Save the pipeline as a GraphDef (.pb or .pbtxt).", OUTPUT)
]
ToFormat = Annotated[
    str,
    choice(
        "--to",
        GraphFormat,
        "FORMAT",
        "What to write: graphdef or saved-model. A SavedModel has its variables frozen.",
        OUTPUT,
    ),
]
Overwrite = Annotated[
    bool,
    option(
        "--overwrite",
        None,
        "Replace an output that exists. So does TFCTL_OVERWRITE=1.",
        OUTPUT,
        envvar="TFCTL_OVERWRITE",
    ),
]
Trust = Annotated[
    bool, switch("--trust", "Let the model write files, open connections, and put outside files in a result.", LOADING)
]
Target = Annotated[
    str, option("--target", "grpc://HOST:PORT", "Use a TensorFlow cluster that is already running.", PLACE)
]
DEVICE_HELP = "cpu, gpu, auto, cpu:N, gpu:N or a full name."
SET_HELP = "Make this input a constant, and remove the branches that then never run."
VALUE_HELP = "VALUE is JSON, @file.npy, @file (its bytes), or ones, zeros or random with an optional :SHAPE."


@dataclass
class GraphFlags:
    clear_devices: Annotated[
        bool, switch("--clear-devices", "Ignore the devices that the graph assigns to its nodes.", LOADING)
    ] = False
    op_library: Annotated[
        list[str] | None, option("--op-library", "FILE", "Load custom ops from a shared library.", LOADING)
    ] = None
    tags: Annotated[
        str | None, option("--tags", "A,B", "Choose one of a SavedModel's graphs. Default: serve.", LOADING)
    ] = None

    def options(self) -> LoadOptions:
        return LoadOptions(tags=self.tags, clear_devices=self.clear_devices, op_libraries=self.op_library or ())


@dataclass
class PlaceFlags:
    device: Annotated[str, option("--device", "DEVICE", DEVICE_HELP, PLACE)] = "cpu"
    target: Target = ""


def feeds_from(job: Job, texts: list[str] | None) -> list[tuple[str, str]]:
    feeds = [split_assignment(text, "--feed", "NAME=VALUE") for text in texts or ()]
    job.context.files.reads(value[1:] for _, value in feeds if value.startswith("@"))
    return feeds


def names_from(texts: list[str] | None) -> list[str]:
    return [name.strip() for text in texts or () for name in text.split(",") if name.strip()]


def refuse(reason: str, **flags: object) -> None:
    """A flag that would be ignored is an error. Pass each under its own name; None and False mean not given."""
    given = [name for name, value in flags.items() if value is not None and value is not False]
    if names := ["--" + name.replace("_", "-") for name in given]:
        raise usage(f"{', '.join(names)} cannot be used {reason}", "", names[0])
