"""Runs the command in a child process, so that a hang, a signal or a crash in TensorFlow still gets a short answer.

Python's signal handlers never run while the main thread is inside a blocked C call, and an abort takes the whole
process with it. So the parent does nothing but wait. Standard library only: this file is on every start-up path.
"""

from __future__ import annotations

import io
import mmap
import os
import select
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from tfctl.files import scratch

TYPE_CHECKING = False  # `typing` would take a twentieth of a warm command's time
if TYPE_CHECKING:
    from typing import NoReturn

    from tfctl.findings import TfctlError

#: These repeat `findings.Exit`, which a command's start-up does not wait to import.
_FAILED, _STUCK, CRASHED = 4, 5, 70
_TERMINATED = 128 + signal.SIGTERM
_GRACE_SECONDS = 0.6
SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


class _Stopped(BaseException):
    pass


class Link:
    """What the command tells its supervisor. Used on its own, as in tests, it only remembers."""

    def __init__(self, send: Callable[[str, str], None] | None = None, stop_cause: mmap.mmap | None = None) -> None:
        self._send = send or self.receive
        self.is_child = send is not None
        #: One byte that both processes see: the signal for which the child is being stopped, or 0 for the deadline.
        self.stop_cause = mmap.mmap(-1, 1) if stop_cause is None else stop_cause
        self.stop_cause[0] = signal.SIGTERM  # unless the supervisor knows better
        self.started = time.monotonic()
        self.timeout = 0.0
        self.json = False
        self.answered = False
        #: The command's exit code. It can come from a copy of the child that outlived a crash.
        self.status: int | None = None
        self.doing = ""
        self.temporaries: list[str] = []

    def receive(self, topic: str, value: str) -> None:
        if topic == "timeout":
            self.timeout = float(value)
        elif topic == "temporary":
            self.temporaries.append(value)
        elif topic == "doing":
            self.doing = value
        elif topic == "json":
            self.json = True
        elif topic == "status":
            self.status = int(value)
        else:
            self.answered = True

    def set_timeout(self, seconds: float) -> None:
        self.timeout = seconds
        self._send("timeout", repr(seconds))

    def set_doing(self, doing: str) -> None:
        self.doing = doing
        self._send("doing", doing.replace("\0", "")[:1000])

    def expect_json(self) -> None:
        self._send("json", "")

    def begin_answer(self) -> None:
        """From here on the supervisor must not print a JSON object of its own."""
        self._send("answer", "")

    def add_temporary(self, path: str) -> None:
        self.temporaries.append(path)
        self._send("temporary", path)

    def remove_temporaries(self) -> None:
        for path in self.temporaries:
            scratch.remove(path)

    def seconds_left(self) -> float | None:
        return max(0.0, self.started + self.timeout - time.monotonic()) if self.timeout else None

    def unwind_when_stopped(self) -> None:
        """Use the grace period after a signal or the deadline to run cleanup, which takes things off a server."""

        def unwind(*_: object) -> None:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            raise _Stopped

        if self.is_child:
            signal.signal(signal.SIGTERM, unwind)

    def report_when_stopped(self) -> Callable[[], TfctlError | None]:
        """Use the grace period to answer with what is known. The function that is returned tells when to do so."""
        signalled: list[bool] = []
        if self.is_child:
            signal.signal(signal.SIGTERM, lambda *_: signalled.append(True))
        return lambda: _stop_error(self, self.stop_cause[0]) if signalled else None

    def finish_undisturbed(self) -> None:
        """Use the grace period to finish, so that a signal cannot fall between two renames."""
        if self.is_child:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)

    def show_native_log(self) -> None:
        with suppress(OSError, ValueError):
            os.dup2(sys.stderr.fileno(), 2)


Command = Callable[[Link], int]


class Pipes:
    """What joins a supervisor and its child: the child's messages, a line that breaks with the parent, and the log."""

    def __init__(self) -> None:
        self.log = unnamed_file()
        self.from_child, self.to_parent = os.pipe()
        self.lifeline, self.held_open = os.pipe()

    def close(self) -> None:
        for descriptor in (self.log, self.from_child, self.to_parent, self.lifeline, self.held_open):
            os.close(descriptor)


def fill_closed_streams() -> None:
    """A closed standard stream would be taken by the next file opened."""
    for descriptor in (0, 1, 2):
        try:
            os.fstat(descriptor)
        except OSError:
            os.open(os.devnull, os.O_RDWR)


def supervise(command: Command) -> int:
    return _forked(command) if hasattr(os, "fork") else _threaded(command)


def run_unsupervised(command: Command, loads_tensorflow: bool) -> int:
    """For a command that runs no graph, and sees to signals and its deadline itself."""
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # no traceback
    if loads_tensorflow:
        return _run(command, Link(), unnamed_file())
    _open_streams()
    return command(Link())


def unnamed_file() -> int:
    """A descriptor. Some builds of Python, such as conda's, have no memfd_create."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create("tfctl")
    import tempfile

    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def _open_streams() -> None:
    sys.stderr = open(os.dup(2), "w", buffering=1, errors="backslashreplace")  # noqa: SIM115
    sys.stdout = open(1, "w", errors="backslashreplace", closefd=False)  # noqa: SIM115


def _run(command: Command, link: Link, log: int) -> int:
    """Run the command with descriptor 2 going to `log`: no log level both silences TensorFlow and keeps its errors."""
    _open_streams()
    os.dup2(log, 2)
    scratch.listeners.append(link.add_temporary)
    return command(link)


def run_child(command: Command, messages: int, lifeline: int, log: int, stop_cause: mmap.mmap) -> NoReturn:
    import threading

    status = CRASHED
    try:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # a terminal signals both processes; the parent decides
        signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)

        def send(topic: str, value: str) -> None:
            os.write(messages, os.fsencode(f"{topic} {value}\0"))

        def end_with_parent() -> None:
            os.read(lifeline, 1)
            link.remove_temporaries()
            os._exit(_TERMINATED)

        link = Link(send, stop_cause)
        threading.Thread(target=end_with_parent, daemon=True).start()
        status = _run(command, link, log)
        with suppress(OSError):
            send("status", f"{status:d}")
    except _Stopped:
        status = _TERMINATED
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(status)  # TensorFlow's destructors are slow, and hang behind a blocked op


def _forked(command: Command) -> int:
    link, pipes = Link(), Pipes()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    child = os.fork()
    if child == 0:
        os.close(pipes.held_open)
        run_child(command, pipes.to_parent, pipes.lifeline, pipes.log, link.stop_cause)
    return watch(child, link, pipes, lambda: os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


def watch(child: int, link: Link, pipes: Pipes, wait: Callable[[], int]) -> int:
    """See a child to its end, and return the exit code. `SIGNALS` must be blocked from before it started.

    `wait` gives the child's status, or minus the signal that killed it.
    """
    os.close(pipes.to_parent)
    link.json = "--json" in sys.argv  # the child may be stopped before it can say so
    signals, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake)
    _catch_signals(lambda number: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)

    cause = _wait_for(child, link, pipes.from_child, signals)
    status = wait()
    if link.status is not None:
        status = link.status
    link.remove_temporaries()
    if status >= 0 and link.answered:
        return status
    if cause is None and -status in SIGNALS:
        cause = -status
    if cause is not None:
        return _report(link, _stop_error(link, cause))
    if status >= 0 and status != CRASHED and link.status is None:
        message = f"something inside TensorFlow ended the process with status {status}, before the work was done"
        return _report(link, _failure(_FAILED, "run-failed", message, "Does the graph have a custom op that exits?"))
    if status < 0 or status == CRASHED:
        return _report(link, _crash_error(status, pipes.log))
    return status


def _kill(child: int, number: int) -> None:
    with suppress(ProcessLookupError):  # a warm server's fork is gone as soon as it ends
        os.kill(child, number)


def _wait_for(child: int, link: Link, from_child: int, signals: int) -> int | None:
    """Pass on the child's messages until it ends. If it was stopped, returns the signal, or 0 for the deadline."""
    cause: int | None = None
    pending, kill_at = b"", 0.0
    while True:
        if cause is None:
            ready = select.select([from_child, signals], [], [], link.seconds_left())[0]
        else:
            ready = select.select([from_child], [], [], max(0.0, kill_at - time.monotonic()))[0]
        if from_child in ready:
            if not (data := os.read(from_child, 65536)):
                return cause
            *messages, pending = (pending + data).split(b"\0")
            for message in messages:
                link.receive(*os.fsdecode(message).split(" ", 1))
        elif cause is None:
            # SIGTERM ends the child at once, unless it has something to take off a server first.
            cause = os.read(signals, 1)[0] if ready else 0
            link.stop_cause[0] = cause
            kill_at = time.monotonic() + _GRACE_SECONDS
            _kill(child, signal.SIGTERM)
        else:
            _kill(child, signal.SIGKILL)
            return cause


def _catch_signals(handler: Callable[[int], None]) -> None:
    for number in SIGNALS:
        if number in (signal.SIGINT, signal.SIGTERM) or signal.getsignal(number) != signal.SIG_IGN:  # respect nohup
            signal.signal(number, lambda caught, _: handler(caught))


def _threaded(command: Command) -> int:
    """Without fork, a thread stands in for the child. Signals and deadlines work; a crash ends the process."""
    import threading

    link = Link()
    statuses: list[int] = []
    caught: list[int] = []
    _catch_signals(caught.append)
    worker = threading.Thread(target=lambda: statuses.append(_run(command, link, unnamed_file())), daemon=True)
    worker.start()
    while worker.is_alive() and not caught and link.seconds_left() != 0:
        worker.join(0.05)
    link.remove_temporaries()
    if statuses:
        return statuses[0]
    return _report(link, _stop_error(link, caught[0] if caught else 0))


def _failure(status: int, code: str, message: str, hint: str | list[str] = "") -> TfctlError:
    from tfctl.findings import TfctlError, error

    return TfctlError(status, error(code, message, hint))


def timed_out(seconds: float, doing: str = "") -> TfctlError:
    message = f"timed out after {seconds:g} s"
    if doing:
        message += f", while still {doing}"
    return _failure(_STUCK, "timeout", message, "Raise --timeout, or ask for less.")


def _stop_error(link: Link, cause: int) -> TfctlError:
    if cause == 0:
        return timed_out(link.timeout, link.doing)
    return _failure(128 + cause, "interrupted", f"stopped by {signal.Signals(cause).name}")


def _is_fatal(line: str) -> bool:
    return line.startswith("F") or " F " in line[:40] or "what()" in line


def _crash_error(status: int, log: int) -> TfctlError:
    os.lseek(log, max(0, os.lseek(log, 0, io.SEEK_END) - 16384), io.SEEK_SET)
    lines = os.read(log, 16384).decode(errors="replace").splitlines()
    if status == -signal.SIGKILL or any("bad_alloc" in line for line in lines):
        message = "the system ended the command, most likely for want of memory"
        return _failure(_FAILED, "out-of-memory", message, "Try a smaller input, or a bounded --capacity.")
    fatal = [line.partition("] ")[2] or line for line in lines if _is_fatal(line)]
    cause = signal.Signals(-status).name if status < 0 else "an internal error"
    hint = [f"TensorFlow's last words: {line[:300]}" for line in fatal[-1:]]
    hint.append("No output file was changed. Run again with --verbose for TensorFlow's log, and please report this.")
    return _failure(CRASHED, "crash", f"TensorFlow crashed ({cause})", hint)


def _report(link: Link, failure: TfctlError) -> int:
    import json
    from dataclasses import asdict

    from tfctl.findings import lines

    (finding,) = failure.findings
    if os.isatty(2):
        _write(2, "\x1b[?25h\r\x1b[K")  # a live gauge hides the cursor
    if link.json and not link.answered:
        _write(1, json.dumps({"ok": False, "findings": [asdict(finding)]}) + "\n")
    _write(2, "\n".join(lines(finding)) + "\n")
    return failure.status


def _write(descriptor: int, text: str) -> None:
    with suppress(OSError):
        if sys.platform == "win32" or select.select([], [descriptor], [], 0.1)[1]:  # never wait on a full pipe
            os.write(descriptor, text.encode())
