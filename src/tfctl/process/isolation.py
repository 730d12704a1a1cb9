"""Work in a forked process, for libraries that a damaged file can crash or send into an endless loop."""

from __future__ import annotations

import os
import pickle
import signal
from collections.abc import Callable
from typing import NoReturn, TypeVar

from tfctl.findings import TfctlError, bad_file

T = TypeVar("T")


def _answer(work: Callable[[], object], cpu_seconds: int, pipe: int) -> NoReturn:
    try:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.signal(signal.SIGPROF, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
        outcome: tuple[object, object]
        try:
            outcome = work(), None
        except TfctlError as failure:
            outcome = None, (failure.status, *failure.findings)
        with open(pipe, "wb") as file:
            pickle.dump(outcome, file)
    finally:
        os._exit(0)


def isolated(work: Callable[[], T], path: str, cpu_seconds: int) -> T:
    """What `work` gives or raises. Any other end, or taking more processor time than that, is blamed on `path`."""
    if not hasattr(os, "fork"):
        return work()
    from_child, to_parent = os.pipe()
    if (child := os.fork()) == 0:
        os.close(from_child)
        _answer(work, cpu_seconds, to_parent)
    os.close(to_parent)
    with open(from_child, "rb") as file:
        answer = file.read()
    if os.waitpid(child, 0)[1] or not answer:
        message = f"{path} is damaged: reading it crashed, or never ended"
        raise bad_file("corrupt", message, "Copy or download it again.", path)
    result: T
    result, failure = pickle.loads(answer)
    if failure:
        raise TfctlError(*failure)
    return result
