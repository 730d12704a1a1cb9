"""Making a graph draw the same random numbers in every session."""

from __future__ import annotations

from tfctl.graphs.ir import traits
from tfctl.graphs.ir.attributes import attribute
from tfctl.graphs.ir.editor import Editor
from tfctl.graphs.passes.change import Change
from tfctl.runtime.graph import Ref


def _seed_dataset(editor: Editor, name: str, seeds: tuple[int, int], override: bool) -> None:
    index = editor.index
    inputs, first = list(index.inputs[name]), traits.RANDOM_DATASETS[index.ops[name]]
    given = [index.constant(ref) for ref in inputs[first : first + 2]]
    if override or all(each is not None and not any(each.int64_val) and not any(each.tensor_content) for each in given):
        inputs[first : first + 2] = [Ref(editor.add_constant("tfctl/seed", each, "int64"), 0) for each in seeds]
        editor.set_inputs(name, inputs)


def seed_random_ops(editor: Editor, *, seed: int, override: bool = False) -> list[Change]:
    """Each op gets numbers of its own. Without `override`, one that its author seeded stays as it is."""
    number = 0
    for scope in editor.scopes():
        for name in scope.index.with_op(traits.SEEDABLE):
            node = scope.index.nodes[name]
            number += 1
            if override or not (attribute(node, "seed").i or attribute(node, "seed2").i):
                scope.update(name, seed=seed, seed2=number)
                if node.op in traits.FRACTIONAL_POOLS:
                    scope.update(name, deterministic=True)
        for name in scope.index.with_op(traits.RANDOM_DATASETS):
            number += 1
            _seed_dataset(scope, name, (seed, number), override)
    return []
