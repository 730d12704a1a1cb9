"""The first records, as they are shown."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from tfctl.files.npy import Array
from tfctl.findings import NOT_IN_JSON, usage
from tfctl.notation import GIB, KIB, MIB
from tfctl.records.layout import Field
from tfctl.records.sources.source import Block, Source, objects
from tfctl.runtime.tensor_report import SHOWN_VALUES, to_lists

#: `head` shows no more of a record than this.
MOST_HEX_BYTES = MIB
MOST_HEAD_BYTES = GIB
_MOST_FEATURE_STRING_BYTES = KIB


@dataclass(frozen=True)
class HeadRecord:
    key: str
    hex: str
    #: By field: a scalar, or the first 100 values, flat. None if the record lacks the field.
    values: dict[str, Any] | None
    #: By field: how many values the record has.
    lengths: dict[str, int] = field(metadata=NOT_IN_JSON)
    #: By feature of binary strings: their bytes together.
    sizes: dict[str, int] = field(metadata=NOT_IN_JSON)


def check_head(source: Source, head: int) -> None:
    most = MOST_HEAD_BYTES // min(max(1, source.rows.record_bytes), MOST_HEX_BYTES)
    if head > most and (source.total is None or source.total > most):
        raise usage(f"--head {head} would show more than 1 GiB", f"Use --head {most} or less.", "--head", "too-large")


def _shown_values(of: Field, entry: Array) -> Any:
    first = entry.reshape(-1)[:SHOWN_VALUES]
    if first.dtype == object:
        first = objects([string[:_MOST_FEATURE_STRING_BYTES] for string in first])
    values = to_lists(first)
    return values if of.value_shape else values[0]


def head_records(block: Block, fields: Sequence[Field]) -> list[HeadRecord]:
    """With no `fields`, nothing is decoded."""
    records = []
    for number, row in enumerate(block.rows):
        values, lengths, sizes = dict.fromkeys(each.name for each in fields), {}, {}
        for each in fields:
            column = block.columns[each.name]
            entry = column[number] if each.is_ragged else column[number, ...]
            if entry is None:
                continue
            values[each.name], lengths[each.name] = _shown_values(each, entry), entry.size
            if each.dtype == "bytes" and entry.dtype == object:
                sizes[each.name] = sum(map(len, entry.flat))
        record = HeadRecord(
            key=f"{block.path}:{block.first + number}",
            hex=bytes(row[:MOST_HEX_BYTES]).hex(),
            values=values or None,
            lengths=lengths,
            sizes=sizes,
        )
        records.append(record)
    return records
