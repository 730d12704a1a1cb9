from typing import Annotated

from tfctl.commands.flags import OUTPUT, Overwrite, refuse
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
    verify: Annotated[bool, switch("--verify", "Read everything; gaps, overlaps and damage are exit 3.")] = False,
    repartition: Annotated[
        list[str] | None,
        option("--repartition", "NAME=PARTS[@AXIS]", "Write a copy to -o with this tensor split anew."),
    ] = None,
    output: Annotated[
        str | None, option("--output -o", "FILE", "An .npy or .npz file, or the prefix of the new checkpoint.", OUTPUT)
    ] = None,
    overwrite: Overwrite = False,
) -> object:
    """List, read, verify or repartition a checkpoint.

    \b
    Examples:
      tfctl checkpoint train/
      tfctl checkpoint train/model --tensor emb --slice '[3:6,:]' -o rows.npy
      tfctl checkpoint train/model --repartition emb=4 -o split/model
    """
    if tensor is None:
        refuse("without --tensor", slice=slice_spec)
    if repartition:
        refuse("with --repartition", tensor=tensor)
        if output is None or output.endswith((".npy", ".npz")) or output == "-":
            raise usage(
                "--repartition writes a new checkpoint", "Give its prefix with -o, such as -o split/model.", "-o"
            )
    else:
        job.ignores(["--overwrite"], "without --repartition", "An .npy or .npz file is replaced in any case.")
    from tfctl.display.checkpoints import show_checkpoint
    from tfctl.tasks.checkpoint import CheckpointRequest, checkpoint

    request = CheckpointRequest(
        path=path,
        tensor=tensor,
        slice=slice_spec,
        verify=verify,
        partitions=repartition or (),
        output=output,
        overwrite=overwrite,
    )
    job.view = show_checkpoint
    return checkpoint(request, job.context)
