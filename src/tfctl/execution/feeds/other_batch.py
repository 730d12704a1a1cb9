"""The import that makes a model take another batch size."""

from __future__ import annotations

import re
from collections.abc import Mapping

from tfctl.execution.resolving import Resolved
from tfctl.graphs.formats.companions import own_prefix
from tfctl.graphs.ir import traits
from tfctl.notation import Namer, flag, listing, show_shape
from tfctl.runtime.graph import Ref, TensorSpec


def rebatching_hint(resolved: Resolved, given: Mapping[Ref, TensorSpec]) -> list[str]:
    """`given` has the inputs whose values differ in the first axis only, as they would have to be."""
    model, index = resolved.model, resolved.model.original.index
    if not resolved.tensors or any(ref.node not in index.nodes for ref in given):
        return []
    needed = model.index.needed_by([ref for ref, _ in resolved.tensors], resolved.feeds)
    has_state = bool(model.index.run_by(needed, traits.VARIABLES | traits.TABLES) or own_prefix(model.path))
    namer, names = Namer(index.nodes), []
    words = [flag("tfctl import", model.path)]
    for ref, spec in given.items():
        names.append(namer.claim("new_" + re.sub(r"\W", "_", ref.node, flags=re.ASCII)))
        words.append(flag("--placeholder", f"{names[-1]}:{spec.dtype}:{show_shape(spec.shape)}"))
        words.append(flag("--input-map", f"{ref}={names[-1]}"))
    init = resolved.init
    if has_state:
        words += [*(flag("--return-tensor", ref) for ref, _ in resolved.tensors), "--freeze"]
        if resolved.checkpoint:
            words.append(flag("--checkpoint", resolved.checkpoint))
        # What sets variables is frozen in. The rest, such as what fills a queue, is kept and run again.
        setting = [name for name in init if model.index.run_by(model.index.ancestors([name]), traits.VARIABLE_WRITES)]
        init = [name for name in init if name not in setting]
        words += [*(flag("--init", name) for name in setting), *(flag("--return-node", name) for name in init)]
    command = " ".join([*words, "-o rebatched.pb"])
    again = " with " + " ".join(flag("--init", name) for name in init) if init else ""
    then = f"Then run rebatched.pb{again}, and feed {listing(names, len(names))}."
    return [f"To change the batch size: {command}", then]
