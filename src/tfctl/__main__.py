"""The `tfctl` entry point."""

from __future__ import annotations

import gc
import os
import sys

from tfctl.process import supervisor, warm

TYPE_CHECKING = False  # `typing` would take a twentieth of a warm command's time
if TYPE_CHECKING:
    from typing import NoReturn


def command(link: supervisor.Link) -> int:
    # NumPy's BLAS would start a thread per core on import, and tfctl never multiplies matrices with it.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(1_000_000)  # start-up and graph indexes make many objects and almost no garbage
    from tfctl import cli

    return cli.main(sys.argv[1:], link)


def _run() -> int:
    verb = warm.verb_of(sys.argv[1:])
    if verb == "warm" or (verb == "pipeline" and "--" in sys.argv):  # signals belong to the command that it runs
        from tfctl import cli

        return supervisor.run_unsupervised(lambda link: cli.main(sys.argv[1:], link), verb != "warm")
    if (address := os.environ.get(warm.VARIABLE)) and warm.is_possible():
        from tfctl.process.warm.client import run_warm

        if (status := run_warm(address)) is not None:
            return status
    return supervisor.supervise(command)


def main() -> NoReturn:
    supervisor.fill_closed_streams()
    os._exit(_run())


if __name__ == "__main__":
    main()
