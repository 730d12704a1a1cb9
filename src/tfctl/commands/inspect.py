from functools import partial
from typing import Annotated

from tfctl.commands.flags.shared import GraphFlags, GraphPath, Overwrite, names_from
from tfctl.commands.job import Job
from tfctl.commands.parsing import option, switch
from tfctl.files.suffixes import MODEL_PICTURE


def command(
    job: Job,
    graph: GraphPath,
    *,
    node: Annotated[
        str | None, option("--node", "NAME", "Show one node, with its attributes, producers and consumers.")
    ] = None,
    nodes: Annotated[bool, switch("--nodes", "List every node.")] = False,
    layers: Annotated[bool, switch("--layers", "Show each layer's ops, shape, parameters and FLOPs.")] = False,
    inline: Annotated[
        bool, switch("--inline", "Show the nodes inside called functions too, in --nodes and --dot.")
    ] = False,
    deny_op: Annotated[
        list[str] | None, option("--deny-op", "OP", "Exit 1 if the graph or one of its functions uses this op.")
    ] = None,
    dot: Annotated[
        str | None, option("--dot", "FILE", "Write the graph for Graphviz, with name scopes folded.")
    ] = None,
    plot: Annotated[str | None, option("--plot", "FILE", "Draw the model as .svg, .png or .pdf.")] = None,
    scope: Annotated[str | None, option("--scope", "NAME", "Draw only this name scope, for --plot.")] = None,
    overwrite: Overwrite = False,
    loading: GraphFlags,
) -> object:
    """Summarise a graph: inputs, outputs and problems.

    It runs nothing. It also works on a graph that does not import, and shows its problems as warnings.

    \b
    Examples:
      tfctl inspect saved_model/ --layers
      tfctl inspect saved_model/ --plot block1.svg --scope block1
      tfctl inspect model.pb --deny-op PyFunc --strict
    """
    job.allow(overwrite=overwrite)
    if node is not None and not job.json:
        job.refuse(["--nodes"], "with --node, except in --json")
    if not nodes and dot is None:
        job.refuse(["--inline"], "without --nodes or --dot")
    if node is not None and not job.json:
        job.refuse(["--layers"], "with --node, which shows one node only")
    if plot is None:
        job.refuse(["--scope"], "without --plot")
    job.needs_report(["--node", "--nodes", "--layers"], [dot, plot])
    from tfctl.runtime import wheel

    wheel.preload()
    from tfctl.commands.views.graphs import show_summary
    from tfctl.inspecting.summary import InspectRequest, inspect_graph

    draw = None
    if picture := job.context.files.file(plot, MODEL_PICTURE):
        from tfctl.display.drawing.model import save_model_picture

        draw = partial(save_model_picture, output=picture)
    request = InspectRequest(
        graph=graph,
        loading=loading.options(),
        node=node,
        list_nodes=nodes,
        deny_ops=names_from(deny_op),
        dot=dot,
        layers=layers,
        inline=inline,
        plot=draw,
        scope=scope,
    )
    job.view = show_summary
    return inspect_graph(request, job.context)
