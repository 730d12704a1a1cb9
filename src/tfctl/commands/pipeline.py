from typing import Annotated

from tfctl.commands.flags.shared import (
    DEVICE_HELP,
    OUTPUT,
    VALUE_HELP,
    ByPosition,
    Checkpoint,
    DenyOp,
    GraphFlags,
    Overwrite,
    Trust,
    feeds_from,
    names_from,
)
from tfctl.commands.job import Job
from tfctl.commands.parsing import argument, check_duration, option
from tfctl.files.suffixes import ARRAYS, PLOT, TRACE
from tfctl.findings import TfctlError, usage

_STEPS, _DATA = "Steps", "Data"


def command(
    job: Job,
    graph: Annotated[str, argument("GRAPH", "A graph with an input pipeline, or a serialized tf.data dataset.")],
    more_files: Annotated[list[str] | None, argument("[PATH]...", "More data files, after --files.")] = None,
    *,
    step: Annotated[
        list[str] | None,
        option(
            "--step", "NAME", "A node or tensor to run in each step. Default: the batch that the model reads.", _STEPS
        ),
    ] = None,
    init: Annotated[
        list[str] | None, option("--init", "NODE", "Run once, in this order, before the first step.", _STEPS)
    ] = None,
    steps: Annotated[int, option("--steps", "N", "How many steps to run.", _STEPS, min=1)] = 100,
    consume_ms: Annotated[
        float | None, option("--consume-ms", "MS", "A pause after each step, standing in for a model.", _STEPS)
    ] = None,
    files: Annotated[
        list[str] | None, option("--files", "PATH", "Read this in place of the files that the graph names.", _DATA)
    ] = None,
    feed: Annotated[
        list[str] | None, option("--feed", "NAME=VALUE", f"Give a tensor a value. {VALUE_HELP}", _DATA)
    ] = None,
    checkpoint: Checkpoint = None,
    deny_op: DenyOp = None,
    by_position: ByPosition = False,
    trust: Trust = False,
    loading: GraphFlags,
    device: Annotated[str, option("--device", "DEVICE", DEVICE_HELP, _STEPS)] = "cpu",
    output: Annotated[
        str | None, option("--output -o", "FILE", "Save the steps' tensors, joined, as .npy or .npz.", OUTPUT)
    ] = None,
    plot: Annotated[str | None, option("--plot", "FILE", "Draw each buffer's size over time.", OUTPUT)] = None,
    trace: Annotated[str | None, option("--trace", "FILE", "Write a trace for Perfetto.", OUTPUT)] = None,
    overwrite: Overwrite = False,
) -> object:
    """See why a graph's own input pipeline is slow or stuck.

    Runs the graph's queues, staging areas or tf.data dataset as a training loop would, and names the slowest stage.

    \b
    Examples:
      tfctl pipeline model.ckpt.meta --files data/*.bin
      tfctl pipeline dataset.pb --consume-ms 20 --plot buffers.png
      tfctl pipeline train.pb --init put --step train_op --steps 1000
    """
    job.allow(overwrite=overwrite, trust=trust, by_position=by_position)
    from tfctl.runtime import wheel

    wheel.preload("numpy")
    from tfctl.commands.views.pipelines import gauge, show_pipeline
    from tfctl.display.drawing.plots import save_levels
    from tfctl.pipelines.measure import Surroundings, run_pipeline
    from tfctl.pipelines.options import PipelineRequest
    from tfctl.pipelines.verdict import PipelineReport

    check_duration(consume_ms, "--consume-ms", may_be_zero=True)
    if more_files and not files:
        raise usage(f"{more_files[0]} is a second GRAPH", "Data files come after --files.", more_files[0])
    request = PipelineRequest(
        graph=graph,
        loading=loading.options(),
        device=device,
        step=step or (),
        init=init or (),
        feeds=feeds_from(job, feed),
        files=[*(files or ()), *(more_files or ())],
        checkpoint=checkpoint,
        deny_ops=names_from(deny_op),
        saves=output is not None,
        steps=steps,
        pause_seconds=(consume_ms or 0) / 1000,
    )
    ledger = job.context.files
    picture = ledger.file(plot, PLOT, evidence=True)
    surroundings = Surroundings(
        output=ledger.file(output, ARRAYS),
        trace=ledger.file(trace, TRACE, evidence=True),
        gauge=gauge,
        listen_for_stop=job.link.report_when_stopped,
    )
    job.view = show_pipeline
    try:
        report = run_pipeline(request, surroundings, job.context)
    except TfctlError as failure:
        if picture and isinstance(failure.report, PipelineReport) and failure.report.ended == "deadlock":
            save_levels(failure.report, picture)
        raise
    if picture:
        save_levels(report, picture)
    return report
