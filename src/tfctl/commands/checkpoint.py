from tfctl.checkpoints.options import CheckpointOptions
from tfctl.commands.job import Job
from tfctl.findings import usage

LIFTS = ("overwrite",)
COMMON = "--tensor --verify --output"


def command(job: Job, options: CheckpointOptions) -> object:
    """
    \b
    Examples:
      tfctl checkpoint train/
      tfctl checkpoint train/model --tensor emb --slice '[3:6,:]' -o rows.npy
      tfctl checkpoint train/model --repartition emb=4 -o split/model
      tfctl checkpoint train/model --drop '*/Adam*' --rename old/=new/ -o small
    """
    if options.tensor is None:
        job.refuse("--slice", "without --tensor")
    if options.writes_copy:
        edit = next(name for name in job.typed if name in ("--repartition", "--drop", "--rename", "--use-averages"))
        job.refuse("--tensor", f"with {edit}")
        if options.output is None or options.output.endswith((".npy", ".npz")) or options.output == "-":
            raise usage(f"{edit} writes a new checkpoint", "Give its prefix with -o, such as -o new/model.", "-o")
    from tfctl.checkpoints.checkpoint import checkpoint
    from tfctl.commands.views.checkpoints import show_checkpoint

    job.view = show_checkpoint
    return checkpoint(options, job.context)
