"""When it proves nothing that two models agree."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tfctl.comparing.comparison import Comparison, has_no_number
from tfctl.comparing.trial import Trial
from tfctl.comparing.unread_rows import differing_tables
from tfctl.files.npy import Array, is_fractional
from tfctl.findings import Finding, error
from tfctl.graphs.analysis.differences import compare_values
from tfctl.notation import count, flag, listing
from tfctl.runtime.graph import Ref

#: So many rounds are enough to show that an input varies.
_ROUNDS_OF_INPUTS = 6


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
