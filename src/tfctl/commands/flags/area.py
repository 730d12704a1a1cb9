"""The flags that describe a staging area."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from tfctl.commands.parsing import option
from tfctl.notation import parse_size

if TYPE_CHECKING:
    from tfctl.buffers.area_ops import Area
    from tfctl.staging.items.keys import ItemTensor

AREA = "The area"


@dataclass
class AreaFlags:
    capacity: Annotated[
        int | None,
        option(
            "--capacity", "N", "The most items that the area holds. Default: 0, unbounded.", AREA, min=0, max=2**63 - 1
        ),
    ] = None
    memory_limit: Annotated[
        str | None, option("--memory-limit", "SIZE", "The most bytes that the area holds. Default: 0, unbounded.", AREA)
    ] = None
    container: Annotated[str, option("--container", "NAME", "The resource container that holds the area.", AREA)] = ""
    shared_name: Annotated[str | None, option("--shared-name", "NAME", "The area's name. Default: tfctl.", AREA)] = None
    tensor: Annotated[
        list[str] | None, option("--tensor", "DTYPE[:SHAPE]", "One tensor of an item. Default: a float32 scalar.", AREA)
    ] = None

    def area(self) -> "Area":
        from tfctl.buffers.area_ops import Area

        name = "tfctl" if self.shared_name is None else self.shared_name
        limit = parse_size(self.memory_limit or "0", "--memory-limit")
        return Area(
            capacity=self.capacity or 0, memory_limit=limit, container=self.container, shared_name=name
        ).checked()

    def tensors(self) -> "list[ItemTensor]":
        from tfctl.staging.items.keys import parse_tensors

        return parse_tensors(self.tensor or ["float32"])
