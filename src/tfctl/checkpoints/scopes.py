"""Finding the renames that would give a checkpoint the names that a graph asks for."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from tfctl.checkpoints.index import Checkpoint, Entry
from tfctl.checkpoints.renaming import Renames, renamed
from tfctl.notation import Shape, compatible

#: With more scopes to change than this, it is another model.
_MOST_SCOPES = 4
#: An old prefix and a new one.
_Rule = tuple[str, str]


@dataclass(frozen=True)
class Wanted:
    """A tensor that the checkpoint lacks."""

    name: str
    dtype: str | None = None
    shape: Shape = None

    def fits(self, entry: Entry | None) -> bool:
        return entry is not None and self.dtype in (None, entry.dtype) and compatible(self.shape, entry.shape)


def _differing_scopes(old: str, new: str) -> _Rule:
    """What is left of two names without the parts that they both end in."""
    olds, news = old.split("/"), new.split("/")
    while olds and news and olds[-1] == news[-1]:
        del olds[-1], news[-1]
    return "".join(part + "/" for part in olds), "".join(part + "/" for part in news)


def _supplied(rule: _Rule, missing: Collection[Wanted], spare: Mapping[str, Entry]) -> dict[Wanted, str]:
    """The tensors that a rule supplies, and their present names."""
    old, new = rule
    sources = {each: old + each.name.removeprefix(new) for each in missing if each.name.startswith(new)}
    return {each: source for each, source in sources.items() if each.fits(spare.get(source))}


def _best_rules(missing: list[Wanted], spare: Mapping[str, Entry]) -> list[_Rule]:
    """Of the rules that supply the first tensor, those that supply the most others."""
    first = missing[0]
    ending = "/" + first.name.rpartition("/")[2]
    namesakes = [name for name, entry in spare.items() if ("/" + name).endswith(ending) and first.fits(entry)]
    rules = [_differing_scopes(name, first.name) for name in namesakes]
    scores = {rule: len(_supplied(rule, missing, spare)) for rule in rules}
    best = max(scores.values(), default=0)
    return [rule for rule, score in scores.items() if score == best > 0]


def _sparing(renames: Renames, found: Collection[str], sources: Collection[str]) -> Renames:
    """With a rule that changes nothing for each scope that is right as it is, such as `global_step`."""
    result = dict(renames)
    for name in found:
        scopes = [*(name[: slash.end()] for slash in re.finditer("/", name)), name]
        for scope in scopes:
            if renamed(name, result) != name and not any(source.startswith(scope) for source in sources):
                result[scope] = scope
    return result


def likely_renames(checkpoint: Checkpoint, wanted: Collection[Wanted], used: Collection[str]) -> Iterator[Renames]:
    """Each way to supply all that is `wanted`. The keys in `used` are needed as they are. The caller must try it."""
    found = [entry.variable or key for key, entry in checkpoint.tensors.items() if key in used]
    spare = {entry.variable or key: entry for key, entry in checkpoint.tensors.items() if key not in used}
    spare |= {key: entry for key, entry in checkpoint.tensors.items() if key not in used}
    missing, renames, sources = list(wanted), dict[str, str](), list[str]()
    for _ in range(_MOST_SCOPES):
        rules = _best_rules(missing, spare)
        if not rules:
            return
        supplied = _supplied(rules[0], missing, spare)
        if len(supplied) == len(missing):
            for old, new in rules:
                last = _supplied((old, new), missing, spare).values()
                yield _sparing(renames | {old: new}, found, [*sources, *last])
            return
        if len(rules) > 1:  # to pair several scopes that look alike would be a guess
            return
        renames.update(rules)
        sources += supplied.values()
        missing = [each for each in missing if each not in supplied]
        spare = {name: entry for name, entry in spare.items() if name not in sources}
