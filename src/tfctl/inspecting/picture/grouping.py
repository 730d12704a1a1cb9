"""Giving each drawn step a group, and linking the groups."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable

from tfctl.graphs.analysis import resources as buffers
from tfctl.graphs.formats.model import keys_by_tensor
from tfctl.graphs.ir import traits
from tfctl.inspecting.layers import Path
from tfctl.inspecting.picture.elements import BoxKind
from tfctl.inspecting.picture.folding import Group, fold, shared_start
from tfctl.inspecting.picture.selection import INPUTS, Selection
from tfctl.inspecting.picture.shown_nodes import ShownNode, Tensor
from tfctl.inspecting.picture.thinning import Sketch
from tfctl.inspecting.pipelines import datasets_of
from tfctl.notation import count
from tfctl.runtime import dtypes
from tfctl.runtime.graph import Ref


class Grouping:
    """Inputs, outputs and buffers have groups of their own, whatever scope they are in."""

    def __init__(self, selection: Selection, scope: Path) -> None:
        self._selection, self._scope, self._model = selection, scope, selection.model
        sides = [side for each in self._model.main_signatures() for side in (each.inputs, each.outputs)]
        self._keys = {ref: key for side in sides for ref, key in keys_by_tensor(side).items()}
        self._stages = {each.name: [stage.op for stage in each.stages] for each in datasets_of(self._model.index)}
        self._shared: dict[object, Group] = {}
        self._groups: dict[ShownNode, Group] = {}
        self._links: dict[tuple[Group, Group], list[Tensor]] = defaultdict(list)
        self.inside = dict.fromkeys(step for step in selection.drawn if step.path[: len(scope)] == scope)
        plain = [step for step in self.inside if step.op not in INPUTS and step not in selection.buffers]
        for group in fold(plain, selection.parameters):
            self._groups.update(dict.fromkeys(group.steps, group))

    def _buffer(self, buffer: buffers.Buffer) -> Group:
        what = buffer.type_name
        if buffer.kind == buffers.Kind.AREA:
            what = f"staging area ({what})"
        details = [f"{what}, capacity {buffer.capacity:,}" if buffer.capacity else what]
        if buffer.family == "OneShotIterator":  # its stages are in a function, and have no boxes
            details += self._stages.get(buffer.title, [])
        return Group(buffer.title, [], kind=BoxKind.BUFFER, details=details)

    def _group(self, step: ShownNode) -> Group:
        if step not in self._groups:
            key: object
            if buffer := self._selection.buffers.get(step):
                key, new = buffer, self._buffer(buffer)
            elif step.op in INPUTS:
                ref = Ref(step.name, 0)
                details = [f"input, {dtypes.name(step.scope.type_of(ref))}"]
                key, new = step, Group(self._keys.get(ref, step.name), [], kind=BoxKind.INPUT, details=details)
            else:
                depth = len(shared_start([step.path[:-1], self._scope]))
                key = step.path[: depth + 1]
                new = Group(step.path[depth], [], kind=BoxKind.OUTSIDE)
            self._groups[step] = self._shared.setdefault(key, new)
            self._groups[step].steps.append(step)
        return self._groups[step]

    def _link(self, tensors: Iterable[Tensor], target: Group) -> None:
        for tensor in tensors:
            if (source := self._group(tensor.step)) is not target:
                self._links[source, target].append(tensor)

    def _from_inside(self, tensors: Iterable[Tensor]) -> list[Tensor]:
        return [tensor for tensor in tensors if tensor.step in self.inside]

    def _optimiser(self) -> Group:
        selection = self._selection
        updates = Counter(step.op for step in selection.training if step.op in traits.TRAINING_STEPS)
        details = [f"{op} of {count(number, 'variable')}" for op, number in updates.most_common(2)]
        group = Group("gradients and optimiser", list(selection.training), kind=BoxKind.TRAINING, details=details)
        self._link([Tensor(step, 0) for step in selection.trained_on()], group)
        return group

    def _link_steps(self) -> None:
        selection = self._selection
        for step in self.inside:
            self._link(selection.inputs_of(step), self._group(step))
        # What follows the scope has other boxes than what comes before it.
        self._shared = {key: group for key, group in self._shared.items() if group.kind != BoxKind.OUTSIDE}
        for step in selection.drawn:
            if step not in self.inside and (leaving := self._from_inside(selection.inputs_of(step))):
                self._link(leaving, self._group(step))

    def _ends(self) -> list[Group]:
        """A group for each output and one for the optimiser, with the links that lead to them."""
        selection, ends = self._selection, []
        for ref, tensors in selection.outputs.items():
            if leaving := self._from_inside(selection.behind(tensors)):
                details = [f"output, {dtypes.name(self._model.index.type_of(ref))}"]
                name = self._keys.get(ref, str(ref).removesuffix(":0"))
                ends.append(Group(name, [], kind=BoxKind.OUTPUT, details=details))
                self._link(leaving, ends[-1])
        if selection.training and not self._scope:
            ends.append(self._optimiser())
        return ends

    def sketch(self) -> Sketch:
        self._link_steps()
        ends = self._ends()
        ends_after = defaultdict(list)
        for source, target in self._links:
            if target.kind in (BoxKind.OUTPUT, BoxKind.TRAINING):
                ends_after[source].append(target)
        inside = dict.fromkeys(self._groups[step] for step in self.inside)
        ordered = [each for group in inside for each in (group, *ends_after[group])]
        return Sketch(list(dict.fromkeys([*ordered, *self._groups.values(), *ends])), self._links)
