"""Whether two models differ because one of them draws random numbers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from tfctl.comparing.comparison import Comparison
from tfctl.comparing.trial import Trial
from tfctl.findings import Finding, note, warning
from tfctl.graphs.analysis.random_ops import RandomNode, random_nodes
from tfctl.graphs.ir import traits
from tfctl.notation import listing

_SEED, _OTHER_SEED = 1, 2
_DROPOUT = "If it is dropout, the model is in training mode. Export it for inference, or feed its training input false."


@dataclass(frozen=True)
class Randomness:
    findings: list[Finding] = field(default_factory=list)
    #: For each model, the seed under which a search finds what is most worth knowing.
    seeds: tuple[int, int] = (_SEED, _SEED)


def _in_each(nodes: Sequence[list[RandomNode]]) -> str:
    if nodes[0] == nodes[1]:
        return listing(nodes[0], 3)
    return " and ".join(f"{listing(each, 3)} in {side}" for side, each in zip("AB", nodes, strict=True) if each)


def _seeded_by_the_model(trial: Trial, apart: Sequence[str]) -> Randomness:
    """An op that takes its seed from a variable gives the same after each restore, so no second run can test it."""
    nodes = [random_nodes(trial.sources(side, apart), traits.SEEDED_RANDOM) for side in (0, 1)]
    if not any(nodes):
        return Randomness()
    message = f"random numbers are on the way to {listing(apart, 3)}, and may be the cause: {_in_each(nodes)}"
    return Randomness([note("random-op", message, _DROPOUT, (nodes[0] or nodes[1])[0].name)])


def check_randomness(trial: Trial, comparison: Comparison) -> Randomness:
    """An op counts only if another seed changes one of the outputs that differ."""
    apart, results = comparison.apart, comparison.results
    nodes = [random_nodes(trial.sources(side, apart), traits.UNSEEDED_RANDOM) for side in (0, 1)]
    seeded = list(results)
    for side in (0, 1):
        if nodes[side]:
            seeded[side] = trial.run(side, comparison.inputs, seed=_SEED)
            if not trial.differ(seeded[side], results[side], apart):
                nodes[side] = []
    if not any(nodes):
        return _seeded_by_the_model(trial, apart)
    where = (nodes[0] or nodes[1])[0].name
    if trial.differ(seeded[0], seeded[1], apart):
        message = f"random numbers change {listing(apart, 3)}: {_in_each(nodes)}"
        hint = ["The models also differ when both draw the same numbers." if all(nodes) else "", _DROPOUT]
        return Randomness([warning("random-op", message, hint, where)])
    message = f"the difference comes from random numbers: {_in_each(nodes)}"
    hint = ["The models agree when both draw the same numbers.", _DROPOUT]
    return Randomness([warning("random-op", message, hint, where)], (_SEED, _OTHER_SEED))
