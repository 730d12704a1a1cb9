"""How long an item takes to reach a GPU. An area there exists to hide that time from the consumer."""

from __future__ import annotations

import statistics
from collections.abc import Sequence

from tfctl.findings import Finding, note
from tfctl.runtime import protos
from tfctl.runtime.devices import Place

_MOST_SAMPLES = 32


def _is_copied(dtypes: Sequence[str]) -> bool:
    """TensorFlow keeps strings in the host's memory, even in an area on a GPU."""
    return any(dtype != "string" for dtype in dtypes)


def stays_on_host(place: Place, dtypes: Sequence[str]) -> list[Finding]:
    if not place.is_gpu or _is_copied(dtypes):
        return []
    message = "no item reached the GPU: TensorFlow keeps strings in the host's memory"
    return [note("ran-on-cpu", message, "To measure the copy, stage numbers: --tensor uint8:1024", place.device)]


class CopyTimer:
    """Reads the traces of the first puts. A trace leaves copies out, so one shows as the gap before the put."""

    def __init__(self, place: Place, dtypes: Sequence[str], put: str) -> None:
        self._host, self._put = place.host, put
        self._has_copy = place.is_gpu and not place.target and _is_copied(dtypes)
        self._seconds: list[float] = []

    @property
    def wants_more(self) -> bool:
        return self._has_copy and len(self._seconds) < _MOST_SAMPLES

    def add(self, metadata: protos.RunMetadata) -> None:
        ran = [(device.device, node) for device in metadata.step_stats.dev_stats for node in device.node_stats]
        put_began = next(node.all_start_nanos for _, node in ran if node.node_name == self._put)
        ends = (node.all_start_nanos + node.all_end_rel_nanos for device, node in ran if device == self._host)
        item_was_ready = max((end for end in ends if end <= put_began), default=put_began)
        self._seconds.append((put_began - item_was_ready) / 1e9)

    @property
    def median_seconds(self) -> float | None:
        return statistics.median(self._seconds) if self._seconds else None
