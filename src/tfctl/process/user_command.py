"""Running a command of the user's as a shell would: with its signals, a deadline, and its own exit code."""

from __future__ import annotations

import errno
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from tfctl.findings import TfctlError, error
from tfctl.process.supervisor import timed_out

_NOT_RUNNABLE, _NOT_FOUND = 126, 127  # as in a shell
_GRACE_SECONDS = 0.6


@dataclass(frozen=True)
class UserCommand:
    words: Sequence[str]
    #: In seconds; 0 for none.
    timeout: float
    #: Whether standard output is kept for the report, so that the command's goes to standard error.
    divert_output: bool
    is_shell: bool = False
    #: tfctl's own commands, which a user may write with no `tfctl` before them.
    verbs: Sequence[str] = ()


#: Gives the exit code, or minus the signal that ended it.
RunCommand = Callable[[UserCommand, Mapping[str, str]], int]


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


def given_environment() -> dict[str, str]:
    """Not `os.environ`, to which Python adds LC_CTYPE in the C locale."""
    if not os.path.exists("/proc/self/environ"):
        return dict(os.environ)
    with open("/proc/self/environ", "rb") as file:
        entries = [os.fsdecode(entry).partition("=") for entry in file.read().split(b"\0")]
    return {name: value for name, _, value in entries if name}


def _start(
    command: Sequence[str], request: UserCommand, environment: Mapping[str, str], prepare: Callable[[], object] | None
) -> subprocess.Popen[bytes]:
    errors = sys.stderr.fileno()  # descriptor 2 may be taking TensorFlow's log
    output = errors if request.divert_output else None
    try:
        return subprocess.Popen(
            command, stdout=output, stderr=errors, env=environment, close_fds=False, preexec_fn=prepare
        )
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
    elif name == "python" and shutil.which("python3"):
        hint = "There is a python3."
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


def _wait(child: subprocess.Popen[bytes], request: UserCommand, signals: set[signal.Signals]) -> int:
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
        if caught.si_signo == signal.SIGTERM and request.is_shell:
            child.send_signal(signal.SIGHUP)  # an interactive shell ignores SIGTERM
    _wait_briefly(signalled)
    return child.returncode


def _run_alone(request: UserCommand, environment: Mapping[str, str]) -> int:
    child = _start(request.words, request, environment, None)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the terminal signals the command too
    signal.signal(signal.SIGTERM, lambda *_: child.terminate())
    try:
        return child.wait(request.timeout or None)
    except subprocess.TimeoutExpired:
        child.kill()
        child.wait()
        raise timed_out(request.timeout) from None


@contextmanager
def passing_signals() -> Iterator[RunCommand]:
    """Signals wait from here on, in the threads that are started inside too, until they can go to the command."""
    if sys.platform != "linux":
        yield _run_alone
        return
    signals = {signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2}
    signals = {number for number in signals if signal.getsignal(number) != signal.SIG_IGN} | {signal.SIGCHLD}
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signals)

    def run(request: UserCommand, environment: Mapping[str, str]) -> int:
        child = _start(request.words, request, environment, lambda: signal.pthread_sigmask(signal.SIG_SETMASK, mask))
        return _wait(child, request, signals)

    try:
        yield run
    finally:
        while signal.sigtimedwait(signals, 0):  # too late for the command, whose status stands
            pass
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
