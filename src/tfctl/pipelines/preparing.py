"""What a training program runs before its first step: its variables' initialisers, then its iterators'."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cache

from tfctl.findings import Finding, note
from tfctl.graphs.analysis.resources import Kind, Use, variable_uses
from tfctl.graphs.formats.model import Model
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.index import GraphIndex
from tfctl.graphs.ir.traits import Role
from tfctl.graphs.ir.walk import walk
from tfctl.notation import count, flag, listing
from tfctl.pipelines.topology import Topology, initializers
from tfctl.runtime.graph import CONTROL, Ref


@dataclass
class Preparation:
    #: To run one by one.
    nodes: list[str] = field(default_factory=list)
    #: Each iterator's initialiser, whether tfctl or --init runs it.
    of_iterators: dict[str, str] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    #: The variables that get initial values for want of a checkpoint.
    untrained: list[str] = field(default_factory=list)


def _first_assignment(index: GraphIndex, variable: str, uses: Sequence[Use]) -> str | None:
    """Where no collection names the initialiser, it is the first assignment that needs no data and no checkpoint."""
    unfit = traits.RESTORES | traits.PLACEHOLDERS | traits.PIPELINE_ENDS
    assignments = [use.node for use in uses if use.op in traits.ASSIGNMENTS and not use.scope.function]
    assignments = [name for name in assignments if index.data_inputs(name)[0].node == variable]
    if f"{variable}/Assign" in assignments:
        return f"{variable}/Assign"
    return next((name for name in assignments if not index.ops_needed_by(index.ancestors([name])) & unfit), None)


def _initial_values(model: Model, needed: set[str], has_checkpoint: bool) -> tuple[dict[str, str], set[str]]:
    """The initialiser of each variable that needs one, and which of those variables no checkpoint would hold."""
    index, uses = model.index, variable_uses(model.index)
    listed_local = initializers(model, "local_variables")
    listed = initializers(model, "variables") | listed_local
    local = {name for name in uses if name in listed_local or any(use.op in traits.COUNTERS for use in uses[name])}

    @cache
    def initializer_of(variable: str) -> str | None:
        if has_checkpoint and variable not in local:
            return None
        return listed.get(variable) or _first_assignment(index, variable, uses[variable])

    def read_to_initialize(variable: str) -> set[str]:
        initializer = initializer_of(variable)
        return {name for name in index.ancestors([initializer]) if name in uses} if initializer else set()

    wanted = set(walk([name for name in uses if name in needed], read_to_initialize))
    return {name: node for name in uses if name in wanted and (node := initializer_of(name))}, local


def _grouped(model: Model, of_variables: dict[str, str]) -> list[str]:
    """First those that need no other variable, then those that do, such as a moving average's."""
    index, editor = model.index, model.edit()
    first: list[Ref] = []
    later: list[Ref] = []
    for variable, node in of_variables.items():
        others = index.ancestors([node]).intersection(of_variables) - {variable}
        group = later if others else first
        group.append(Ref(node, CONTROL))
    return [editor.add("NoOp", "tfctl/initial_values", group) for group in (first, later) if group]


def _prepare_iterators(layout: Topology, in_init: set[str], preparation: Preparation) -> None:
    for link in layout.links:
        choices = link.buffer.roots_that(Role.FILL) if link.buffer.kind is Kind.ITERATOR else []
        if given := [node for node in choices if node in in_init or node in layout.needed]:
            preparation.of_iterators[link.buffer.title] = given[-1]
        elif choices:
            first, *others = choices
            preparation.of_iterators[link.buffer.title] = first
            preparation.nodes.append(first)
            if others:
                message = f"{link.buffer.title} was set up by {first}, and {listing(others, 3)} could do so too"
                hint = f"To read another dataset: {flag('--init', others[0])}"
                preparation.findings.append(note("chosen-pipeline", message, hint, first))


def prepare(
    model: Model, layout: Topology, init: Sequence[str], fed: Collection[Ref], *, has_checkpoint: bool
) -> Preparation:
    """It may add nodes to the model."""
    index, preparation = model.index, Preparation()
    in_init = index.ancestors(init)
    _prepare_iterators(layout, in_init, preparation)
    preparation.nodes += [node for link in layout.links for node in link.once if node not in in_init]
    running = [Ref(node, CONTROL) for node in (*layout.feeders, *preparation.nodes, *init)]
    of_variables, local = _initial_values(model, layout.needed | index.needed_by(running, fed), has_checkpoint)
    preparation.nodes[:0] = _grouped(model, of_variables)
    untrained = [name for name, node in of_variables.items() if name not in local and node not in in_init]
    preparation.untrained = untrained
    if untrained:
        message = f"with no checkpoint, {count(len(untrained), 'variable')} got initial values: {listing(untrained, 3)}"
        preparation.findings.append(note("uninitialized", message, "--checkpoint names where trained ones are."))
    return preparation
