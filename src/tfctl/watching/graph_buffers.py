"""The areas and queues of a job's graph that can be watched."""

from __future__ import annotations

from tfctl.buffers.area_faults import survey
from tfctl.buffers.area_ops import Area
from tfctl.findings import Finding, note, warning
from tfctl.graphs.analysis.resources import Buffer, Kind, find_buffers
from tfctl.graphs.ir.attributes import attribute, text_attribute
from tfctl.graphs.ir.index import GraphIndex
from tfctl.notation import flag, listing
from tfctl.watching.samples import Watched


def areas_of(graph: GraphIndex) -> tuple[list[Watched], list[Finding]]:
    areas, findings = survey(graph)
    watched = []
    for found in areas:
        ops = [*found.filled_by, *found.drained_by, *found.other_ops]
        name = found.shared_name or ops[0]  # with no shared name, an area has that of its one op
        if found.has_conflicts:  # a look would make the area, with attributes that the job might not have given it
            message = f"area '{name}' is not watched, since the graph does not settle its attributes"
            hint = (
                f"To watch it, leave out --graph, and give {flag('--shared-name', name)} with --capacity and --tensor."
            )
            findings.append(warning("default-attrs", message, hint, name))
            continue
        area = Area(
            capacity=found.capacity, memory_limit=found.memory_limit, container=found.container, shared_name=name
        )
        for device in found.devices or [""]:
            watched.append(Watched(area=area, dtypes=found.dtypes, kind=found.kind, device=device))
    return watched, findings


def _pins(queue: Buffer) -> list[str]:
    """A queue that is not pinned itself is placed with the ops that use it."""
    own = [maker.scope.nodes[maker.node].device for maker in queue.makers]
    users = [use.scope.nodes[use.node].device for use in queue.uses]
    return sorted(set(filter(None, own))) or [next(filter(None, users), "")]


def queues_of(graph: GraphIndex) -> tuple[list[Watched], list[Finding]]:
    watched, private = [], []
    for queue in find_buffers(graph):
        if queue.kind is not Kind.QUEUE:
            continue
        node = queue.makers[0].scope.nodes[queue.makers[0].node]
        if not text_attribute(node, "shared_name"):
            private.append(queue.name)
            continue
        capacity = max(0, attribute(node, "capacity").i)  # an unbounded queue says -1
        area = Area(capacity=capacity, container=text_attribute(node, "container"), shared_name=queue.name)
        held_back = attribute(node, "min_after_dequeue").i
        for device in _pins(queue):
            watched.append(Watched(area=area, kind=queue.type_name, device=device, min_after_dequeue=held_back))
    if not private:
        return watched, []
    message = f"a queue with no shared_name cannot be seen from outside its session: {listing(private)}"
    return watched, [note("private-queue", message, "Give it a shared_name in the job.", ", ".join(private[:100]))]
