"""From a model to the boxes and links of its picture."""

from __future__ import annotations

import os.path
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise

from tfctl.findings import Finding
from tfctl.graphs.analysis.shapes import Specs
from tfctl.graphs.formats.model import Model
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.attributes import noted_shape
from tfctl.inspecting.description import Description
from tfctl.inspecting.flops import shapes_of_part
from tfctl.inspecting.layers import Path
from tfctl.inspecting.picture.elements import Box, BoxKind, Link, Picture
from tfctl.inspecting.picture.focus import find_scope
from tfctl.inspecting.picture.folding import Group
from tfctl.inspecting.picture.grouping import Grouping
from tfctl.inspecting.picture.selection import Selection
from tfctl.inspecting.picture.shown_nodes import ShownNode, Tensor
from tfctl.inspecting.picture.thinning import Sketch
from tfctl.notation import Shape, count
from tfctl.runtime import dtypes
from tfctl.runtime.graph import Ref

_FOLLOWERS = (BoxKind.NORMALIZATION, BoxKind.ACTIVATION, BoxKind.OTHER)
_FEW_OPS = 3
_CONVOLUTIONS = traits.CONVOLUTIONS | traits.DEPTHWISE_CONVOLUTIONS | traits.TRANSPOSED_CONVOLUTIONS
#: The first kind that has one of a box's ops is the box's.
_KINDS: list[tuple[BoxKind, Collection[str]]] = [
    (BoxKind.FLOW, traits.FUNCTIONAL_CONTROL),
    (BoxKind.CONVOLUTION, _CONVOLUTIONS),
    (BoxKind.DENSE, traits.PRODUCTS),
    (BoxKind.TRAINING, traits.LOSSES - {"SquaredDifference"}),
    (BoxKind.NORMALIZATION, traits.NORMALIZATIONS),
    (BoxKind.POOLING, traits.POOLS),
    (BoxKind.ACTIVATION, traits.ACTIVATIONS),
    (BoxKind.DATA, traits.READS | traits.DECODERS),
]
#: Any other op says less about a box than these do.
_TELLING = [*(ops for _, ops in _KINDS), traits.ROW_GATHERS]


def importance(op: str) -> int:
    """Lowest for the op that says most about a box."""
    for number, ops in enumerate(_TELLING):
        if op in ops:
            return number
    if op in traits.CARRIERS or op in traits.PASS_THROUGH:
        return len(_TELLING) + 2
    return len(_TELLING) + 1 if op in traits.REARRANGEMENTS else len(_TELLING)


def tf1_control_flow(ops: Collection[str]) -> str:
    """What these ops hold, since TF1 has no one op for "a loop" or "a branch". Empty if neither."""
    if traits.MERGES.isdisjoint(ops):
        return ""
    if not traits.BACK_EDGES.isdisjoint(ops):
        return "a loop"
    return "" if traits.SWITCHES.isdisjoint(ops) else "a branch"


def kind_of(ops: Collection[str], ops_on_weights: Collection[str], parameters: int) -> BoxKind:
    for kind, telling in _KINDS:
        if any(op in telling for op in ops):
            return kind
    if any(map(traits.handles_dataset, ops)):
        return BoxKind.DATA
    if "Rsqrt" in ops or "Rsqrt" in ops_on_weights:  # a normalisation that is written out
        return BoxKind.NORMALIZATION
    if parameters > 1 and not traits.ROW_GATHERS.isdisjoint(ops):  # an embedding
        return BoxKind.DENSE
    return BoxKind.POOLING if set(ops) == {"Mean"} else BoxKind.OTHER


class _Describer:
    def __init__(self, selection: Selection) -> None:
        self._selection = selection

    def _ops(self, group: Group) -> dict[str, int]:
        """In the order in which they run, if they are few and the main one is the first."""
        ops = Counter(step.op for step in group.steps)
        if 0 < len(ops) <= _FEW_OPS and min(ops, key=importance) == group.steps[0].op:
            return dict(ops)
        return dict(sorted(ops.items(), key=lambda item: importance(item[0])))

    def _parameters(self, group: Group) -> int:
        return 0 if group.kind == BoxKind.OUTSIDE else sum(map(self._selection.parameters, group.steps))

    def _held(self, group: Group) -> list[ShownNode]:
        return [each for step in group.steps for each in self._selection.owned.get(step, [step])]

    def kind(self, group: Group) -> BoxKind:
        if group.kind:
            return group.kind
        return kind_of(self._ops(group), {step.op for step in self._held(group)}, self._parameters(group))

    def _is_statistic(self, group: Group, shape: Shape) -> bool:
        """A Mean pools only where it leaves a batch of features. Otherwise it gives a loss or a metric."""
        if any(step.op != "Mean" for step in group.steps):
            return False
        if shape is None:
            return any(step in self._selection.losses for step in group.steps)
        return len(shape) < 2

    def box(self, group: Group, frames: Sequence[Path], shape: Shape, row: int) -> Box:
        findings = [finding for step in self._held(group) for finding in self._selection.findings.get(step, ())]
        kind, details = self.kind(group), group.details
        if not group.kind and (flow := tf1_control_flow({step.op for step in group.steps})):
            kind, details = BoxKind.FLOW, [*details, f"holds {flow}"]
        elif kind == BoxKind.POOLING and self._is_statistic(group, shape):
            kind = BoxKind.OTHER
        return Box(
            name=group.name,
            kind=kind,
            frames=tuple("/".join(inner[len(outer) :]) for outer, inner in pairwise(frames)),
            ops={} if group.kind else self._ops(group),
            details=details,
            shape=shape,
            parameters=self._parameters(group),
            findings={finding.code: finding.severity for finding in findings},
            row=row,
        )


def _shape(tensor: Tensor, specs: Specs) -> Shape:
    """None for a handle, whose shape is not that of the data."""
    step, ref = tensor.step, Ref(tensor.step.name, tensor.number)
    if dtypes.name(step.scope.type_of(ref)) in dtypes.OPAQUE or step.op in traits.QUEUES:
        return None
    if not step.scope.function:
        return specs[ref].shape
    return noted_shape(step.scope.nodes[step.name], ref.index)


def _link_shapes(sketch: Sketch, selection: Selection) -> dict[tuple[Group, Group], list[Shape]]:
    steps = {tensor.step for tensors in sketch.links.values() for tensor in tensors}
    names = sorted(step.name for step in steps if not step.scope.function)
    specs = shapes_of_part(selection.model, names, batch_of_one=False)
    found = {link: dict.fromkeys(_shape(each, specs) for each in tensors) for link, tensors in sketch.links.items()}
    return {link: [shape for shape in shapes if shape is not None] for link, shapes in found.items()}


def _frames(groups: Sequence[Group]) -> dict[Group, list[Path]]:
    """The scope that a group's first frame is named from, then its frames. One around most boxes says nothing."""
    sizes = Counter(frame for group in groups for frame in group.frames)
    most = 0.6 * sum(bool(group.frames) for group in groups)
    found = {}
    for group in groups:
        wide = [frame for frame in group.frames if sizes[frame] > most]
        found[group] = [wide[-1] if wide else (), *(frame for frame in group.frames if sizes[frame] <= most)]
    return found


def _open_scope(typed: str, selection: Selection) -> Path:
    scope = find_scope(typed, selection)
    if not any(step.path[: len(scope)] == scope for step in selection.drawn):
        steps = [step for step in selection.steps.all if step.path[: len(scope)] == scope]
        selection.include([step for step in steps if step.op != "Const"] or steps)
    return scope


def _title(model: Model) -> str:
    folder, name = os.path.split(os.path.abspath(model.label))
    return os.path.basename(folder) if model.format == "saved_model" and name.startswith("saved_model.") else name


def _facts(description: Description, scope: Path, boxes: Sequence[Box], findings: Sequence[Finding]) -> list[str]:
    facts = [f"scope {'/'.join(scope)}"] if scope else []
    if parameters := sum(box.parameters for box in boxes):
        facts.append(count(parameters, "parameter"))
    if not scope:
        if flops := description.flops.total:
            facts.append(f"{flops:,} FLOPs")
        marked = {code for box in boxes for code in box.findings}
        unmarked = (each for each in findings if each.severity != "info" and each.code not in marked)
        facts += dict.fromkeys(f"{each.severity}: {each.code}" for each in unmarked)
    return facts if boxes else [*facts, "no output to draw"]


def _single_shapes(shapes: Mapping[tuple[Group, Group], list[Shape]]) -> dict[Group, Shape]:
    """For the groups that have just one to show."""
    given: dict[Group, set[Shape]] = defaultdict(set)
    for (source, target), carried in shapes.items():
        given[source].update(carried)
        if target.kind == BoxKind.OUTPUT:
            given[target].update(carried)
    return {group: found.pop() for group, found in given.items() if len(found) == 1}


def picture_of(description: Description, findings: Sequence[Finding], typed_scope: str | None) -> Picture:
    selection = Selection(description, findings)
    scope = () if typed_scope is None else _open_scope(typed_scope, selection)
    sketch, describer = Grouping(selection, scope).sketch(), _Describer(selection)
    sketch.limit_boxes(lambda group: describer.kind(group) in _FOLLOWERS)
    dropped = sketch.limit_links()

    shapes, frames = _link_shapes(sketch, selection), _frames(sketch.groups)
    shown = _single_shapes(shapes)
    boxes = [describer.box(group, frames[group], shown.get(group), row) for group, row in sketch.rows.items()]
    positions = {group: number for number, group in enumerate(sketch.groups)}
    links = [
        Link(source=positions[source], target=positions[target], shapes=[] if source in shown else carried)
        for (source, target), carried in shapes.items()
    ]
    facts = _facts(description, scope, boxes, findings)
    if dropped:
        facts.append(f"{count(dropped, 'longer link')} not drawn")
    return Picture(title=_title(description.model), facts=facts, boxes=boxes, links=links)
