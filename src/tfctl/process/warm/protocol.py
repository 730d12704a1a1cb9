"""What a caller and the server say to each other. Every warm start-up reads this file, so it imports little.

1. The caller connects. The server forks a worker at once, so it never holds a caller's descriptors itself.
2. The worker sends `GREETING`. Until then the caller may give up and run cold.
3. The caller sends its descriptors and its request.
4. The worker sends `ACCEPTED` and its process id, and starts. Or it ends, and the caller runs cold.
5. The worker sends the exit status. So does the server, which alone can tell of one that was killed.
"""

from __future__ import annotations

import _socket  # `socket` takes several milliseconds to import
import marshal
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import TypedDict

    class Request(TypedDict):
        circumstances: dict[str, object]
        argv: list[str]
        path: list[str]
        environment: dict[bytes, bytes]
        umask: int
        limits: dict[int, tuple[int, int]]
        nice: int
        ignored_signals: list[int]
        blocked_signals: list[int]
        session: int
        group: int
        has_terminal: bool
        has_stdin: bool
        #: The number that each of the caller's inherited descriptors has there. They are sent after the others.
        inherited: list[int]


#: Changes whenever the steps above do.
GREETING = 0x7FC70001
#: No exit status looks like this.
ACCEPTED = 0x7FC7ACCE
_INT_BYTES = 4
_MOST_DESCRIPTORS = 253  # Linux's limit for one message


def short_address(folder: int, name: str) -> str:
    """A socket's path has room for about 100 bytes, and TMPDIR may be longer. So go through its open folder."""
    return f"/proc/self/fd/{folder}/{name}"


def is_same_user(connection: _socket.socket) -> bool:
    _, user, _ = memoryview(connection.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12)).cast("I")
    return user == os.geteuid()


def _packed(number: int) -> bytes:
    return number.to_bytes(_INT_BYTES, sys.byteorder, signed=True)


def _receive(connection: _socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (chunk := connection.recv(size - len(data))):
            raise ConnectionError("the other side has gone")
        data += chunk
    return data


def send_number(connection: _socket.socket, number: int) -> None:
    connection.sendall(_packed(number))


def receive_number(connection: _socket.socket) -> int:
    return int.from_bytes(_receive(connection, _INT_BYTES), sys.byteorder, signed=True)


def send_request(connection: _socket.socket, request: Request, descriptors: Sequence[int]) -> None:
    data = marshal.dumps(dict(request))
    connection.sendmsg([b"\0"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, b"".join(map(_packed, descriptors)))])
    connection.sendall(_packed(len(data)) + data)


def receive_request(connection: _socket.socket) -> tuple[Request, list[int]]:
    _, attached, flags, _ = connection.recvmsg(1, _socket.CMSG_SPACE(_MOST_DESCRIPTORS * _INT_BYTES))
    if not attached or flags & _socket.MSG_CTRUNC:
        raise ConnectionError("the caller's descriptors did not arrive")
    request = marshal.loads(_receive(connection, receive_number(connection)))
    return request, memoryview(attached[0][2]).cast("i").tolist()
