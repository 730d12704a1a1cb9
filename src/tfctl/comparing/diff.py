"""`tfctl diff`: two graphs compared by structure or by what they compute, or two checkpoints by their variables."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from tfctl.checkpoints.index import Checkpoint, open_checkpoint
from tfctl.checkpoints.locating import names_checkpoint
from tfctl.checkpoints.object_graph import RECORD_KEY
from tfctl.comparing import around
from tfctl.comparing.locate.search import FirstDifference
from tfctl.comparing.options import DiffOptions, TrialOptions
from tfctl.comparing.outputs import OutputVerdict, compare_outputs
from tfctl.comparing.structure import compare_structure
from tfctl.comparing.trial import OutputDifference, places_of
from tfctl.comparing.variables import NO_VARIABLES, VariableDifferences, compare_checkpoints, compare_variables
from tfctl.execution.blame.repro import Repro
from tfctl.findings import NOT_IN_JSON, Finding, bad_file, error, usage
from tfctl.graphs.analysis.differences import NO_DIFFERENCES, Changed, Differences
from tfctl.graphs.formats.companions import own_checkpoint
from tfctl.graphs.formats.model import Model
from tfctl.graphs.ir import traits
from tfctl.graphs.loading import LoadOptions, expect_checkpoint, load_model, load_models, needs_graph
from tfctl.notation import count, listing
from tfctl.process.context import Context


@dataclass(frozen=True, kw_only=True)
class DiffReport:
    added: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    changed: list[Changed] = field(default_factory=list)
    functions: Differences = NO_DIFFERENCES
    variables: VariableDifferences = NO_VARIABLES
    signatures: Differences = NO_DIFFERENCES
    assets: Differences = NO_DIFFERENCES
    outputs: list[OutputDifference] = field(default_factory=list)
    first_difference: FirstDifference | None = None
    repro: Repro | None = None
    findings: list[Finding]
    #: The functions whose changes are among those of the nodes too.
    expanded: list[str] = field(default_factory=list, metadata=NOT_IN_JSON)
    #: Whether nodes were compared, which those of a TFLite model cannot be.
    has_structure: bool = field(default=True, metadata=NOT_IN_JSON)
    #: If checkpoints were compared, the number of tensors in the first.
    checkpoint_tensors: int | None = field(default=None, metadata=NOT_IN_JSON)


def _summed_up(part: Differences, noun: str) -> str:
    if noun in ("node", "function"):
        return count(len(part), noun)
    first, second = [*part.removed, *(change.name for change in part.changed)], part.added
    if isinstance(part, VariableDifferences):
        first, second = [part.names_a.get(key, key) for key in first], [part.names_b.get(key, key) for key in second]
    names = dict.fromkeys([*first, *second])
    return f"{count(len(part), noun)} ({listing(names, 3)})"


def _checkpoint(path: str, other: str, loading: LoadOptions, context: Context) -> Checkpoint:
    """Beside a checkpoint, a model stands for its own."""
    if names_checkpoint(path):
        return open_checkpoint(path)
    if checkpoint := own_checkpoint(load_model(path, loading, context)):
        return checkpoint
    message = f"{other} is a checkpoint, and {path} is a graph that comes with none"
    raise bad_file("wrong-format", message, "Compare two checkpoints, or two graphs.", path)


def _diff_checkpoints(request: DiffOptions, context: Context) -> DiffReport:
    if request.checkpoints:
        raise usage("--checkpoint cannot be used when a checkpoint is compared", "", "--checkpoint")
    if request.run:
        path = request.a if names_checkpoint(request.a) else request.b
        message = f"{path} is a checkpoint, which has no graph to run"
        raise bad_file("wrong-format", message, "To compare the variables, leave out --run.", path)
    first = _checkpoint(request.a, request.b, request.loading, context)
    second = _checkpoint(request.b, request.a, request.loading, context)
    variables = compare_checkpoints(first, second, context)
    findings = (
        [error("different", f"the checkpoints differ in {_summed_up(variables, 'variable')}")] if variables else []
    )
    return DiffReport(
        variables=variables, findings=findings, checkpoint_tensors=len(first.tensors.keys() - {RECORD_KEY})
    )


def _with_checkpoints(models: Sequence[Model], paths: Sequence[str], context: Context) -> list[Model]:
    takers = [model for model in models if model.index.has_op(traits.VARIABLES)]
    if len(paths) == 1 and len(takers) == 2:
        takers = [model for model in takers if own_checkpoint(model) is None]
    if paths and len(takers) != len(paths):
        message = f"--checkpoint is given {count(len(paths), 'time')}, and it is not clear which model each is for"
        raise usage(message, "Give it once for each model that has variables, in their order.", "--checkpoint")
    for model, path in zip(takers, paths, strict=False):
        expect_checkpoint(path, context)
        model.checkpoint = path
    return list(models)


def diff(
    request: DiffOptions,
    context: Context,
    compare: Callable[[Sequence[Model], TrialOptions, Context], OutputVerdict] = compare_outputs,
) -> DiffReport:
    if names_checkpoint(request.a) or names_checkpoint(request.b):
        return _diff_checkpoints(request, context)
    places_of(request.trial)  # a driver starts before the process gives up its rights
    a, b = _with_checkpoints(
        load_models([request.a, request.b], request.loading, context, takes_lite=request.run),
        request.checkpoints,
        context,
    )
    if lite := next((model for model in (a, b) if model.lite), None):
        if request.trial.locate or request.trial.repro or request.trial.devices:
            raise needs_graph(lite.label, "each of --locate, --repro and --device")
        return DiffReport(**vars(compare((a, b), request.trial, context)), has_structure=False)
    structure = compare_structure(a, b)
    nodes = structure.nodes
    report = DiffReport(
        added=nodes.added,
        removed=nodes.removed,
        changed=nodes.changed,
        functions=structure.functions,
        findings=list(structure.findings),
        expanded=structure.expanded if nodes else [],
    )
    if request.run:
        return replace(report, **vars(compare((a, b), request.trial, context)))
    variables = compare_variables(a, b, context)
    signatures, assets = around.compare_signatures(a, b), around.compare_assets(a, b)
    parts = {
        "node": nodes,
        "function": report.functions,
        "variable": variables,
        "signature": signatures,
        "asset": assets,
    }
    if sizes := [_summed_up(part, noun) for noun, part in parts.items() if part]:
        hint = "--run compares what they compute instead."
        report.findings.append(error("different", f"the graphs differ in {listing(sizes)}", hint))
    return replace(report, variables=variables, signatures=signatures, assets=assets)
