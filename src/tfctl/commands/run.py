from tfctl.commands.job import Job
from tfctl.files.formats import TFLITE, model_format
from tfctl.running.options import RunOptions

LIFTS = ("overwrite", "trust", "by_position")
COMMON = "--feed --fetch --output --normalize --top --repeat"
_MEMORY_FLAGS = "--memory --memory-limit --log-allocations"


def command(job: Job, options: RunOptions) -> object:
    """
    \b
    Examples:
      tfctl run saved_model/ --feed x=@batch.npy -o out.npz
      tfctl run saved_model/ --feed image=@cat.jpg --normalize 0,255 --top 3
      tfctl run saved_model/ --feed x=@batch.npy --find-nan
      tfctl run model.pb --feed x=random:32x784 --repeat 100 --profile --memory
    """
    if options.target:
        job.refuse(_MEMORY_FLAGS, "with --target, since a server's allocator is its own")
        job.link.unwind_when_stopped()
    if options.searches_nan:
        job.refuse(_MEMORY_FLAGS, "with --find-nan, which adds nodes and runs the graph several times")
    job.needs_report("--repeat --profile --memory", [options.output, options.trace, options.allocation_log])
    if model_format(options.graph) == TFLITE:
        job.refuse_for_tflite(
            options, "--feed --fetch --seed --signature --normalize --map --top --class-names --repeat --output"
        )
        from tfctl.commands.views.runs import show_run
        from tfctl.running.run_lite import run_lite

        job.view = show_run
        return run_lite(options, job.context)
    from tfctl.runtime import wheel

    if not options.watches_memory:  # that has settings to make first
        wheel.preload("numpy")

    from tfctl.commands.views.runs import show_run
    from tfctl.running.run_graph import run_graph

    report = run_graph(options, job.context)
    job.view = show_run  # only now: a run that is out of memory has another report, for --json alone
    return report
