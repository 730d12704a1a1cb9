"""Layouts that would fit a file exactly, for when the one given does not."""

from __future__ import annotations

from tfctl.notation import listing
from tfctl.records.layout import Layout

_COMMON_SIZES = (3073, 3074, 3072, 784, 785, 12288, 27648, 150528, 4096, 1024, 512, 256, 128, 64, 32, 16)
_PRESET_SIZES = {3073: "cifar10", 3074: "cifar100"}


def for_partial_record(layout: Layout, size: int) -> str:
    record, trailing = layout.record_bytes, layout.trailing(size)
    data = size - layout.header_bytes - layout.footer_bytes
    reach = max(2, min(record // 4, 4096))
    near = (
        n for distance in range(1, reach + 1) for n in (record + distance, record - distance) if n > 0 and data % n == 0
    )
    options = [f"--record-bytes {n}" for _, n in zip(range(3), near, strict=False)] if layout.step == record else []
    options.append(f"--header-bytes {layout.header_bytes + trailing}")
    if (shorter := layout.header_bytes + trailing - layout.step) >= 0:
        options.append(f"--header-bytes {shorter}")
    options.append(f"--footer-bytes {layout.footer_bytes + trailing}")
    return f"Each of these would fit exactly: {', '.join(options)}."


def for_no_layout(data_bytes: int) -> list[str]:
    presets = [f"--preset {name}" for size, name in _PRESET_SIZES.items() if data_bytes % size == 0]
    sizes = [size for size in dict.fromkeys((*_COMMON_SIZES, *range(2, 8193))) if data_bytes % size == 0]
    hint = []
    if presets:
        hint.append(f"Its size fits {listing(presets)}.")
    if sizes:
        hint.append(f"Record sizes that divide its {data_bytes:,} bytes: {', '.join(map(str, sizes[:12]))}.")
    else:
        fits = [
            f"--header-bytes {data_bytes % size} --record-bytes {size}"
            for size in _COMMON_SIZES
            if size < data_bytes and data_bytes % size <= 128
        ]
        if fits:
            hint.append(f"With a header, its {data_bytes:,} bytes would fit: {', '.join(fits[:3])}.")
    return [*hint, "Give --record-bytes, --field NAME:DTYPE[:SHAPE] or --preset."]
