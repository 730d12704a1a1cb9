"""How two graphs differ in structure and weights."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tfctl.graphs.formats.model import Model
from tfctl.graphs.ir.attributes import show_attribute
from tfctl.graphs.ir.index import Scope
from tfctl.notation import listing, show_shape
from tfctl.runtime import constants, dtypes, protos

if TYPE_CHECKING:
    from tfctl.files.npy import Array

#: A note of inferred shapes that some exporters add. It changes nothing.
_IGNORED = ("_output_shapes",)


@dataclass(frozen=True)
class Changed:
    name: str
    differences: list[str]
    #: The largest difference in its value, for a weight.
    max_abs_diff: float | None = None


@dataclass(frozen=True)
class Differences:
    added: list[str]
    removed: list[str]
    changed: list[Changed]

    def __bool__(self) -> bool:
        return bool(self.added or self.removed or self.changed)


def distances(a: Array, b: Array) -> Array:
    """|a - b| for numbers of one shape. NaN equals NaN, and is infinitely far from any number."""
    import numpy as np

    from tfctl.files.npy import storable

    a, b = storable(a), storable(b)
    with np.errstate(all="ignore"):
        if a.dtype == b.dtype and a.dtype.kind in "iu":  # exactly, which float64 could not
            return np.asarray(np.maximum(a, b).astype(np.uint64) - np.minimum(a, b).astype(np.uint64)).astype(
                np.float64
            )
        wide = np.result_type(a, b, np.float64)
        gaps = np.nan_to_num(np.abs(a.astype(wide) - b.astype(wide)), nan=np.inf, posinf=np.inf)
        return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0.0, gaps)


def compare_values(a: Array, b: Array) -> tuple[str, float | None] | None:
    """How two tensors of one dtype differ, and by how much at most; None if they do not."""
    if a.shape != b.shape:
        return f"shape {show_shape(a.shape)} -> {show_shape(b.shape)}", None
    if a.size and not any(a.strides) and not any(b.strides):  # one value repeated, perhaps billions of times
        a, b = a.flat[:1], b.flat[:1]
    if a.dtype == object:
        return (f"{changed:,} of {a.size:,} strings differ", None) if (changed := int((a != b).sum())) else None
    gaps = distances(a, b)
    if not gaps.any():
        return None
    return f"differs by up to {gaps.max():.6g} in {int((gaps > 0).sum()):,} of {gaps.size:,} elements", float(
        gaps.max()
    )


def _attribute(a: protos.AttrValue | None, b: protos.AttrValue | None) -> tuple[str, float | None] | None:
    if a is not None and b is not None:
        if a.SerializeToString(deterministic=True) == b.SerializeToString(deterministic=True):
            return None
        if a.HasField("tensor") and a.tensor.dtype == b.tensor.dtype:
            try:  # one value has several encodings
                return compare_values(constants.read_tensor(a.tensor), constants.read_tensor(b.tensor))
            except ValueError:
                return "its content differs", None
    before, after = ("unset" if value is None else show_attribute(value) for value in (a, b))
    return (f"{before} -> {after}" if before != after else "changed"), None


def _node(first: Scope, second: Scope, name: str) -> Changed | None:
    from tfctl.runtime.devices import DeviceName

    a, b = first.nodes[name], second.nodes[name]
    if a == b:
        return None
    found, largest = [f"op: {a.op} -> {b.op}"] * (a.op != b.op), None
    if first.data_inputs(name) != second.data_inputs(name):
        found.append(
            f"inputs: {listing(first.data_inputs(name)) or 'none'} -> {listing(second.data_inputs(name)) or 'none'}"
        )
    before, after = (sorted({text for text in node.input if text.startswith("^")}) for node in (a, b))
    if before != after:
        found.append(f"control inputs: {listing(before) or 'none'} -> {listing(after) or 'none'}")
    if (DeviceName.parse(a.device) or a.device) != (DeviceName.parse(b.device) or b.device):
        found.append(f"device: {a.device or 'none'} -> {b.device or 'none'}")
    definition = first.definition(a.op)
    defaults = {
        attr.name: attr.default_value
        for attr in (definition.attr if definition else ())
        if attr.HasField("default_value")
    }
    for key in sorted({*a.attr, *b.attr}.difference(_IGNORED)) if a.op == b.op else ():
        if difference := _attribute(*(node.attr[key] if key in node.attr else defaults.get(key) for node in (a, b))):
            found.append(f"{key}: {difference[0]}")
            largest = largest if difference[1] is None else difference[1]
    return Changed(name, found, largest) if found else None


def compare_nodes(first: Scope, second: Scope) -> Differences:
    changed = [change for name in first.nodes if name in second.nodes and (change := _node(first, second, name))]
    if len(first.nodes) < len(first.node_list) or len(second.nodes) < len(second.node_list):
        before, after = (Counter(node.name for node in scope.node_list) for scope in (first, second))
        changed += [
            Changed(name, [f"nodes of this name: {times} -> {after[name]}"])
            for name, times in before.items()
            if after[name] not in (0, times)
        ]
    return Differences(
        [name for name in second.nodes if name not in first.nodes],
        [name for name in first.nodes if name not in second.nodes],
        changed,
    )


def _function(first: Scope, second: Scope) -> Iterator[str]:
    assert first.function and second.function
    for side in ("input_arg", "output_arg"):
        before, after = (
            [f"{arg.name}: {dtypes.name(arg.type)}" for arg in getattr(f.signature, side)]
            for f in (first.function, second.function)
        )
        if before != after:
            yield f"{side.removesuffix('_arg')}s: {listing(before)} -> {listing(after)}"
    if (dict(first.function.ret), dict(first.function.control_ret)) != (
        dict(second.function.ret),
        dict(second.function.control_ret),
    ):
        yield "it returns other tensors"
    inside = compare_nodes(first, second)
    yield from (
        f"{word} {listing(names)}" for word, names in (("added", inside.added), ("removed", inside.removed)) if names
    )
    yield from (f"{change.name}: {text}" for change in inside.changed for text in change.differences)


def compare_functions(a: Model, b: Model) -> Differences:
    first, second = a.index.bodies, b.index.bodies
    changed = [
        Changed(name, found)
        for name in first
        if name in second and (found := list(_function(first[name], second[name])))
    ]
    return Differences(sorted(second.keys() - first.keys()), sorted(first.keys() - second.keys()), changed)


def compare_variables(a: Model, b: Model) -> Differences:
    """For two models that both come with a checkpoint."""
    from tfctl.checkpoints.index import open_checkpoint
    from tfctl.checkpoints.values import Reader
    from tfctl.graphs.execution.setup import own_checkpoint

    paths = [path for model in (a, b) if (path := own_checkpoint(model))]
    if len(paths) < 2:
        return Differences([], [], [])
    first, second = map(open_checkpoint, paths)
    changed = []
    with Reader(first) as old, Reader(second) as new:
        for name in sorted(first.tensors.keys() & second.tensors.keys() - {"_CHECKPOINTABLE_OBJECT_GRAPH"}):
            before, after = first.tensors[name], second.tensors[name]
            if before.dtype != after.dtype:
                changed.append(Changed(name, [f"dtype: {before.dtype} -> {after.dtype}"]))
            elif before.dtype not in dtypes.OPAQUE and (
                difference := compare_values(old.read(before), new.read(after))
            ):
                changed.append(Changed(name, [f"value: {difference[0]}"], difference[1]))
    return Differences(
        sorted(second.tensors.keys() - first.tensors.keys()),
        sorted(first.tensors.keys() - second.tensors.keys()),
        changed,
    )
