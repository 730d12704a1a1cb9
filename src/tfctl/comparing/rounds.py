"""The inputs that two models are compared on, round by round."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from tfctl.execution.feeds.all_inputs import Inputs
from tfctl.execution.feeds.generator import USUAL_ROWS, Fill, Style, declared_shape
from tfctl.files.npy import Array
from tfctl.findings import Finding, note
from tfctl.graphs.analysis.composites import Composite
from tfctl.graphs.analysis.features import features_of
from tfctl.graphs.analysis.id_domains import Domain
from tfctl.notation import MIB
from tfctl.runtime.graph import TensorSpec

#: For open sizes other than the batch. With 1, a recurrent kernel or a convolution's edge would never be used.
_SHORT, _LONG = 5, 64
_MOST_LONG_ELEMENTS = 1_000_000
_ROWS_FOR_CLASSES, _FAR_OUT_ROWS = 256, 64
#: The number of the first round that goes through every id.
_FIRST_OF_IDS = 100
#: The limits of the rounds that go through every id: in one round, and in all of them.
_ROWS_A_ROUND, _ELEMENTS_A_ROUND = 1024, 16384
_MOST_ROUNDS, _MOST_ELEMENTS, _MOST_OUTPUT_BYTES = 256, 4_000_000, 256 * MIB


@dataclass(frozen=True)
class Round:
    """The first has the values that `--feed NAME=random` gives. The others draw ids from the model's own tables."""

    number: int = 0
    fill: Fill = Fill.RANDOM
    rows: int = USUAL_ROWS
    open_size: int = 1
    rows_before: int = 0


class Rounds:
    """`domains` has for each input the ids that it can pick, as `Style` takes them."""

    def __init__(
        self,
        specs: Mapping[str, TensorSpec],
        composites: Sequence[Composite],
        given: Mapping[str, Array],
        domains: Mapping[str, Mapping[str, Domain]],
        pictures: Sequence[str],
    ) -> None:
        self._specs, self._composites, self._given, self._pictures = specs, composites, given, pictures
        self._made_up = [name for name in specs if name not in given]
        self._domains = {name: domains[name] for name in self._made_up if domains.get(name)}
        self._inputs(Round(rows=1)).check_total()

    def _inputs(self, round: Round) -> Inputs:
        return Inputs(self._specs, self._composites, self._given, round.rows, round.open_size)

    def _elements(self, round: Round) -> int:
        shapes = self._inputs(round).shapes
        return sum(math.prod(shapes[name]) * (len(features_of(self._specs[name])) or 1) for name in self._made_up)

    def values(self, round: Round, seed: int) -> dict[str, Array]:
        styles = {
            name: Style(
                length=min(round.open_size, _SHORT),
                domains=self._domains.get(name, {}) if round.number else {},
                rows_before=round.rows_before,
                is_picture=name in self._pictures,
            )
            for name in self._made_up
        }
        return self._inputs(round).values(round.fill, [seed, round.number] if round.number else [seed], styles)

    def _has_open_sizes(self) -> bool:
        specs = [self._specs[name] for name in self._made_up]
        shapes = [(declared_shape(spec) or ())[1:] for spec in specs]
        return any(None in shape for shape in shapes + [each.shape for spec in specs for each in features_of(spec)])

    def first(self, rows: int = USUAL_ROWS) -> list[Round]:
        """A model may refuse some of these. The comparison then rests on the others."""
        start = Round(rows=rows)
        if not self._made_up:
            return [start]
        rounds = [start, replace(start, number=1, fill=Fill.WIDE)]
        if self._has_open_sizes():
            longer = [(Fill.WIDE, _SHORT), (Fill.RANDOM, _SHORT), (Fill.RANDOM, _LONG)]
            more = (replace(start, number=n, fill=fill, open_size=size) for n, (fill, size) in enumerate(longer, 2))
            rounds += [each for each in more if self._elements(each) <= _MOST_LONG_ELEMENTS]
        return rounds

    def many_rows(self, like: Round) -> list[Round]:
        """For outputs that are classes: each row shows only one, so a few rows tell little."""
        wide = replace(like, number=_FIRST_OF_IDS - 1, fill=Fill.WIDE, rows=_ROWS_FOR_CLASSES)
        is_wider = like.rows > 1 and self._elements(like) < self._elements(wide) <= _MOST_LONG_ELEMENTS
        return [wide] if is_wider else []

    def far_out(self, like: Round) -> list[Round]:
        """Values that a model may never have been meant for, and on which rounding errors grow."""
        rows = _FAR_OUT_ROWS if like.rows > 1 else 1
        rows = rows if self._elements(replace(like, rows=rows)) <= _MOST_LONG_ELEMENTS else like.rows
        fills = enumerate((Fill.RAW, Fill.EXTREME) if self._made_up else (), _FIRST_OF_IDS - 3)
        return [replace(like, number=number, fill=fill, rows=rows) for number, fill in fills]

    def _ids_a_round(self, round: Round) -> Iterator[tuple[str, Domain, int]]:
        shapes = self._inputs(round).shapes
        for name, domains in self._domains.items():
            lengths = {
                each.name: [size or min(round.open_size, _SHORT) for size in each.shape]
                for each in features_of(self._specs[name])
            }
            for feature, domain in domains.items():
                yield feature or name, domain, max(1, math.prod([*shapes[name], *lengths.get(feature, ())]))

    def through_every_id(self, like: Round, output_bytes: int) -> list[Round]:
        """`like` is a round that the model took, and `output_bytes` what it gave then."""
        if not self._domains:
            return []
        elements = max(1, self._elements(like))
        wanted = max(math.ceil(domain.size / ids) for _, domain, ids in self._ids_a_round(like))
        times = max(1, min(wanted, _MOST_ELEMENTS // elements, _MOST_OUTPUT_BYTES // max(1, output_bytes)))
        wider = max(1, min(times, _ROWS_A_ROUND // like.rows, _ELEMENTS_A_ROUND // elements))
        first = replace(like, fill=Fill.RANDOM, rows=like.rows * wider)
        if like.rows == 1 or self._elements(first) == elements:  # the batch is fixed
            first, wider = replace(first, rows=like.rows), 1
        shapes = self._inputs(first).shapes
        rows = min((shapes[name] or [1])[0] for name in self._domains)
        numbers = range(min(math.ceil(times / wider), _MOST_ROUNDS))
        return [replace(first, number=_FIRST_OF_IDS + number, rows_before=number * rows) for number in numbers]

    def ids_left_out(self, done: Sequence[Round]) -> Iterator[Finding]:
        """`done` are those of `through_every_id` that the model took."""
        for name, domain, ids in self._ids_a_round(done[0] if done else Round()):
            if (tried := ids * len(done)) < domain.size:
                message = f"of the {domain.size:,} ids or words that {name} can pick, tfctl tried {tried:,} in turn"
                hint = "Feed the others from a file, or compare the weights too by leaving out --run."
                yield note("weak-evidence", message, hint, name)
