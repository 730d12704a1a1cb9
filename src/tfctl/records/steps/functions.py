"""Steps that are functions: a user's graph, and work that is done for one record at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from tfctl.findings import TfctlError
from tfctl.graphs.ir.editor import Editor
from tfctl.graphs.ir.index import GraphIndex
from tfctl.notation import compatible, show_shape
from tfctl.records.sources.graph_decoding import add_check, add_exact_cast
from tfctl.records.steps.step import Step, StepGraph
from tfctl.runtime import protos
from tfctl.runtime.builder import Builder, Dims, Function, Shapes, Type, Types
from tfctl.runtime.graph import Graph, Ref, TensorSpec

#: A number of records by which the batch axis is recognised in what a graph gives.
_TELLTALE = 101


def _result_shape(step: Step, graph: StepGraph, given: Sequence[int | None]) -> tuple[int | None, ...]:
    editor = Editor.on_copy(graph.nodes)
    editor.replace(
        Ref.parse(graph.input.name).node, "Placeholder", (), dtype=Type(graph.input.dtype), shape=Dims(given)
    )
    for node in editor.graph_def.node:
        node.attr.pop("_output_shapes", None)
    try:
        shape = Graph(editor.graph_def).shape(graph.output)
    except TfctlError as failure:
        raise step.misfit(f"it cannot take {show_shape(given)}: {failure.findings[0].message}") from None
    if shape is None:
        raise step.misfit("the graph does not tell the shape of its output", "End it with a Reshape or EnsureShape.")
    return tuple(shape)


class Library:
    """The functions of one graph's steps. Their names begin with `prefix`."""

    def __init__(self, prefix: str) -> None:
        self._editor, self._prefix = Editor(GraphIndex(protos.GraphDef())), prefix

    def add_to(self, graph_def: protos.GraphDef) -> None:
        graph_def.library.MergeFrom(self._editor.graph_def.library)

    def _function(self, name: str, dtypes: Sequence[str]) -> tuple[Editor, list[str]]:
        arguments = {f"tfctl_argument_{number}": dtype for number, dtype in enumerate(dtypes)}
        return self._editor.add_function(self._prefix + name, arguments), list(arguments)

    def for_each(
        self, builder: Builder, batches: Sequence[TensorSpec], build: Callable[[Builder, list[str]], TensorSpec]
    ) -> TensorSpec:
        """`build` gets one record of each of the batches. The records are worked on side by side, and stacked."""
        dtypes = [batch.dtype for batch in batches]
        body, arguments = self._function("each_record", dtypes)
        result = build(Builder(editor=body), arguments)
        stacked = builder.op(
            "MapDefun",
            *(batch.name for batch in batches),
            Targuments=Types(dtypes),
            output_types=Types([result.dtype]),
            output_shapes=Shapes([result.shape]),
            f=Function(body.finish_function([Ref.parse(result.name)])),
        )
        return replace(result, name=stacked)

    def _call(self, builder: Builder, graph: StepGraph, tensor: str) -> TensorSpec:
        nodes, own = graph.nodes, self._editor.graph
        for name, function in nodes.functions.items():
            if name not in own.functions:
                own.graph_def.library.function.append(function)
                own.functions[name] = own.graph_def.library.function[-1]
        body, (argument,) = self._function("step", [graph.input.dtype])
        given = Ref.parse(graph.input.name).node
        body.add("Identity", given, [Ref(argument, 0)], T=Type(graph.input.dtype))
        for name in nodes.order:
            if name != given:
                body.insert(nodes.nodes[name], name, nodes.inputs[name]).ClearField("device")
        dtype, call = body.dtype(graph.output), Function(body.finish_function([graph.output]))
        types = {"Tin": Types([graph.input.dtype]), "Tout": Types([dtype])}
        return TensorSpec(builder.op("StatefulPartitionedCall", tensor, f=call, **types), dtype, None)

    def add_graph_step(self, builder: Builder, batch: TensorSpec, step: Step) -> TensorSpec:
        """A graph that does not declare an open batch axis is run on each record."""
        graph, record = step.graph, batch.shape or ()
        assert graph is not None
        wanted = graph.input.shape
        if (batch.dtype == "string") != (graph.input.dtype == "string"):
            raise step.misfit(f"it takes {graph.input.dtype}, and the records are {batch.dtype}")
        batch = TensorSpec(
            add_exact_cast(builder, batch.name, batch.dtype, graph.input.dtype), graph.input.dtype, record
        )
        if wanted and wanted[0] is None and compatible(record, wanted[1:]):
            rows, *shape = _result_shape(step, graph, (_TELLTALE, *record)) or [0]
            if rows not in (None, _TELLTALE):
                raise step.misfit("its output does not have a row for each record")
            result = self._call(builder, graph, batch.name)
            checked = builder.op("EnsureShape", result.name, T=Type(result.dtype), shape=Dims([None, *shape]))
            return TensorSpec(_same_rows(builder, replace(result, name=checked), batch), result.dtype, tuple(shape))
        leading = () if compatible(record, wanted) else (1,)
        if not compatible((*leading, *record), wanted):
            raise step.misfit(f"it takes {show_shape(wanted)}, and a record is {show_shape(record)} by then")
        gives = _result_shape(step, graph, (*leading, *record))

        def on_one(inner: Builder, records: list[str]) -> TensorSpec:
            given = inner.apply("ExpandDims", records[0], inner.constant(0, "int32")) if leading else records[0]
            result = self._call(inner, graph, given)
            if leading and gives[:1] == leading:
                return TensorSpec(first_row(inner, result), result.dtype, gives[1:])
            return replace(result, shape=gives)

        return self.for_each(builder, [batch], on_one)


def first_row(builder: Builder, batch: TensorSpec) -> str:
    return builder.op("Unpack", batch.name, T=Type(batch.dtype), num=1)


def _same_rows(builder: Builder, result: TensorSpec, batch: TensorSpec) -> str:
    """Or the records would lose their labels."""
    before, after = (count_rows(builder, each) for each in (batch, result))
    same = builder.op("Equal", before, after, T=Type("int32"))
    return add_check(builder, result.name, result.dtype, same, "a step did not give a row for each record")


def count_rows(builder: Builder, batch: TensorSpec) -> str:
    shape, zero, int32 = (
        builder.op("Shape", batch.name, T=Type(batch.dtype)),
        builder.constant(0, "int32"),
        Type("int32"),
    )
    return builder.op("GatherV2", shape, zero, zero, Tparams=int32, Tindices=int32, Taxis=int32)
