"""What this very model offers when a write to a variable keeps it from being frozen."""

from __future__ import annotations

from collections.abc import Collection

from tfctl.graphs.formats.model import Model, Signature, keys_by_tensor
from tfctl.graphs.ir import traits
from tfctl.notation import flag
from tfctl.runtime import dtypes
from tfctl.runtime.graph import Ref
from tfctl.tasks.convert.request import ConvertRequest


def _training_flags(model: Model, needed: set[str], already_set: Collection[Ref]) -> list[Ref]:
    """The boolean inputs that decide a branch before a write."""
    index = model.index
    writes = [name for name in needed if index.run_by([name], traits.VARIABLE_WRITES)]
    before = index.ancestors(writes)
    branches = [name for name in index.with_op(traits.SWITCHES | traits.BRANCHES) if name in before]
    position = {name: 1 if index.ops[name] in traits.SWITCHES else 0 for name in branches}
    deciding = index.ancestors(ref.node for name in branches for ref in index.data_inputs(name)[position[name] :][:1])
    inputs = [Ref(name, 0) for name in index.with_op({*traits.PLACEHOLDERS, "PlaceholderWithDefault"})]
    booleans = [ref for ref in inputs if dtypes.name(index.type_of(ref)) == "bool"]
    return [ref for ref in booleans if ref.node in deciding and ref not in already_set]


def _only_reads(model: Model, signature: Signature) -> bool:
    outputs = [ref for ref in keys_by_tensor(signature.outputs) if model.index.has(ref)]
    needed = model.index.needed_by(outputs)
    return bool(outputs) and not model.index.run_by(needed, traits.VARIABLE_WRITES | traits.MUTABLE_TABLES)


def cures_for_write(model: Model, request: ConvertRequest, needed: set[str], already_set: Collection[Ref]) -> list[str]:
    cures = []
    if flags := _training_flags(model, needed, already_set):
        settings = " ".join(flag("--set", f"{ref.node}=false") for ref in flags)
        cures.append(f"If it writes only in training, add: {settings}")
    signatures = {} if request.outputs else model.original.signatures
    if reading := [name for name, signature in signatures.items() if _only_reads(model.original, signature)]:
        cures.append(f"Another signature writes nothing: {flag('--signature', reading[0])}")
    kept = "the SavedModel" if model.format == "saved_model" else "the graph with its checkpoint"
    return cures or [f"The model carries state from one run to the next, which a constant cannot. Keep {kept}."]
