"""Which tensor of a TF2 checkpoint each variable gets, where the checkpoint may come from other code than the graph.

A key is a path of attributes. It changes when the model is wrapped, as in `tf.train.Checkpoint(model=...)`, and one
such as `variables/0` fits any model. A name lasts, but it can repeat, and Keras numbers a layer anew each time that it
is built. So a key counts where the names agree, then a name does, and last a key alone, if it is no
mere position.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from tfctl.checkpoints.index import Checkpoint, Entry
from tfctl.checkpoints.object_graph import short_key
from tfctl.findings import Exit, Finding, TfctlError, error, note
from tfctl.notation import Shape, compatible, count, listing

_DEFAULT_NAME = "Variable"
_BY_POSITION = "If both models have the same layers in the same order, add: --by-position"
_POSITION = re.compile(r"(^|[-/])[0-9]+/")


@dataclass(frozen=True)
class Variable:
    node: str
    name: str
    #: Its key in the graph's own checkpoint, if that is a TF2 one.
    key: str
    dtype: str
    shape: Shape
    #: The shape-and-slice string, if it is one part of the variable of that name.
    piece: str

    def fits(self, entry: Entry) -> bool:
        return self.dtype == entry.dtype and compatible(self.shape, entry.shape)


@dataclass
class Matches:
    #: By node. A variable that the checkpoint lacks is left out.
    entries: dict[str, Entry] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)


def _unnumbered(name: str) -> str:
    return re.sub(r"_[0-9]+(?=/|$)", "", name)


def _wrapping(variables: Sequence[Variable], required: set[str], checkpoint: Checkpoint) -> str | None:
    """What comes before the model's own keys in this checkpoint, such as `model/`. None if that is not clear."""
    names = {each.key: each.name for each in variables if each.key}
    if all(each.key in checkpoint.tensors for each in variables if each.node in required):
        return ""
    votes = Counter[str]()
    for key, entry in checkpoint.tensors.items():
        for start in (0, *(slash.end() for slash in re.finditer("/", key))):
            if entry.variable and key[start:] in names:
                votes[key[:start]] += 2 if entry.variable == names[key[start:]] else 1
    best = votes.most_common(2)
    return best[0][0] if len(best) == 1 or (best and best[0][1] > best[1][1]) else None


class _Matcher:
    def __init__(self, variables: Sequence[Variable], required: set[str], checkpoint: Checkpoint) -> None:
        self._checkpoint, self._required = checkpoint, required
        self._wrapping = _wrapping(variables, required, checkpoint)
        self._namesakes: dict[str, list[Variable]] = {}
        for each in variables:
            namesakes = self._namesakes.setdefault(each.name, [])
            if not (each.piece and namesakes):
                namesakes.append(each)

    def at_key(self, variable: Variable) -> Entry | None:
        if self._wrapping is None or not variable.key:
            return None
        return self._checkpoint.tensors.get(self._wrapping + variable.key)

    def name_at_key(self, variable: Variable) -> str:
        entry = self.at_key(variable)
        return entry.variable if entry and entry.variable else ""

    def agreed(self, variable: Variable) -> Entry | None:
        """The tensor at its key, unless that has another name. Beside a key such as `encoder/kernel`, Keras's numbers
        in a name say nothing: they follow the order in which the layers were made.
        """
        entry = self.at_key(variable)
        if self.is_renumbered(variable) and not _POSITION.search(variable.key):
            return entry
        has_no_say = not self._wrapping and not (self.name_at_key(variable) and variable.name)
        return entry if has_no_say or self.name_at_key(variable) == variable.name else None

    def candidates(self, variable: Variable) -> list[Entry]:
        """A TF1 checkpoint's keys are names."""
        plain = self._checkpoint.tensors.get(variable.name)
        return self._checkpoint.by_variable.get(variable.name) or ([plain] if plain else [])

    def by_name(self, variable: Variable) -> Entry | None:
        """Variables that were given one name may still differ in shape. For unnamed ones that would be a guess."""
        entries, namesakes = self.candidates(variable), self._namesakes[variable.name]
        if len(entries) == len(namesakes) == 1:
            return entries[0]
        entries = [entry for entry in entries if variable.fits(entry)]
        if len(entries) == 1 and variable.name != _DEFAULT_NAME and sum(v.fits(entries[0]) for v in namesakes) == 1:
            return entries[0]
        return None

    def is_crossed(self, variable: Variable) -> bool:
        """Whether its name is under another key, or its key holds another of the graph's variables."""
        return bool(self.candidates(variable)) or self.name_at_key(variable) in self._namesakes

    def is_renumbered(self, variable: Variable) -> bool:
        return bool(name := self.name_at_key(variable)) and _unnumbered(name) == _unnumbered(variable.name)

    def is_renamed(self, variable: Variable) -> bool:
        """Whether its key may hold it under a new name. A mere position must at least hold a kernel for a kernel."""
        if self._wrapping or not (name := self.name_at_key(variable)) or self.is_crossed(variable):
            return False
        theirs, ours = (_unnumbered(each).rpartition("/")[2] for each in (name, variable.name))
        return theirs == ours or not _POSITION.search(variable.key)

    def _holdings(self, variables: Sequence[Variable]) -> str:
        pairs = ((each, self.name_at_key(each)) for each in variables)
        return listing((f"{short_key(each.key)} is '{name}' there and '{each.name}' here" for each, name in pairs), 3)

    def keys_were_used(self, variables: Sequence[Variable]) -> Finding:
        prefix = self._checkpoint.prefix
        message = f"{prefix} has other names for {count(len(variables), 'variable')}: {self._holdings(variables)}"
        return note("other-checkpoint", message, "They were matched by key.", prefix)

    def refuse_positions(self, variables: Sequence[Variable]) -> None:
        """A key such as variables/0 fits any model, so there the names must agree but for Keras's numbering."""
        placed = [each for each in variables if _POSITION.search(each.key)]
        if doubtful := [each for each in placed if self.is_crossed(each) or not self.is_renumbered(each)]:
            message = (
                f"only their position would match {self._checkpoint.prefix}'s variables: {self._holdings(doubtful)}"
            )
            raise TfctlError(Exit.BAD_FILE, error("other-checkpoint", message, _BY_POSITION, self._checkpoint.prefix))

    def names_were_used(self, variables: Sequence[Variable]) -> Finding:
        prefix = self._checkpoint.prefix
        message = f"{prefix} has other keys for {count(len(variables), 'variable')}: {self._holdings(variables)}"
        return note("other-checkpoint", message, "They were matched by name.", prefix)

    def refuse_unclear(self, variables: Sequence[Variable]) -> None:
        prefix, faults = self._checkpoint.prefix, []
        for name, each in {each.name: each for each in variables if self.candidates(each)}.items():
            keys = listing((short_key(entry.name) for entry in self.candidates(each)), 10)
            ours = listing((short_key(other.key) or other.node for other in self._namesakes[name]), 10)
            message = f"the name '{name}' is ambiguous: it is {ours} in the graph, and {keys} in {prefix}"
            hint = "Give each variable a name of its own, or save a checkpoint of this model alone."
            faults.append(error("not-found", message, hint, name))
        if others := [each for each in variables if not self.candidates(each) and self.name_at_key(each)]:
            names = listing((each.name for each in others), 200)
            message = f"{prefix} has other variables in the place of {names}"
            faults.append(error("not-found", message, [f"{self._holdings(others)}.", _BY_POSITION], prefix))
        if faults:
            raise TfctlError(Exit.BAD_FILE, *faults)


def match(variables: Sequence[Variable], required: set[str], checkpoint: Checkpoint, by_position: bool) -> Matches:
    """`required` are the nodes that need a value. The others are weighed too, so that every fetch gets one answer."""
    matcher = _Matcher(variables, required, checkpoint)
    matches = Matches({each.node: entry for each in variables if (entry := matcher.agreed(each))})
    rest = [each for each in variables if each.node not in matches.entries]
    named = {each.node: entry for each in rest if (entry := matcher.by_name(each))}
    keyed = [each for each in rest if matcher.at_key(each)]
    needed = [each for each in rest if each.node in required]
    names_fall_short = any(each.node not in named for each in keyed)
    keys_would_do = all(map(matcher.at_key, needed)) and all(
        by_position or matcher.is_renumbered(each) or matcher.is_renamed(each) for each in keyed
    )
    if names_fall_short and keys_would_do:
        if not by_position:
            matcher.refuse_positions(needed)
        matches.entries |= {each.node: entry for each in keyed if (entry := matcher.at_key(each))}
        if needed:
            matches.findings.append(matcher.keys_were_used(needed))
        return matches
    matcher.refuse_unclear([each for each in needed if each.node not in named])
    matches.entries |= named
    if moved := [each for each in needed if each.node in named and matcher.at_key(each)]:
        matches.findings.append(matcher.names_were_used(moved))
    return matches
