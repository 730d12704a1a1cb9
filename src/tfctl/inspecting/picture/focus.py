"""Finding the scope that --scope names."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tfctl.findings import TfctlError, usage
from tfctl.inspecting.layers import Path, path_of
from tfctl.inspecting.picture.selection import Selection
from tfctl.inspecting.picture.shown_nodes import ShownNode
from tfctl.notation import flag, nearest

_MOST_LISTED = 8
#: Scopes that lie deeper than this can be named, but are not suggested.
_DEEPEST_SUGGESTED = 12


def _ending_in(tail: Path, paths: Iterable[Path]) -> list[Path]:
    """The starts of these paths that end in `tail`. Of two in one path, the outer is meant."""
    found: dict[Path, None] = {}
    for path in dict.fromkeys(paths):
        ends = (end for end in range(len(tail), len(path) + 1) if path[end - len(tail) : end] == tail)
        if end := next(ends, 0):
            found[path[:end]] = None
    return [tail] if tail in found else list(found)


def _choices(heading: str, scopes: Sequence[Path]) -> list[str]:
    lines = [heading, *(flag("--scope", "/".join(scope)) for scope in scopes[:_MOST_LISTED])]
    if len(scopes) > _MOST_LISTED:
        lines.append(f"and {len(scopes) - _MOST_LISTED:,} more")
    return lines


def _unknown(typed: str, selection: Selection) -> TfctlError:
    parents = dict.fromkeys(step.path[:-1][:_DEEPEST_SUGGESTED] for step in selection.drawn)
    scopes = list(dict.fromkeys(path[:end] for path in parents for end in range(1, len(path) + 1)))
    by_tail: dict[str, Path] = {}
    for scope in scopes:
        by_tail.setdefault("/".join(scope[-typed.count("/") - 1 :]), scope)
    if close := nearest(typed, by_tail):
        hint = _choices("The nearest are:", [by_tail[tail] for tail in close])
    elif scopes:
        hint = _choices("Its scopes include:", sorted(scopes, key=len))
    else:
        hint = ["The model has no name scopes. Leave out --scope to draw all of it."]
    return usage(f"scope '{typed}' is not in {selection.model.label}", hint, typed, "unknown-name")


def find_scope(typed: str, selection: Selection) -> Path:
    """A whole name wins. Then a tail is looked for in the model, and only then in what surrounds it."""
    tail = path_of(selection.model, typed.strip("/") + "/")[:-1]  # empty for the call that holds the whole model
    everything = selection.steps.all
    if any(step.path[: len(tail)] == tail for step in selection.drawn):
        return tail
    drawn = list(selection.drawn)
    searches: list[list[ShownNode]] = [[step for step in selection.main if step in selection.drawn], drawn, everything]
    candidates = [[step.path[:-1] for step in steps] for steps in searches] + [[step.path for step in everything]]
    for paths in candidates:
        matches = _ending_in(tail, paths)
        if len(matches) == 1:
            return matches[0]
        if matches:
            hint = _choices("Give more of the one that you mean:", matches)
            raise usage(f"scope '{typed}' fits {len(matches):,} scopes", hint, typed, "unknown-name")
    raise _unknown(typed, selection)
