"""Flags that several commands share, each declared once."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from tfctl.commands.job import Job
from tfctl.commands.parsing import argument, option, switch
from tfctl.findings import usage
from tfctl.notation import parse_size, split_assignment

if TYPE_CHECKING:
    from tfctl.graphs.formats.model import Model
    from tfctl.records.layout import LayoutRequest
    from tfctl.runtime.devices import GpuOptions, Place
    from tfctl.staging.area import Area
    from tfctl.staging.items import ItemTensor

LOADING, PLACE, LAYOUT, AREA, OUTPUT = "Loading a graph", "Where it runs", "Record layout", "The area", "Output"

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
Init = Annotated[list[str] | None, option("--init", "NODE", "A node to run first, such as an initialiser.", LOADING)]
EmitGraph = Annotated[
    str | None, option("--emit-graph", "FILE", "Save the pipeline as a GraphDef (.pb or .pbtxt).", OUTPUT)
]
Overwrite = Annotated[bool, switch("--overwrite", "Allow replacing a folder or a checkpoint.", OUTPUT)]
Target = Annotated[
    str, option("--target", "grpc://HOST:PORT", "Use a TensorFlow cluster that is already running.", PLACE)
]
VALUE_HELP = "VALUE is JSON, @file.npy, @file (its bytes), or ones, zeros or random with an optional :SHAPE."


@dataclass
class GraphFlags:
    clear_devices: Annotated[bool, switch("--clear-devices", "Drop the graph's device pins.", LOADING)] = False
    op_library: Annotated[
        list[str] | None, option("--op-library", "FILE", "Load custom ops from a shared library.", LOADING)
    ] = None
    tags: Annotated[
        str | None, option("--tags", "A,B", "Choose one of a SavedModel's graphs. Default: serve.", LOADING)
    ] = None

    def load(self, job: Job, path: str, checkpoint: str | None = None) -> "Model":
        from tfctl.graphs.formats.opening import load

        model = load(path, self.tags, self.clear_devices, self.op_library or ())
        job.reads([*model.files, *(self.op_library or ())])
        if checkpoint is not None:
            from tfctl.checkpoints.index import open_checkpoint

            job.reads(open_checkpoint(checkpoint).files)
        job.findings += model.findings
        return model


@dataclass
class PlaceFlags:
    device: Annotated[str, option("--device", "DEVICE", "cpu, gpu, auto, cpu:N, gpu:N or a full name.", PLACE)] = "cpu"
    target: Target = ""

    def resolve(self, job: Job, gpu: "GpuOptions | None" = None) -> "Place":
        from tfctl.runtime.devices import resolve

        if self.target:
            job.link.unwind_when_stopped()
        return resolve(self.device, self.target, gpu)


@dataclass
class LayoutFlags:
    record_bytes: Annotated[str | None, option("--record-bytes", "SIZE", "Bytes in a record.", LAYOUT)] = None
    header_bytes: Annotated[
        str | None, option("--header-bytes", "SIZE", "Bytes to skip at the start of each file.", LAYOUT)
    ] = None
    footer_bytes: Annotated[
        str | None, option("--footer-bytes", "SIZE", "Bytes to leave at the end of each file.", LAYOUT)
    ] = None
    hop_bytes: Annotated[
        str | None, option("--hop-bytes", "SIZE", "Bytes from one record's start to the next one's.", LAYOUT)
    ] = None
    encoding: Annotated[str, option("--encoding", "NAME", "auto (by content), none, gzip or zlib.", LAYOUT)] = "auto"
    field: Annotated[
        list[str] | None,
        option(
            "--field", "NAME:DTYPE[:SHAPE]", "A typed part of the record, in byte order; the name _ is padding.", LAYOUT
        ),
    ] = None
    endian: Annotated[
        str | None, option("--endian", "little|big", "The fields' byte order. Default: little.", LAYOUT)
    ] = None
    preset: Annotated[
        str | None,
        option(
            "--preset", "NAME", "cifar10, cifar100, idx, wav or npy. The last three are recognised unaided.", LAYOUT
        ),
    ] = None

    def request(self) -> "LayoutRequest":
        from tfctl.records.layout import LayoutRequest

        names = ("record_bytes", "header_bytes", "footer_bytes", "hop_bytes")
        sizes = {
            n: parse_size(text, "--" + n.replace("_", "-")) for n in names if (text := getattr(self, n)) is not None
        }
        return LayoutRequest.parse(sizes, self.encoding, self.field or (), self.endian, self.preset)


@dataclass
class AreaFlags:
    capacity: Annotated[
        int | None, option("--capacity", "N", "Most items held. Default: 0, unbounded.", AREA, min=0, max=2**63 - 1)
    ] = None
    memory_limit: Annotated[
        str | None, option("--memory-limit", "SIZE", "Most bytes held. Default: 0, unbounded.", AREA)
    ] = None
    container: Annotated[str, option("--container", "NAME", "The resource container.", AREA)] = ""
    shared_name: Annotated[str | None, option("--shared-name", "NAME", "The area's name. Default: tfctl.", AREA)] = None
    tensor: Annotated[
        list[str] | None, option("--tensor", "DTYPE[:SHAPE]", "One tensor of an item. Default: a float32 scalar.", AREA)
    ] = None

    def area(self) -> "Area":
        from tfctl.staging.area import Area

        name = "tfctl" if self.shared_name is None else self.shared_name
        limit = parse_size(self.memory_limit or "0", "--memory-limit")
        return Area(self.capacity or 0, limit, self.container, name).checked()

    def tensors(self) -> "list[ItemTensor]":
        from tfctl.staging.items import parse_tensors

        return parse_tensors(self.tensor or ["float32"])


def feeds_from(job: Job, texts: list[str] | None) -> list[tuple[str, str]]:
    feeds = [split_assignment(text, "--feed", "NAME=VALUE") for text in texts or ()]
    job.reads(value[1:] for _, value in feeds if value.startswith("@"))
    return feeds


def names_from(texts: list[str] | None) -> list[str]:
    return [name.strip() for text in texts or () for name in text.split(",") if name.strip()]


def refuse(reason: str, **flags: object) -> None:
    """A flag that would be ignored is an error. Pass each under its own name; None and False mean not given."""
    if given := [
        "--" + name.replace("_", "-") for name, value in flags.items() if value is not None and value is not False
    ]:
        raise usage(f"{', '.join(given)} cannot be used {reason}", "", given[0])
