"""`tfctl warm` itself: starts the server and the user's command, passes signals on, and clears up."""

from __future__ import annotations

import errno
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from tfctl.findings import TfctlError, error
from tfctl.process.supervisor import timed_out
from tfctl.process.warm import VARIABLE, is_possible, protocol

_NOT_RUNNABLE, _NOT_FOUND = 126, 127  # as in a shell
_GRACE_SECONDS = 0.6
_SOCKET = "socket"
_SERVER = """
import sys
listener, lifeline, folder, *sys.path[:] = sys.argv[1:]
from tfctl.__main__ import command
from tfctl.process.warm.server import serve
serve(command, int(listener), int(lifeline), folder)
"""


def _state_and_parent(process: int) -> tuple[bytes, int]:
    try:
        with open(f"/proc/{process}/stat", "rb") as file:
            state, parent, *_ = file.read().rpartition(b")")[2].split()
    except (OSError, ValueError):  # it has ended meanwhile
        return b"X", 0
    return state, int(parent)


def is_running(process: int) -> bool:
    return _state_and_parent(process)[0] not in (b"X", b"Z")


def family(process: int) -> list[int]:
    """The process and its descendants, parents first."""
    children = defaultdict(list)
    for each in map(int, filter(str.isdigit, os.listdir("/proc"))):
        children[_state_and_parent(each)[1]].append(each)
    members = [process]
    for member in members:
        members += children[member]
    return members


@dataclass(frozen=True)
class WarmRequest:
    #: Empty for the user's shell.
    command: Sequence[str]
    #: In seconds; 0 for none.
    timeout: float
    verbose: bool
    #: Whether standard output is kept for the report, so that the command's goes to standard error.
    divert_output: bool
    #: tfctl's own commands, which a user may write with no `tfctl` before them.
    verbs: Sequence[str] = ()


@dataclass(frozen=True)
class WarmReport:
    exit_code: int


def _given_environment() -> dict[str, str]:
    """Not `os.environ`, to which Python adds LC_CTYPE in the C locale."""
    with open("/proc/self/environ", "rb") as file:
        entries = [os.fsdecode(entry).partition("=") for entry in file.read().split(b"\0")]
    return {name: value for name, _, value in entries if name}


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


def _start(
    command: Sequence[str], request: WarmRequest, environment: Mapping[str, str], prepare: Callable[[], object] | None
) -> subprocess.Popen[bytes]:
    output = 2 if request.divert_output else None
    try:
        return subprocess.Popen(command, stdout=output, env=environment, close_fds=False, preexec_fn=prepare)
    except OSError as problem:
        name = command[0]
        if problem.errno == errno.ENOEXEC:  # a script with no #! line, which a shell would run too
            return _start(["/bin/sh", shutil.which(name) or name, *command[1:]], request, environment, prepare)
        raise _cannot_start(command, problem, request.verbs) from None


def _cannot_start(command: Sequence[str], problem: OSError, verbs: Sequence[str]) -> TfctlError:
    name = command[0]
    if not isinstance(problem, FileNotFoundError) and name:
        return TfctlError(_NOT_RUNNABLE, error("unreadable", f"cannot run {name}: {problem.strerror}", "", name))
    message, hint = f"the command '{name}' was not found", ""
    if shutil.which(name):
        message = f"the interpreter that the first line of {name} names was not found"
    elif os.path.isfile(name):
        hint = "A program in this folder needs ./ before its name."
    elif name in verbs:
        hint = f"Write: tfctl warm -- tfctl {shlex.join(command)}"
    elif " " in name:
        hint = "Give the command and its arguments as separate words, or give the line to sh -c."
    return TfctlError(_NOT_FOUND, error("not-found", message, hint, name))


def _signal_all(processes: Sequence[int], number: int) -> None:
    for process in processes:
        with suppress(OSError):  # it has ended, or is another user's
            os.kill(process, number)


def _wait_briefly(processes: Sequence[int]) -> None:
    until = time.monotonic() + _GRACE_SECONDS
    while any(map(is_running, processes)) and time.monotonic() < until:
        time.sleep(0.005)


def _wait(child: subprocess.Popen[bytes], request: WarmRequest, signals: set[signal.Signals]) -> int:
    """A signal goes to all that the command started, since a shell passes none on and its children would stay."""
    deadline = time.monotonic() + (request.timeout or float("inf"))
    signalled: list[int] = []
    while child.poll() is None:
        if (left := deadline - time.monotonic()) <= 0:
            signalled = family(child.pid)
            _signal_all(signalled, signal.SIGTERM)
            _wait_briefly(signalled)
            _signal_all([*filter(is_running, signalled), *family(child.pid)], signal.SIGKILL)
            child.wait()
            raise timed_out(request.timeout)
        caught = signal.sigtimedwait(signals, min(left, 1.0))
        if caught is None or caught.si_signo == signal.SIGCHLD:
            continue
        if caught.si_pid == 0 and caught.si_signo in (signal.SIGINT, signal.SIGQUIT):
            continue  # a key on the terminal, which has signalled the command too
        if caught.si_signo in (signal.SIGUSR1, signal.SIGUSR2):
            child.send_signal(caught.si_signo)  # it would end any other process
            continue
        signalled = family(child.pid)
        _signal_all(signalled, caught.si_signo)
        _signal_all(signalled, signal.SIGCONT)
        if caught.si_signo == signal.SIGTERM and not request.command:
            child.send_signal(signal.SIGHUP)  # an interactive shell ignores SIGTERM
    _wait_briefly(signalled)
    return child.returncode


def _run_with_server(command: Sequence[str], request: WarmRequest) -> int:
    signals = {signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2}
    signals = {number for number in signals if signal.getsignal(number) != signal.SIG_IGN} | {signal.SIGCHLD}
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    environment = _given_environment()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signals)
    try:
        with _server(environment, request.verbose) as address:
            environment[VARIABLE] = address
            child = _start(command, request, environment, lambda: signal.pthread_sigmask(signal.SIG_SETMASK, mask))
            return _wait(child, request, signals)
    finally:
        while signal.sigtimedwait(signals, 0):  # too late for the command, whose status stands
            pass
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _run_alone(command: Sequence[str], request: WarmRequest) -> int:
    child = _start(command, request, os.environ, None)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the terminal signals the command too
    signal.signal(signal.SIGTERM, lambda *_: child.terminate())
    try:
        return child.wait(request.timeout or None)
    except subprocess.TimeoutExpired:
        child.kill()
        child.wait()
        raise timed_out(request.timeout) from None


def warm(request: WarmRequest) -> WarmReport:
    command = request.command or [os.environ.get("SHELL") or os.environ.get("COMSPEC") or "/bin/sh"]
    status = _run_with_server(command, request) if is_possible() else _run_alone(command, request)
    return WarmReport(exit_code=status if status >= 0 else 128 - status)
