from functools import partial

from tfctl.commands.job import Job
from tfctl.files.formats import TFLITE, model_format
from tfctl.files.suffixes import MODEL_PICTURE
from tfctl.flags import flags_of
from tfctl.inspecting.options import InspectOptions

LIFTS = ("overwrite", "trust")
COMMON = "--layers --recursive --plot --node"


def _without_a_graph(job: Job, options: InspectOptions) -> object:
    """The report on a folder, a TFLite model, or a Keras file unless a flag asks about its graph. Otherwise None."""
    from tfctl.commands.views import model_files

    flags = flags_of(InspectOptions)
    if options.recursive:
        job.refuse([name for name in [*flags, "--trust"] if name != "--recursive"], "with --recursive")
        from tfctl.inspecting.inventory import take_inventory

        job.view = model_files.show_inventory
        return take_inventory(options.graph)
    if model_format(options.graph) == TFLITE:
        job.refuse_for_tflite(options, "")
        from tfctl.inspecting.tflite_file import inspect_tflite

        job.view = model_files.show_tflite
        return inspect_tflite(options.graph)
    if set(job.typed).intersection(flags) - {"--layers"}:
        return None
    from tfctl.inspecting.keras_file import inspect_keras

    job.view = partial(model_files.show_keras, all_layers=options.layers)
    return inspect_keras(options.graph)


def command(job: Job, options: InspectOptions) -> object:
    """It runs nothing. It also works on a graph that does not import, and shows its problems as warnings.

    \b
    Examples:
      tfctl inspect inherited/ --recursive
      tfctl inspect model.h5 --layers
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
    if (options.recursive or model_format(options.graph)) and (report := _without_a_graph(job, options)):
        return report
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
