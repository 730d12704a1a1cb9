from functools import partial

from tfctl.commands.convert import check_saving
from tfctl.commands.job import Job
from tfctl.findings import usage
from tfctl.importing.options import ImportOptions
from tfctl.notation import check_new_name

LIFTS = ("overwrite", "trust", "by_position")
COMMON = "--input-map --return-tensor --return-node --into --prefix --output"


def command(job: Job, options: ImportOptions) -> object:
    """Runs TensorFlow's importer, and shows the return tensors (-t), the return nodes (-n), and the input-map keys (-m)
    that the graph lacks. If the graph does not import, lists every problem with its fix.

    \b
    Examples:
      tfctl import model.pb -m x=images -t probs -n probs
      tfctl import head.pb --into base.pb -m x=features --prefix head -o all.pb
      tfctl import b/ --into a/ -m x=y --prefix b --to saved-model -o both
    """
    if options.into is None:
        job.refuse("--into-signature --into-checkpoint --into-init --into-set", "without --into")
    check_saving(job, options, options.output)
    if options.output is None:
        job.refuse("--prune --freeze --to --checkpoint --into-checkpoint --init --into-init --graph-only", "without -o")
    if not options.input_map:
        job.refuse("--allow-missing --cast", "without --input-map")
    if options.prefix:
        check_new_name(options.prefix, "--prefix")
    else:
        job.refuse("--uniquify-prefix", "without --prefix", "--uniquify-names avoids a clash with no prefix.")
    if options.prune and not (options.return_tensors or options.return_nodes):
        raise usage("--prune needs something to keep", "Add --return-tensor or --return-node.", "--prune")
    from tfctl.runtime import wheel

    wheel.preload()

    from tfctl.commands.views.graphs import show_import
    from tfctl.importing.import_graph import import_graph

    job.view = partial(show_import, has_input_map=bool(options.input_map))
    return import_graph(options, job.context)
