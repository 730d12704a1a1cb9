"""The ops on a staging area that tfctl builds."""

from __future__ import annotations

from collections.abc import Sequence

from tfctl.buffers.spec import FIFO, BufferSpec
from tfctl.runtime.builder import Attr, Builder, Types
from tfctl.runtime.session import Call, Session, placed_on


class AreaOps:
    """Every op carries every attribute, because the first one to run fixes them.

    `after` adds control inputs, and `only` numbers the tensors of a partial put or get.
    """

    def __init__(self, builder: Builder, area: BufferSpec, dtypes: Sequence[str]) -> None:
        self._builder, self._dtypes, self.device = builder, dtypes, area.device or None
        self._is_fifo = area.kind == FIFO
        self._family = "Stage" if self._is_fifo else area.kind.removesuffix("Stage")
        self._attrs: dict[str, Attr] = {
            "capacity": area.capacity,
            "memory_limit": area.memory_limit,
            "container": area.container,
            "shared_name": area.shared_name,
            # A FIFO area knows no keys, so there the key is an item's first tensor.
            "dtypes": Types(["int64", *dtypes] if self._is_fifo else dtypes),
        }
        self.indices = builder.constant(range(len(dtypes)), "int32", name="area/indices", device=self.device)

    def _add(self, op: str, name: str, inputs: Sequence[str], after: Sequence[str], **attrs: Attr) -> str:
        inputs = [*inputs, *("^" + node for node in after)]
        return self._builder.add(op, "area/" + name, inputs, self.device, **self._attrs | attrs)

    def _part(self, only: Sequence[int]) -> tuple[str, Types]:
        """The indices, and the dtypes at them."""
        if not only:
            return self.indices, Types(self._dtypes)
        indices = self._builder.constant(only, "int32", name="area/some_indices")
        return indices, Types([self._dtypes[number] for number in only])

    def outputs(self, node: str, first: int = 0, only: Sequence[int] = ()) -> list[str]:
        return [f"{node}:{first + number}" for number in range(len(only or self._dtypes))]

    def put(
        self, key: str, values: Sequence[str], only: Sequence[int] = (), after: Sequence[str] = (), name: str = "put"
    ) -> str:
        if self._is_fifo:
            return self._add("Stage", name, [key, *values], after)
        indices, types = self._part(only)
        return self._add(self._family + "Stage", name, [key, indices, *values], after, fake_dtypes=types)

    def get(self, key: str, only: Sequence[int] = (), after: Sequence[str] = (), name: str = "get") -> str:
        indices, types = self._part(only)
        return self._add(self._family + "Unstage", name, [key, indices], after, dtypes=types)

    def peek(self, key: str, only: Sequence[int] = ()) -> str:
        indices, types = self._part(only)
        return self._add(self._family + "Peek", "peek", [key, indices], (), dtypes=types)

    def pop(self, only: Sequence[int] = (), after: Sequence[str] = (), name: str = "pop") -> str:
        """Output 0 is the key, and the item's tensors follow."""
        if self._is_fifo:
            return self._add("Unstage", name, [], after)
        indices, types = self._part(only)
        return self._add(self._family + "UnstageNoKey", name, [indices], after, dtypes=types)

    def size(self, after: Sequence[str] = ()) -> str:
        return self._add(self._family + "Size", "size", [], after)

    def incomplete(self) -> str:
        return self._add(self._family + "IncompleteSize", "incomplete", [], ())

    def clear(self) -> str:
        return self._add(self._family + "Clear", "clear", [], ())


def device_of_area(session: Session, size_op: str) -> str:
    """Where TensorFlow really keeps an area, as a traced run of its size op shows. Empty if the trace does not say."""
    _, metadata = Call(session, [size_op]).traced()
    return placed_on(metadata, size_op)
