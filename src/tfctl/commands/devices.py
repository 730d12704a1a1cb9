from tfctl.commands.job import Job
from tfctl.flags import TargetOption


def command(job: Job, options: TargetOption) -> object:
    """
    \b
    Example:
      tfctl devices --json
    """
    from tfctl.commands.views.devices import show_devices
    from tfctl.runtime.devices import list_devices

    job.view = show_devices
    return list_devices(options.target)
