"""`diff --run`: the verdict on each output, how much it is worth, and where a difference starts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tfctl.comparing.comparison import Comparison, run_both
from tfctl.comparing.evidence import check_randomness, weak_evidence
from tfctl.comparing.locate.search import FirstDifference, locate
from tfctl.comparing.mismatch import likely_reason
from tfctl.comparing.options import TrialOptions
from tfctl.comparing.quantized import steps_apart, with_steps
from tfctl.comparing.signatures import key_differences, trials_of
from tfctl.comparing.trial import OutputDifference, Trial, other_dtypes
from tfctl.execution.blame.repro import Repro, ReproFolder
from tfctl.findings import Finding, Hint, TfctlError, error
from tfctl.graphs.formats.model import Model
from tfctl.notation import count, listing, show_shape
from tfctl.process.context import Context

_OFFER_SEARCH = "To find the node where they part, add: --locate"
_OFFER_RECORDS = "To see how often its answers change on real data, add: --records DATA"
_OPTIMISERS = "They agree when each node runs as it is written, so TensorFlow's optimisers part them."


@dataclass(frozen=True)
class OutputVerdict:
    outputs: list[OutputDifference]
    findings: list[Finding]
    first_difference: FirstDifference | None = None
    repro: Repro | None = None


def _other_shape(output: OutputDifference) -> Finding:
    a, b = output.shape_a, output.shape_b
    message = f"{output.name} has shape {show_shape(a)} in A and {show_shape(b)} in B"
    return error("shape-mismatch", message, likely_reason(a, b, is_input=False), output.name)


def _different(trial: Trial, apart: Sequence[str], hint: Hint) -> Finding:
    message = f"{count(len(apart), 'output differs', 'outputs differ')}: {listing(map(trial.pairing.label, apart))}"
    return error("different", message, hint, ", ".join(apart))


def _disagreement(trial: Trial, comparison: Comparison, repro: ReproFolder | None) -> OutputVerdict:
    outputs = [with_steps(trial.pairing, output) for output in comparison.worst]
    findings = [_other_shape(output) for output in outputs if output.shape_a != output.shape_b]
    if any(model.lite for model in trial.pairing.models):
        hint = [*steps_apart(trial.pairing, outputs), _OFFER_RECORDS]
        return OutputVerdict(outputs=outputs, findings=[*findings, _different(trial, comparison.apart, hint)])
    randomness = check_randomness(trial, comparison)
    findings += randomness.findings
    if not trial.request.locate:
        return OutputVerdict(outputs=outputs, findings=[*findings, _different(trial, comparison.apart, _OFFER_SEARCH)])
    located = locate(trial, comparison, randomness.seeds, repro)
    if repro:
        findings += repro.findings
    findings.append(_different(trial, comparison.apart, "" if located else _OPTIMISERS))
    return OutputVerdict(
        outputs=outputs, findings=findings, first_difference=located, repro=repro.result if repro else None
    )


def _verdict(trial: Trial, repro: ReproFolder | None) -> OutputVerdict:
    comparison = run_both(trial)
    if comparison.apart:
        verdict = _disagreement(trial, comparison, repro)
    else:
        verdict = OutputVerdict(outputs=comparison.worst, findings=list(weak_evidence(trial, comparison)))
    signature = trial.request.signature
    outputs = [replace(each, signature=signature, key=trial.pairing.key_of(each.name)) for each in verdict.outputs]
    return replace(verdict, outputs=outputs)


def _in_signature(name: str | None, findings: Sequence[Finding]) -> list[Finding]:
    return [replace(each, message=f"in the signature {name}, {each.message}") for each in findings]


def other_interface(differences: Sequence[str]) -> list[Finding]:
    if not differences:
        return []
    message = f"a program could not use B in place of A: {listing(dict.fromkeys(differences), 6)}"
    return [error("different", message, "To compare only the values of what both have, add: --values-only")]


def compare_outputs(models: Sequence[Model], request: TrialOptions, context: Context) -> OutputVerdict:
    """The search for the first difference runs in the first signature that has one."""
    repro = context.files.writes(ReproFolder(request.repro), evidence=True) if request.repro else None
    requests, total = trials_of(models, request), OutputVerdict(outputs=[], findings=[])
    differences = list(key_differences(models, request))
    for own in requests:
        try:
            locates = (own.locate or own.repro is not None) and not total.first_difference
            trial = Trial(models, replace(own, locate=locates), context)
            verdict = _verdict(trial, repro)
        except TfctlError as failure:
            if differences and not request.values_only and failure.findings[0].code == "no-common-output":
                continue
            if len(requests) == 1:
                raise
            raise TfctlError(failure.status, *total.findings, *_in_signature(own.signature, failure.findings)) from None
        differences += [*trial.pairing.unpaired, *other_dtypes(trial.pairing)]
        findings = _in_signature(own.signature, verdict.findings) if len(requests) > 1 else verdict.findings
        searched = total if total.first_difference else verdict
        total = replace(searched, outputs=total.outputs + verdict.outputs, findings=total.findings + findings)
    return total if request.values_only else replace(total, findings=total.findings + other_interface(differences))
