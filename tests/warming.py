"""One `tfctl warm` for many subprocesses: `with warmed() as warm: spawn(..., env=warm.env)`."""

import os
import subprocess
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from driving import ENV, TFCTL

from tfctl.process.warm import VARIABLE


def eventually(condition):
    """The first true value of the condition."""
    for _ in range(6000):
        if value := condition():
            return value
        time.sleep(0.02)
    raise AssertionError("it never happened")


@dataclass
class Warm:
    process: subprocess.Popen
    #: A tfctl that is started with this environment is served, however many shells stand between.
    env: dict[str, str]
    log: Path

    def decisions(self):
        """A line for each command so far: `served: tfctl ...`, or `cold: tfctl ...: REASON`."""
        lines = self.log.read_text().splitlines()
        return [line.removeprefix("warm: ") for line in lines if line.startswith(("warm: served", "warm: cold"))]


@contextmanager
def warmed(env=ENV):
    """Starts `tfctl warm`, and waits until TensorFlow is loaded."""
    command = [*TFCTL, "warm", "--verbose", "--", "sh", "-c", f'echo "${VARIABLE}"; read -r _']
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, env=env) as process,
    ):
        address = os.fsdecode(process.stdout.readline().rstrip())
        warm = Warm(process, {**env, VARIABLE: address}, Path(log.name))
        eventually(lambda: "warm: " in warm.log.read_text() or not os.path.exists(address))
        assert "warm: TensorFlow is loaded" in warm.log.read_text(), warm.log.read_text()
        yield warm
