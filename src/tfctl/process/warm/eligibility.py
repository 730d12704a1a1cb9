"""Why a command must run cold: the ways in which a fork could act otherwise than a new process."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from tfctl.notation import listing
from tfctl.process.warm import verb_of

if TYPE_CHECKING:
    from tfctl.process.warm.protocol import Request

_COLD_FLAGS = {
    # TensorFlow reads its allocator and log settings once, and writes part of its log while it loads.
    "--memory",
    "--memory-limit",
    "--log-allocations",
    "--verbose",
    # These look for the shell among the process's parents.
    "--install-completion",
    "--show-completion",
}
_OWN_FILE = re.compile(r"/dev/(fd|stdin|stdout|stderr|tty)\b|/proc/(self|thread-self)\b")
_MOST_LINKS = 40


def _leads_to_own_file(path: str) -> bool:
    for _ in range(_MOST_LINKS):
        folder = os.path.realpath(os.path.dirname(path))
        if f"{folder}/".startswith(f"/proc/{os.getpid()}/"):
            return True
        if not os.path.islink(path):
            break
        path = os.path.join(folder, os.readlink(path))
    return False


def _names_own_file(argument: str) -> bool:
    """Whether it holds a path that means something else in each process, also as in --flag=PATH or NAME=@PATH."""
    paths = {argument, argument.partition("=")[2], argument.partition("@")[2]}
    return bool(_OWN_FILE.search(argument)) or any(map(_leads_to_own_file, paths))


def _reasons_in(arguments: list[str]) -> Iterator[str]:
    if verb_of(arguments) == "alloc":
        yield "alloc sets up its own allocator"
    for argument in arguments:
        if (flag := argument.partition("=")[0].replace("_", "-")) in _COLD_FLAGS:
            yield f"{flag} is given"
        if _names_own_file(argument):
            yield f"{argument} names one of the caller's own files"


def reasons_to_run_cold(request: Request, own: Mapping[str, object]) -> Iterator[str]:
    """`own` are the server's circumstances. Ask in the caller's folder, since paths may be relative."""
    theirs = request["circumstances"]
    if differing := sorted(name for name in {*own, *theirs} if own.get(name) != theirs.get(name)):
        yield f"it differs in {listing(differing)}"
    if request["has_terminal"] and request["session"] != os.getsid(0):
        yield "it is on another terminal"  # whose Ctrl-Z could not reach a worker
    yield from _reasons_in(request["argv"][1:])
