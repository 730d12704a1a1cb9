"""Which inner tensor of one model stands for which of the other."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping

from tfctl.comparing.locate.subject import Subject
from tfctl.execution.blame.flow import Site

Pair = tuple[Site, Site]


def _by_unique_tail(paths: Mapping[Site, list[str]], length: int) -> dict[tuple[str, ...], Site]:
    tails = {site: tuple(path[-length:]) for site, path in paths.items()}
    times = Counter(tails.values())
    return {tail: site for site, tail in tails.items() if times[tail] == 1}


def _namesakes(a: Subject, b: Subject) -> dict[Site, Site]:
    """Names pair by the longest tail that they share, which leaves out a prefix or the path of a call."""
    left, right = ({site: each.flow.path(site).split("/") for site in each.sketches} for each in (a, b))
    found = {}
    for length in range(max(map(len, left.values()), default=0), 0, -1):
        others = _by_unique_tail(right, length)
        for tail, site in _by_unique_tail(left, length).items():
            if tail in others:
                found[site] = others[tail]
                del left[site], right[others[tail]]
    return found


class _Matcher:
    """A name alone can mislead, since one more layer renumbers the rest: `dense_1` of A may be `dense_2` of B.

    So the first choice is a namesake that has the same inputs, and the next is the same op on the same inputs.
    """

    def __init__(self, a: Subject, b: Subject, fed: Iterable[Pair]) -> None:
        self._a, self._b = a, b
        self.partners = dict(fed)
        self._namesakes = _namesakes(a, b)
        self._owners = {other: site for site, other in self._namesakes.items()}
        self._alike: dict[Hashable, list[Site]] = defaultdict(list)
        for site in b.sketches:
            if site in b.live:
                self._alike[site.op, site.ref.index, self._live_inputs(b, site)].append(site)

    def _live_inputs(self, subject: Subject, site: Site) -> tuple[Site | None, ...]:
        """In terms of B."""
        each = (next((one for one in sources if one in subject.live), None) for sources in subject.inputs(site))
        live = [source for source in each if source]
        return tuple(live if subject is self._b else map(self.partners.get, live))

    def _is_spoken_for(self, other: Site) -> bool:
        owner = self._owners.get(other)
        return owner is not None and self._live_inputs(self._a, owner) == self._live_inputs(self._b, other)

    def _choose(self, site: Site) -> Site | None:
        inputs, namesake = self._live_inputs(self._a, site), self._namesakes.get(site)
        if namesake and self._live_inputs(self._b, namesake) == inputs:
            return namesake
        alike = [
            other for other in self._alike.get((site.op, site.ref.index, inputs), ()) if not self._is_spoken_for(other)
        ]
        return min(alike, key=lambda other: self._a.sketches[site].distance(self._b.sketches[other]), default=namesake)

    def from_the_inputs(self) -> None:
        for site in self._a.sketches:
            if site in self._a.live and site not in self.partners and (other := self._choose(site)):
                self.partners[site] = other

    def from_the_outputs(self, outputs: Iterable[Pair]) -> None:
        """What two partners take at one position are partners too. That pairs weights, and renamed tensors."""
        self.partners.update(outputs)
        taken, pending = set(self.partners.values()), list(self.partners.items())
        for site, other in pending:  # the list grows as it is read
            for mine, theirs in zip(self._a.inputs(site), self._b.inputs(other), strict=False):
                for pair in self._leftovers(mine, theirs, taken):
                    self.partners[pair[0]] = pair[1]
                    taken.add(pair[1])
                    pending.append(pair)

    def _leftovers(self, mine: list[Site], theirs: list[Site], taken: set[Site]) -> list[Pair]:
        """A weight that A has twice may be one in B, so it can have several partners."""
        a, b = self._a, self._b
        if len(mine) != len(theirs):
            return []
        return [
            (one, other)
            for one, other in zip(mine, theirs, strict=True)
            if one not in self.partners
            and (one in a.live) == (other in b.live)
            and not (other in b.live and other in taken)
        ]

    def the_rest_by_name(self) -> None:
        for site, other in self._namesakes.items():
            self.partners.setdefault(site, other)


def find_partners(a: Subject, b: Subject, fed: Iterable[Pair], outputs: Iterable[Pair]) -> dict[Site, Site]:
    """For each tensor of A that has one. `fed` and `outputs` are known to belong together."""
    matcher = _Matcher(a, b, fed)
    matcher.from_the_inputs()
    matcher.from_the_outputs(outputs)
    matcher.the_rest_by_name()
    return matcher.partners
