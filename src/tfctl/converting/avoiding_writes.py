"""What this very model offers when a write to a variable keeps it from being frozen."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from tfctl.findings import Finding, TfctlError
from tfctl.graphs.analysis.shapes import Specs
from tfctl.graphs.formats.model import Model, Signature, keys_by_tensor
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.editor import Editor
from tfctl.graphs.passes.pruning.drop_unread_writes import drop_unread_writes
from tfctl.graphs.passes.set_values import Setting, set_values
from tfctl.notation import flag, listing
from tfctl.runtime import dtypes
from tfctl.runtime.graph import Ref

#: Each one that is tried costs a copy of the graph.
_MOST_FLAGS = 8


@dataclass(frozen=True)
class Wanted:
    """What a command wants of a model."""

    model: Model
    outputs: Sequence[Ref]
    #: The tensors that are cut, set or mapped.
    given: Collection[Ref] = ()
    #: The values that are still to be set in the model.
    settings: Mapping[Ref, Setting] = field(default_factory=dict)
    #: The names on the command line, which another signature must have too.
    typed: Collection[str] = ()


def _writes_left(use: Wanted, flags: Mapping[Ref, bool]) -> float:
    """How many writes would stand in the way with these inputs set."""
    index = use.model.index
    outputs = [ref for ref in use.outputs if index.has(ref)]
    editor = Editor.on_copy(index, index.needed_by(outputs) | {ref.node for ref in (*flags, *use.settings)})
    settings = {ref: Setting(value=np.array(value), dtype="bool") for ref, value in flags.items()}
    try:
        set_values(editor, settings={**use.settings, **settings}, kept=outputs)
    except TfctlError:  # an output is in a branch that they remove
        return float("inf")
    drop_unread_writes(editor, outputs=outputs)
    return len(editor.graph.run_by(editor.graph.needed_by(outputs, use.given), traits.VARIABLE_WRITES))


def _deciding_inputs(use: Wanted) -> dict[Ref, str]:
    """The inputs that could choose a branch, with their dtypes."""
    index = use.model.index
    needed = index.needed_by([ref for ref in use.outputs if index.has(ref)], use.given)
    if not index.run_by(needed, traits.SWITCHES | traits.BRANCHES):
        return {}
    inputs = [Ref(name, 0) for name in index.with_op(traits.INPUTS)]
    free = [ref for ref in inputs if ref.node in needed and ref not in use.given]
    return {ref: dtypes.name(index.type_of(ref)) for ref in free}


def _modes(use: Wanted) -> list[str]:
    """Scalar strings and integers, whose values cannot be guessed."""
    specs = Specs(use.model)
    inputs = _deciding_inputs(use).items()
    return [ref.node for ref, dtype in inputs if dtype in ("string", "int32", "int64") and specs[ref].shape == ()]


def _training_flags(use: Wanted, writes: float) -> dict[Ref, bool]:
    """The fewest boolean inputs, and their values, that avoid the most writes. They are found by trying them."""
    booleans = [ref for ref, dtype in _deciding_inputs(use).items() if dtype == "bool"]
    off = dict.fromkeys(booleans[:_MOST_FLAGS], False)
    trials = [(_writes_left(use, flags), flags) for flags in (off, *(off | {ref: True} for ref in off))]
    fewest, flags = min(trials, key=lambda trial: trial[0])
    if fewest >= writes:
        return {}
    for ref in off:
        others = {other: value for other, value in flags.items() if other != ref}
        if _writes_left(use, others) == fewest:
            flags = others
    return flags


def _would_do(use: Wanted, signature: Signature) -> bool:
    """Whether it writes nothing, and the command's names are its keys."""
    model = use.model.original
    outputs = [ref for ref in keys_by_tensor(signature.outputs) if model.index.has(ref)]
    keys = signature.inputs.keys() | signature.outputs.keys()
    if not outputs or not keys >= {name.removesuffix(":0") for name in use.typed}:
        return False
    needed = model.index.needed_by(outputs)
    return not model.index.run_by(needed, traits.VARIABLE_WRITES | traits.MUTABLE_TABLES)


def _advice(uses: Sequence[Wanted]) -> Iterator[str]:
    writing = [(use, writes) for use in uses if (writes := _writes_left(use, {}))]
    settings, signatures, advice = [], [], []
    for use, writes in writing:
        flags = _training_flags(use, writes)
        if not flags and (modes := _modes(use)):
            advice.append(f"If the write depends on {listing(modes, 3)}, fix that value with {use.model.flag('set')}.")
        for ref, value in flags.items():
            settings.append(flag(use.model.flag("set"), f"{ref.node}={str(value).lower()}"))
        reading = [name for name, signature in use.model.original.signatures.items() if _would_do(use, signature)]
        signatures += [flag(use.model.flag("signature"), name) for name in reading[:1]]
    if settings:
        yield f"If it writes only in training, add: {' '.join(settings)}"
    if signatures:
        yield f"Another signature writes nothing: {' '.join(signatures)}"
    yield from advice
    if writing and not (settings or signatures or advice):
        kept = "the SavedModel" if writing[0][0].model.format == "saved_model" else "the graph with its checkpoint"
        yield f"The model carries state from one run to the next, which a constant cannot. Keep {kept}."


def with_advice_on_writes(findings: Sequence[Finding], uses: Sequence[Wanted]) -> list[Finding]:
    advice_lines = list(_advice(uses)) if any(finding.code == "variable-write" for finding in findings) else []
    return [
        each.with_hint([*each.hint_lines, *advice_lines]) if each.code == "variable-write" else each
        for each in findings
    ]
