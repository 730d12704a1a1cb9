from functools import partial

from tfctl.commands.job import Job
from tfctl.comparing.options import DiffOptions, TrialOptions
from tfctl.execution.options import DataOptions
from tfctl.findings import usage
from tfctl.flags import flags_of
from tfctl.records.options import RecordOptions

LIFTS = ("overwrite", "trust")
COMMON = "--run --records --atol --locate"


def command(job: Job, options: DiffOptions) -> object:
    """Exits with 0 if they are the same, and with 1 if not. It ignores the order of nodes, attributes that have their
    default value, and the savers and generated names of a TF2 export.

    \b
    Examples:
      tfctl diff old.pb new.pbtxt
      tfctl diff saved_model/ frozen.pb --run --atol 1e-4
      tfctl diff a/ b/ --run --records test.tfrecord --normalize 0,255
      tfctl diff old_export/ new_export/ --run --locate
      tfctl diff run/model.ckpt-100 run/model.ckpt-200
    """
    if not options.run:
        job.refuse(flags_of(TrialOptions), "without --run")
    if not ((options.trial.atol or 0) >= 0 and (options.trial.rtol or 0) >= 0):
        raise usage("--atol and --rtol must be 0 or more")
    if options.trial.files:
        job.refuse("--seed --locate --repro", "with --records")
    else:
        job.refuse(["--label", *flags_of(DataOptions), *flags_of(RecordOptions)], "without --records")
    if options.trial.devices:
        job.refuse("--locate --repro", "with --device, since the search runs on the CPU")
    if len(options.trial.devices) > 2:
        raise usage("--device can be given twice at most: for A, and for B", "", "--device")

    from tfctl.commands.views.differences import show_diff
    from tfctl.comparing.diff import diff

    job.view = show_diff
    if not options.trial.files:
        return diff(options, job.context)

    from tfctl.display.progress import progress_bar
    from tfctl.evaluating.two_models import compare_on_records

    return diff(options, job.context, partial(compare_on_records, partial(progress_bar, "records")))
