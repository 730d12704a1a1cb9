"""The caller's side. It stays the supervisor, as in a cold run, but the server forks its child."""

from __future__ import annotations

import _socket
import mmap
import os
import resource
import select
import signal
import sys
import time
from contextlib import suppress

from tfctl.process import supervisor
from tfctl.process.warm import protocol
from tfctl.process.warm.circumstances import circumstances

#: How long to wait for a server that is still loading. A command with a deadline of its own hardly waits.
_PATIENCE_SECONDS, _PATIENCE_WITH_TIMEOUT_SECONDS = 10.0, 0.3
_SIGNAL_CHECK_SECONDS = 0.05


def _connect(connection: _socket.socket, address: str) -> None:
    folder = os.open(os.path.dirname(address), os.O_PATH | os.O_DIRECTORY)
    try:
        connection.setblocking(False)  # a full queue is then an error, and not an endless wait
        connection.connect(protocol.short_address(folder, os.path.basename(address)))
        connection.setblocking(True)
    finally:
        os.close(folder)


def _is_greeted(connection: _socket.socket) -> bool:
    has_timeout = any(argument.startswith("--timeout") for argument in sys.argv)
    give_up_at = time.monotonic() + (_PATIENCE_WITH_TIMEOUT_SECONDS if has_timeout else _PATIENCE_SECONDS)
    while not select.select([connection], [], [], _SIGNAL_CHECK_SECONDS)[0]:
        # A signal stays pending, and the cold run reports it.
        if time.monotonic() > give_up_at or signal.sigpending() & set(supervisor.SIGNALS):
            return False
    return protocol.receive_number(connection) == protocol.GREETING


def _inherited_descriptors() -> list[int]:
    inherited = [0, 1, 2]
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        # The listing has its own descriptor too, which is closed by now.
        if descriptor > 2 and os.path.lexists(f"/proc/self/fd/{descriptor}") and os.get_inheritable(descriptor):
            inherited.append(descriptor)
    return inherited


def _has_terminal() -> bool:
    with open("/proc/self/stat", "rb") as file:
        _state, _parent, _group, _session, terminal, *_ = file.read().rpartition(b")")[2].split()
    return terminal != b"0"


def _request() -> protocol.Request:
    umask = os.umask(0)  # it can be read only by setting it
    os.umask(umask)
    limits = [getattr(resource, name) for name in dir(resource) if name.startswith("RLIMIT_")]
    return {
        "circumstances": circumstances(),
        "argv": sys.argv,
        "path": sys.path,
        "environment": dict(os.environb),
        "umask": umask,
        "limits": {limit: resource.getrlimit(limit) for limit in limits},
        "nice": os.getpriority(os.PRIO_PROCESS, 0),
        "ignored_signals": [number for number in range(1, 32) if signal.getsignal(number) == signal.SIG_IGN],
        "blocked_signals": [int(number) for number in signal.pthread_sigmask(signal.SIG_BLOCK, [])],
        "session": os.getsid(0),
        "group": os.getpgrp(),
        "has_terminal": _has_terminal(),
        "has_stdin": sys.stdin is not None,
        "inherited": _inherited_descriptors(),
    }


def _start_worker(connection: _socket.socket, pipes: supervisor.Pipes) -> tuple[int, mmap.mmap] | None:
    """The worker's process id and the byte that it shares with this process, unless it declines."""
    folder = os.open(".", os.O_PATH)
    shared = supervisor.unnamed_file()
    try:
        os.ftruncate(shared, 1)
        stop_cause = mmap.mmap(shared, 1)
        request = _request()
        descriptors = [folder, shared, pipes.to_parent, pipes.lifeline, pipes.log, *request["inherited"]]
        protocol.send_request(connection, request, descriptors)
        if protocol.receive_number(connection) != protocol.ACCEPTED:
            return None
        return protocol.receive_number(connection), stop_cause
    finally:
        os.close(folder)
        os.close(shared)


def _exit_status(connection: _socket.socket) -> int:
    try:
        return protocol.receive_number(connection)
    except OSError:  # the worker was killed, and there is no server left to say how
        return supervisor.CRASHED


def run_warm(address: str) -> int | None:
    """The command's exit code, or None if it has not started and must run cold."""
    signal.pthread_sigmask(signal.SIG_BLOCK, supervisor.SIGNALS)
    connection = _socket.socket(_socket.AF_UNIX)
    pipes = supervisor.Pipes()
    started = None
    with suppress(OSError):
        _connect(connection, address)
        if protocol.is_same_user(connection) and _is_greeted(connection):
            started = _start_worker(connection, pipes)
    if started is None:
        connection.close()
        pipes.close()
        return None
    worker, stop_cause = started
    return supervisor.watch(worker, supervisor.Link(stop_cause=stop_cause), pipes, lambda: _exit_status(connection))
