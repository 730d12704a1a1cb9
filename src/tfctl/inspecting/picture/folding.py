"""Folding steps into groups by name scope, as deep as a person can read."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field

from tfctl.graphs.ir import traits
from tfctl.inspecting.layers import Path
from tfctl.inspecting.picture.elements import BoxKind
from tfctl.inspecting.picture.shown_nodes import ShownNode

#: Blocks are opened while the picture stays within this many boxes.
COMFORTABLE = 100
#: With fewer boxes than this, a single layer is opened too, if that gives no more than `_SMALL`.
_TOO_FEW, _SMALL = 3, 40
_MOST_ROUNDS = 8
_WEIGHTED_OPS = traits.PRODUCTS | traits.ROW_GATHERS


@dataclass(eq=False)
class Group:
    """What becomes one box."""

    name: str
    steps: list[ShownNode]
    #: The open scopes around it, outermost first.
    frames: tuple[Path, ...] = ()
    #: None where its ops decide.
    kind: BoxKind | None = None
    details: list[str] = field(default_factory=list)
    #: Where several groups were joined: how many, and the name of the last.
    joined: int = 1
    last: str = ""


def shared_start(paths: Sequence[Path]) -> Path:
    first, last = min(paths), max(paths)
    differences = (number for number, (a, b) in enumerate(zip(first, last, strict=False)) if a != b)
    return first[: next(differences, len(first))]


def _parts(steps: Sequence[ShownNode], frames: tuple[Path, ...]) -> list[Group]:
    """A group for each name in the innermost scope that holds all these steps."""
    scope = shared_start([step.path[:-1] for step in steps])
    members = defaultdict(list)
    for step in steps:
        members[step.path[len(scope)]].append(step)
    return [Group(name, inside, (*frames, scope)) for name, inside in members.items()]


def _is_block(parts: Sequence[Group], weighted: Container[ShownNode]) -> bool:
    """Whether a scope is made of layers, rather than being one. So a copy that only shares weights stays shut."""
    for _ in range(_MOST_ROUNDS):
        layers = [part for part in parts if any(step in weighted for step in part.steps)]
        if len(layers) != 1 or len(layers[0].steps) == 1:
            # A recurrent cell has two products, and no scope for either.
            return len(layers) > 2 or (len(layers) == 2 and any(len(part.steps) > 1 for part in layers))
        parts = _parts(layers[0].steps, ())
    return False


def _to_open(groups: Sequence[Group], inside: Mapping[Group, list[Group]], weighted: set[ShownNode]) -> set[Group]:
    """All the blocks of a level or none, so that like parts look alike. `inside` is what each would open into."""
    steps = sum(len(group.steps) for group in groups)
    blocks = [group for group, parts in inside.items() if _is_block(parts, weighted)]
    models = [group for group in blocks if 2 * len(weighted.intersection(group.steps)) > len(weighted)]
    # Sets of groups to open, each with the most boxes that this may give. The first that fits is taken.
    options = [(blocks, COMFORTABLE), (models, steps)]
    if len(groups) < _TOO_FEW or not weighted:
        options.append(([group for group in inside if len(group.steps) > max(_SMALL, steps / 2)], steps))
    if len(groups) < _TOO_FEW and len(weighted) < 2:
        options.append((list(inside), _SMALL))
    for chosen, most in options:
        if chosen and len(groups) + sum(len(inside[group]) - 1 for group in chosen) <= most:
            return set(chosen)
    return set()


def fold(steps: Sequence[ShownNode], parameters: Callable[[ShownNode], int]) -> list[Group]:
    """Starts with the outermost scopes, and opens one level in each round."""
    groups = _parts(steps, ()) if steps else []
    weighted = {step for step in steps if step.op in _WEIGHTED_OPS and parameters(step) > 1}
    for _ in range(_MOST_ROUNDS):
        inside = {group: _parts(group.steps, group.frames) for group in groups if len(group.steps) > 1}
        opened = _to_open(groups, inside, weighted)
        if not opened:
            break
        groups = [part for group in groups for part in (inside[group] if group in opened else [group])]
    return groups
