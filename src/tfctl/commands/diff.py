from tfctl.commands.job import Job
from tfctl.comparing.options import DiffOptions, TrialOptions
from tfctl.findings import usage
from tfctl.flags import flags_of

LIFTS = ("overwrite", "trust")


def command(job: Job, options: DiffOptions) -> object:
    """Exits with 0 if they are the same, and with 1 if not. It ignores the order of nodes, attributes that have their
    default value, and the savers and generated names of a TF2 export.

    \b
    Examples:
      tfctl diff old.pb new.pbtxt
      tfctl diff saved_model/ frozen.pb --run --atol 1e-4
      tfctl diff old_export/ new_export/ --run --locate
      tfctl diff run/model.ckpt-100 run/model.ckpt-200
    """
    if not options.run:
        job.refuse(flags_of(TrialOptions), "without --run")
    if not ((options.trial.atol or 0) >= 0 and (options.trial.rtol or 0) >= 0):
        raise usage("--atol and --rtol must be 0 or more")
    from tfctl.commands.views.differences import show_diff
    from tfctl.comparing.diff import diff

    job.view = show_diff
    return diff(options, job.context)
