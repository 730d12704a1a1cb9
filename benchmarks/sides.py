"""A job, its peer, and how each is timed."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Side:
    command: tuple[str, ...]
    arguments: str
    #: Seconds, from what the command printed. Without it the whole process is timed.
    inner: Callable[[str], float] | None = None
    #: The exit code that it must give.
    status: int = 0

    def measure(self) -> tuple[float, float]:
        """(seconds, peak megabytes)."""
        words = [*self.command, *self.arguments.split()]
        started = time.perf_counter()
        output = subprocess.PIPE if self.inner else subprocess.DEVNULL
        process = subprocess.Popen(words, stdout=output, stderr=subprocess.DEVNULL, text=True)
        printed = process.stdout.read() if process.stdout else ""
        _, status, usage = os.wait4(process.pid, 0)
        if os.waitstatus_to_exitcode(status) != self.status:
            sys.exit(f"failed: {' '.join(words)}")
        return self.inner(printed) if self.inner else time.perf_counter() - started, usage.ru_maxrss / 1000


@dataclass(frozen=True)
class Case:
    job: str
    input: str
    own: Side
    peer_name: str
    peer: Side
    #: The least that the peer's time over tfctl's should be.
    target: float | None = None
    #: The most that tfctl's peak memory over the peer's should be.
    memory_target: float | None = None
