"""Which steps are drawn: those that data flows through. Weights and constants go with the first that uses them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property

from tfctl.findings import Finding
from tfctl.graphs.analysis import resources as buffers
from tfctl.graphs.analysis.roles import Roles
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.index import Scope
from tfctl.graphs.ir.traits import Role
from tfctl.graphs.ir.walk import sources_first, walk
from tfctl.inspecting.description import Description
from tfctl.inspecting.picture.shown_nodes import ShownNode, Steps, Tensor
from tfctl.runtime.graph import Ref

INPUTS = traits.INPUTS | {"_Arg"}


def _ancestors(roots: Iterable[ShownNode]) -> list[ShownNode]:
    return list(walk(roots, lambda step: [source.step for source in step.sources]))


def _carried(step: ShownNode) -> list[Tensor]:
    """The inputs whose values go on. A size or a condition does not make a weight into data."""
    if step.op in traits.SHAPE_ONLY:
        return []
    return step.sources[:1] if step.op in traits.SWITCHES else step.sources


def _brings_data(step: ShownNode) -> bool:
    if step.op in INPUTS or step.op in traits.PIPELINE_ENDS or traits.handles_dataset(step.op):
        return True
    scope = step.scope
    return any(ref.node not in scope.nodes and ref.node not in scope.arguments for ref in scope.data_inputs(step.name))


class Selection:
    def __init__(self, description: Description, findings: Sequence[Finding]) -> None:
        self.model, self._index = description.model, description.model.index
        self._parameters = description.parameters
        self.steps = Steps(self.model)
        #: What each output stands for.
        self.outputs = {ref: self.steps.tensors(self._index, ref) for ref in description.outputs}
        #: For the steps that make, fill or drain a queue, an area or an iterator.
        self.buffers = self._buffers()
        #: The gradients and the optimiser's updates, and the loss that they start from.
        self.training, self.losses = self._training()
        results = [tensor.step for tensors in self.outputs.values() for tensor in tensors]
        #: What the likeliest output needs.
        self.main = _ancestors(results[:1])
        ends = [*results, *self.losses, *self.buffers]
        self._fed = self._with_data(_ancestors(ends), results)
        #: The likeliest output's come first, so that a shared weight counts there.
        self.drawn = dict.fromkeys(self._in_order([*results[:1], *ends]))
        self._owners: dict[ShownNode, ShownNode] = {}
        self.owned: dict[ShownNode, list[ShownNode]] = {}
        for step in self.drawn:
            self._claim(step)
        self.findings: dict[ShownNode, list[Finding]] = defaultdict(list)
        for finding in findings:
            self._mark(self._about(finding), finding)

    def _buffers(self) -> dict[ShownNode, buffers.Buffer]:
        found = {}
        for buffer in buffers.find_buffers(self._index):
            if buffer.kind != buffers.Kind.TABLE:
                for use in [*buffer.makers, *buffer.uses_that(Role.FILL, Role.DRAIN, Role.PEEK)]:
                    if use.op not in traits.READS and (step := self.steps.at.get((use.scope, use.node))):
                        found[step] = buffer
        return found

    def _training(self) -> tuple[dict[ShownNode, None], list[ShownNode]]:
        index = self._index
        if self.model.signatures or not index.with_op(traits.TRAINING_STEPS):
            return {}, []
        roles = Roles(index)
        losses = (roles.losses & roles.data) - roles.chores
        training = [self.steps.at[index, name] for name in index.nodes if name in roles.gradients]
        return dict.fromkeys(training), [self.steps.at[index, name] for name in index.nodes if name in losses]

    def _with_data(self, needed: Sequence[ShownNode], results: Sequence[ShownNode]) -> set[ShownNode]:
        users = defaultdict(list)
        for step in needed:
            for source in _carried(step):
                users[source.step].append(step)
        starts = [step for step in needed if _brings_data(step) or step in self.buffers]
        fed = set(walk(starts, users.__getitem__))
        # An output that no data reaches is drawn with the arithmetic that makes it.
        unfed = [step for step in results if step not in fed]
        starts = [step for step in _ancestors(unfed) if step not in fed and step.op not in traits.CARRIERS]
        return fed | set(walk([*starts, *unfed], users.__getitem__))

    def _in_order(self, ends: Sequence[ShownNode]) -> list[ShownNode]:
        """Each after its sources, one branch at a time."""
        order = sources_first(ends, lambda step: [source.step for source in step.sources])
        return [step for step in order if step in self._fed and not (step.sources and self.steps.only_hands_on(step))]

    def _claim(self, step: ShownNode) -> None:
        def free_sources(user: ShownNode) -> list[ShownNode]:
            sources = (source.step for source in user.sources)
            return [each for each in sources if each not in self.drawn and each not in self._owners]

        self.owned[step] = list(walk([step], free_sources))
        self._owners.update(dict.fromkeys(self.owned[step], step))

    def include(self, steps: Collection[ShownNode]) -> None:
        """Draw these too, though no output needs them or no data reaches them."""
        added = [step for step in steps if step not in self.drawn]
        self.drawn.update(dict.fromkeys(added))
        for owner in {self._owners[step] for step in added if step in self._owners}:
            self.owned[owner] = [step for step in self.owned[owner] if step is owner or step not in self.drawn]
        for step in added:
            self._claim(step)

    @cached_property
    def _by_label(self) -> dict[str, list[ShownNode]]:
        """Steps under the names that findings use, which are those in the file."""
        labels = defaultdict(list)
        for step in self.steps.all:
            origin = self.model.origin(step.name, step.scope)
            for label in {step.scope.label(step.name), str(origin)}:
                labels[label].append(step)
        for step, buffer in self.buffers.items():
            labels.setdefault(buffer.name, [step])
        return labels

    def _callers(self, label: str) -> list[ShownNode]:
        """For a node of a function that is not shown, such as a dataset's."""
        name, _, function = label.rpartition("@")
        if function not in self._index.functions:
            return []
        roots = buffers.roots_of(self._index, self._index.body(function), name)
        return [self.steps.at[self._index, root] for root in roots]

    def _about(self, finding: Finding) -> list[ShownNode]:
        if not finding.where:
            return []
        found = []
        for label in [finding.where] if finding.where in self._by_label else finding.where.split(", "):
            steps = self._by_label.get(label) or self._by_label.get(Ref.parse(label).node) or self._callers(label)
            found += [step for step in steps if step in self._owners] or steps[:1]
        return found

    def _mark(self, steps: Sequence[ShownNode], finding: Finding) -> None:
        """Nodes that were left out are drawn after all, if the finding would otherwise be on no box."""
        if not any(step in self._owners or step in self.training for step in steps):
            self.include(steps)
        for step in steps:
            self.findings[step].append(finding)

    def trained_on(self) -> list[ShownNode]:
        """The last step that the gradients read, if there is one."""
        read = {source.step for step in self.training for source in step.sources}
        return [step for step in self.drawn if step in read and step in self._fed and step not in self.training][-1:]

    def parameters(self, step: ShownNode) -> int:
        places: list[tuple[Scope, str]] = [(each.scope, each.name) for each in self.owned.get(step, ())]
        return sum(self._parameters.get(place, 0) for place in places)

    def behind(self, tensors: Iterable[Tensor]) -> list[Tensor]:
        """The tensors of drawn steps that these are, or come from."""

        def sources(tensor: Tensor) -> list[Tensor]:
            is_passed = tensor.step not in self.drawn and tensor.step in self._fed
            return tensor.step.sources if is_passed else []

        return [tensor for tensor in walk(tensors, sources) if tensor.step in self.drawn]

    def inputs_of(self, step: ShownNode) -> list[Tensor]:
        """One that takes only the size of its data still shows where that comes from."""
        if found := self.behind(step.sources):
            return found
        return [source for each in self.owned[step] for source in each.sources if source.step in self.drawn]
