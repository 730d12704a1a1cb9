"""One TFRecord file: recognising it, verifying it, and saying where it is damaged."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from tfctl.files import compression, formats, tfrecord
from tfctl.files.inputs import became_shorter
from tfctl.files.random_access import HEAD_BYTES, Inflated, Input
from tfctl.files.tfrecord_walk import FRAME_BYTES, Damage, Run, find_header, walk
from tfctl.findings import Finding, TfctlError, bad_file, warning
from tfctl.notation import MIB, count
from tfctl.records import presets

_USUAL_NAME = re.compile(r"\.tfrecords?($|[-._])", re.IGNORECASE)
_MOST_WARNINGS = 10


def encoding_of(file: Input, asked: str | None) -> str:
    if asked is not None:
        return asked
    if tfrecord.payload_length(file.head) is not None:  # some lengths are also the magic number of gzip or zlib
        return ""
    return compression.detect_encoding(file.head)


def _is_snappy(file: Input) -> bool:
    """TensorFlow writes blocks of about 256 KiB, each after its length."""
    length = int.from_bytes(file.head[:4], "big")
    if not 0 < length < MIB or tfrecord.payload_length(file.head) is not None:
        return False
    import cramjam

    with file.stored() as stored:
        block = stored(4, length)
    try:
        is_small = cramjam.snappy.decompress_raw_len(block) < 64 * MIB
        return (
            is_small and tfrecord.payload_length(bytes(cramjam.snappy.decompress_raw(block))[:HEAD_BYTES]) is not None
        )
    except cramjam.DecompressionError:
        return False


def is_tfrecord(file: Input, asked_encoding: str | None, salvage: bool) -> bool:
    """By its content. If that is of no known kind, its name or --salvage says that it is a damaged one."""
    head = file.head
    if _is_snappy(file):
        hint = "Read it with tf.data.TFRecordDataset(path, 'SNAPPY'), and write it again with GZIP or no compression."
        raise bad_file(
            "wrong-format",
            f"{file.name} holds TFRecords compressed with Snappy, which tfctl does not read",
            hint,
            file.path,
        )
    if encoding := encoding_of(file, asked_encoding):
        if head and not compression.has_header(head, encoding):
            return False
        head = b""
        for chunk in compression.until_damage(io.BytesIO(file.head), encoding):
            head += chunk
            if len(head) >= HEAD_BYTES:
                break
    if tfrecord.payload_length(head) is not None:
        return True
    if presets.recognise(head) or formats.identify(head):
        return False
    return salvage or bool(_USUAL_NAME.search(os.path.basename(file.path))) or find_header(head) is not None


class TFRecordFile:
    """A stretch of damage counts as one record, so the records after a single bad one keep their numbers."""

    def __init__(self, file: Input, asked_encoding: str | None, salvage: bool) -> None:
        self._input, self._salvage = file, salvage
        self.path, self.name, self.is_pipe = file.path, file.name, file.pipe is not None
        self.encoding = encoding_of(file, asked_encoding) if file.head else ""
        #: The sound records that `verify` has passed.
        self.records = 0
        #: The numbers that damage has taken, in order.
        self.lost: list[int] = []
        self.lost_bytes = 0
        self._first_damage: list[Damage] = []
        self._stream: compression.Inflater | None = None

    def _walk(self) -> Generator[Run | Damage, None, None]:
        with self._input.stored() as stored:
            if not self.encoding:
                with ThreadPoolExecutor(1) as helper:  # reading a pipe ahead could wait for bytes that nobody needs
                    yield from walk(stored, stored, self._salvage, None if self.is_pipe else helper)
                return
            read, look_ahead = (Inflated(stored, self.encoding, self.path) for _ in range(2))
            end, is_told = 0, False
            for item in walk(read, look_ahead, self._salvage):
                end = item.offset + item.size
                failure = read.failure or look_ahead.failure
                if isinstance(item, Damage) and item.code == "truncated" and failure:
                    item, is_told = replace(self._broken_stream(failure, item.offset), size=item.size), True
                yield item
            self._stream = read.stream
            if read.failure and not is_told:
                yield self._broken_stream(read.failure, end)

    def _broken_stream(self, failure: TfctlError, offset: int) -> Damage:
        finding = failure.findings[0]
        return Damage(offset, finding.code, f"cannot be read: {finding.message.removeprefix(self.name + ': ')}")

    def _describe(self, damage: Damage, number: int) -> str:
        of = " of the decompressed data" if self.encoding else ""
        return f"{self.name}: record {number}, at byte {damage.offset}{of}, {damage.reason}"

    def _refuse(self, damage: Damage, number: int) -> TfctlError:
        hint = "Copy or download it again, or keep the sound records with: --salvage"
        return bad_file(damage.code, self._describe(damage, number), hint, self.path)

    def verify(self) -> Generator[Run, None, None]:
        """The first pass, which counts the records and notes the damage."""
        for item in self._walk():
            number = self.records + len(self.lost)
            if isinstance(item, Run):
                self.records += len(item)
                yield item
            elif not self._salvage:
                raise self._refuse(item, number)
            else:
                self.lost.append(number)
                self.lost_bytes += item.size
                if len(self._first_damage) < _MOST_WARNINGS:
                    self._first_damage.append(item)

    def runs(self) -> Generator[tuple[int, Run], None, None]:
        """A later pass: each run, after the number of its first record. It is verified again, as files can change."""
        number, lost = 0, set(self.lost)
        for item in self._walk():
            if isinstance(item, Run):
                yield number, item
                number += len(item)
            elif number in lost:
                number += 1
            else:
                raise self._refuse(item, number)
        raise became_shorter(self.name, self.path)

    def number_of(self, sound_before: int) -> int:
        """The number of the sound record that has so many before it."""
        number = sound_before
        for lost in self.lost:
            if lost <= number:
                number += 1
        return number

    def first_gap(self) -> int | None:
        """The number of the first stretch of damage that is not known, by a sound length, to be just one record."""
        with self._input.stored() as stored:
            read = Inflated(stored, self.encoding, self.path) if self.encoding else stored
            for damage, number in zip(self._first_damage, self.lost, strict=False):
                if tfrecord.payload_length(read(damage.offset, tfrecord.HEADER_BYTES)) != damage.size - FRAME_BYTES:
                    return number
        return next(iter(self.lost[len(self._first_damage) :]), None)

    @property
    def findings(self) -> list[Finding]:
        findings = []
        for damage, number in zip(self._first_damage, self.lost, strict=False):
            message = self._describe(damage, number)
            if damage.size:
                message += f"; {count(damage.size, 'byte')} left out"
            findings.append(warning(damage.code, message, "", self.path))
        if len(self.lost) > _MOST_WARNINGS:
            message = f"{self.name} is damaged in {len(self.lost):,} places; {self.lost_bytes:,} bytes left out in all"
            findings.append(warning("corrupt", message, "", self.path))
        if self._stream and self._stream.trailing_data:
            message = f"{self.name} has data after its zlib stream, which is ignored, as TensorFlow ignores it"
            findings.append(warning("trailing-data", message, "", self.path))
        if self._stream and (self._stream.is_padded or self._stream.has_empty_member):
            what = "fails at the zeros after its end" if self._stream.is_padded else "stops at an empty gzip member"
            hint = "tfctl reads all its records. An export to a new .tfrecord.gz file is one that TensorFlow reads."
            findings.append(
                warning(
                    "unreadable", f"TensorFlow's reader does not get through {self.name}: it {what}", hint, self.path
                )
            )
        if not self._input.head:
            findings.append(warning("empty-file", f"{self.name} is empty", "", self.path))
        return findings
