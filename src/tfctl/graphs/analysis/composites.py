"""The ragged and sparse inputs of a signature. Each is fed as several dense tensors that must agree."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from tfctl.graphs.analysis.calls import callee, calls_in
from tfctl.graphs.formats.model import Model
from tfctl.graphs.ir.index import Scope
from tfctl.notation import Shape
from tfctl.runtime import constants, dtypes, protos
from tfctl.runtime.graph import Ref


@dataclass(frozen=True)
class Composite:
    is_sparse: bool
    #: Sparse: indices, values and dense shape. Ragged: values, then row splits from the outermost on.
    parts: tuple[str, ...]
    #: Of the whole, as if it were dense.
    shape: Shape


def _part_count(spec: protos.TypeSpecProto) -> int:
    state = spec.type_state.tuple_value.values
    if spec.type_spec_class == spec.SPARSE_TENSOR_SPEC:
        return 3
    if spec.type_spec_class == spec.RAGGED_TENSOR_SPEC and len(state) > 2:
        return 1 + max(state[2].int64_value, 0)  # the state is shape, dtype, ragged rank and the splits' dtype
    return max(spec.num_flat_components, 1)


def _described(spec: protos.TypeSpecProto, parts: Sequence[str]) -> Iterator[Composite]:
    state = spec.type_state.tuple_value.values
    is_known = spec.type_spec_class in (spec.SPARSE_TENSOR_SPEC, spec.RAGGED_TENSOR_SPEC)
    if is_known and state and len(parts) == _part_count(spec) > 1:
        shape = constants.read_shape(state[0].tensor_shape_value)
        yield Composite(is_sparse=spec.type_spec_class == spec.SPARSE_TENSOR_SPEC, parts=tuple(parts), shape=shape)


def _declared(info: protos.TensorInfo) -> Iterator[Composite]:
    """As a TF1 signature declares them."""
    if info.HasField("coo_sparse"):
        sparse = info.coo_sparse
        names = sparse.indices_tensor_name, sparse.values_tensor_name, sparse.dense_shape_tensor_name
        shape = constants.read_shape(info.tensor_shape) if info.HasField("tensor_shape") else None
        yield Composite(is_sparse=True, parts=tuple(str(Ref.parse(name)) for name in names), shape=shape)
    elif info.HasField("composite_tensor"):
        parts = [str(Ref.parse(part.name)) for part in info.composite_tensor.components]
        yield from _described(info.composite_tensor.type_spec, parts)


def _leaves(value: protos.StructuredValue) -> Iterator[protos.TypeSpecProto | None]:
    """In the order of a function's arguments. None is a dense tensor, and a Python value takes no argument."""
    children: Sequence[protos.StructuredValue] = []
    match value.WhichOneof("kind"):
        case "tensor_spec_value" | "bounded_tensor_spec_value":
            yield None
        case "type_spec_value":
            yield value.type_spec_value
        case "tuple_value":
            children = value.tuple_value.values
        case "list_value":
            children = value.list_value.values
        case "named_tuple_value":
            children = [pair.value for pair in value.named_tuple_value.values]
        case "dict_value":
            children = [value.dict_value.fields[key] for key in sorted(value.dict_value.fields)]
    for child in children:
        yield from _leaves(child)


def _groups(traced_for: protos.StructuredValue) -> Iterator[tuple[protos.TypeSpecProto, slice]]:
    """Each argument of a Python function that is not dense, and the positions of its parts."""
    start = 0
    for spec in _leaves(traced_for):
        end = start + (1 if spec is None else _part_count(spec))
        if spec is not None:
            yield spec, slice(start, end)
        start = end


def _arguments(function: protos.FunctionDef, end: int) -> object:
    shapes = function.attr["_input_shapes"].list.shape if "_input_shapes" in function.attr else []
    return [(argument.name, argument.type) for argument in function.signature.input_arg[:end]], list(shapes[:end])


class _Traces:
    """What the object graph says that functions were traced for."""

    def __init__(self, model: Model, meta: protos.MetaGraphDef) -> None:
        self._functions, self._recorded = model.index.functions, meta.object_graph_def.concrete_functions
        self._groups = {
            name: groups
            for name in sorted(self._functions.keys() & set(self._recorded))
            if (groups := list(_groups(self._recorded[name].canonicalized_input_signature)))
        }

    def groups(self, function: str) -> list[tuple[protos.TypeSpecProto, slice]]:
        """Saving may trace a function a second time, and record only that twin of the one that is called."""
        if function in self._recorded:
            return self._groups.get(function, [])
        for twin, groups in self._groups.items():
            end = groups[-1][1].stop
            if _arguments(self._functions[twin], end) == _arguments(self._functions[function], end):
                return groups
        return []


def _traced(model: Model, traces: _Traces, calls: Sequence[str]) -> Iterator[Composite]:
    """A TF2 signature has dense keys only. The function that it calls remembers what it was traced for."""
    graph = model.index
    #: A scope, the calls to look at in it, and the graph's tensor behind each of its arguments.
    pending: list[tuple[Scope, Sequence[str], Mapping[str, str]]] = [(graph, calls, {})]
    seen = set()
    for scope, names, sources in pending:  # the list grows as it is read
        for name in names:
            function = callee(graph, scope.nodes[name])
            if function is None or function in seen:
                continue
            seen.add(function)
            passed = [sources.get(ref.node, "") if scope.function else str(ref) for ref in scope.data_inputs(name)]
            for spec, positions in traces.groups(function):
                yield from _described(spec, passed[positions])
            body = graph.body(function)
            pending.append((body, calls_in(graph, body), dict(zip(body.arguments, passed, strict=False))))


def _is_sound(model: Model, composite: Composite) -> bool:
    refs = list(map(Ref.parse, composite.parts))
    positions = refs[::2] if composite.is_sparse else refs[1:]
    are_whole = all(dtypes.name(model.index.type_of(ref)) in ("int32", "int64") for ref in positions)
    return are_whole and len(set(refs)) == len(refs) and all(map(model.index.has, refs))


def composite_inputs(model: Model, signature: str) -> list[Composite]:
    if model.meta is None:
        return []
    inputs = model.meta.signature_def[signature].inputs
    found = [composite for key in sorted(inputs) for composite in _declared(inputs[key])]
    outputs = {Ref.parse(spec.name).node for spec in model.signatures[signature].outputs.values()}
    found += _traced(model, _Traces(model, model.meta), sorted(outputs & model.index.nodes.keys()))
    return [composite for composite in found if _is_sound(model, composite)]
