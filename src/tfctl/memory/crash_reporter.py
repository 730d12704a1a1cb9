"""A copy of this process that finishes the command, should TensorFlow crash in a way that can be explained."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tfctl.findings import TfctlError


@contextmanager
def understudy(explain: Callable[[], TfctlError | None]) -> Iterator[None]:
    """If this process dies inside the block, a copy from before the block raises what `explain` gives it.

    With no explanation the copy ends, and the supervisor reports the crash. TensorFlow must not be loaded yet, since
    a fork keeps none of its threads.
    """
    if not hasattr(os, "fork"):
        yield
        return
    waiting, held_open = os.pipe()
    copy = os.fork()
    if copy == 0:
        os.close(held_open)
        is_dismissed = os.read(waiting, 1)
        if is_dismissed or (failure := explain()) is None:
            os._exit(0)
        raise failure
    try:
        yield
    finally:
        os.write(held_open, b".")
        os.waitpid(copy, 0)
        os.close(waiting)
        os.close(held_open)
