from tfctl.commands.job import Job
from tfctl.files.suffixes import PLOT
from tfctl.findings import TfctlError, usage
from tfctl.flags import flags_of
from tfctl.pipelines.options import PipelineOptions

LIFTS = ("overwrite", "trust", "by_position")
COMMON = "--tune --steps --step --files"


def _of_program(job: Job, options: PipelineOptions) -> object:
    if list(job.command) != [options.graph, *options.more_files]:
        raise usage("give either a GRAPH or -- COMMAND, not both", "", options.graph)
    others = set(flags_of(PipelineOptions)) - {"--steps", "--tune", "--plot"}
    job.refuse([*others, "--trust", "--by-position"], "with a COMMAND, which runs as it is")

    from tfctl.commands.views.pipelines import program_gauge, show_program
    from tfctl.display.drawing.plots import save_levels
    from tfctl.pipelines.programs.measure import measure_program
    from tfctl.process.user_command import UserCommand

    picture, job.view = job.context.files.file(options.plot, PLOT, evidence=True), show_program
    steps = options.steps if "--steps" in job.typed else None
    report = measure_program(
        UserCommand(job.command, job.link.timeout, job.json), steps, options.tune, program_gauge, job.context
    )
    if picture:
        save_levels(report, picture)
    return report


def command(job: Job, options: PipelineOptions) -> object:
    """Runs your own program unchanged, or a graph's queues, staging areas or tf.data dataset as a training loop would.
    It names the slowest stage, and warns of stages in an order that spoils the data.

    \b
    Examples:
      tfctl pipeline --tune -- python train.py
      tfctl pipeline model.ckpt.meta --files data/*.bin
      tfctl pipeline dataset.pb --consume-ms 20 --plot buffers.png
      tfctl pipeline train.pb --init put --step train_op --steps 1000
    """
    if job.command:
        return _of_program(job, options)
    if options.graph.endswith(".py") or (options.more_files and not options.first_files):
        is_program = any(word.endswith(".py") for word in (options.graph, *options.more_files))
        name = options.more_files[0] if options.more_files else options.graph
        hint = (
            "A program comes after --: tfctl pipeline -- python train.py"
            if is_program
            else "Data files come after --files."
        )
        raise usage(f"{name} is {'no' if is_program else 'a second'} GRAPH", hint, name)
    from tfctl.runtime import wheel

    wheel.preload("numpy")

    from tfctl.commands.views.pipelines import gauge, show_pipeline
    from tfctl.display.drawing.plots import save_levels
    from tfctl.pipelines.measure import Surroundings, run_pipeline
    from tfctl.pipelines.report import PipelineReport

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
