"""The one description of an area or a queue: from flags, from a graph's nodes, or from tf.data's figures."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from tfctl.findings import NOT_IN_JSON, usage
from tfctl.flags import Size, group, option
from tfctl.notation import GIB, check_resource_names, show_size

AREA = "The area"
#: The kinds of area, by the op that fills them. Each kind has names of its own.
ORDERED_MAP, MAP, FIFO = AREA_KINDS = ("OrderedMapStage", "MapStage", "Stage")
MAX_ITEM_BYTES = 2 * GIB
MAX_TENSORS = 256


@dataclass(frozen=True, kw_only=True)
class BufferSpec:
    capacity: int = option(
        "--capacity",
        "N",
        "The most items that the area holds; 0 is unbounded. Default: 0, but a few batches in stage --records.",
        AREA,
        0,
        least=0,
        most=2**63 - 1,
    )
    memory_limit: Size = option(
        "--memory-limit", "SIZE", "The most bytes that the area holds. Default: 0, unbounded.", AREA, 0
    )
    container: str = option("--container", "NAME", "The resource container that holds the area.", AREA, "")
    shared_name: str = option("--shared-name", "NAME", "The area's name.", AREA, "tfctl")
    #: One of AREA_KINDS, a queue's op without its version, or tf.data's shuffle or prefetch.
    kind: str = field(default=ORDERED_MAP, metadata=NOT_IN_JSON)
    dtypes: tuple[str, ...] = field(default=(), metadata=NOT_IN_JSON)
    #: Empty if nothing pins it.
    device: str = field(default="", metadata=NOT_IN_JSON)
    #: What a shuffle keeps back, which is of no use to its reader.
    reserve: int = field(default=0, metadata=NOT_IN_JSON)
    #: Whether tf.data chose the capacity.
    autotuned: bool = field(default=False, metadata=NOT_IN_JSON)

    @property
    def is_area(self) -> bool:
        return self.kind in AREA_KINDS

    @property
    def identity(self) -> BufferSpec:
        """The same for every spelling of one area."""
        return replace(self, container=self.container or "localhost")

    def checked(self) -> BufferSpec:
        check_resource_names(self.container, self.shared_name)
        if not self.shared_name:
            hint = "With none, TensorFlow gives each op an area of its own."
            raise usage("the shared name cannot be empty", hint, "--shared-name", "unshared-area")
        return self


@dataclass(frozen=True)
class Holding:
    """What a buffer holds at one moment."""

    size: int = 0
    #: Items that still lack a tensor.
    incomplete: int = 0
    closed: bool = False


@dataclass(frozen=True)
class ItemTensor:
    dtype: str
    shape: tuple[int | None, ...] = ()

    @property
    def full_shape(self) -> tuple[int, ...]:
        if None in self.shape:
            raise usage("--tensor: generated items need every dimension", "Replace ? with a number.", "--tensor")
        return tuple(dim for dim in self.shape if dim is not None)

    def bytes_for(self, text: str = "") -> int:
        """With 1 for an open size. A string costs its header and its text."""
        from tfctl.runtime import dtypes

        element = dtypes.size(self.dtype) + (len(text) if self.dtype == "string" else 0)
        return math.prod(1 if dim is None else dim for dim in self.shape) * element


@dataclass(frozen=True, kw_only=True)
class AreaOptions:
    area: BufferSpec = group(BufferSpec)
    tensors: Sequence[ItemTensor] = option(
        "--tensor", "DTYPE[:SHAPE]", "One tensor of an item. Default: a float32 scalar.", AREA, (ItemTensor("float32"),)
    )

    def __post_init__(self) -> None:
        self.area.checked()
        if len(self.tensors) > MAX_TENSORS:
            raise usage(f"an item can have at most {MAX_TENSORS} tensors", "", "--tensor")
        if (size := sum(tensor.bytes_for() for tensor in self.tensors)) > MAX_ITEM_BYTES:
            message = f"--tensor: an item would take {show_size(size)}; the limit is {show_size(MAX_ITEM_BYTES)}"
            raise usage(message, "", "--tensor", "too-large")
