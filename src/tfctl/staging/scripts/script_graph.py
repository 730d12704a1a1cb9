"""The graph that a script runs on. `--emit-graph` saves it."""

from __future__ import annotations

from collections.abc import Sequence

from tfctl.buffers.area_model import identity
from tfctl.buffers.area_ops import Area, AreaOps
from tfctl.runtime.builder import Builder
from tfctl.staging.guard import Guard
from tfctl.staging.scripts.parser import Script, Step


class AreaNodes:
    """Those ops on one area that its steps use."""

    def __init__(self, ops: AreaOps, steps: Sequence[Step], key: str, values: Sequence[str]) -> None:
        self.guard = Guard(steps[-1].area, ops)
        used = {step.op for step in steps}
        #: By op. A pop's first tensor is the key.
        self.fetches: dict[str, list[str]] = {}
        if "get" in used:
            self.fetches["get"] = ops.outputs(ops.get(key))
        if "peek" in used:
            self.fetches["peek"] = ops.outputs(ops.peek(key))
        if "pop" in used:
            pop = ops.pop()
            self.fetches["pop"] = [pop, *ops.outputs(pop, first=1)]
        #: By the numbers of the tensors that they put.
        self.puts: dict[tuple[int, ...], str] = {}
        for step in steps:
            numbers = tuple(step.sizes)
            if step.op == "put" and numbers not in self.puts:
                self.puts[numbers] = ops.put(key, [values[number] for number in numbers], numbers)


class ScriptGraph:
    def __init__(self, script: Script, device: str) -> None:
        builder = Builder(device=device)
        self.graph_def = builder.graph_def
        self.key = builder.placeholder("key", "int64", ())
        self.values = [
            builder.placeholder(f"value_{number}", tensor.dtype, tensor.shape)
            for number, tensor in enumerate(script.tensors)
        ]
        steps_by_area: dict[Area, list[Step]] = {}
        for step in script.steps:
            steps_by_area.setdefault(identity(step.area), []).append(step)
        #: By the area's identity.
        self.areas: dict[Area, AreaNodes] = {}
        for known_as, steps in steps_by_area.items():
            ops = AreaOps(builder, steps[-1].area, [tensor.dtype for tensor in script.tensors])
            self.areas[known_as] = AreaNodes(ops, steps, self.key, self.values)
