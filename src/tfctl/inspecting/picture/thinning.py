"""Keeping a picture small where name scopes do not, so that it can be read and its layout is quick."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

from tfctl.graphs.ir.walk import sources_first
from tfctl.inspecting.layers import Path
from tfctl.inspecting.picture.elements import BoxKind
from tfctl.inspecting.picture.folding import COMFORTABLE, Group
from tfctl.inspecting.picture.shown_nodes import Tensor
from tfctl.notation import count

MOST_BOXES = 150
#: What a graph is cut down to when nothing but its order can group it.
_RUNS = 48
_WIDEST_ROW = 8
_LONGEST_LAYER = 6
#: The time of a layout grows with the links, and with the rows that they cross.
_MOST_LINKS, _MOST_ROWS_CROSSED = 300, 1200


def _joined(members: Sequence[Group], side_by_side: bool) -> Group:
    first, last = members[0], members[-1]
    frames = tuple(frame for frame in first.frames if all(frame in member.frames for member in members))

    def lost_scopes(member: Group) -> Path:
        return member.frames[-1][len(frames[-1]) if frames else 0 :] if member.frames else ()

    kind = first.kind if all(member.kind == first.kind for member in members) else None
    joined, end = sum(member.joined for member in members), "/".join([*lost_scopes(last), last.last or last.name])
    others = count(joined - 1, f"more {kind.value}") if kind and kind != BoxKind.OUTSIDE else f"{joined - 1:,} more"
    return Group(
        name="/".join([*lost_scopes(first), first.name]),
        steps=[step for member in members for step in member.steps],
        frames=frames,
        kind=kind,
        details=[f"and {others}" if side_by_side else f"through {end}"],
        joined=joined,
        last=end,
    )


class Sketch:
    """Groups, each after those that feed it, and the tensors between them."""

    def __init__(self, groups: Sequence[Group], links: dict[tuple[Group, Group], list[Tensor]]) -> None:
        self.groups, self.links = list(groups), links
        self._arrange()

    def _arrange(self) -> None:
        sources: dict[Group, list[Group]] = defaultdict(list)
        for source, target in self.links:
            sources[target].append(source)
        self.rows: dict[Group, int] = {}
        for group in sources_first(self.groups, sources.__getitem__):
            # A source that has no row yet closes a circle.
            self.rows[group] = 1 + max((self.rows.get(source, -1) for source in sources[group]), default=-1)
        self.groups = list(self.rows)

    def _merge(self, sets: Iterable[Sequence[Group]], *, side_by_side: bool = False) -> None:
        merged: dict[Group, Group] = {}
        for members in sets:
            if len(members) > 1:
                merged.update(dict.fromkeys(members, _joined(members, side_by_side)))
        links: dict[tuple[Group, Group], list[Tensor]] = defaultdict(list)
        for (source, target), tensors in self.links.items():
            ends = merged.get(source, source), merged.get(target, target)
            if ends[0] is not ends[1]:
                links[ends] += tensors
        self.groups, self.links = list(dict.fromkeys(merged.get(group, group) for group in self.groups)), links
        self._arrange()

    def _join_followers(self, follows: Callable[[Group], bool]) -> None:
        """A normalisation or an activation goes with the layer before it, if nothing branches between them."""
        leaving, entering = Counter(source for source, _ in self.links), Counter(target for _, target in self.links)
        before = {target: source for source, target in self.links if leaving[source] == entering[target] == 1}
        chains: dict[Group, list[Group]] = {}
        for group in self.groups:
            source = before.get(group)
            has_room = source in chains and len(chains[source]) < _LONGEST_LAYER
            if source and has_room and not source.kind and source.frames == group.frames and follows(group):
                chains[group] = chains.pop(source)
            chains.setdefault(group, []).append(group)
        self._merge(chains.values())

    def _join_neighbours(self) -> None:
        """In a row that is too wide, boxes of one kind become one."""
        widths = Counter(self.rows.values())
        alike = defaultdict(list)
        for group, row in self.rows.items():
            if widths[row] > _WIDEST_ROW:
                alike[row, group.kind].append(group)
        self._merge((members for members in alike.values() if len(members) > _WIDEST_ROW // 2), side_by_side=True)

    def _join_runs(self, groups: Sequence[Group]) -> None:
        length = max(1, math.ceil(len(groups) / _RUNS))
        self._merge(groups[start : start + length] for start in range(0, len(groups), length))

    def limit_boxes(self, follows: Callable[[Group], bool]) -> None:
        if len(self.groups) > COMFORTABLE:
            self._join_followers(follows)
        widest = max(Counter(self.rows.values()).values(), default=0)
        if widest > 2 * _WIDEST_ROW or len(self.groups) > MOST_BOXES:
            self._join_neighbours()
        if len(self.groups) > MOST_BOXES:
            self._join_runs([group for group in self.groups if not group.kind])
        if len(self.groups) > MOST_BOXES:
            self._join_runs(self.groups)

    def limit_links(self) -> int:
        """Keeps each box's nearest source, then the shortest links. Returns how many went."""

        def length(link: tuple[Group, Group]) -> int:
            return abs(self.rows[link[1]] - self.rows[link[0]])

        shortest = sorted(self.links, key=length)
        nearest: dict[Group, Group] = {}
        for source, target in shortest:
            nearest.setdefault(target, source)
        kept = {(source, target) for target, source in nearest.items()}
        crossed = 0
        for link in shortest:
            crossed += length(link)
            if len(kept) >= _MOST_LINKS or crossed > _MOST_ROWS_CROSSED:
                break
            kept.add(link)
        self.links = {link: tensors for link, tensors in self.links.items() if link in kept}
        return len(shortest) - len(kept)
