"""How much memory a pipeline's shuffles, caches and prefetches take."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress

from tfctl.findings import Finding, note, warning
from tfctl.graphs.analysis.datasets import SHUFFLES, Datasets, kind_of_op
from tfctl.graphs.analysis.strings import Place
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.attributes import attribute
from tfctl.notation import MIB, listing, show_size
from tfctl.pipelines.chain import Held
from tfctl.pipelines.tf_data.tallies import Tallies

#: What a tensor takes beside its values: from 50 to 250 bytes.
_TENSOR_BYTES = 150
#: What a file holds for a record beside its bytes, less what tf.data counts for a string.
_FRAMING = {"TFRecordDataset": 16, "TextLineDataset": 1, "FixedLengthRecordDataset": 0}
_NEARLY_ALL, _WORTH_SAVING = 0.6, 256 * MIB


def machine_memory() -> int:
    """In a container, that is its limit."""
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, ValueError), open("/sys/fs/cgroup/memory.max") as file:
        return min(total, int(file.read()))
    return total


class Sizes:
    """`files` are those that the pipeline reads."""

    def __init__(self, datasets: Datasets, tallies: Tallies, files: list[str]) -> None:
        self._datasets, self._tallies = datasets, tallies
        self._file_bytes = sum(os.path.getsize(path) for path in files if os.path.isfile(path))

    def element_bytes(self, stage: Place) -> float | None:
        """A buffer that is still filling has given nothing, so there its input's count."""
        tallies = self._tallies
        for each in (stage, *tallies.inputs[stage][:1]):
            while each in tallies.idle:
                (each,) = tallies.inputs[each]
            if each in tallies.absorbed:
                (each,) = tallies.inputs[each]
                while each not in tallies.of and tallies.inputs[each]:
                    each = tallies.inputs[each][0]
            if each in tallies.of and (size := tallies.of[each].element_bytes) is not None:
                return size + _TENSOR_BYTES * max(1, len(attribute(stage.node, "output_shapes").list.shape))
        return None

    def _records(self, stage: Place) -> float | None:
        """From the size of the files, and of the records so far."""
        readers = [each for each in self._tallies.stages if each.op in traits.RECORD_DATASETS]
        if len(readers) != 1 or readers[0] not in (stage, *self._datasets.inner(stage), *self._reader_inside(stage)):
            return None
        (reader,), framing = readers, _FRAMING.get(kind_of_op(readers[0].op))
        size = self._tallies.of[reader].element_bytes if reader in self._tallies.of else None
        is_compressed = any(self._datasets.text(reader, "compression_type"))
        return (
            None
            if is_compressed or not (size and self._file_bytes) or framing is None
            else self._file_bytes / (size + framing)
        )

    def _reader_inside(self, stage: Place) -> list[Place]:
        return [part for each in self._datasets.inner(stage) for part in self._datasets.file_reader(each)]

    def length(self, stage: Place) -> float | None:
        """None if it is unknown or endless."""
        length = self._datasets.length(stage, self._records)
        return None if length == math.inf else length

    def whole_bytes(self, stage: Place) -> float | None:
        """What a cache after this stage would take."""
        length, size = self.length(stage), self.element_bytes(stage)
        return None if length is None or size is None else length * size

    def _smaller_before(self, shuffle: Place) -> tuple[Place, float] | None:
        """The map before which the shuffle's elements were smallest, and their size there."""
        stage, found = shuffle, []
        while len(inputs := self._tallies.inputs[stage]) == 1 and kind_of_op(inputs[0].op) in (
            "MapDataset",
            "RepeatDataset",
        ):
            stage = inputs[0]
            if kind_of_op(stage.op) == "MapDataset" and (size := self.element_bytes(self._tallies.inputs[stage][0])):
                found.append((stage, size))
        return min(found, key=lambda each: each[1], default=None)

    def findings(self, buffers: Mapping[Place, Held], labels: Mapping[Place, str]) -> Iterator[Finding]:
        full = {stage: (held.element_bytes or 0) * (held.full_size or held.size) for stage, held in buffers.items()}
        hints = {}
        for stage, size in full.items():
            if kind_of_op(stage.op) in SHUFFLES and size and (smaller := self._smaller_before(stage)):
                then = size * smaller[1] / (buffers[stage].element_bytes or 1)
                if size - then > _WORTH_SAVING and size > 2 * then:
                    hints[stage] = f"Shuffle before {labels[smaller[0]]}, where it would take {show_size(round(then))}."
        if sum(full.values()) > _NEARLY_ALL * machine_memory():
            large = sorted(
                (stage for stage in full if full[stage] > max(full.values()) / 10), key=lambda stage: -full[stage]
            )
            named = listing(f"{labels[stage]} {show_size(round(full[stage]))}" for stage in large)
            share = f"{show_size(round(sum(full.values())))} of this machine's {show_size(machine_memory())}"
            message = f"when full, the buffers take {share}: {named}"
            cure = (
                "Cache in a file, or where the elements are smaller." if "Cache" in large[0].op else "Make it smaller."
            )
            yield warning("large-buffer", message, hints.get(large[0], cure), labels[large[0]])
            return
        for stage, hint in hints.items():
            yield note(
                "large-buffer", f"when full, {labels[stage]} takes {show_size(round(full[stage]))}", hint, labels[stage]
            )
