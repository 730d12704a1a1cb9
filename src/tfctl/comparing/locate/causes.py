"""What two nodes that stand for each other do differently."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from enum import Enum
from typing import NamedTuple

from tfctl.comparing.locate.subject import Subject
from tfctl.execution.blame.flow import Site
from tfctl.graphs.analysis.differences import compare_attributes
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.attributes import functions_in
from tfctl.runtime import protos


class CauseKind(Enum):
    RANDOM = "random"
    OP = "op"
    ATTRIBUTE = "attribute"
    WEIGHT = "weight"
    #: The node takes other tensors, as when one model has a node more.
    INPUTS = "inputs"


class Cause(NamedTuple):
    kind: CauseKind
    text: str
    #: For a weight, the input that it is.
    position: int | None = None


def _family(op: str) -> str:
    """Add and AddV2 compute the same."""
    return re.sub(r"V\d$", "", op)


def _settings(site: Site) -> protos.NodeDef:
    """Without notes, and without the names of functions, which differ in every export."""
    kept = {key: value for key, value in site.node.attr.items() if not key.startswith("_") and not functions_in(value)}
    return protos.NodeDef(op=site.op, attr=kept)


def _looks_up(site: Site, other: Site) -> bool:
    is_same_job = site.op == other.op or {site.op, other.op} <= traits.GATHERS
    takes_resource = bool(site.inputs) and site.inputs[0].dtype == "resource"
    return is_same_job and takes_resource and site.op not in traits.PER_RUN_STATE


class Causes:
    def __init__(self, a: Subject, b: Subject, partners: Mapping[Site, Site]) -> None:
        self._a, self._b, self._partners = a, b, partners

    def _of_node(self, site: Site, other: Site) -> Iterator[Cause]:
        if _family(site.op) != _family(other.op):
            yield Cause(CauseKind.OP, f"the op is {site.op} in A and {other.op} in B")
        elif site.op == other.op:
            for gap in compare_attributes(_settings(site), _settings(other), site.scope.definition(site.op)):
                yield Cause(CauseKind.ATTRIBUTE, f"the attribute {gap.text}")

    def _weight(self, site: Site, other: Site) -> str:
        mine, theirs = self._a.flow.holder_of(site), self._b.flow.holder_of(other)
        name = f"the {'table' if mine.op in traits.TABLES else 'weight'} {mine.label}"
        return name if mine.label == theirs.label else f"{name} ({theirs.label} in B)"

    def _are_identical(self, site: Site, other: Site) -> bool:
        return self._a.sketches[site].is_identical(self._b.sketches[other])

    def _of_weight(self, position: int, site: Site, other: Site) -> Iterator[Cause]:
        a, b = self._a, self._b
        has_run = a.sketches[site].has_run and b.sketches[other].has_run
        if has_run and (a.is_weight(site) or b.is_weight(other)) and not self._are_identical(site, other):
            yield Cause(CauseKind.WEIGHT, f"{self._weight(site, other)} differs", position)

    def _of_strangers(self, position: int, site: Site, other: Site) -> Iterator[Cause]:
        """Two tensors that are taken at one position, but are not partners."""
        if self._a.is_weight(site) and self._b.is_weight(other):
            yield from self._of_weight(position, site, other)
        elif not self._are_identical(site, other):
            sources = f"{site.label} ({site.op}) in A, and {other.label} ({other.op}) in B"
            yield Cause(CauseKind.INPUTS, f"input {position} comes from {sources}")

    def _of_input(self, position: int, mine: list[Site], theirs: list[Site]) -> Iterator[Cause]:
        paired = [site for site in mine if self._partners.get(site) in theirs]
        for site in paired:
            yield from self._of_weight(position, site, self._partners[site])
        if not paired and len(mine) == len(theirs) == 1:
            yield from self._of_strangers(position, mine[0], theirs[0])

    def _of_lookup(self, site: Site, other: Site) -> Iterator[Cause]:
        """The node reads a variable or a table, of which only the result can be seen. A frozen copy has a constant."""
        a, b = self._a, self._b
        inputs = zip(a.inputs(site)[1:], b.inputs(other)[1:], strict=False)
        keys = (pair for mine, theirs in inputs for pair in zip(mine, theirs, strict=False))
        if all(self._are_identical(mine, theirs) for mine, theirs in keys):
            yield Cause(
                CauseKind.WEIGHT, f"{self._weight(site.inputs[0], other.inputs[0])} differs in what is read of it"
            )

    def of(self, site: Site, other: Site) -> list[Cause]:
        """The likeliest first. Empty if the two nodes only hand on a difference."""
        a, b = self._a, self._b
        if site in a.flow.fed and other in b.flow.fed:
            return []
        if site in a.flow.fed or other in b.flow.fed:
            return list(self._of_node(site, other))
        if a.is_weight(site) or b.is_weight(other):
            return [Cause(CauseKind.WEIGHT, f"{self._weight(site, other)} differs")]
        if _looks_up(site, other) or _looks_up(other, site):
            return list(self._of_lookup(site, other))
        if site.op == other.op and site.op in traits.RANDOM:
            return [Cause(CauseKind.RANDOM, "it draws random numbers")]
        causes = list(self._of_node(site, other))
        for position, (mine, theirs) in enumerate(zip(a.inputs(site), b.inputs(other), strict=False)):
            causes += self._of_input(position, mine, theirs)
        if not causes and len(site.inputs) != len(other.inputs):
            causes.append(
                Cause(CauseKind.INPUTS, f"it has {len(site.inputs)} inputs in A, and {len(other.inputs)} in B")
            )
        return causes
