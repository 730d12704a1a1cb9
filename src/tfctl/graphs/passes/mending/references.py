"""Mending ops that need a variable and get a plain value, as a careless freeze leaves them."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from tfctl.graphs.ir import traits
from tfctl.graphs.ir.attributes import dtype_attribute
from tfctl.graphs.ir.editor import Editor
from tfctl.graphs.ir.index import Scope
from tfctl.graphs.passes.change import Change
from tfctl.graphs.passes.variable_readers import rewrite_readers
from tfctl.runtime import dtypes, registry
from tfctl.runtime.builder import Attr, Type
from tfctl.runtime.graph import CONTROL, Ref

#: What each assignment computes.
_ARITHMETIC = {"AssignAdd": "Add", "AssignSub": "Sub"}
_KINDS = ("Add", "Max", "Min", "Sub", "Update")
_BY_COORDINATES = {f"ScatterNd{kind}": f"TensorScatter{kind}" for kind in _KINDS}
_BY_ROWS = {f"Scatter{kind}": f"TensorScatter{kind}" for kind in _KINDS}
#: No TensorScatter op does these.
_BY_FACTORS = {"ScatterMul": "Mul", "ScatterDiv": "Div"}
SCATTERS = {*_BY_COORDINATES, *_BY_ROWS, *_BY_FACTORS}
#: What each assignment computes.
_RESOURCE_ARITHMETIC = {"AssignAddVariableOp": "Add", "AssignSubVariableOp": "Sub"}
#: The writes that can be mended, and how many inputs each has.
_WRITES = dict.fromkeys([*_RESOURCE_ARITHMETIC, "AssignVariableOp"], 2) | {f"Resource{op}": 3 for op in SCATTERS}


def scatter_into_copy(editor: Editor, name: str) -> None:
    """It may be a ResourceScatter op too."""
    index = editor.index
    node, waits = index.nodes[name], index.control_inputs(name)
    value, indices, updates = index.data_inputs(name)
    kind = node.op.removeprefix("Resource")
    dtype = Type(dtype_attribute(node, "T" if "T" in node.attr else "dtype"))
    index_type = Type(dtype_attribute(node, "Tindices"))
    if kind in _BY_COORDINATES:
        editor.replace(name, _BY_COORDINATES[kind], index.inputs[name], T=dtype, Tindices=index_type)
        return

    def add(op: str, inputs: list[Ref], **attrs: Attr) -> Ref:
        return Ref(editor.add(op, f"{name}/{op}", inputs, node.device, **attrs), 0)

    def constant(label: str, number: int | list[int]) -> Ref:
        # Inside a TF1 loop a constant has to hang on something, or it would be outside the loop's frame.
        after = [] if index.function else [Ref(indices.node, CONTROL)]
        return Ref(editor.add_constant(f"{name}/{label}", number, "int32", after, node.device), 0)

    zero, int32 = constant("zero", 0), Type("int32")
    # A Scatter op also takes one scalar for all its rows, and the ops that replace it do not.
    rows = add("GatherV2", [value, indices, zero], Tparams=dtype, Tindices=index_type, Taxis=int32)
    updates = add("BroadcastTo", [updates, add("Shape", [rows], T=dtype)], T=dtype)
    if kind in _BY_ROWS:
        # The indices may have any rank, even 0, and a TensorScatter op wants a list.
        coordinates = add("Reshape", [indices, constant("column", [-1, 1])], T=index_type)
        listed = add("GatherNd", [value, coordinates], Tparams=dtype, Tindices=index_type)
        updates = add("Reshape", [updates, add("Shape", [listed], T=dtype)], T=dtype)
        editor.replace(name, _BY_ROWS[kind], [value, coordinates, updates, *waits], T=dtype, Tindices=index_type)
        return
    length = add("GatherV2", [add("Shape", [value], T=dtype), zero, zero], Tparams=int32, Tindices=int32, Taxis=int32)
    factors = add("UnsortedSegmentProd", [updates, indices, length], T=dtype, Tindices=index_type)
    editor.replace(name, _BY_FACTORS[kind], [value, factors, *waits], T=dtype)


def _takes_reference(op: str) -> bool:
    definition = registry.op_def(op)
    return definition is not None and any(argument.is_ref for argument in definition.input_arg)


def _lacks_reference(index: Scope, name: str) -> bool:
    given = map(index.type_of, index.data_inputs(name))
    pairs = zip(given, index.input_types(name) or (), strict=False)
    return any(dtypes.is_ref(wanted) and got > 0 and not dtypes.is_ref(got) for got, wanted in pairs)


def _take_plain_value(editor: Editor, name: str) -> None:
    """Make a node work on a plain value, if there is a way."""
    index = editor.index
    op, inputs, dtype = index.ops[name], index.inputs[name], Type(dtype_attribute(index.nodes[name], "T"))
    if op in traits.WITHOUT_REFERENCE:
        editor.update(name, traits.WITHOUT_REFERENCE[op])
    elif op in _ARITHMETIC:
        editor.replace(name, _ARITHMETIC[op], inputs, T=dtype)
    elif op == "Assign":
        editor.replace(name, "Identity", inputs[1:], T=dtype)
    elif op in SCATTERS and len(index.data_inputs(name)) == 3:
        scatter_into_copy(editor, name)
    elif op == "IsVariableInitialized":
        editor.replace_with_constant(name, True, "bool")
    elif op == "CountUpTo" or op in traits.REFERENCE_STEPS:  # its output is the variable
        editor.replace(name, "Identity", inputs[:1] + index.control_inputs(name), T=dtype)


def mend_references(editor: Editor) -> list[Change]:
    """A mended node gives a plain value too, so the repair spreads down the graph."""
    index, changes = editor.index, []
    suspects = {op for op in index.by_op if _takes_reference(op)}
    for name in index.order:
        op = index.ops[name]
        if op not in suspects or not _lacks_reference(index, name):
            continue
        _take_plain_value(editor, name)
        if index.ops[name] == op:
            continue
        text, wrote = f"{op} became {index.ops[name]}", op in traits.VARIABLE_WRITES
        if wrote:
            text += ", and no longer updates anything"
        changes.append(Change("ref-mismatch", name, text, changes_behaviour=wrote))
    return changes


def _compute_instead(editor: Editor, name: str) -> None:
    """The write gets an output: the value that it would have left."""
    index = editor.index
    op, inputs, dtype = index.ops[name], index.inputs[name], Type(dtype_attribute(index.nodes[name]))
    if op in _RESOURCE_ARITHMETIC:
        editor.replace(name, _RESOURCE_ARITHMETIC[op], inputs, T=dtype)
    elif op == "AssignVariableOp":
        editor.replace(name, "Identity", inputs[1:], T=dtype)
    else:
        scatter_into_copy(editor, name)


def _mend_writes(editor: Editor, writes: Sequence[str], reads: Collection[str]) -> Iterator[Change]:
    """A write to a resource hands nothing on. So what waits for one, and takes the same handle, now takes its value."""
    index = editor.index
    handles = {name: index.inputs[name][0] for name in (*writes, *reads) if index.data_inputs(name)}
    for write in writes:  # in the order in which they run, so that the last one wins
        for name in handles.keys() & index.dependents([write]) - {write}:
            if handles[name] == handles[write]:
                editor.set_inputs(name, [Ref(write, 0), *index.inputs[name][1:]])
        op = index.ops[write]
        _compute_instead(editor, write)
        text = f"{op} became {index.ops[write]}, and no longer updates anything"
        yield Change("dtype-mismatch", write, text, changes_behaviour=True)


def mend_resource_reads(editor: Editor) -> list[Change]:
    index, constants = editor.index, {}
    for name in index.with_op({"Const"}):
        wanted = (index.input_type(edge.node, edge.position) for edge in index.consumers.get(name, ()))
        if dtypes.code("resource") in wanted:
            constants[name] = dtype_attribute(index.nodes[name])
    outcome = rewrite_readers(editor, constants)
    changes = [
        Change("dtype-mismatch", name, f"{op} became {index.ops[name]}, to take a constant")
        for name, op in outcome.rewritten.items()
    ]
    stuck = [name for name in index.order if name in outcome.stuck] if outcome.stuck else []
    writes = [name for name in stuck if _WRITES.get(index.ops[name]) == len(index.data_inputs(name))]
    return [*changes, *_mend_writes(editor, writes, outcome.rewritten)]
