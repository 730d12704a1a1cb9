"""Walking a TFRecord file: verifying its checksums, and finding the next record after damage."""

from __future__ import annotations

import struct
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
from fastcrc import crc32

from tfctl.files.npy import Array
from tfctl.files.random_access import Inflated, ReadAt, Stored
from tfctl.files.tfrecord import HEADER_BYTES, MASK_DELTA, TRAILER_BYTES, mask, payload_length
from tfctl.notation import GIB, KIB, count

FRAME_BYTES = HEADER_BYTES + TRAILER_BYTES
BLOCK_BYTES = 512 * KIB
#: A protocol buffer cannot be longer.
MOST_PAYLOAD_BYTES = 2 * GIB - 1
_BLOCKS_AHEAD = 1
#: After damage, reading starts this small and grows, so that dense damage costs no more than the bytes between.
_FIRST_BYTES, _SEARCH_BYTES = KIB, 64 * KIB
#: Any bytes followed by their CRC-32C xor this have a CRC-32C of 0, which is also where a CRC starts.
_BACK_TO_ZERO = 0xFFFFFFFF ^ 0x641F6454
_length_at = struct.Struct("<Q").unpack_from
_crc_at = struct.Struct("<I").unpack_from


@dataclass(frozen=True)
class Run:
    """Consecutive sound records. `bounds` has the start of each in `data`, and then the end of the last."""

    offset: int
    data: Array
    bounds: Array

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @property
    def size(self) -> int:
        return int(self.bounds[-1])

    def sizes(self) -> Array:
        """Of the payloads."""
        return np.diff(self.bounds) - FRAME_BYTES

    def payloads(self, start: int, stop: int) -> list[bytes]:
        data, edges = self.data.data, self.bounds[start : stop + 1].tolist()
        return [data[a + HEADER_BYTES : b - TRAILER_BYTES].tobytes() for a, b in pairwise(edges)]


@dataclass(frozen=True)
class Damage:
    offset: int
    #: "truncated" or "corrupt".
    code: str
    #: Completes the sentence "The record ...".
    reason: str
    #: The bytes up to the next record, if that was looked for.
    size: int = 0


def _bounds(data: memoryview) -> Array:
    """Where the whole records lie, if their lengths can be believed."""
    at, last, bounds = 0, len(data) - FRAME_BYTES, [0]
    while at <= last:
        at += _length_at(data, at)[0] + FRAME_BYTES
        bounds.append(at)
    if at > len(data):
        bounds.pop()
    return np.fromiter(bounds, np.int64, len(bounds))


def _all_sound(data: Array, bounds: Array) -> bool:
    """One CRC for all the records: each stored checksum gives way to the bytes that bring a right CRC back to 0."""
    words = np.ndarray(len(data) - 3, "<u4", data, strides=(1,))
    places = np.concatenate([bounds[:-1] + 8, bounds[1:] - TRAILER_BYTES])
    stored = words[places]
    rotated = stored - np.uint32(MASK_DELTA)
    words[places] = ((rotated >> 17) | (rotated << 15)) ^ np.uint32(_BACK_TO_ZERO)
    if crc32.iscsi(data.data[: bounds[-1]]) == 0:
        return True
    words[places] = stored
    return False


def _leading_sound(data: Array, bounds: Array) -> int:
    """How many records are sound before the first that is not."""
    records, view = len(bounds) - 1, data.data
    # In the small block after damage, the plain walk costs no more than setting up the one CRC.
    if not records or (len(data) > _FIRST_BYTES and _all_sound(data, bounds)):
        return records
    for number, (start, end) in enumerate(pairwise(bounds.tolist())):
        for first, last in ((start, start + 8), (start + HEADER_BYTES, end - TRAILER_BYTES)):
            if mask(crc32.iscsi(view[first:last])) != _crc_at(view, last)[0]:
                return number
    return records


def _damage_at(read: ReadAt, offset: int, header: bytes) -> Damage | None:
    """Check one record piece by piece, so that no length is believed before its payload has proved it."""
    if len(header) < HEADER_BYTES:
        return Damage(offset, "truncated", "is cut off inside its header")
    length = payload_length(header)
    if length is None:
        return Damage(offset, "corrupt", "has a length that fails its checksum")
    if length > MOST_PAYLOAD_BYTES:
        return Damage(offset, "corrupt", f"announces {length:,} bytes, and a record holds under 2 GiB")
    at, end, crc = offset + HEADER_BYTES, offset + HEADER_BYTES + length, 0
    while at < end and (piece := read(at, min(BLOCK_BYTES, end - at))):
        crc = crc32.iscsi(piece, crc)
        at += len(piece)
    trailer = read(at, TRAILER_BYTES)
    if len(trailer) < TRAILER_BYTES:
        missing = end + TRAILER_BYTES - at - len(trailer)
        return Damage(offset, "truncated", f"is cut off: the file ends {count(missing, 'byte')} too soon")
    if mask(crc) != _crc_at(trailer)[0]:
        return Damage(offset, "corrupt", "has data that fails its checksum")
    return None


def find_header(data: bytes) -> int | None:
    """Where the first length with a right checksum starts."""
    if len(data) < HEADER_BYTES:
        return None
    words = np.ndarray(len(data) - 3, "<u4", data, strides=(1,))
    for at in np.flatnonzero((words[4:-4] == 0) & (words[8:] != 0)).tolist():
        if payload_length(data[at : at + HEADER_BYTES]) is not None:
            return int(at)
    return None


def _next_record(read: ReadAt, look_ahead: ReadAt, offset: int, header: bytes) -> int:
    """Where the record after a damaged one starts, or else the end of the data."""
    length = payload_length(header)
    if length is not None and length <= MOST_PAYLOAD_BYTES:
        # A length that leads to a record is better than a search, which would find records inside the payload too.
        end = offset + FRAME_BYTES + length
        around = look_ahead(end - 1, 1 + HEADER_BYTES)
        if len(around) == 1 or payload_length(around[1:]) is not None:
            return end
    at, size = offset + 1, _FIRST_BYTES
    while True:
        data = read(at, size + HEADER_BYTES)
        if (found := find_header(data)) is not None:
            return at + found
        if len(data) < size + HEADER_BYTES:
            return at + len(data)
        at, size = at + size, min(2 * size, _SEARCH_BYTES)


def _block_bytes_after(run: Run) -> int:
    """Large records get larger blocks, since the record that a block cuts in two is read again."""
    record_bytes = run.size // len(run)
    if 64 * record_bytes <= BLOCK_BYTES:
        return BLOCK_BYTES
    return min(max(4 * BLOCK_BYTES, 16 * record_bytes), 8 * BLOCK_BYTES)  # the least that will do stays in the cache


def _blocks(
    read: Stored | Inflated, offset: int, block_bytes: int, helper: Executor | None
) -> Iterator[tuple[Run, int]]:
    """The records of each block, and how many are sound. What follows a block that is not all sound is worthless."""
    checking: deque[tuple[Run, Callable[[], int]]] = deque()
    while len(data := read.array(offset, block_bytes)):
        run = Run(offset, data, _bounds(data.data))
        if helper and block_bytes > BLOCK_BYTES:
            checking.append((run, helper.submit(_leading_sound, data, run.bounds).result))
            ahead = _BLOCKS_AHEAD
        else:
            checking.append((run, partial(_leading_sound, data, run.bounds)))
            ahead = 0
        if not len(run):
            break
        while len(checking) > ahead:
            oldest, sound = checking.popleft()
            yield oldest, sound()
        offset, block_bytes = offset + run.size, min(4 * block_bytes, _block_bytes_after(run))
    for run, sound in checking:
        yield run, sound()


def walk(
    read: Stored | Inflated, look_ahead: ReadAt, salvage: bool, helper: Executor | None = None
) -> Iterator[Run | Damage]:
    """The file from its start. Damage is the last item, unless `salvage` is set.

    Both readers give the same bytes. There are two so that neither goes back, which is slow in compressed data.
    With a `helper`, blocks of large records are verified there while the next ones are read.
    """
    offset, block_bytes = 0, BLOCK_BYTES
    while True:
        for block, sound in _blocks(read, offset, block_bytes, helper):
            if sound:
                run = Run(offset, block.data, block.bounds[: sound + 1])
                yield run
                offset += run.size
            if not sound or sound < len(block):
                break
        else:
            return
        # The record here is damaged, or longer than a block.
        header = read(offset, HEADER_BYTES)
        damage = _damage_at(look_ahead, offset, header)
        if damage is None:
            data = read.array(offset, _length_at(header)[0] + FRAME_BYTES)
            run = Run(offset, data, np.array([0, len(data)]))
            yield run
            offset, block_bytes = offset + run.size, min(4 * run.size, _block_bytes_after(run))
        elif salvage:
            resume = _next_record(read, look_ahead, offset, header)
            yield Damage(offset, damage.code, damage.reason, size=resume - offset)
            offset, block_bytes = resume, _FIRST_BYTES
        else:
            yield damage
            return
