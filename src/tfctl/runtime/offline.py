"""Giving up the right to open internet sockets, since a graph can compute an address that no check could see."""

from __future__ import annotations

import ctypes
import errno
import os
import struct
import sys
from functools import cache

#: For each machine: the kernel's number for it, and the numbers of the calls `socket` and `seccomp`.
_MACHINES = {"x86_64": (0xC000003E, 41, 317), "aarch64": (0xC00000B7, 198, 277)}
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_ALLOW, _FAIL_WITH = 0x7FFF0000, 0x00050000
_AF_INET, _AF_INET6 = 2, 10
_PR_SET_NO_NEW_PRIVS, _SET_FILTER, _ALL_THREADS = 38, 1, 1


def _filter(machine: int, socket_call: int) -> bytes:
    """Each instruction has the numbers of instructions to skip if its test holds, and if not."""
    instructions = [
        (_LOAD, 0, 0, 4),  # the machine
        (_JUMP_IF_EQUAL, 0, 6, machine),
        (_LOAD, 0, 0, 0),  # the call
        (_JUMP_IF_EQUAL, 0, 4, socket_call),
        (_LOAD, 0, 0, 16),  # its first argument
        (_JUMP_IF_EQUAL, 1, 0, _AF_INET),
        (_JUMP_IF_EQUAL, 0, 1, _AF_INET6),
        (_RETURN, 0, 0, _FAIL_WITH | errno.EACCES),
        (_RETURN, 0, 0, _ALLOW),
    ]
    return b"".join(struct.pack("HBBI", *instruction) for instruction in instructions)


@cache
def go_offline() -> None:
    """For good, and for every thread and child. Only Linux offers it, through a seccomp filter."""
    if sys.platform != "linux" or os.uname().machine not in _MACHINES:
        return
    machine, socket_call, seccomp_call = _MACHINES[os.uname().machine]
    code = _filter(machine, socket_call)
    buffer = ctypes.create_string_buffer(code)
    program = struct.pack("HP", len(code) // 8, ctypes.addressof(buffer))
    libc, word = ctypes.CDLL(None), ctypes.c_ulong
    libc.prctl(_PR_SET_NO_NEW_PRIVS, word(1), word(0), word(0), word(0))
    libc.syscall(word(seccomp_call), word(_SET_FILTER), word(_ALL_THREADS), program)
    # Otherwise TensorFlow's client for gs:// would go on trying for minutes.
    os.environ.update(NO_GCE_CHECK="true", GCS_RETRY_CONFIG_MAX_RETRIES="0")
