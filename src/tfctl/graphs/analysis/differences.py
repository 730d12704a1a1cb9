"""How two graphs differ in structure and weights."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from tfctl.graphs.ir.attributes import show_attribute
from tfctl.graphs.ir.index import Scope
from tfctl.notation import listing, show_shape
from tfctl.runtime import constants, dtypes, protos
from tfctl.runtime.graph import Ref

if TYPE_CHECKING:
    from tfctl.files.npy import Array

#: A note of inferred shapes that some exporters add. It changes nothing.
IGNORED_ATTRIBUTES = ("_output_shapes",)
_MOST_REPEATS = 2**16
#: Elements compared at a time. `distances` takes many times the memory of what it is given.
_CHUNK = 2**20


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

    def __len__(self) -> int:
        return len(self.added) + len(self.removed) + len(self.changed)


NO_DIFFERENCES = Differences(added=[], removed=[], changed=[])


class Gap(NamedTuple):
    """One difference in words, and its size if it is one of numbers."""

    text: str
    largest: float | None = None


class View:
    """A scope as it is compared: nodes pair up by their labels. Unless `labels` gives another, a label is the name."""

    def __init__(self, scope: Scope, labels: Mapping[str, str] | None = None, hidden: Collection[str] = ()) -> None:
        self.scope, self.labels = scope, labels or {}
        #: The name of the node with each label.
        self.names = {self.label(name): name for name in scope.nodes if name not in hidden}

    def label(self, name: str) -> str:
        return self.labels.get(name, name)

    def labelled(self, refs: Iterable[Ref]) -> list[Ref]:
        return [Ref(self.label(ref.node), ref.index) for ref in refs]

    def node(self, name: str) -> protos.NodeDef:
        """What holds the op, device and attributes that count."""
        return self.scope.nodes[name]


def shared_nodes(first: View, second: View) -> list[tuple[str, str]]:
    """The names, in each, of the nodes that both have."""
    return [(name, second.names[label]) for label, name in first.names.items() if label in second.names]


def distances(a: Array, b: Array) -> Array:
    """|a - b| for numbers of one shape. NaN equals NaN, and is infinitely far from any number."""
    import numpy as np

    from tfctl.files.npy import storable

    a, b = storable(a), storable(b)
    with np.errstate(all="ignore"):
        if a.dtype == b.dtype and a.dtype.kind in "iu":  # exactly, which float64 could not
            exact = np.maximum(a, b).astype(np.uint64) - np.minimum(a, b).astype(np.uint64)
            return np.asarray(exact, np.float64)
        if a.dtype.kind in "iu" and b.dtype.kind in "iu":
            return np.asarray(np.abs(a.astype(object) - b.astype(object)), np.float64)
        wide = np.result_type(a, b, np.float64)
        gaps = np.nan_to_num(np.abs(a.astype(wide) - b.astype(wide)), nan=np.inf, posinf=np.inf)
        return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0.0, gaps)


def _not_finite(array: Array) -> str:
    import numpy as np

    counts = {"NaN": int(np.isnan(array).sum()), "infinite": int(np.isinf(array).sum())}
    return listing(f"{number:,} {kind}" for kind, number in counts.items() if number) or "all finite"


def compare_values(a: Array, b: Array) -> Gap | None:
    """How two tensors of one dtype differ; None if they do not."""
    if a.shape != b.shape:
        return Gap(f"shape {show_shape(a.shape)} -> {show_shape(b.shape)}")
    if a.dtype == object:
        changed = int((a != b).sum())
        return Gap(f"{changed:,} of {a.size:,} strings differ") if changed else None
    largest, changed = 0.0, 0
    first, second = a.reshape(-1), b.reshape(-1)
    for start in range(0, a.size, _CHUNK):
        mine, theirs = first[start : start + _CHUNK], second[start : start + _CHUNK]
        if (mine != theirs).any():
            gaps = distances(mine, theirs)
            largest, changed = max(largest, float(gaps.max())), changed + int((gaps > 0).sum())
    if not changed:
        return None
    elements = f"in {changed:,} of {a.size:,} elements"
    if largest == math.inf:
        return Gap(f"differs {elements}, with {_not_finite(a)} in A and {_not_finite(b)} in B", largest)
    return Gap(f"differs by up to {largest:.6g} {elements}", largest)


def _compare_constants(a: protos.TensorProto, b: protos.TensorProto) -> Gap | None:
    """A few listed values may stand for billions of repeats of the last, so no more is built than the files hold."""
    shapes = [constants.read_shape(tensor.tensor_shape) for tensor in (a, b)]
    if shapes[0] != shapes[1]:
        return Gap(f"shape {show_shape(shapes[0])} -> {show_shape(shapes[1])}")
    held = max(a.ByteSize(), b.ByteSize())
    if constants.elements(a.tensor_shape) <= max(held, _MOST_REPEATS):
        return compare_values(constants.read_tensor(a), constants.read_tensor(b))
    starts = [protos.TensorProto.FromString(tensor.SerializeToString()) for tensor in (a, b)]
    for start in starts:
        start.ClearField("tensor_shape")
        constants.write_shape(start.tensor_shape, [held])
    gap = compare_values(*map(constants.read_tensor, starts))
    return None if gap is None else Gap("its repeated values differ", gap.largest)


def _attribute(a: protos.AttrValue | None, b: protos.AttrValue | None) -> Gap | None:
    if a is not None and b is not None:
        if a.SerializeToString(deterministic=True) == b.SerializeToString(deterministic=True):
            return None
        if a.HasField("tensor") and a.tensor.dtype == b.tensor.dtype:
            try:  # one value has several encodings
                return _compare_constants(a.tensor, b.tensor)
            except ValueError:
                return Gap("its content differs")
    before, after = ("unset" if value is None else show_attribute(value) for value in (a, b))
    return Gap(f"{before} -> {after}" if before != after else "changed")


def compare_attributes(a: protos.NodeDef, b: protos.NodeDef, definition: protos.OpDef | None) -> Iterator[Gap]:
    defaults = {}
    if definition:
        defaults = {attr.name: attr.default_value for attr in definition.attr if attr.HasField("default_value")}
    for key in sorted({*a.attr, *b.attr}.difference(IGNORED_ATTRIBUTES)):
        before, after = (node.attr[key] if key in node.attr else defaults.get(key) for node in (a, b))
        if gap := _attribute(before, after):
            yield Gap(f"{key}: {gap.text}", gap.largest)


def compare_lists(what: str, before: Sequence[object], after: Sequence[object]) -> Iterator[Gap]:
    if before != after:
        yield Gap(f"{what}: {listing(before) or 'none'} -> {listing(after) or 'none'}")


def _edges(what: str, first: View, before: Sequence[Ref], second: View, after: Sequence[Ref]) -> Iterator[Gap]:
    labelled = first.labelled(before), second.labelled(after)
    if labelled[0] != labelled[1]:
        yield from compare_lists(what, *(labelled if before == after else (before, after)))


def _waits(view: View, refs: Iterable[Ref]) -> list[Ref]:
    return sorted(set(refs), key=lambda ref: view.label(ref.node))


def _node(first: View, name: str, second: View, other: str) -> Iterator[Gap]:
    from tfctl.runtime.device_names import DeviceName

    a, b = first.node(name), second.node(other)
    if a == b and not first.labels and not second.labels and first.scope.nodes[name] == second.scope.nodes[other]:
        return
    if a.op != b.op:
        yield Gap(f"op: {a.op} -> {b.op}")
    yield from _edges("inputs", first, first.scope.data_inputs(name), second, second.scope.data_inputs(other))
    before, after = _waits(first, first.scope.control_inputs(name)), _waits(second, second.scope.control_inputs(other))
    yield from _edges("control inputs", first, before, second, after)
    if (DeviceName.parse(a.device) or a.device) != (DeviceName.parse(b.device) or b.device):
        yield Gap(f"device: {a.device or 'none'} -> {b.device or 'none'}")
    if a.op == b.op and a != b:
        yield from compare_attributes(a, b, first.scope.definition(a.op))


def changed_by(name: str, gaps: Iterable[Gap]) -> list[Changed]:
    """One entry, or none if there is no difference."""
    found = list(gaps)
    largest = max((gap.largest for gap in found if gap.largest is not None), default=None)
    return [Changed(name=name, differences=[gap.text for gap in found], max_abs_diff=largest)] if found else []


def with_changes(first: Collection[str], second: Collection[str], changed: list[Changed]) -> Differences:
    added, removed = [name for name in second if name not in first], [name for name in first if name not in second]
    return Differences(added=added, removed=removed, changed=changed)


def compare_nodes(first: View, second: View, more: Mapping[str, Sequence[Gap]] | None = None) -> Differences:
    """A node that both have goes by its name in the first. `more` is what else is known to differ in such a node."""
    changed: list[Changed] = []
    shared = shared_nodes(first, second)
    for name, other in shared:
        changed += changed_by(name, [*_node(first, name, second, other), *(more or {}).get(name, ())])
    if any(len(view.scope.nodes) < len(view.scope.node_list) for view in (first, second)):
        before, after = (Counter(node.name for node in view.scope.node_list) for view in (first, second))
        for name, other in shared:
            if before[name] != after[other]:
                changed += changed_by(name, [Gap(f"nodes of this name: {before[name]} -> {after[other]}")])
    return Differences(
        added=[name for label, name in second.names.items() if label not in first.names],
        removed=[name for label, name in first.names.items() if label not in second.names],
        changed=changed,
    )


def _arguments(what: str, before: Sequence[protos.OpDef.ArgDef], after: Sequence[protos.OpDef.ArgDef]) -> Iterator[Gap]:
    """A call passes them by position, so their names are only shown."""
    if [argument.type for argument in before] != [argument.type for argument in after]:
        shown = ([f"{argument.name}: {dtypes.name(argument.type)}" for argument in side] for side in (before, after))
        yield from compare_lists(what, *shown)


def returned(body: View) -> tuple[list[Ref], list[str]]:
    """A function's results, and the nodes that its callers wait for, by their labels."""
    return body.labelled(body.scope.results()), sorted(map(body.label, body.scope.control_results()))


def compare_bodies(first: View, second: View) -> Iterator[Gap]:
    a, b = first.scope.function, second.scope.function
    assert a and b
    yield from _arguments("inputs", a.signature.input_arg, b.signature.input_arg)
    yield from _arguments("outputs", a.signature.output_arg, b.signature.output_arg)
    if returned(first) != returned(second):
        yield Gap("it returns other tensors")
    inside = compare_nodes(first, second)
    if inside.added:
        yield Gap(f"added {listing(inside.added)}")
    if inside.removed:
        yield Gap(f"removed {listing(inside.removed)}")
    for change in inside.changed:
        yield from (Gap(f"{change.name}: {text}") for text in change.differences)
