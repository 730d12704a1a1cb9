"""The `tfctl` entry point."""

import gc
import os
import sys
from typing import NoReturn

from tfctl.supervisor import Link, supervise


def _command(link: Link) -> int:
    # NumPy's BLAS would start a thread per core on import, and tfctl never multiplies matrices with it.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(1_000_000)  # start-up and graph indexes make many objects and almost no garbage
    from tfctl import cli

    return cli.main(sys.argv[1:], link)


def main() -> NoReturn:
    supervise(_command)


if __name__ == "__main__":
    main()
