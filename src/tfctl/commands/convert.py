from tfctl.commands.job import Job
from tfctl.converting.options import ConvertOptions, SaveOptions
from tfctl.findings import usage

LIFTS = ("overwrite", "trust", "by_position")
COMMON = "--output --freeze --to --inputs --outputs"


def check_saving(job: Job, options: SaveOptions, output: str | None) -> None:
    """For `import` too."""
    if options.freezes:
        job.refuse("--graph-only", "when the weights are frozen in")
    else:
        job.refuse("--checkpoint --into-checkpoint --init --into-init --keep-functions", "without --freeze")
    if output == "-" and options.to_saved_model:
        raise usage("standard output cannot take a SavedModel", "Name a folder.", "-o")


def command(job: Job, options: ConvertOptions) -> object:
    """It writes the result only if TensorFlow can import it.

    \b
    Examples:
      tfctl convert saved_model/ --freeze -o frozen.pb
      tfctl convert model.pb --inputs features --outputs probs -o head.pbtxt
      tfctl convert model.meta --freeze --set is_training=false -o frozen.pb
      tfctl convert model/ --decode image --normalize 0,255 \\
          --to saved-model -o served/1
      tfctl convert old.pb --fix --to saved-model -o serving/1
    """
    check_saving(job, options, options.output)
    if not options.decode:
        job.refuse("--map --normalize", "without --decode")
    if options.keep_functions:
        job.refuse("--inline", "with --keep-functions")
    from tfctl.runtime import wheel

    wheel.preload("numpy")

    from tfctl.commands.views.conversion import show_conversion
    from tfctl.converting.convert import convert

    job.view = show_conversion
    return convert(options, job.context)
