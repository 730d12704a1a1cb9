from typing import Annotated

from tfctl.commands.job import Job
from tfctl.commands.parsing import argument, option, switch
from tfctl.findings import usage
from tfctl.notation import parse_size

_ATTRIBUTES = "How each request is made (AllocationAttributes)"


def command(
    job: Job,
    log: Annotated[
        str | None, argument("[LOG]", "A file from tfctl run --log-allocations; - reads standard input.")
    ] = None,
    *,
    size: Annotated[
        list[str] | None, option("--size", "SIZE", "A request to make, in place of LOG. All are held at once.")
    ] = None,
    limit: Annotated[
        str | None, option("--limit", "SIZE", "The allocator's limit, rounded up to a MiB. Default: 1GiB.")
    ] = None,
    find_limit: Annotated[bool, switch("--find-limit", "Find the smallest limit under which everything fits.")] = False,
    no_retry_on_failure: Annotated[
        bool, switch("--no-retry-on-failure", "Fail at once, instead of waiting 10 s for a release.", _ATTRIBUTES)
    ] = False,
    will_be_logged: Annotated[
        bool, switch("--will-be-logged", "Keep the requests out of TensorFlow's memory log.", _ATTRIBUTES)
    ] = False,
    freed_by: Annotated[
        int | None, option("--freed-by", "N", "Pass a freed_by_func that returns N.", _ATTRIBUTES, min=0, max=2**64 - 1)
    ] = None,
) -> object:
    """See whether a run's allocations fit in a memory limit.

    Replays them on TensorFlow's BFC allocator, which GPUs use. It often needs more memory than the run's peak.

    \b
    Examples:
      tfctl alloc allocations.jsonl --find-limit
      tfctl alloc --size 48MiB --size 48MiB --limit 100MiB --no-retry-on-failure
    """
    if (log is None) == (not size):
        raise usage("give either a LOG or --size requests", "For example: tfctl alloc --size 64MiB --limit 128MiB")
    from tfctl.commands.views.allocations import show_alloc
    from tfctl.memory.alloc import AllocRequest, alloc

    request = AllocRequest(
        log=log,
        sizes=[parse_size(text, "--size") for text in size or ()],
        limit_bytes=None if limit is None else parse_size(limit, "--limit"),
        find_limit=find_limit,
        retry_on_failure=not no_retry_on_failure,
        will_be_logged=will_be_logged,
        freed_by=freed_by,
    )
    job.view = show_alloc
    return alloc(request, job.context)
