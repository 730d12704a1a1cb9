"""The process that has TensorFlow loaded. It only forks workers and tells their callers how they ended."""

from __future__ import annotations

import os
import select
import signal
import socket
import time
from contextlib import suppress
from typing import NoReturn

from tfctl.files import scratch
from tfctl.findings import TfctlError
from tfctl.process.supervisor import CRASHED, Command
from tfctl.process.warm import loading, protocol, worker
from tfctl.process.warm.circumstances import circumstances

_GRACE_SECONDS = 0.6
_STANDARD_STREAMS = 3


class _Server:
    def __init__(self, listener: socket.socket, lifeline: int, loaded: worker.Loaded) -> None:
        self._listener, self._lifeline, self._loaded = listener, lifeline, loaded
        #: The connection to each worker's caller, by the worker's process id.
        self._callers: dict[int, socket.socket] = {}
        self._signals, self._wake = os.pipe()
        os.set_blocking(self._wake, False)
        signal.set_wakeup_fd(self._wake)
        for number in (signal.SIGCHLD, signal.SIGTERM):
            signal.signal(number, lambda *_: None)

    def _descriptors(self) -> list[int]:
        sockets = [self._listener, *self._callers.values()]
        return [self._lifeline, self._signals, self._wake, *(each.fileno() for each in sockets)]

    def _accept(self) -> None:
        loading.require_fit_to_fork(_STANDARD_STREAMS + len(self._descriptors()))
        try:
            connection, _ = self._listener.accept()
        except OSError:  # out of descriptors, until a worker ends
            time.sleep(0.05)
            return
        try:
            if not protocol.is_same_user(connection):
                raise PermissionError
            process = os.fork()
        except OSError:
            connection.close()
            return
        if process == 0:
            self._become_worker(connection)
        self._callers[process] = connection

    def _become_worker(self, connection: socket.socket) -> NoReturn:
        try:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            for descriptor in self._descriptors():
                os.close(descriptor)
            worker.work(connection, self._loaded)
        finally:
            os._exit(CRASHED)

    def _reap(self) -> None:
        while self._callers:
            process, status = os.waitpid(-1, os.WNOHANG)
            if process == 0:
                return
            with self._callers.pop(process) as connection, suppress(OSError):
                protocol.send_number(connection, os.waitstatus_to_exitcode(status))

    def run(self) -> None:
        """Until SIGTERM, or until `tfctl warm` has gone."""
        while True:
            ready = select.select([self._listener.fileno(), self._lifeline, self._signals], [], [])[0]
            if self._lifeline in ready or (self._signals in ready and signal.SIGTERM in os.read(self._signals, 4096)):
                return
            self._reap()
            if self._listener.fileno() in ready:
                self._accept()

    def _end_workers(self, number: int) -> None:
        for process in self._callers:
            os.kill(process, number)
        until = time.monotonic() + _GRACE_SECONDS
        while self._callers and time.monotonic() < until:
            time.sleep(0.005)
            self._reap()

    def finish(self) -> None:
        """Take no more callers, stop the workers, and give their callers a moment to say so and end."""
        self._listener.close()
        self._reap()
        callers = [connection.dup() for connection in self._callers.values()]
        self._end_workers(signal.SIGTERM)
        self._end_workers(signal.SIGKILL)
        until = time.monotonic() + _GRACE_SECONDS
        for connection in callers:
            select.select([connection], [], [], max(0.0, until - time.monotonic()))


def serve(command: Command, listener: int, lifeline: int, folder: str) -> NoReturn:
    """`tfctl warm` starts this with its signals blocked, and all but two stay so: Ctrl-C is not for the server."""
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD, signal.SIGTERM])
    os.chdir("/")  # or it would keep the first folder in use
    try:
        own = circumstances()
        server = _Server(socket.socket(fileno=listener), lifeline, worker.Loaded(command, loading.load(), own))
        worker.tell("TensorFlow is loaded")
        try:
            server.run()
        finally:
            server.finish()
    except (TfctlError, loading.UnfitToForkError) as problem:
        worker.tell(f"every command runs cold: {problem}")
    finally:
        scratch.remove(folder)  # `tfctl warm` cannot, if it was killed
    os._exit(0)  # TensorFlow's destructors are slow
