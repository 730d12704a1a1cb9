"""`tfctl warm` itself: starts the server and the user's command, and clears up."""

from __future__ import annotations

import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from tfctl.process.user_command import UserCommand, given_environment, passing_signals
from tfctl.process.warm import VARIABLE, is_possible, protocol

_SOCKET = "socket"
_SERVER = """
import sys
listener, lifeline, folder, *sys.path[:] = sys.argv[1:]
from tfctl.__main__ import command
from tfctl.process.warm.server import serve
serve(command, int(listener), int(lifeline), folder)
"""


@dataclass(frozen=True)
class WarmReport:
    exit_code: int


@contextmanager
def _server(environment: Mapping[str, str], verbose: bool) -> Iterator[str]:
    """The socket's path. It takes connections at once, and they wait until TensorFlow is loaded."""
    with ExitStack() as stack:
        folder = os.path.abspath(stack.enter_context(tempfile.TemporaryDirectory(prefix="tfctl-warm-")))
        os.chmod(folder, 0o700)  # whatever the umask
        opened = os.open(folder, os.O_PATH)
        lifeline, held_open = os.pipe()
        stack.callback(os.close, opened)
        stack.callback(os.close, lifeline)
        with socket.socket(socket.AF_UNIX) as listener:  # only the server keeps it, so a dead one refuses callers
            listener.bind(protocol.short_address(opened, _SOCKET))
            os.chmod(os.path.join(folder, _SOCKET), 0o600)
            listener.listen(socket.SOMAXCONN)
            passed = (listener.fileno(), lifeline)
            python = [sys.executable, *subprocess._args_from_interpreter_flags()]  # type: ignore[attr-defined]
            server = subprocess.Popen(
                [*python, "-c", _SERVER, *map(str, passed), folder, *map(os.path.abspath, sys.path)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=None if verbose and sys.__stderr__ else subprocess.DEVNULL,
                env=environment,
                pass_fds=passed,
            )
        try:
            yield os.path.join(folder, _SOCKET)
        finally:
            os.close(held_open)
            server.terminate()  # it does not watch the lifeline while it loads
            server.send_signal(signal.SIGCONT)
            server.wait()


def warm(command: UserCommand, verbose: bool) -> WarmReport:
    environment = given_environment()
    with passing_signals() as run, ExitStack() as stack:
        if is_possible():
            environment[VARIABLE] = stack.enter_context(_server(environment, verbose))
        status = run(command, environment)
    return WarmReport(exit_code=status if status >= 0 else 128 - status)
