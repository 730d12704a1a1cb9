import os
import socket

import pytest
from driving import write

from tfctl.process.warm import protocol
from tfctl.process.warm.eligibility import reasons_to_run_cold
from tfctl.process.warm.loading import Code


def runs_cold(line, session=None, has_terminal=False):
    request = {
        "argv": ["tfctl", *line.split()],
        "circumstances": {},
        "session": session or os.getsid(0),
        "has_terminal": has_terminal,
    }
    return any(reasons_to_run_cold(request, {}))


@pytest.mark.parametrize(
    "line",
    [
        "alloc --size 1",
        "--timeout 5 --json alloc log",
        "run g --memory",
        "run g --memory-limit=1MiB",
        "run g --memory_limit 1MiB",
        "run g --log_allocations=log",
        "--verbose devices",
        "import /dev/fd/63",
        "import /dev/stdin",
        "import //dev//fd/./3",
        "import /proc/self/fd/0",
        "import link",
        "import folder/3",
        "run g --feed=x=@link",
        "run g --feed x=@/dev/fd/3",
        "convert g -o/dev/stdout",
        "convert g --output=link",
    ],
)
def test_arguments_that_run_cold(line):
    os.symlink("/dev/stdin", "link"), os.symlink("/dev/fd", "folder")
    assert runs_cold(line)


@pytest.mark.parametrize(
    "line", ["", "import -", "import alloc", "import loop", "convert g -o /dev/null", "run memory"]
)
def test_arguments_that_do_not(line):
    os.symlink("loop", "loop")
    assert not runs_cold(line)


def test_another_session_matters_only_with_a_terminal():
    other = os.getsid(0) + 1
    assert (
        runs_cold("devices", other, True) and not runs_cold("devices", other) and not runs_cold("devices", None, True)
    )


def test_an_upgrade_is_noticed():
    os.utime(write("module.py", ""), (1, 1))
    code = Code(["module.py"])
    assert not code.has_changed()
    write("module.py", "new")
    assert code.has_changed()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can be two users")
def test_another_user_is_told_apart():
    os.seteuid(65534)
    try:
        theirs = socket.socketpair()
    finally:
        os.seteuid(0)
    assert not protocol.is_same_user(theirs[0]) and protocol.is_same_user(socket.socketpair()[0])
