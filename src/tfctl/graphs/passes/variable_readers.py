"""Rewriting what reads a variable, once the variable has become a constant.

Nothing is inlined. A function that takes a variable is cloned with that argument retyped, so tensor names stay.
"""

from __future__ import annotations

import re
from collections.abc import Mapping

from tfctl.graphs.ir.index import GraphIndex, Scope, attribute
from tfctl.graphs.passes.cut import set_inputs
from tfctl.runtime import constants, dtypes, protos
from tfctl.runtime.builder import Type, become, become_constant
from tfctl.runtime.graph import CONTROL, Ref

#: Ops that hand a variable on, and how many of their outputs are that variable.
PASS_THROUGH = {"Identity": 1, "Enter": 1, "Exit": 1, "NextIteration": 1, "Merge": 1, "Switch": 2, "StopGradient": 1}
#: Ops that call functions: the inputs before the arguments, and the attributes with the argument and result types.
_CALLS = {
    "PartitionedCall": (0, "Tin", "Tout"),
    "StatefulPartitionedCall": (0, "Tin", "Tout"),
    "If": (1, "Tin", "Tout"),
    "Case": (1, "Tin", "Tout"),
    "While": (0, "T", "T"),
}
_STALE_NODE_ATTRS = ("_output_shapes", "_read_only_resource_inputs", "_handle_dtypes", "_handle_shapes", "_class")
# A clone no longer has the signature of the functions that these attributes pair it with.
_STALE_FUNCTION_ATTRS = (
    "_input_shapes",
    "api_implements",
    "api_preferred_device",
    "forward_function_name",
    "backward_function_name",
)


def _forget_types(node: protos.NodeDef) -> None:
    node.ClearField("experimental_type")
    for key in _STALE_NODE_ATTRS:
        if key in node.attr:
            del node.attr[key]


def _retype_argument(argument: protos.OpDef.ArgDef, dtype: str) -> None:
    argument.type = dtypes.code(dtype)
    argument.ClearField("handle_data")
    argument.ClearField("experimental_full_type")


class Folder:
    """`fold` rewrites the graph in place. `stuck` then lists (label, op) of each node that needs a real variable."""

    def __init__(self, index: GraphIndex) -> None:
        self._index = index
        self._clones: dict[tuple[str, tuple[tuple[int, str], ...]], tuple[str, dict[int, str]]] = {}
        self._taken = set(index.functions)
        self.stuck: list[tuple[str, str]] = []
        self.rewritten: list[str] = []

    def fold(self, constants_by_name: Mapping[str, str]) -> None:
        """The named nodes are, or are about to be, constants of these dtypes."""
        self._fold_scope(self._index, {Ref(name, 0): dtype for name, dtype in constants_by_name.items()}, "")

    def _fold_scope(self, scope: Scope, folded: dict[Ref, str], function_name: str) -> None:
        renamed: dict[str, str] = {}
        for name in scope.order:
            inputs = {position: folded[ref] for position, ref in enumerate(scope.inputs[name]) if ref in folded}
            if not inputs:
                continue
            wanted = scope.input_types(name) or []
            # An op that takes a reference variable's plain value needs no change.
            inputs = {
                p: dtype
                for p, dtype in inputs.items()
                if p >= len(wanted) or dtypes.is_ref(wanted[p]) or dtypes.name(wanted[p]) == "resource"
            }
            if not inputs or scope.definition(scope.ops[name]) is None:
                continue
            outputs = self._fold_node(scope, scope.nodes[name], inputs, renamed)
            if outputs is None:
                self.stuck.append((f"{name}@{function_name}" if function_name else name, scope.ops[name]))
            else:
                _forget_types(scope.nodes[name])
                folded.update((Ref(name, number), dtype) for number, dtype in outputs.items())
                self.rewritten += [] if scope.function else [name]
        if scope.function and renamed:  # a body names an output by the op's own word for it
            for node in scope.function.node_def:
                set_inputs(node, [renamed.get(text, text) for text in node.input])
            for key, text in list(scope.function.ret.items()):
                scope.function.ret[key] = renamed.get(text, text)

    def _fold_node(
        self, scope: Scope, node: protos.NodeDef, inputs: dict[int, str], renamed: dict[str, str]
    ) -> dict[int, str] | None:
        """Which of the node's outputs are folded variables in turn; None if it cannot take a constant."""
        op, dtype = node.op, next(iter(inputs.values()))
        if (plain := op.removeprefix("Ref")) in PASS_THROUGH:
            node.op, node.attr["T"].type = plain, dtypes.code(dtype)
            return dict.fromkeys(range(PASS_THROUGH[plain]), dtype)
        if op == "IdentityN":
            for position, each in inputs.items():
                node.attr["T"].list.type[position] = dtypes.code(each)
            return inputs
        if op in self._index.functions:
            node.op, outputs = self._clone(op, inputs)
            return outputs
        if op.removeprefix("Stateless") in _CALLS:
            return self._fold_call(node, inputs)
        return {} if list(inputs) == [0] and self._fold_read(scope, node, dtype, renamed) else None

    def _fold_read(self, scope: Scope, node: protos.NodeDef, dtype: str, renamed: dict[str, str]) -> bool:
        op, values = node.op, Type(dtype)
        data = [text for text in node.input if not text.startswith("^")]
        controls = [text for text in node.input if text.startswith("^")]
        indices = Type(dtypes.name(attribute(node, "Tindices").type))
        if op == "ReadVariableOp":
            become(node, "Identity", data + controls, T=values)
            renamed[f"{node.name}:value:0"] = f"{node.name}:output:0"
        elif op == "ResourceGather":
            batch_dims, axis = attribute(node, "batch_dims").i, node.name + "/axis"
            while axis in scope.nodes:
                axis += "_"
            added = (scope.function.node_def if scope.function else self._index.graph_def.node).add(
                name=axis, device=node.device
            )
            # Inside a TF1 loop a constant has to hang on something, or it would be outside the loop's frame.
            become_constant(
                added, batch_dims, "int32", [] if scope.function else [str(Ref(Ref.parse(data[1]).node, CONTROL))]
            )
            axis += ":output:0" if scope.function else ""
            become(
                node,
                "GatherV2",
                [*data, axis, *controls],
                Tparams=values,
                Tindices=indices,
                Taxis=Type("int32"),
                batch_dims=batch_dims,
            )
        elif op == "ResourceGatherNd":
            become(node, "GatherNd", data + controls, Tparams=values, Tindices=indices)
        elif op == "VariableShape":
            become(
                node, "Shape", data + controls, T=values, out_type=Type(dtypes.name(attribute(node, "out_type").type))
            )
        elif op in ("VarIsInitializedOp", "IsVariableInitialized"):
            become_constant(node, True, "bool", controls)
            renamed[f"{node.name}:is_initialized:0"] = f"{node.name}:output:0"
        elif op == "DisableCopyOnRead":
            become(node, "NoOp", controls)
        else:
            return False
        return True

    def _fold_call(self, node: protos.NodeDef, inputs: dict[int, str]) -> dict[int, str] | None:
        offset, argument_types, result_types = _CALLS[node.op.removeprefix("Stateless")]
        arguments = {position - offset: dtype for position, dtype in inputs.items()}
        called = [
            f
            for key, value in node.attr.items()
            for f in ([value.func] if value.HasField("func") else value.list.func)
            if not key.startswith("_")
        ]
        if not all(function.name in self._index.functions for function in called):
            return None
        outputs: dict[int, str] = {}
        for function in called:
            function.name, results = self._clone(function.name, arguments)
            outputs |= results
        for key, changed in ((argument_types, arguments), (result_types, outputs)):
            for position, dtype in changed.items():
                node.attr[key].list.type[position] = dtypes.code(dtype)
        shapes = attribute(node, "output_shapes").list.shape
        for position in (position for position in outputs if position < len(shapes)):
            shapes[position].Clear()  # it was the handle's
            constants.write_shape(shapes[position], None)
        return outputs

    def _clone(self, name: str, arguments: dict[int, str]) -> tuple[str, dict[int, str]]:
        """A copy of a function that takes values at these positions, and the results that are then values too."""
        key = name, tuple(sorted(arguments.items()))
        if key in self._clones:
            return self._clones[key]
        new_name = re.sub(r"\W", "_", name) + "_frozen"
        while new_name in self._taken:
            new_name += "_"
        self._taken.add(new_name)
        self._clones[key] = new_name, {}  # for a function that calls itself
        clone = self._index.graph_def.library.function.add()
        clone.CopyFrom(self._index.functions[name])
        clone.signature.name = new_name
        body = Scope(list(clone.node_def), self._index.functions, clone)
        returned = [body.resolve(clone.ret.get(result.name, "")) for result in clone.signature.output_arg]
        folded = {Ref(clone.signature.input_arg[position].name, 0): dtype for position, dtype in arguments.items()}
        self._fold_scope(body, folded, name)
        for position, dtype in arguments.items():
            _retype_argument(clone.signature.input_arg[position], dtype)
            for table in (clone.arg_attr, clone.resource_arg_unique_id):
                if position in table:
                    del table[position]
        for stale in _STALE_FUNCTION_ATTRS:
            if stale in clone.attr:
                del clone.attr[stale]
        results = {position: folded[ref] for position, ref in enumerate(returned) if ref in folded}
        for position, dtype in results.items():
            _retype_argument(clone.signature.output_arg[position], dtype)
        self._clones[key] = new_name, results
        return new_name, results
