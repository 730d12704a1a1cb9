"""The flags of `tfctl import`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from tfctl.converting.options import SaveOptions, SideOptions
from tfctl.flags import (
    OUTPUT,
    ListedName,
    deny_any_op_option,
    graph_argument,
    group,
    option,
    switch,
)

if TYPE_CHECKING:
    from tfctl.runtime.graph import TensorSpec


_RESULTS, _INTO = "Mapping and results", "The destination graph"
_MAP_HELP = (
    "Replace a tensor of GRAPH with one of the destination, a new placeholder, or @file.npy. "
    "^a=^b remaps a control input."
)
#: The name of a tensor, and not of a control input.
ReturnTensor = str


class InputMapping(NamedTuple):
    """SRC=DST or SRC=@FILE. A bare name may be a signature's key, and name:0 is a node's."""

    source: str
    target: str = ""
    file: str | None = None


@dataclass(frozen=True, kw_only=True)
class ImportOptions(SaveOptions):
    graph: str = graph_argument()
    input_map: Sequence[InputMapping] = option("--input-map -m", "SRC=DST", _MAP_HELP, _RESULTS, ())
    cast: bool = switch("--cast", "Put a Cast where a mapped tensor has another dtype.", _RESULTS)
    return_tensors: Sequence[ReturnTensor] = option("--return-tensor -t", "NAME", "A tensor to report.", _RESULTS, ())
    return_nodes: Sequence[ListedName] = option("--return-node -n", "NAME", "A node to report.", _RESULTS, ())
    allow_missing: bool = switch(
        "--allow-missing", "Only warn if the SRC of an --input-map is not in the graph.", _RESULTS
    )
    deny_ops: Sequence[ListedName] = deny_any_op_option()
    own: SideOptions = group(SideOptions)
    into: str | None = option("--into", "BASE", "The graph to import into. Default: an empty one.", _INTO)
    base: SideOptions = group(SideOptions, prefix="--into-", help="Like {}, for BASE.", section=_INTO)
    placeholders: Sequence[TensorSpec] = option(
        "--placeholder", "NAME:DTYPE[:SHAPE]", "Add a placeholder to the destination.", _INTO, ()
    )
    prefix: str = option("--prefix", "SCOPE", "Put the imported nodes under this scope.", _INTO, "")
    uniquify_names: bool = switch("--uniquify-names", "Rename imported nodes that clash.", _INTO)
    uniquify_prefix: bool = switch("--uniquify-prefix", "Change the prefix if it is taken.", _INTO)
    control_deps: Sequence[ListedName] = option(
        "--control-dep", "NODE", "A destination node that the import waits for.", _INTO, ()
    )
    default_device: str = option("--default-device", "DEVICE", "The device for nodes that name none.", _INTO, "")
    ignores_colocation: bool = switch(
        "--no-validate-colocation",
        "Accept a node that asks to share a device with one that is not in the graph.",
        _INTO,
    )
    output: str | None = option(
        "--output -o", "FILE", "Save the result as .pb or .pbtxt, or in a SavedModel's folder.", OUTPUT
    )
    prune: bool = switch("--prune", "Save only what the returned tensors and nodes need.", OUTPUT)
