"""What a check is given, what it gives back, and how that becomes findings."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from tfctl.findings import Finding, Hint, Severity, error
from tfctl.graphs.formats.companions import own_prefix
from tfctl.graphs.ir.index import GraphIndex, Scope
from tfctl.notation import flag, listing
from tfctl.runtime.graph import Ref

MOST_FINDINGS = 50
#: Looking for a near name is slow, so only the first few wrong ones get it.
MOST_SUGGESTIONS = 10


def convert_command(path: str) -> str:
    """The start of a command for a hint. What it writes has the weights that the graph came with."""
    return flag("tfctl convert", path) + (" --freeze" if own_prefix(path) else "")


@dataclass(frozen=True)
class Subject:
    """A graph, and how it is being imported."""

    index: GraphIndex
    #: The graph's file, for hints that can be pasted.
    path: str
    #: The DataType that stands in for each mapped key; 0 for a control input.
    mapped: Mapping[Ref, int] = field(default_factory=dict)
    validate_colocation: bool = True
    outputs: Callable[[], Sequence[Ref]] = tuple
    #: The nodes that set the model up, which the outputs need without being connected to them.
    init: Sequence[str] = ()

    def command(self, verb: str) -> str:
        return flag(f"tfctl {verb}", self.path)

    def cut_command(self, option: str, refs: Iterable[Ref]) -> str:
        """`option` is --inputs or --outputs."""
        return f"{convert_command(self.path)} {flag(option, ','.join(map(str, refs)))} -o cut.pb"

    @property
    def fix(self) -> str:
        return f"Mend it with: {convert_command(self.path)} --fix -o fixed.pb"

    def mapped_in(self, scope: Scope) -> Mapping[Ref, int]:
        """An input map does not reach into functions."""
        return {} if scope.function else self.mapped

    @cached_property
    def unknown_op_hints(self) -> dict[str, list[str]]:
        """Filled as the ops are met, since many functions may use the same one."""
        return {}

    @cached_property
    def wanted(self) -> Sequence[Ref]:
        return self.outputs()

    @cached_property
    def called(self) -> set[str]:
        """The functions that some node of the graph leads to."""
        return set(self.index.functions_called_by(self.index.nodes))

    @cached_property
    def needed_ops(self) -> set[str]:
        roots = [*(ref.node for ref in self.wanted), *self.init]
        return self.index.ops_needed_by(self.index.ancestors(roots, self.mapped))


@dataclass(frozen=True)
class Fault:
    """One node's share of a problem. Faults with the same code and message are reported together."""

    code: str
    severity: Severity
    message: str
    hint: Hint
    #: The node's label; empty for a fault of the whole graph.
    node: str


Check = Callable[[Subject, Scope], Iterator[Fault]]


def _at(nodes: Sequence[str]) -> str:
    if not nodes:
        return ""
    if len(nodes) == 1:
        return f" (node {nodes[0]})"
    return f" ({len(nodes):,} nodes: {listing(nodes, 3)})"


def group(faults: Iterable[Fault]) -> list[Finding]:
    """One finding for each distinct problem."""
    problems: dict[tuple[str, str], list[Fault]] = defaultdict(list)
    for fault in faults:
        problems[fault.code, fault.message].append(fault)
    findings, totals, shown = [], Counter(code for code, _ in problems), Counter[str]()
    for (code, message), members in problems.items():
        nodes = list(dict.fromkeys(member.node for member in members if member.node))
        shown[code] += 1
        if shown[code] <= MOST_FINDINGS:
            finding = error(code, message + _at(nodes), members[0].hint, ", ".join(nodes[:100]))
            findings.append(finding.at(members[0].severity))
        elif shown[code] == MOST_FINDINGS + 1:
            rest = error(code, f"and {totals[code] - MOST_FINDINGS:,} more of this kind")
            findings.append(rest.at(members[0].severity))
    return findings
