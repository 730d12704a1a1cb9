"""The edges that no node lists: from a caller's inputs to a function's arguments, and from its results back.

A caller is a call, a branch or a loop. Where a damaged graph lacks a tensor, that tensor is left out.
"""

from __future__ import annotations

from tfctl.graphs.ir import traits
from tfctl.graphs.ir.attributes import attribute, function_values
from tfctl.graphs.ir.index import GraphIndex, Scope
from tfctl.runtime import protos
from tfctl.runtime.graph import Ref

ScopedRef = tuple[Scope, Ref]


def _at(scope: Scope, refs: list[Ref], position: int) -> list[ScopedRef]:
    return [(scope, ref) for ref in refs[position : position + 1]]


def bodies_of(graph: GraphIndex, scope: Scope, caller: str) -> list[Scope]:
    """The functions whose results are a node's outputs. A loop's condition is not among them."""
    node = scope.nodes[caller]
    functions, _ = graph.callees(node)
    if node.op in traits.LOOPS:
        functions = [name for name in functions if name == attribute(node, "body").func.name]
    return [graph.body(name) for name in functions]


def returned_as(graph: GraphIndex, scope: Scope, caller: str, output: int) -> list[ScopedRef]:
    """The result that each of a node's bodies gives for one of its outputs."""
    return [result for body in bodies_of(graph, scope, caller) for result in _at(body, body.results(), output)]


def passed_at(graph: GraphIndex, scope: Scope, caller: str, position: int) -> list[ScopedRef]:
    """What a node gives its functions as one argument: its input, and in a loop the result of the round before.

    Empty for a node that names a function without being a caller, such as a dataset.
    """
    functions, first = graph.callees(scope.nodes[caller])
    if not functions:
        return []
    passed = _at(scope, scope.data_inputs(caller), first + position)
    if scope.ops[caller] in traits.LOOPS:
        passed += returned_as(graph, scope, caller, position)
    return passed


def always_passed_as(graph: GraphIndex, body: Scope, argument: str) -> list[ScopedRef]:
    """For each caller, the input that an argument is a copy of. Empty unless that is certain for every caller."""
    position, inputs = body.argument_positions[argument], []
    for scope, caller in graph.calls_of(body):
        passed = passed_at(graph, scope, caller, position)
        if not passed or scope.ops[caller] in traits.LOOPS:
            return []
        inputs += passed
    return inputs


def is_substitute(graph: GraphIndex, body: Scope) -> bool:
    """Whether TensorFlow may run a function for a node that does not name it, so that its callers are not all known."""
    return body.function is not None and any(
        body.function.signature.name in each for each in graph.substitutes.values()
    )


def attribute_values(graph: GraphIndex, scope: Scope, name: str, key: str) -> list[protos.AttrValue | None]:
    """A node's attribute. In a function, each caller may fill in its own. None stands for one that cannot be told."""
    values: list[protos.AttrValue | None] = []
    pending, seen = [(scope, attribute(scope.nodes[name], key))], set[tuple[Scope, str]]()
    for body, value in pending:  # the list grows as it is read
        wanted = value.placeholder
        if not wanted:
            values.append(value)
        elif body.function is None or is_substitute(graph, body) or not graph.calls_of(body):
            values.append(None)
        elif (body, wanted) not in seen:
            seen.add((body, wanted))
            signature = body.function.signature
            default = next((each.default_value for each in signature.attr if each.name == wanted), value)
            for outer, caller in graph.calls_of(body):
                node = outer.nodes[caller]
                given = [each.attr for each in function_values(node.attr.values()) if each.name == signature.name]
                for attributes in [node.attr] if node.op == signature.name else given:
                    if wanted in attributes or not default.placeholder:
                        pending.append((outer, attributes.get(wanted, default)))
                    else:
                        values.append(None)
    return values
