"""Writing a checkpoint's table with any entries and sound checksums, so that damage reaches the code behind them."""

import struct
from pathlib import Path

from google.protobuf.internal.encoder import _VarintBytes as varint

from tfctl.files.formats import TABLE_MAGIC
from tfctl.files.tfrecord import masked_crc


def _block(pairs):
    body = b"".join(varint(0) + varint(len(key)) + varint(len(value)) + key + value for key, value in pairs)
    data = body + struct.pack("<II", 0, 1) + b"\0"
    return data + struct.pack("<I", masked_crc(data))


def write_table(path, entries):
    data, meta = _block(entries.items()), _block([])
    index = _block([(b"\xff", varint(0) + varint(len(data) - 5))])
    handles = b"".join(map(varint, [len(data), len(meta) - 5, len(data) + len(meta), len(index) - 5]))
    Path(path).write_bytes(data + meta + index + handles.ljust(40, b"\0") + TABLE_MAGIC)
