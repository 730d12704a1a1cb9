"""Layouts that would fit a file exactly, for when the one given does not."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

from tfctl.notation import listing
from tfctl.records.layout import Layout

_COMMON_SIZES = (3073, 3074, 3072, 784, 785, 12288, 27648, 150528, 4096, 1024, 512, 256, 128, 64, 32, 16)
_PRESET_SIZES = {3073: "cifar10", 3074: "cifar100"}
_LONGEST_LIKELY_HEADER = 128


def _divisors_near(record_bytes: int, data_bytes: int) -> Iterator[int]:
    reach = max(2, min(record_bytes // 4, 4096))
    for distance in range(1, reach + 1):
        for size in (record_bytes + distance, record_bytes - distance):
            if size > 0 and data_bytes % size == 0:
                yield size


def for_partial_record(layout: Layout, size: int) -> str:
    trailing = layout.trailing(size)
    options = []
    if layout.step == layout.record_bytes:
        near = _divisors_near(layout.record_bytes, size - layout.header_bytes - layout.footer_bytes)
        options += [f"--record-bytes {record_bytes}" for record_bytes in islice(near, 3)]
    options.append(f"--header-bytes {layout.header_bytes + trailing}")
    if (shorter := layout.header_bytes + trailing - layout.step) >= 0:
        options.append(f"--header-bytes {shorter}")
    options.append(f"--footer-bytes {layout.footer_bytes + trailing}")
    return f"Each of these would fit exactly: {', '.join(options)}."


def _with_a_header(data_bytes: int) -> Iterator[str]:
    for size in _COMMON_SIZES:
        if size < data_bytes and data_bytes % size <= _LONGEST_LIKELY_HEADER:
            yield f"--header-bytes {data_bytes % size} --record-bytes {size}"


def for_no_layout(data_bytes: int) -> list[str]:
    if data_bytes <= 0:
        return ["Give --record-bytes, --field or --preset."]
    hint = []
    if presets := [f"--preset {name}" for size, name in _PRESET_SIZES.items() if data_bytes % size == 0]:
        hint.append(f"Its size fits {listing(presets)}.")
    candidates = dict.fromkeys((*_COMMON_SIZES, *range(2, 8193)))
    if sizes := [str(size) for size in candidates if data_bytes % size == 0]:
        hint.append(f"Record sizes that divide its {data_bytes:,} bytes: {', '.join(sizes[:12])}.")
    elif fits := list(_with_a_header(data_bytes)):
        hint.append(f"With a header, its {data_bytes:,} bytes would fit: {', '.join(fits[:3])}.")
    return [*hint, "Give --record-bytes, --field or --preset."]
