from dataclasses import replace

from tfctl.commands.job import Job
from tfctl.flags import flags_of
from tfctl.graphs.loading import LoadOptions
from tfctl.watching.options import WatchOptions


def command(job: Job, options: WatchOptions) -> object:
    """Shows how full each is, for how long, and what that means for the job. Takes nothing out of them.

    \b
    Examples:
      tfctl watch grpc://localhost:2222 --graph graph.pbtxt
      tfctl watch grpc://localhost:2222 --shared-name batches --capacity 8 \\
          --tensor float32
    """
    if options.graph is None:
        job.refuse(flags_of(LoadOptions), "without --graph")
    else:
        job.refuse("--container --capacity --memory-limit --tensor", "with --graph, which has the attributes")
    if options.count is None and job.json:
        options = replace(options, count=1)
    if options.count == 1:
        job.refuse("--interval", "on a single sample", "Ask for more, as with --count 10.")
    from tfctl.commands.views.watching import show_samples, show_watch
    from tfctl.watching.watch import watch

    job.view = show_watch
    job.link.unwind_when_stopped()
    return watch(options, job.typed, job.context, None if job.json else show_samples)
