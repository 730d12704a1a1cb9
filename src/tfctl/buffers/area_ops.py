"""The ops on a staging area that tfctl builds."""

from __future__ import annotations

from collections.abc import Sequence

from tfctl.buffers.spec import FIFO, BufferSpec
from tfctl.runtime.builder import Attr, Builder, Types
from tfctl.runtime.session import Call, Session, placed_on


class AreaOps:
    """Every op carries every attribute, because the first one to run fixes them. `after` adds control inputs."""

    def __init__(self, builder: Builder, area: BufferSpec, dtypes: Sequence[str]) -> None:
        self._builder, self._dtypes, self._device = builder, dtypes, area.device or None
        self._family = "Stage" if area.kind == FIFO else area.kind.removesuffix("Stage")
        self._attrs: dict[str, Attr] = {
            "capacity": area.capacity,
            "memory_limit": area.memory_limit,
            "container": area.container,
            "shared_name": area.shared_name,
            "dtypes": Types(dtypes),
        }
        self.indices = builder.constant(range(len(dtypes)), "int32", name="area/indices", device=self._device)

    def _add(self, op: str, name: str, inputs: Sequence[str], after: Sequence[str], **attrs: Attr) -> str:
        inputs = [*inputs, *("^" + node for node in after)]
        return self._builder.add(self._family + op, "area/" + name, inputs, self._device, **self._attrs, **attrs)

    def outputs(self, node: str, first: int = 0) -> list[str]:
        return [f"{node}:{first + number}" for number in range(len(self._dtypes))]

    def put(self, key: str, values: Sequence[str], only: Sequence[int] | None = None, after: Sequence[str] = ()) -> str:
        """`only` numbers the tensors of a partial put."""
        indices, types = self.indices, self._dtypes
        if only is not None:
            indices = self._builder.constant(only, "int32", name="area/some_indices")
            types = [self._dtypes[number] for number in only]
        return self._add("Stage", "put", [key, indices, *values], after, fake_dtypes=Types(types))

    def get(self, key: str, after: Sequence[str] = ()) -> str:
        return self._add("Unstage", "get", [key, self.indices], after)

    def peek(self, key: str) -> str:
        return self._add("Peek", "peek", [key, self.indices], ())

    def pop(self, after: Sequence[str] = ()) -> str:
        """Output 0 is the key, and the item's tensors follow."""
        return self._add("UnstageNoKey", "pop", [self.indices], after)

    def size(self, after: Sequence[str] = ()) -> str:
        return self._add("Size", "size", [], after)

    def incomplete(self) -> str:
        return self._add("IncompleteSize", "incomplete", [], ())

    def clear(self) -> str:
        return self._add("Clear", "clear", [], ())


def device_of_area(session: Session, size_op: str) -> str:
    """Where TensorFlow really keeps an area, as a traced run of its size op shows. Empty if the trace does not say."""
    _, metadata = Call(session, [size_op]).traced()
    return placed_on(metadata, size_op)
