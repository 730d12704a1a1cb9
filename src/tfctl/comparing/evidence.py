"""How much a verdict is worth: agreement that proves nothing, and differences that come from random numbers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from tfctl.comparing.comparison import Comparison, has_no_number
from tfctl.comparing.trial import Trial
from tfctl.execution.state.variables import read_variables
from tfctl.files.npy import Array, is_fractional, storable
from tfctl.findings import Finding, error, note, warning
from tfctl.graphs.analysis.differences import compare_values
from tfctl.graphs.analysis.random_ops import RandomNode, random_nodes
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.attributes import attribute
from tfctl.notation import count, flag, listing
from tfctl.runtime import constants, dtypes
from tfctl.runtime.graph import Ref

#: So many rounds are enough to show that an input varies.
_ROUNDS_OF_INPUTS = 6
_SEED, _OTHER_SEED = 1, 2
_DROPOUT = "If it is dropout, the model is in training mode. Export it for inference, or feed its training input false."
_PICKS_ROWS = {*traits.GATHERS, *traits.SEGMENT_GATHERS, "Slice", "StridedSlice", "OneHot"}
_FEWEST_ROWS = 8


def _picks_rows(trial: Trial) -> bool:
    return any(
        scope.ops[name] in _PICKS_ROWS and dtypes.is_float(dtypes.name(scope.type_of(Ref(name, 0))))
        for scope, names in trial.sources(0, trial.pairing.outputs).items()
        for name in names
    )


def _weights(trial: Trial, side: int) -> dict[str, Array]:
    """The constants and variables of floats that the outputs are computed from, as a row for each first index."""
    model, weights, types = trial.pairing.models[side], dict[str, Array](), dict[str, str]()
    for scope, names in trial.sources(side, trial.pairing.outputs).items():
        for name in sorted(names):
            dtype = dtypes.name(attribute(scope.nodes[name], "dtype").type)
            if dtypes.is_float(dtype) and scope.ops[name] == "Const":
                weights[scope.label(name)] = constants.read_tensor(attribute(scope.nodes[name], "value").tensor)
            elif dtypes.is_float(dtype) and scope.ops[name] in traits.VARIABLES and not scope.function:
                types[name] = dtype
    if types:
        values = read_variables(types, model=model, checkpoint=None, init=(), permit=trial.permit)
        weights.update(zip(types, values, strict=True))
    return {name: each.reshape(len(each), -1) for name, each in weights.items() if each.ndim and each.size}


def _other_rows(trial: Trial, a: Array, b: Array) -> Array:
    """Empty unless they are one table, with rows in common. Folding a scale into a weight changes every row."""
    a, b = storable(a), storable(b)
    is_same = (a == b).all(axis=1)
    if not (is_same & a.any(axis=1)).any():
        return np.empty(0, int)
    atol, rtol = trial.tolerances(a, b)
    return np.flatnonzero(~np.isclose(a, b, rtol, atol, equal_nan=True).all(axis=1))


def differing_tables(trial: Trial) -> Iterator[tuple[str, Array]]:
    """Each one's name in A, and the rows in which B's differs. Call it only once the outputs have agreed."""
    if not (trial.is_seeded and _picks_rows(trial)):
        return
    first, second = _weights(trial, 0), _weights(trial, 1)
    for name, table in first.items():
        alike = [other for other in second.values() if other.shape == table.shape]
        if len(table) >= _FEWEST_ROWS and not any(np.array_equal(table, other) for other in alike):
            found = (_other_rows(trial, table, other) for other in alike)
            if (rows := next((each for each in found if each.size), None)) is not None:
                yield name, rows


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


def _varies(arrays: Sequence[Array]) -> bool:
    return any(compare_values(arrays[0], array) for array in arrays[1:])


def _rows_vary(batch: Array) -> bool:
    return batch.ndim > 1 and compare_values(batch[1:], batch[:-1]) is not None


def _is_alike(trial: Trial, name: str, first: Array, later: Array) -> bool:
    """Rounds may differ in their number of rows, and in their other open sizes."""
    if first.shape == later.shape:
        return trial.compare(name, first, later).close
    if not first.size or not later.size:
        return first.size == later.size
    one = first[0] if first.ndim and first.shape[1:] == later.shape[1:] else first.ravel()[:1].reshape(())
    return all(trial.compare(name, np.broadcast_to(one, each.shape), each).close for each in (first, later))


def _ignores_inputs(trial: Trial, name: str, rounds: Sequence[Array], feeds: Sequence[Mapping[Ref, Array]]) -> bool:
    """As far as the tolerance can tell. An output that is not computed from any input's values is rightly constant."""
    first = rounds[0]
    if not all(_is_alike(trial, name, first, later) for later in rounds[1:]):
        return False
    has_equal_rows = first.ndim > 0 and len(first) > 1 and trial.compare(name, first[1:], first[:-1]).close
    if len(rounds) == 1 and not has_equal_rows:
        return False
    sources = trial.sources(0, [name])[trial.pairing.models[0].index]
    inputs = [[values[ref] for values in feeds] for ref in feeds[0] if ref.node in sources]
    if any(map(_varies, inputs)):
        return True
    # Where the inputs are given, the rows of a batch are those that differ.
    return has_equal_rows and any(_rows_vary(values[0]) and len(values[0]) == len(first) for values in inputs)


def _what_to_feed(trial: Trial) -> str:
    names = [trial.pairing.label(name) for name in trial.pairing.inputs]
    feeds = " ".join(flag("--feed", f"{name}=@FILE") for name in names[:3])
    return f"Feed inputs like those that the model was trained on: {feeds}" if names else ""


def weak_evidence(trial: Trial, comparison: Comparison) -> Iterator[Finding]:
    """Every output is close, so A's values stand for both."""
    yield from comparison.gaps
    for name, rows in differing_tables(trial):
        message = f"the outputs agree, but {name} differs in {count(len(rows), 'row')}, from row {rows[0]:,} on"
        yield error("weak-evidence", message, ["No made-up input reaches them.", _what_to_feed(trial)], name)
    agreed = {name: [each[name] for each in comparison.results[0]] for name in trial.pairing.outputs}
    no_number = [name for name, rounds in agreed.items() if has_no_number(rounds)]
    if no_number:
        labels = listing(map(trial.pairing.label, no_number))
        message = f"both models give only NaN or infinity for {labels}, so their agreement proves nothing"
        hint = [_what_to_feed(trial), "The option --find-nan of tfctl run names the node that makes it."]
        yield error("weak-evidence", message, hint, ", ".join(no_number))
    others = [name for name in agreed if name not in no_number]
    feeds = [trial.values(0, each) for each in comparison.inputs[:_ROUNDS_OF_INPUTS]]
    constant = [name for name in others if _ignores_inputs(trial, name, agreed[name], feeds)]
    # A class is often the same for all inputs. That does no harm where its scores are compared too.
    has_scores = any(is_fractional(agreed[name][0]) for name in others if name not in constant)
    if unproved := [name for name in constant if is_fractional(agreed[name][0]) or not has_scores]:
        labels = listing(map(trial.pairing.label, unproved))
        message = f"both models give the same {labels} for differing inputs, so their agreement proves nothing"
        hint = [_what_to_feed(trial), "Or compare a tensor further back, such as the logits, with --fetch."]
        yield error("weak-evidence", message, hint, ", ".join(unproved))
