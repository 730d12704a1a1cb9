from functools import partial
from typing import Annotated

from tfctl.commands.flags.choices import GraphFormat
from tfctl.commands.flags.shared import (
    OUTPUT,
    SET_HELP,
    ByPosition,
    Checkpoint,
    GraphFlags,
    GraphOnly,
    GraphPath,
    Init,
    Overwrite,
    Signature,
    ToFormat,
    Trust,
    refuse,
)
from tfctl.commands.job import Job
from tfctl.commands.parsing import option, switch
from tfctl.findings import usage

_RESULTS, _INTO = "Mapping and results", "The destination graph"


def command(
    job: Job,
    graph: GraphPath,
    *,
    input_map: Annotated[
        list[str] | None,
        option(
            "--input-map -m",
            "SRC=DST",
            "Replace a tensor of GRAPH with one of the destination, a new placeholder, or @file.npy. ^a=^b "
            "remaps a control input.",
            _RESULTS,
        ),
    ] = None,
    settings: Annotated[list[str] | None, option("--set", "NAME=VALUE", SET_HELP, _RESULTS)] = None,
    cast: Annotated[bool, switch("--cast", "Put a Cast where a mapped tensor has another dtype.", _RESULTS)] = False,
    return_tensor: Annotated[
        list[str] | None, option("--return-tensor -t", "NAME", "A tensor to report.", _RESULTS)
    ] = None,
    return_node: Annotated[list[str] | None, option("--return-node -n", "NAME", "A node to report.", _RESULTS)] = None,
    allow_missing: Annotated[
        bool, switch("--allow-missing", "Only warn if the SRC of an --input-map is not in the graph.", _RESULTS)
    ] = False,
    into: Annotated[
        str | None, option("--into", "BASE", "The graph to import into. Default: an empty one.", _INTO)
    ] = None,
    into_signature: Annotated[
        str | None, option("--into-signature", "NAME", "Like --signature, for BASE.", _INTO)
    ] = None,
    into_checkpoint: Annotated[
        str | None, option("--into-checkpoint", "PATH", "Like --checkpoint, for BASE.", _INTO)
    ] = None,
    into_init: Annotated[list[str] | None, option("--into-init", "NODE", "Like --init, for BASE.", _INTO)] = None,
    into_set: Annotated[list[str] | None, option("--into-set", "NAME=VALUE", "Like --set, for BASE.", _INTO)] = None,
    placeholder: Annotated[
        list[str] | None, option("--placeholder", "NAME:DTYPE[:SHAPE]", "Add a placeholder to the destination.", _INTO)
    ] = None,
    prefix: Annotated[str, option("--prefix", "SCOPE", "Put the imported nodes under this scope.", _INTO)] = "",
    uniquify_names: Annotated[bool, switch("--uniquify-names", "Rename imported nodes that clash.", _INTO)] = False,
    uniquify_prefix: Annotated[bool, switch("--uniquify-prefix", "Change the prefix if it is taken.", _INTO)] = False,
    control_dep: Annotated[
        list[str] | None, option("--control-dep", "NODE", "A destination node that the import waits for.", _INTO)
    ] = None,
    default_device: Annotated[
        str, option("--default-device", "DEVICE", "The device for nodes that name none.", _INTO)
    ] = "",
    no_validate_colocation: Annotated[
        bool,
        switch(
            "--no-validate-colocation",
            "Accept a node that asks to share a device with one that is not in the graph.",
            _INTO,
        ),
    ] = False,
    output: Annotated[
        str | None,
        option("--output -o", "FILE", "Save the result as .pb or .pbtxt, or in a SavedModel's folder.", OUTPUT),
    ] = None,
    prune: Annotated[bool, switch("--prune", "Save only what the returned tensors and nodes need.", OUTPUT)] = False,
    freeze: Annotated[bool, switch("--freeze", "Fold the variables of both graphs in as constants.", OUTPUT)] = False,
    to: ToFormat = "graphdef",
    graph_only: GraphOnly = False,
    overwrite: Overwrite = False,
    signature: Signature = None,
    checkpoint: Checkpoint = None,
    init: Init = None,
    by_position: ByPosition = False,
    trust: Trust = False,
    loading: GraphFlags,
) -> object:
    """Check that a graph imports, or join it to another.

    Runs TensorFlow's importer, and shows the return tensors (-t), the return nodes (-n), and the input-map keys (-m)
    that the graph lacks. If the graph does not import, lists every problem with its fix.

    \b
    Examples:
      tfctl import model.pb -m x=images -t probs -n probs
      tfctl import head.pb --into base.pb -m x=features --prefix head -o all.pb
      tfctl import b/ --into a/ -m x=y --prefix b --to saved-model -o both
    """
    job.allow(overwrite=overwrite, trust=trust, by_position=by_position)
    to_saved_model = GraphFormat.parse(to, "--to") is GraphFormat.SAVED_MODEL
    if into is None:
        refuse(
            "without --into",
            into_signature=into_signature,
            into_checkpoint=into_checkpoint,
            into_init=into_init,
            into_set=into_set,
        )
    if freeze or to_saved_model:
        job.refuse(["--graph-only"], "when the weights are frozen in")
    else:
        refuse(
            "without --freeze", checkpoint=checkpoint, into_checkpoint=into_checkpoint, init=init, into_init=into_init
        )
    if output == "-" and to_saved_model:
        raise usage("standard output cannot take a SavedModel", "Name a folder.", "-o")
    if output is None:
        job.refuse(
            [
                "--prune",
                "--freeze",
                "--to",
                "--checkpoint",
                "--into-checkpoint",
                "--init",
                "--into-init",
                "--graph-only",
            ],
            "without -o",
        )
    if not input_map:
        job.refuse(["--allow-missing", "--cast"], "without --input-map")
    if not prefix:
        job.refuse(["--uniquify-prefix"], "without --prefix", "--uniquify-names avoids a clash with no prefix.")
    from tfctl.runtime import wheel

    wheel.preload()
    from tfctl.commands.views.graphs import show_import
    from tfctl.importing.import_graph import import_graph
    from tfctl.importing.options import (
        ImportRequest,
        parse_input_map,
        parse_placeholder,
        parse_return_tensor,
        typed_names,
    )

    request = ImportRequest(
        graph=graph,
        loading=loading.options(),
        input_map=parse_input_map(input_map or ()),
        typed=typed_names(input_map or ()),
        return_tensors=[parse_return_tensor(text) for text in return_tensor or ()],
        return_nodes=return_node or [],
        placeholders=[parse_placeholder(text) for text in placeholder or ()],
        settings=settings or (),
        cast=cast,
        into=into,
        prefix=prefix,
        uniquify_names=uniquify_names,
        uniquify_prefix=uniquify_prefix,
        control_deps=control_dep or (),
        default_device=default_device,
        validate_colocation=not no_validate_colocation,
        allow_missing=allow_missing,
        output=output,
        prune=prune,
        freeze=freeze,
        to_saved_model=to_saved_model,
        graph_only=graph_only,
        signature=signature,
        checkpoint=checkpoint,
        init=init or (),
        into_settings=into_set or (),
        into_init=into_init or (),
        into_signature=into_signature,
        into_checkpoint=into_checkpoint,
    )
    job.view = partial(show_import, has_input_map=bool(input_map))
    return import_graph(request, job.context)
