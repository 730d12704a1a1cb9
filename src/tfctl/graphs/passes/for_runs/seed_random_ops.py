"""Making a graph draw the same random numbers in every session."""

from __future__ import annotations

from tfctl.graphs.ir import traits
from tfctl.graphs.ir.attributes import attribute, passed_functions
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


def _copy_for_each_caller(editor: Editor) -> None:
    """Two calls of one function with a seeded op would draw the same numbers."""
    graph, used = editor.graph, set[str]()
    drawing = {name for name, body in graph.bodies.items() if body.with_op(traits.SEEDABLE)}
    drawing |= {
        name for name, body in graph.bodies.items() if drawing & {*graph.functions_reached_from(body.nodes.values())}
    }

    def claim(name: str) -> str:
        own = editor.copy_function(name, "_seeded") if name in used else name
        drawing.add(own)
        used.add(own)
        return own

    def visit(scope: Editor, callers: frozenset[str]) -> None:
        for node in list(scope.index.nodes.values()):
            if node.op in drawing and node.op not in callers:
                name = node.op
                scope.update(node.name, claim(name))
                visit(editor.body(node.op), callers | {name})
            for function in passed_functions(node):
                if (name := function.name) in drawing and name not in callers:
                    function.name = claim(name)
                    visit(editor.body(function.name), callers | {name})

    visit(editor, frozenset())
    graph.forget_calls()


def seed_random_ops(editor: Editor, *, seed: int, override: bool = False) -> list[Change]:
    """Each op gets numbers of its own. Without `override`, one that its author seeded stays as it is."""
    if not override:  # that is for two models, whose ops must keep their places to get the same numbers
        _copy_for_each_caller(editor)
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
