"""Runs many command lines, each in a fork of one process that has TensorFlow's library loaded.

Reads a JSON list of them, and prints the exit code and the standard error of each. An abort costs only its own fork.
"""

import json
import os
import resource
import signal
import sys
import tempfile

os.environ["OPENBLAS_NUM_THREADS"] = "1"

from tfctl.cli import main
from tfctl.pipelines import measure as task  # noqa: F401
from tfctl.running import run_graph  # noqa: F401 - so that each fork need not
from tfctl.runtime import protos, wheel

MOST_SECONDS, MOST_BYTES = 30, 8 * 2**30


def outcome(arguments):
    with tempfile.TemporaryFile() as log:
        if (child := os.fork()) == 0:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1), os.dup2(log.fileno(), 2)
            signal.alarm(MOST_SECONDS), resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
            os._exit(main(arguments))
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        log.seek(0)
        lines = log.read().decode(errors="replace").splitlines()
        return status, "\n".join(line for line in lines if not line.startswith(("I", "W", " ", "*")))[-600:]


wheel.library(), protos.SavedModel
print(json.dumps([outcome(arguments) for arguments in json.load(sys.stdin)]))
