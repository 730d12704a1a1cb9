"""Rewriting what reads a variable, once the variable has become a constant. Freezing and mending both need it.

A function that takes the variable is copied with that argument retyped, so calls, loops and branches keep their form.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from tfctl.graphs.analysis.calls import require_fit
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.attributes import attribute, dtype_attribute, passed_functions
from tfctl.graphs.ir.editor import Editor
from tfctl.graphs.ir.index import Scope
from tfctl.runtime import constants, dtypes, protos
from tfctl.runtime.builder import Type
from tfctl.runtime.graph import CONTROL, Ref

#: The positions, among some inputs or outputs, at which a value now stands for a variable, and its dtype.
Values = dict[int, str]

_STALE_NODE_ATTRS = ("_output_shapes", "_read_only_resource_inputs", "_handle_dtypes", "_handle_shapes", "_class")


@dataclass
class Outcome:
    #: The top-level nodes that changed, and the op that each had.
    rewritten: dict[str, str] = field(default_factory=dict)
    #: The label and op of each node that needs a real variable.
    stuck: dict[str, str] = field(default_factory=dict)


def _forget_types(node: protos.NodeDef) -> None:
    node.ClearField("experimental_type")
    for key in _STALE_NODE_ATTRS:
        node.attr.pop(key, None)


def _retype_argument(argument: protos.OpDef.ArgDef, dtype: str) -> None:
    argument.type = dtypes.code(dtype)
    argument.ClearField("handle_data")
    argument.ClearField("experimental_full_type")


def _retype_list(node: protos.NodeDef, key: str, values: Values) -> None:
    for position, dtype in values.items():
        node.attr[key].list.type[position] = dtypes.code(dtype)


def _wanting_variable(scope: Scope, name: str, folded: Mapping[Ref, str]) -> Values:
    """An input that takes a reference variable's plain value needs no change."""
    given = {position: folded[ref] for position, ref in enumerate(scope.inputs[name]) if ref in folded}
    if not given or (wanted := scope.input_types(name)) is None:
        return {}

    def wants_variable(position: int) -> bool:
        return position >= len(wanted) or dtypes.is_ref(wanted[position]) or dtypes.name(wanted[position]) == "resource"

    return {position: dtype for position, dtype in given.items() if wants_variable(position)}


def _rewrite_gather(editor: Editor, name: str, dtype: str) -> None:
    index = editor.index
    node, data = index.nodes[name], index.data_inputs(name)
    batch_dims, indices = attribute(node, "batch_dims").i, Type(dtype_attribute(node, "Tindices"))
    # Inside a TF1 loop a constant has to hang on something, or it would be outside the loop's frame.
    after = [] if index.function else [Ref(data[1].node, CONTROL)]
    axis = editor.add_constant(name + "/axis", batch_dims, "int32", after, node.device)
    inputs = [*data, Ref(axis, 0), *index.control_inputs(name)]
    types = {"Tparams": Type(dtype), "Tindices": indices, "Taxis": Type("int32")}
    editor.replace(name, "GatherV2", inputs, batch_dims=batch_dims, **types)


def _rewrite_read(editor: Editor, name: str, dtype: str) -> bool:
    """Returns whether the op is one that only reads."""
    index = editor.index
    node, inputs = index.nodes[name], index.inputs[name]
    if node.op == "ReadVariableOp":
        editor.replace(name, "Identity", inputs, T=Type(dtype))
    elif node.op == "ResourceGather":
        _rewrite_gather(editor, name, dtype)
    elif node.op == "ResourceGatherNd":
        editor.replace(name, "GatherNd", inputs, Tparams=Type(dtype), Tindices=Type(dtype_attribute(node, "Tindices")))
    elif node.op == "VariableShape":
        editor.replace(name, "Shape", inputs, T=Type(dtype), out_type=Type(dtype_attribute(node, "out_type")))
    elif node.op in traits.INITIALIZED_TESTS:
        editor.replace_with_constant(name, True, "bool")
    elif node.op == "DisableCopyOnRead":
        editor.replace(name, "NoOp", index.control_inputs(name))
    else:
        return False
    return True


class _Rewriter:
    def __init__(self) -> None:
        self.outcome = Outcome()
        #: By function and arguments: the copy's name, and its results that are values.
        self._copies: dict[tuple[str, tuple[tuple[int, str], ...]], tuple[str, Values]] = {}

    def rewrite(self, editor: Editor, folded: dict[Ref, str], function: str = "") -> None:
        """`folded` gains every tensor that hands one of its variables on."""
        scope = editor.index
        for name in scope.order:
            if not (inputs := _wanting_variable(scope, name, folded)):
                continue
            op, outputs = scope.ops[name], self._rewrite_node(editor, name, inputs)
            if outputs is None:
                self.outcome.stuck[f"{name}@{function}" if function else name] = op
                continue
            _forget_types(scope.nodes[name])
            folded.update((Ref(name, number), dtype) for number, dtype in outputs.items())
            if not function:
                self.outcome.rewritten[name] = op

    def _rewrite_node(self, editor: Editor, name: str, inputs: Values) -> Values | None:
        """Which of the node's outputs are values in turn; None if it cannot take one."""
        node, dtype = editor.index.nodes[name], next(iter(inputs.values()))
        op = traits.WITHOUT_REFERENCE.get(node.op, node.op)
        if op in traits.PASS_THROUGH:
            editor.update(name, op, T=Type(dtype))
            return dict.fromkeys(range(traits.PASS_THROUGH[op]), dtype)
        if op == "IdentityN":
            _retype_list(node, "T", inputs)
            editor.update(name)
            return inputs
        require_fit(editor.graph, editor.index, name)
        if op in editor.graph.functions:
            copy, outputs = self._copy(editor, op, inputs)
            editor.update(name, copy)
            return outputs
        if op in traits.CALLING:
            return self._rewrite_call(editor, name, inputs)
        if list(inputs) == [0] and _rewrite_read(editor, name, dtype):
            return {}
        return None

    def _rewrite_call(self, editor: Editor, name: str, inputs: Values) -> Values | None:
        node = editor.index.nodes[name]
        calling, called = traits.CALLING[node.op], passed_functions(node)
        if not all(function.name in editor.graph.functions for function in called):
            return None
        arguments = {position - calling.first_argument: dtype for position, dtype in inputs.items()}
        outputs: Values = {}
        for function in called:
            function.name, results = self._copy(editor, function.name, arguments)
            outputs |= results
        _retype_list(node, calling.argument_types, arguments)
        _retype_list(node, calling.result_types, outputs)
        for position, shape in enumerate(attribute(node, "output_shapes").list.shape):
            if position in outputs:  # it was the handle's
                shape.Clear()
                constants.write_shape(shape, None)
        editor.update(name)
        return outputs

    def _pair(self, editor: Editor, name: str, copy: str, arguments: Values) -> None:
        """Give a function's copy the copies of its twins."""
        functions = editor.graph.functions
        old, new = functions[name].attr, functions[copy].attr
        if "api_implements" not in old:
            return
        new["api_implements"].s = old["api_implements"].s + b"_frozen_" + "_".join(map(str, sorted(arguments))).encode()
        if "api_preferred_device" in old:
            new["api_preferred_device"].CopyFrom(old["api_preferred_device"])
        types = [each.type for each in functions[name].signature.input_arg]
        for twin, function in list(functions.items()):
            is_twin = function.attr.get("api_implements") == old["api_implements"]
            if is_twin and [each.type for each in function.signature.input_arg] == types:
                self._copy(editor, twin, arguments)

    def _copy(self, editor: Editor, name: str, arguments: Values) -> tuple[str, Values]:
        """A copy of a function that takes values at these positions, and the results that are then values too."""
        key = name, tuple(sorted(arguments.items()))
        if key in self._copies:
            return self._copies[key]
        new_name = editor.copy_function(name, "_frozen")
        self._copies[key] = new_name, {}  # for a function that calls itself
        body, copy = editor.body(new_name), editor.graph.functions[new_name]
        folded = {Ref(copy.signature.input_arg[position].name, 0): dtype for position, dtype in arguments.items()}
        self.rewrite(body, folded, name)
        results = {position: folded[ref] for position, ref in enumerate(body.index.results()) if ref in folded}
        for position, dtype in arguments.items():
            _retype_argument(copy.signature.input_arg[position], dtype)
            copy.arg_attr.pop(position, None)
            copy.resource_arg_unique_id.pop(position, None)
        for position, dtype in results.items():
            _retype_argument(copy.signature.output_arg[position], dtype)
        copy.attr.pop("_input_shapes", None)
        self._copies[key] = new_name, results
        self._pair(editor, name, new_name, arguments)
        return new_name, results


def rewrite_readers(editor: Editor, dtypes_by_node: Mapping[str, str]) -> Outcome:
    """The named nodes are, or are about to be, constants of these dtypes."""
    rewriter = _Rewriter()
    rewriter.rewrite(editor, {Ref(name, 0): dtype for name, dtype in dtypes_by_node.items()})
    return rewriter.outcome
