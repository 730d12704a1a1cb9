from typing import Annotated

from tfctl.commands.flags.shared import OUTPUT, Overwrite, refuse
from tfctl.commands.job import Job
from tfctl.commands.parsing import argument, option, switch
from tfctl.findings import usage


def command(
    job: Job,
    path: Annotated[str, argument("PATH", "A prefix, an .index or .data file, a V1 file, a folder or a SavedModel.")],
    *,
    tensor: Annotated[str | None, option("--tensor", "NAME", "Show this tensor's value, or save it with -o.")] = None,
    slice_spec: Annotated[
        str | None,
        option(
            "--slice",
            "SPEC",
            "Read only a part: 3,3:- (start,length per axis), [3:6,:], or @file with a TensorSliceProto.",
        ),
    ] = None,
    verify: Annotated[
        bool, switch("--verify", "Read every value, and exit with 3 if any is missing or damaged.")
    ] = False,
    repartition: Annotated[
        list[str] | None,
        option("--repartition", "NAME=PARTS[@AXIS]", "Write a copy to -o with this tensor split into PARTS parts."),
    ] = None,
    drop: Annotated[
        list[str] | None, option("--drop", "GLOB", "Write a copy to -o without the tensors that match.")
    ] = None,
    rename: Annotated[
        list[str] | None,
        option("--rename", "OLD=NEW", "Write a copy to -o in which names that start with OLD start with NEW."),
    ] = None,
    use_averages: Annotated[
        bool, switch("--use-averages", "Write a copy to -o with each moving average in its weight's place.")
    ] = False,
    output: Annotated[
        str | None, option("--output -o", "FILE", "An .npy or .npz file, or the prefix of the new checkpoint.", OUTPUT)
    ] = None,
    overwrite: Overwrite = False,
) -> object:
    """List, read or verify a checkpoint, or write a changed copy.

    \b
    Examples:
      tfctl checkpoint train/
      tfctl checkpoint train/model --tensor emb --slice '[3:6,:]' -o rows.npy
      tfctl checkpoint train/model --repartition emb=4 -o split/model
      tfctl checkpoint train/model --drop '*/Adam*' --rename old/=new/ -o small
    """
    if tensor is None:
        refuse("without --tensor", slice=slice_spec)
    edits = {"--repartition": repartition, "--drop": drop, "--rename": rename, "--use-averages": use_averages}
    if edit := next((name for name, value in edits.items() if value), None):
        refuse(f"with {edit}", tensor=tensor)
        if output is None or output.endswith((".npy", ".npz")) or output == "-":
            raise usage(f"{edit} writes a new checkpoint", "Give its prefix with -o, such as -o new/model.", "-o")
    job.allow(overwrite=overwrite)
    from tfctl.checkpoints.checkpoint import CheckpointRequest, checkpoint
    from tfctl.commands.views.checkpoints import show_checkpoint

    request = CheckpointRequest(
        path=path,
        tensor=tensor,
        slice=slice_spec,
        verify=verify,
        partitions=repartition or (),
        drops=drop or (),
        renames=rename or (),
        use_averages=use_averages,
        output=output,
    )
    job.view = show_checkpoint
    return checkpoint(request, job.context)
