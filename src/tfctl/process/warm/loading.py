"""What the server loads before it forks. That is code only: nothing here reads a user's file or makes a device."""

from __future__ import annotations

import gc
import importlib
import os
import pkgutil
import site
import sys
from collections.abc import Iterable

import tfctl
from tfctl.runtime import protos, registry, settings, wheel

#: What commands import late. Not Matplotlib, which reads the user's settings, nor pyarrow, which starts threads, nor
#: ml_dtypes, which can take longer than all the rest.
_LATE_IMPORTS = (
    "google.protobuf.json_format",
    "google.protobuf.text_format",
    "numpy.random",
    "rich.console",
    "rich.live",
    "rich.progress",
    "rich.table",
    "typer.completion",
)
#: tfctl's own modules that import pyarrow at their top. A worker imports them when it needs them.
_LEFT_TO_WORKERS = {
    "tfctl.records.sinks.number_text",
    *(f"tfctl.records.sources.columns.from_{kind}" for kind in ("csv", "parquet")),
}


class UnfitToForkError(RuntimeError):
    pass


def _stamp(path: str) -> int | None:
    try:
        return os.stat(path).st_mtime_ns
    except OSError:
        return None


class Code:
    """Remembers when the loaded code was written, since an upgrade makes the server another installation."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._stamps = {path: _stamp(path) for path in paths}

    def has_changed(self) -> bool:
        return any(_stamp(path) != stamp for path, stamp in self._stamps.items())


def _close_leaked_command_line() -> None:
    """TensorFlow 2.16 reads the program's name when it sorts out its kernels, and forgets to close the file."""
    for descriptor in os.listdir("/proc/self/fd"):
        if os.path.realpath(f"/proc/self/fd/{descriptor}") == os.path.realpath("/proc/self/cmdline"):
            os.close(int(descriptor))


def load() -> Code:
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # whatever the user set: NumPy would start its threads on import
    gc.disable()
    wheel.library()
    names = [module.name for module in pkgutil.walk_packages(tfctl.__path__, "tfctl.")]
    own = [importlib.import_module(name) for name in names if name not in _LEFT_TO_WORKERS]
    for name in _LATE_IMPORTS:
        importlib.import_module(name)
    protos.build_all()
    registry.op_names()
    registry.kernel_devices("NoOp")  # the first question sorts out the whole table of kernels
    _close_leaked_command_line()
    gc.freeze()  # a collection in a fork would otherwise copy every page that holds an object
    gc.enable()
    packages = [*site.getsitepackages(), site.getusersitepackages(), os.path.dirname(wheel.folder())]
    return Code([*packages, *(module.__file__ for module in own if module.__file__)])


def require_fit_to_fork(own_descriptors: int) -> None:
    """A fork has none of its parent's other threads, and cannot use a GPU that the parent opened."""
    if (threads := len(os.listdir("/proc/self/task"))) != 1:
        raise UnfitToForkError(f"the server has {threads} threads")
    if settings.passed() != {settings.Moment.LOAD}:
        raise UnfitToForkError("the server has made a device")
    if len(os.listdir("/proc/self/fd")) - 1 != own_descriptors:  # the listing takes one
        raise UnfitToForkError("the server holds a file or a device open")


def reseed() -> None:
    """For a fork. Python's own generator does this by itself, and TensorFlow's is not seeded yet."""
    sys.modules["numpy.random"].seed()
