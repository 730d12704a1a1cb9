"""The buffers that a step draws on, and what has to keep filling each."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from google.protobuf.message import DecodeError, Message

from tfctl.findings import bad_file
from tfctl.graphs.analysis.resources import Buffer, Kind, find_buffers
from tfctl.graphs.formats.model import Model
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.editor import Editor
from tfctl.graphs.ir.traits import Role
from tfctl.runtime import protos
from tfctl.runtime.graph import CONTROL, Ref

#: What an unbounded queue may hold above its minimum, so that memory does not grow with the steps.
UNBOUNDED_QUEUE_ROOM = 256
M = TypeVar("M", bound=Message)


def _entries(model: Model, name: str, kind: type[M]) -> list[M]:
    if model.meta is None or name not in model.meta.collection_def:
        return []
    try:
        return [kind.FromString(data) for data in model.meta.collection_def[name].bytes_list.value]
    except DecodeError:
        raise bad_file("corrupt", f"the collection {name} of {model.label} is damaged", "", model.label) from None


def queue_runners(model: Model) -> dict[str, list[str]]:
    """For each queue's node, the node that each of its threads repeats."""
    runners: dict[str, list[str]] = {}
    for runner in _entries(model, "queue_runners", protos.QueueRunnerDef):
        nodes = [Ref.parse(name).node for name in runner.enqueue_op_name]
        runners.setdefault(Ref.parse(runner.queue_name).node, []).extend(n for n in nodes if n in model.index.nodes)
    return runners


def ending_codes(model: Model) -> dict[str, list[int]]:
    """For the node that a queue runner repeats, the errors that its author called the end of the data."""
    runners = _entries(model, "queue_runners", protos.QueueRunnerDef)
    return {
        Ref.parse(name).node: list(each.queue_closed_exception_types)
        for each in runners
        for name in each.enqueue_op_name
    }


def initializers(model: Model, collection: str) -> dict[str, str]:
    """For each variable of the collection, the node that gives it its first value."""
    entries = _entries(model, collection, protos.VariableDef)
    pairs = ((Ref.parse(each.variable_name).node, Ref.parse(each.initializer_name).node) for each in entries)
    return {variable: node for variable, node in pairs if node in model.index.nodes}


@dataclass(frozen=True)
class Link:
    """A buffer, with its puts. An iterator has none."""

    buffer: Buffer
    #: The nodes that threads of their own repeat, and how many threads each has.
    feeders: dict[str, int]
    #: The puts that are part of the step.
    in_step: list[str]
    #: Nodes that fill and close a queue, which are run once.
    once: list[str]


@dataclass(frozen=True)
class Topology:
    step: list[Ref]
    #: The nodes that the step runs.
    needed: set[str]
    #: From the files to the model.
    links: list[Link]

    @property
    def feeders(self) -> list[str]:
        return [node for link in self.links for node in link.feeders]


class _Search:
    def __init__(self, model: Model, in_step: set[str], init: Sequence[str], fed: Collection[Ref]) -> None:
        self._index, self._in_step, self._fed = model.index, in_step, fed
        self._in_init = self._index.ancestors(init)
        self._listed = queue_runners(model)
        self._unseen = [buffer for buffer in find_buffers(self._index) if buffer.kind is not Kind.TABLE]
        self.links: list[Link] = []

    def _is_read_by(self, buffer: Buffer, needed: set[str]) -> bool:
        """A queue's handle may reach its get through a choice among several, so there the handle decides."""
        handles = [root for maker in buffer.makers for root in maker.roots]
        return not needed.isdisjoint(handles or buffer.roots_that(Role.DRAIN, Role.PEEK))

    def _link(self, buffer: Buffer, feeds_areas: bool) -> Link:
        puts = [] if buffer.kind is Kind.ITERATOR else buffer.roots_that(Role.FILL)
        in_step = [put for put in puts if put in self._in_step]
        listed = [node for maker in buffer.makers for node in self._listed.get(maker.node, ())]
        if listed or in_step:
            return Link(buffer, feeders=Counter(listed), in_step=in_step, once=[])
        if buffer.kind is not Kind.QUEUE:
            return Link(buffer, feeders=Counter(puts if feeds_areas else ()), in_step=[], once=[])
        # With no queue runner listed, its puts are repeated, unless a node closes the queue after them.
        puts = [put for put in puts if put not in self._in_init]
        closes = [root for use in buffer.uses if use.op in traits.QUEUE_CLOSES for root in use.roots]
        once = [close for close in closes if self._index.ancestors([close]).intersection(puts)][:1]
        return Link(buffer, feeders=Counter(() if once else puts), in_step=[], once=once)

    def visit(self, needed: set[str], feeds_areas: bool) -> None:
        while buffer := next((each for each in self._unseen if self._is_read_by(each, needed)), None):
            self._unseen.remove(buffer)
            link = self._link(buffer, feeds_areas)
            for put in [*link.feeders, *link.once, *link.in_step]:
                upstream = self._index.needed_by([Ref(put, CONTROL)], self._fed)
                self.visit(upstream, feeds_areas or put not in link.in_step)
            self.links.append(link)

    def without_second_feeders(self) -> list[Link]:
        """A put that another feeder runs anyway needs no thread of its own, unless a queue runner lists it."""
        listed = {node for nodes in self._listed.values() for node in nodes}
        inputs = (ref.node for link in self.links for node in link.feeders for ref in self._index.inputs[node])
        covered = self._index.ancestors(inputs) | listed
        return [
            link
            if any(maker.node in self._listed for maker in link.buffer.makers)
            else replace(link, feeders={put: threads for put, threads in link.feeders.items() if put not in covered})
            for link in self.links
        ]


def lay_out(
    model: Model, step: Sequence[Ref], init: Sequence[str], fed: Collection[Ref], *, as_given: bool
) -> Topology:
    """A step that is `as_given` has to hold the puts of its areas itself. Queues always get their runners."""
    needed = model.index.needed_by(step, fed)
    search = _Search(model, needed, init, fed)
    search.visit(needed, feeds_areas=not as_given)
    search.visit(model.index.ancestors(init), feeds_areas=False)
    return Topology(step=list(step), needed=needed, links=search.without_second_feeders())


def bound_queues(editor: Editor, layout: Topology) -> None:
    """A runner would fill an unbounded queue until memory ends."""
    for link in layout.links:
        if link.feeders and link.buffer.kind is Kind.QUEUE and not link.buffer.capacity:
            capacity = link.buffer.min_after_dequeue + UNBOUNDED_QUEUE_ROOM
            for maker in link.buffer.makers:
                if not maker.scope.function and maker.node in editor.index.nodes:
                    editor.update(maker.node, capacity=capacity)
