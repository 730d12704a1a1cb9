"""`tfctl diff`: two graphs compared by structure, or by what they compute from the same inputs."""

from __future__ import annotations

from dataclasses import dataclass, field

from tfctl.findings import NOT_IN_JSON, Finding, error
from tfctl.graphs.analysis.differences import NO_DIFFERENCES, Changed, Differences
from tfctl.notation import count, listing
from tfctl.tasks.context import Context
from tfctl.tasks.diff import around
from tfctl.tasks.diff.structure import compare_structure
from tfctl.tasks.diff.trial import OutputDifference, TrialRequest, compare_outputs
from tfctl.tasks.diff.variables import NO_VARIABLES, VariableDifferences, compare_variables
from tfctl.tasks.loading import LoadOptions, load_models


@dataclass(frozen=True)
class DiffRequest:
    a: str
    b: str
    loading: LoadOptions
    #: With it, the outputs alone decide.
    trial: TrialRequest | None = None


@dataclass(frozen=True)
class DiffReport:
    added: list[str]
    removed: list[str]
    changed: list[Changed]
    functions: Differences
    variables: VariableDifferences
    signatures: Differences
    assets: Differences
    outputs: list[OutputDifference]
    findings: list[Finding]
    #: The functions whose changes are among those of the nodes too.
    expanded: list[str] = field(metadata=NOT_IN_JSON)


def _summed_up(part: Differences, noun: str) -> str:
    if noun in ("node", "function"):
        return count(len(part), noun)
    first, second = [*part.removed, *(change.name for change in part.changed)], part.added
    if isinstance(part, VariableDifferences):
        first, second = [part.names_a.get(key, key) for key in first], [part.names_b.get(key, key) for key in second]
    names = dict.fromkeys([*first, *second])
    return f"{count(len(part), noun)} ({listing(names, 3)})"


def diff(request: DiffRequest, context: Context) -> DiffReport:
    a, b = load_models([request.a, request.b], request.loading, context)
    structure = compare_structure(a, b)
    nodes, functions = structure.nodes, structure.functions
    variables, signatures, assets = NO_VARIABLES, NO_DIFFERENCES, NO_DIFFERENCES
    outputs, findings = list[OutputDifference](), list[Finding]()
    if request.trial:
        outputs, findings = compare_outputs((a, b), request.trial, context)
        if apart := [output.name for output in outputs if not output.close]:
            message = f"{count(len(apart), 'output differs', 'outputs differ')}: {listing(apart)}"
            findings.append(error("different", message, "", ", ".join(apart)))
    else:
        findings += structure.findings
        variables = compare_variables(a, b, context)
        signatures, assets = around.compare_signatures(a, b), around.compare_assets(a, b)
        parts = {"node": nodes, "function": functions, "variable": variables, "signature": signatures, "asset": assets}
        if sizes := [_summed_up(part, noun) for noun, part in parts.items() if part]:
            hint = "--run compares what they compute instead."
            findings.append(error("different", f"the graphs differ in {listing(sizes)}", hint))
    return DiffReport(
        added=nodes.added,
        removed=nodes.removed,
        changed=nodes.changed,
        functions=functions,
        variables=variables,
        signatures=signatures,
        assets=assets,
        outputs=outputs,
        findings=findings,
        expanded=structure.expanded if nodes else [],
    )
