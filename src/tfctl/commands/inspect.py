from functools import partial

from tfctl.commands.job import Job
from tfctl.files.suffixes import MODEL_PICTURE
from tfctl.inspecting.options import InspectOptions

LIFTS = ("overwrite",)


def command(job: Job, options: InspectOptions) -> object:
    """It runs nothing. It also works on a graph that does not import, and shows its problems as warnings.

    \b
    Examples:
      tfctl inspect saved_model/ --layers
      tfctl inspect saved_model/ --plot block1.svg --scope block1
      tfctl inspect model.pb --deny-op PyFunc --strict
    """
    if options.node is not None and not job.json:
        job.refuse("--nodes", "with --node, except in --json")
        job.refuse("--layers", "with --node, which shows one node only")
    if not options.list_nodes and options.dot is None:
        job.refuse("--inline", "without --nodes or --dot")
    if options.plot is None:
        job.refuse("--scope", "without --plot")
    job.needs_report("--node --nodes --layers", [options.dot, options.plot])
    from tfctl.runtime import wheel

    wheel.preload()

    from tfctl.commands.views.graphs import show_summary
    from tfctl.inspecting.summary import inspect_graph

    draw = None
    if picture := job.context.files.file(options.plot, MODEL_PICTURE):
        from tfctl.display.drawing.model import save_model_picture

        draw = partial(save_model_picture, output=picture)
    job.view = show_summary
    return inspect_graph(options, job.context, draw)
