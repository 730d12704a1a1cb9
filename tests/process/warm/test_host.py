"""`tfctl warm` itself: its command's status, signals, a terminal, and that nothing outlives it."""

import fcntl
import os
import pty
import select
import signal
import subprocess
import sys
import termios
from pathlib import Path

import pytest
from driving import CLASSIFIER, ENV, TFCTL, parsed, spawn, write
from warming import eventually

from tfctl.process.user_command import family, is_running


@pytest.fixture
def env(tmp_path):
    (folder := tmp_path / "temporary").mkdir()
    yield {**ENV, "TMPDIR": str(folder)}
    assert os.listdir(folder) == []


@pytest.mark.parametrize(("script", "status"), [("exit 7", 7), ("kill -KILL $$", 137)])
def test_the_status_is_the_commands(script, status, env):
    done = spawn("warm", "--", "sh", "-c", f"cat; echo error >&2; {script}", input=b"in", env=env)
    assert (done.returncode, done.stdout, done.stderr) == (status, b"in", b"error\n")


@pytest.mark.parametrize(("name", "status", "code"), [("absent", 127, "not-found"), ("./data", 126, "unreadable")])
def test_a_command_that_cannot_start(name, status, code, env):
    write("data", "")
    done = spawn("warm", "--json", name, env=env)
    assert name in parsed(done.stdout, done.returncode, status).said(code)


def test_json_has_standard_output_to_itself(env):
    os.chmod(write("script", 'echo "$@"; exit 3'), 0o700)
    done = spawn("--json", "warm", "./script", "--strict", env=env)
    assert parsed(done.stdout, done.returncode, 3)["exit_code"] == 3 and done.stderr.startswith(b"--strict\n")


def test_the_command_gets_what_it_would_without_warm(env):
    env = {name: value for name, value in env.items() if not name.startswith(("LC_", "LANG"))}
    probe = ["sh", "-c", "env | grep -v TFCTL_WARM | sort; exec grep -E 'Sig(Blk|Ign)' /proc/self/status"]
    options = {"env": env, "preexec_fn": lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN)}
    assert spawn("warm", *probe, **options).stdout == subprocess.check_output(probe, **options)


def test_without_fork_it_only_runs_the_command():
    program = "import os; del os.fork; from tfctl.__main__ import main; main()"
    command = [sys.executable, "-c", program, "warm", "sh", "-c", "echo ${TFCTL_WARM:-cold}; exit 9"]
    done = subprocess.run(command, capture_output=True, env=ENV)
    assert (done.returncode, done.stdout, done.stderr) == (9, b"cold\n", b"")


def test_nested(env):
    script = 'echo "$TFCTL_WARM"; tfctl warm printenv TFCTL_WARM'
    done = spawn("warm", "sh", "-c", script, env=env)
    assert done.returncode == 0 and len(set(done.stdout.splitlines())) == 2


def test_timeout_ends_all_that_the_command_started(env):
    """The output's end would never come otherwise."""
    done = spawn("warm", "--timeout", 0.2, "sh", "-c", "trap '' TERM; sleep 1000; :", env=env)
    assert done.returncode == 5 and b"timed out after 0.2 s" in done.stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_is_passed_on(number, env):
    script = "trap 'exit 42' TERM INT; sh -c 'echo; exec sleep 1000'"
    with subprocess.Popen([*TFCTL, "warm", "sh", "-c", script], stdout=subprocess.PIPE, env=env) as warm:
        warm.stdout.readline()
        members = family(warm.pid)
        warm.send_signal(number)
    assert warm.returncode == 42 and len(members) == 4 and not any(map(is_running, members))


def test_a_killed_warm_leaves_no_server_and_no_work(env):
    os.mkfifo("never")
    script = "until tfctl import never 2>said; [ $? != 3 ]; do :; done"
    with subprocess.Popen([*TFCTL, "warm", "sh", "-c", script], env=env) as warm:
        # On a busy machine the first caller may not wait for the server. An empty graph sends it round again.
        for _ in range(50):
            with open("never", "wb"):
                members = family(warm.pid)
                if sum(b"serve(" in Path(f"/proc/{each}/cmdline").read_bytes() for each in members) == 2:
                    warm.kill()
                    eventually(lambda members=members: not any(map(is_running, members)))
                    break
        warm.terminate()
    assert "stopped by SIGTERM" in Path("said").read_text()


class Terminal:
    def __init__(self, command, env):
        self.ours, theirs = pty.openpty()
        self.process = subprocess.Popen(
            command,
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            env=env,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        self.name = os.ttyname(theirs)
        os.close(theirs)
        self.unread = b""

    def _has_shown(self, text):
        if select.select([self.ours], [], [], 0)[0]:
            self.unread += os.read(self.ours, 65536)
        return text in self.unread

    def type(self, keys, until="ready> "):
        """What is shown up to that text."""
        os.write(self.ours, keys.encode())
        eventually(lambda: self._has_shown(until.encode()))
        shown, _, self.unread = self.unread.partition(until.encode())
        return shown.decode()


def is_stopped(process):
    return Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[0] == "T"


def test_an_interactive_shell(env):
    os.chmod(write("shell", "#!/bin/sh\nPS1='ready> ' exec bash --norc --noediting"), 0o700)
    env = {**env, "SHELL": os.path.abspath("shell"), "TERM": "xterm", "NO_COLOR": "", "HISTFILE": ""}
    terminal = Terminal([*TFCTL, "warm", "--verbose"], env)
    try:
        if "ready> " not in terminal.type("", until="TensorFlow is loaded"):
            terminal.type("")
        terminal.type("\x03")
        shown = terminal.type("tfctl import -\n")
        assert "served" in shown and "nothing is piped" in shown and "\x1b[1;31m" in shown
        assert "\x1b[" not in terminal.type("NO_COLOR=1 tfctl import -\n")

        os.mkfifo("never")
        before = family(terminal.process.pid)
        terminal.type("tfctl import never\n", until="served")
        with open("never", "wb"):
            job = set(family(terminal.process.pid)) - set(before)
            assert len(job) == 2 and "Stopped" in terminal.type("\x1a")
            eventually(lambda: all(map(is_stopped, job)))
            terminal.type("fg\n", until="tfctl import never")
            eventually(lambda: not any(map(is_stopped, job)))
            assert "stopped by SIGINT" in terminal.type("\x03")
        assert "130" in terminal.type("echo $?\n")
        assert "served" in terminal.type(f"tfctl import {CLASSIFIER}\n")

        # The worker reads the terminal when its caller could, and is stopped for trying when its caller would be.
        read = f"tfctl import {terminal.name}"
        terminal.type(f"{read} &\n", until="served")
        job = set(family(terminal.process.pid)) - set(before)
        eventually(lambda: all(map(is_stopped, job)))
        terminal.type("fg\n", until="fg\r\n")
        eventually(lambda: not any(map(is_stopped, job)))
        terminal.type('node { name: "typed" op: "Unheard" }\n\x04\x04', until="[unknown-op]")

        os.write(terminal.ours, b"exit 4\n")
        assert terminal.process.wait() == 4 and not any(map(is_running, before))
    finally:
        os.close(terminal.ours)
