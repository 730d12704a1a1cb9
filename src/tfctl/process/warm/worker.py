"""A fork of the server, which takes on all that a caller's own child would have, and then does that child's work."""

from __future__ import annotations

import fcntl
import mmap
import os
import resource
import signal
import socket
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NoReturn

from tfctl.findings import printable
from tfctl.process import supervisor
from tfctl.process.warm import loading, protocol
from tfctl.process.warm.eligibility import reasons_to_run_cold


@dataclass(frozen=True)
class Loaded:
    """All that the server keeps."""

    command: supervisor.Command
    code: loading.Code
    circumstances: Mapping[str, object]


def tell(text: str) -> None:
    """A line for `tfctl warm --verbose`. Without that flag, the server's standard error leads nowhere."""
    with suppress(OSError):
        os.write(2, f"warm: {printable(text)}\n".encode(errors="backslashreplace"))


def _move_above(descriptor: int, highest: int) -> int:
    moved = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, highest + 1)
    os.close(descriptor)
    return moved


def _take_signals(request: protocol.Request) -> None:
    for number in set(range(1, 32)) - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_IGN)  # this drops one that was meant for the server
        if number not in request["ignored_signals"] or number == signal.SIGCHLD:
            signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, request["blocked_signals"])


def _take_process_settings(request: protocol.Request) -> None:
    os.umask(request["umask"])
    os.setpriority(os.PRIO_PROCESS, 0, request["nice"])
    for limit, values in request["limits"].items():
        resource.setrlimit(limit, values)
    if request["session"] == os.getsid(0):
        os.setpgid(0, request["group"])  # so the terminal's job control, such as Ctrl-Z, takes both as one job
    else:
        os.setsid()


def _take_python_settings(request: protocol.Request) -> None:
    os.environb.clear()
    os.environb.update(request["environment"])
    sys.argv[:], sys.path[:] = request["argv"], request["path"]
    sys.stdin = open(0, closefd=False) if request["has_stdin"] else None  # noqa: SIM115
    loading.reseed()


def _take_descriptors(received: Sequence[int], numbers: Sequence[int]) -> None:
    for descriptor, number in zip(received, numbers, strict=True):
        os.dup2(descriptor, number)
        os.close(descriptor)


def _reasons(request: protocol.Request, loaded: Loaded) -> list[str]:
    if loaded.code.has_changed():
        return ["the installation has changed since it was loaded"]
    return list(reasons_to_run_cold(request, loaded.circumstances))


def work(connection: socket.socket, loaded: Loaded) -> NoReturn:
    """Serve one caller. If anything fails before the process id is sent, the caller runs cold."""
    try:
        protocol.send_number(connection, protocol.GREETING)
        request, received = protocol.receive_request(connection)
        line = " ".join(["tfctl", *request["argv"][1:]])
        os.fchdir(received[0])
        if reasons := _reasons(request, loaded):
            tell(f"cold: {line}: {reasons[0]}")
            os._exit(0)
        _take_signals(request)
        _take_process_settings(request)
        # The caller's descriptors get the numbers that they have there, so everything else must make way.
        highest = max(request["inherited"])
        folder, shared, to_parent, lifeline, log, *inherited = [_move_above(each, highest) for each in received]
        connection = socket.socket(fileno=_move_above(connection.detach(), highest))
        tell(f"served: {line}")
        _take_descriptors(inherited, request["inherited"])
        _take_python_settings(request)
        stop_cause = mmap.mmap(shared, 1)
        os.close(folder)
        os.close(shared)
        protocol.send_number(connection, protocol.ACCEPTED)
        protocol.send_number(connection, os.getpid())
    except (OSError, ValueError):
        os._exit(0)

    def command(link: supervisor.Link) -> int:
        status = loaded.command(link)
        with suppress(OSError):
            protocol.send_number(connection, status)
        return status

    supervisor.run_child(command, to_parent, lifeline, log, stop_cause)
