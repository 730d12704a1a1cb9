from tfctl.commands.job import Job
from tfctl.files.suffixes import PLOT
from tfctl.findings import TfctlError, usage
from tfctl.pipelines.options import PipelineOptions

LIFTS = ("overwrite", "trust", "by_position")


def command(job: Job, options: PipelineOptions) -> object:
    """Runs the graph's queues, staging areas or tf.data dataset as a training loop would, and names the slowest stage.

    \b
    Examples:
      tfctl pipeline model.ckpt.meta --files data/*.bin
      tfctl pipeline dataset.pb --consume-ms 20 --plot buffers.png
      tfctl pipeline train.pb --init put --step train_op --steps 1000
    """
    if options.more_files and not options.first_files:
        raise usage(
            f"{options.more_files[0]} is a second GRAPH", "Data files come after --files.", options.more_files[0]
        )
    from tfctl.runtime import wheel

    wheel.preload("numpy")

    from tfctl.commands.views.pipelines import gauge, show_pipeline
    from tfctl.display.drawing.plots import save_levels
    from tfctl.pipelines.measure import Surroundings, run_pipeline
    from tfctl.pipelines.verdict import PipelineReport

    picture = job.context.files.file(options.plot, PLOT, evidence=True)
    job.view = show_pipeline
    try:
        report = run_pipeline(options, Surroundings(gauge, job.link.report_when_stopped), job.context)
    except TfctlError as failure:
        if picture and isinstance(failure.report, PipelineReport) and failure.report.ended == "deadlock":
            save_levels(failure.report, picture)
        raise
    if picture:
        save_levels(report, picture)
    return report
