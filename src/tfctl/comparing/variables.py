"""How the variables of two models differ. A TF2 key is a place in a list, so the variables pair by their names."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from tfctl.checkpoints.index import Checkpoint, Entry
from tfctl.checkpoints.object_graph import RECORD_KEY, reading_order
from tfctl.checkpoints.values import Reader
from tfctl.comparing.around import are_saved_models
from tfctl.comparing.matching import match
from tfctl.findings import NOT_IN_JSON
from tfctl.graphs.analysis.differences import Changed, Differences, Gap, changed_by, compare_values
from tfctl.graphs.formats.companions import own_checkpoint
from tfctl.graphs.formats.model import Model
from tfctl.notation import show_shape
from tfctl.process.context import Context
from tfctl.runtime import dtypes

Entries = Mapping[str, Entry]


@dataclass(frozen=True)
class ChangedVariable(Changed):
    variable: str | None = None


@dataclass(frozen=True)
class VariableDifferences(Differences):
    #: The name of the variable behind each key that has one, in the first model and in the second.
    names_a: dict[str, str] = field(default_factory=dict, metadata=NOT_IN_JSON)
    names_b: dict[str, str] = field(default_factory=dict, metadata=NOT_IN_JSON)
    #: The weight whose value has moved furthest.
    largest: Changed | None = field(default=None, metadata=NOT_IN_JSON)


NO_VARIABLES = VariableDifferences(added=[], removed=[], changed=[])


def _entries(checkpoint: Checkpoint | None) -> Entries:
    if checkpoint is None:
        return {}
    return {key: entry for key, entry in checkpoint.tensors.items() if key != RECORD_KEY}


def _partners(before: Entries, after: Entries) -> dict[str, str]:
    sides = before, after
    counts = [Counter(entry.variable for entry in entries.values()) for entries in sides]

    def unique_name(side: int, key: str) -> str | None:
        """Every variable that nobody named is called Variable, and that tells nothing."""
        name = sides[side][key].variable
        return name if counts[side][name] == 1 else None

    def moved(side: int, key: str) -> Hashable:
        """Keras 3.12 stores each variable twice, and the second time in an order that differs in every export."""
        entry = sides[side][key]
        return (entry.variable, entry.shape) if entry.variable not in (None, "Variable") else None

    likenesses = [
        unique_name,
        lambda side, key: (key, sides[side][key].variable),
        moved,
        lambda side, key: (key, sides[side][key].shape),  # renamed
    ]
    return match(before, after, likenesses)


def _gaps(one: Entry, old: Reader, other: Entry, new: Reader) -> Iterator[Gap]:
    if one.variable and other.variable and one.variable != other.variable:
        yield Gap(f"name: {one.variable} -> {other.variable}")
    if one.dtype != other.dtype:
        yield Gap(f"dtype: {one.dtype} -> {other.dtype}")
    if one.shape != other.shape:
        yield Gap(f"shape: {show_shape(one.shape)} -> {show_shape(other.shape)}")
    elif (
        one.dtype == other.dtype
        and one.dtype not in dtypes.OPAQUE
        and (gap := compare_values(old.read(one), new.read(other)))
    ):
        yield Gap(f"value: {gap.text}", gap.largest)


def _changes(first: Checkpoint, second: Checkpoint, partners: Mapping[str, str]) -> Iterator[Changed]:
    with Reader(first) as old, Reader(second) as new:
        for key in sorted(partners, key=reading_order):
            one, other = first.tensors[key], second.tensors[partners[key]]
            for change in changed_by(key, _gaps(one, old, other, new)):
                yield ChangedVariable(
                    name=key,
                    differences=change.differences,
                    max_abs_diff=change.max_abs_diff,
                    variable=one.variable,
                )


def _largest(changed: Iterable[Changed], entries: Entries) -> Changed | None:
    """A counter, such as the step, or a weight that has become NaN would hide how far the others have moved."""
    weights = [change for change in changed if dtypes.is_float(entries[change.name].dtype)]
    finite = [change for change in weights if change.max_abs_diff != math.inf]
    return max(finite, key=lambda change: change.max_abs_diff or 0, default=None)


def compare_variables(a: Model, b: Model, context: Context) -> VariableDifferences:
    """A SavedModel that has lost its checkpoint has no variables. Any other graph need not come with one."""
    first, second = own_checkpoint(a), own_checkpoint(b)
    if (first and second) or are_saved_models(a, b):
        return compare_checkpoints(first, second, context)
    return NO_VARIABLES


def compare_checkpoints(first: Checkpoint | None, second: Checkpoint | None, context: Context) -> VariableDifferences:
    """One tensor of each is in memory at a time."""
    before, after = _entries(first), _entries(second)
    partners, changed = _partners(before, after), []
    if first and second:
        context.findings += [*first.findings, *second.findings]
        changed = list(_changes(first, second, partners))
    taken = set(partners.values())
    return VariableDifferences(
        added=[key for key in after if key not in taken],
        removed=[key for key in before if key not in partners],
        changed=changed,
        names_a={key: entry.variable for key, entry in before.items() if entry.variable},
        names_b={key: entry.variable for key, entry in after.items() if entry.variable},
        largest=_largest(changed, before),
    )
