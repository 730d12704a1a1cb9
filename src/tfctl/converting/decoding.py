"""`convert --decode`: an input that takes picture files, with the preprocessing inside the model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from tfctl.converting.as_step import with_graphs
from tfctl.converting.extraction import Result
from tfctl.converting.options import ConvertOptions
from tfctl.execution.feeds.adapting import Adapting, adapt
from tfctl.execution.feeds.field_steps import FieldSteps
from tfctl.execution.feeds.picture_layout import PictureLayout, layout_for
from tfctl.findings import usage
from tfctl.graphs.analysis.shapes import Specs
from tfctl.graphs.formats.model import NO_SIGNATURE, Model
from tfctl.graphs.ir.editor import Editor
from tfctl.graphs.ir.index import GraphIndex
from tfctl.graphs.passes.change import Change
from tfctl.notation import did_you_mean, listing, show_shape
from tfctl.process.context import Context
from tfctl.runtime import dtypes
from tfctl.runtime.builder import Builder, Dims, Type
from tfctl.runtime.graph import Ref, TensorSpec


def _inputs_named(result: Result, name: str, keyed: Mapping[str, TensorSpec]) -> list[Ref]:
    """Each signature may have a placeholder of its own for one key."""
    ends = [*result.inputs, *(end for inputs, _ in result.signatures.values() for end in inputs)]
    tensor = keyed[name].name if name in keyed else name  # a GraphDef keeps no keys
    found = [end.ref for end in ends if end.key == name] or [
        end.ref for end in ends if tensor in (str(end.ref), end.ref.node)
    ]
    if not found:
        known = list(dict.fromkeys(end.key or end.ref.node for end in ends))
        hint = did_you_mean(name, known) or f"Its inputs are {listing(known)}."
        raise usage(f"--decode: the result has no input '{name}'", hint, "--decode", "unknown-name")
    return list(dict.fromkeys(found))


def _decode_before(editor: Editor, target: TensorSpec, how: FieldSteps, request: ConvertOptions) -> None:
    """The placeholder keeps its name, and takes a string for each picture."""
    layout, ref = layout_for(target.shape, PictureLayout(None, None, 3, "HWC")), Ref.parse(target.name)
    if layout is None or target.dtype == "string":
        message = f"--decode: {target.name} takes {target.dtype} {show_shape(target.shape)}, which is not a picture"
        raise usage(message, "", "--decode", "shape-mismatch")
    if request.normalization and not dtypes.is_float(target.dtype):
        raise usage(f"--normalize applies to a float input, and {target.name} is {target.dtype}", "", "--normalize")
    count = [(target.shape or [None])[0]] if layout.axes.startswith("N") else []
    readers = list(dict.fromkeys(editor.index.data_users(ref.node)))
    editor.replace(ref.node, "Placeholder", (), dtype=Type("string"), shape=Dims(count))
    builder = Builder(editor=editor, scope=f"{ref.node}/decode/")
    files = TensorSpec(builder.reshape(ref, [-1]), "string", ())
    pixels, _ = replace(how, target=target).add(builder, editor.graph_def, builder.constant(0, "int64"), files)
    tensor, _ = adapt(builder, pixels, target, 2 if count else 1, Adapting(request.normalization))
    for reader in readers:
        editor.set_inputs(reader, [Ref.parse(tensor) if each == ref else each for each in editor.index.inputs[reader]])


def with_decoding(result: Result, model: Model, request: ConvertOptions, context: Context) -> Result:
    if random := [step.text for step in request.steps if step.is_random]:
        raise usage(
            f"--map {random[0]} is random, and a served model must not be", "Leave it out, or use crop.", "--map"
        )
    how = FieldSteps(steps=with_graphs(request.steps, context), has_files=True)
    editor, specs = Editor.on_copy(result.index), Specs(Model(request.graph, "graphdef", result.index.graph_def))
    keyed = (model.signature(request.signature) or NO_SIGNATURE).inputs
    refs = [ref for name in request.decode for ref in _inputs_named(result, name, keyed)]
    for ref in refs:
        _decode_before(editor, specs[ref], how, request)
    editor.sort()
    changes = [Change("decoded", ref.node, "it takes picture files, and decodes them") for ref in refs]
    return replace(result, index=GraphIndex(editor.graph_def), changes=[*result.changes, *changes])
