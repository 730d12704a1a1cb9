"""Runs each command that it reads in a fork of one process, which has loaded TensorFlow but made no device.

It prints the exit code. The command's output goes to the files `stdout` and `stderr` in its folder.
"""

import json
import os
import signal
import sys

os.environ["OPENBLAS_NUM_THREADS"] = "1"

from tfctl.cli import main
from tfctl.running import run_graph  # noqa: F401 - so that each fork need not
from tfctl.runtime import protos, wheel
from tfctl.staging import stage as pipeline  # noqa: F401

MOST_SECONDS = 60


def become(arguments, env, folder):
    os.chdir(folder)
    os.environ.update(env)
    for descriptor, name in ((1, "stdout"), (2, "stderr")):
        os.dup2(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), descriptor)
    signal.alarm(MOST_SECONDS)
    status = main(arguments)
    sys.stdout.flush()
    os._exit(status)


wheel.library(), protos.SavedModel
for line in sys.stdin:
    if (child := os.fork()) == 0:
        become(**json.loads(line))
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
