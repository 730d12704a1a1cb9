from tfctl.commands.job import Job
from tfctl.findings import usage
from tfctl.memory.options import AllocOptions


def command(job: Job, options: AllocOptions) -> object:
    """Replays them on TensorFlow's BFC allocator, which GPUs use. It often needs more memory than the run's peak.

    \b
    Examples:
      tfctl alloc allocations.jsonl --find-limit
      tfctl alloc --size 48MiB --size 48MiB --limit 100MiB --no-retry-on-failure
    """
    if (options.log is None) == (not options.sizes):
        raise usage("give either a LOG or --size requests", "For example: tfctl alloc --size 64MiB --limit 128MiB")
    from tfctl.commands.views.allocations import show_alloc
    from tfctl.memory.alloc import alloc

    job.view = show_alloc
    return alloc(options, job.context)
