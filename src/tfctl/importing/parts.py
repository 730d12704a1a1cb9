"""The two files of an import, as they lie in the joined graph."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from tfctl.converting.parts import Part, inlined_nodes
from tfctl.graphs.formats.model import Model
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.editor import Editor
from tfctl.graphs.passes.avoid_clashes import rename_functions, rename_shared
from tfctl.graphs.passes.pruning.inlined_calls import drop_idle_waits, drop_unused_results
from tfctl.importing.options import ImportOptions
from tfctl.runtime import protos
from tfctl.runtime.graph import Ref


def _restore_node(node: protos.NodeDef, source: protos.NodeDef) -> None:
    """An attribute that both have keeps the importer's value, since a prefix changes some, such as colocation."""
    for key in set(node.attr) - set(source.attr):  # this release's defaults, which an older one refuses
        del node.attr[key]
    if "_output_shapes" in source.attr:  # the importer uses these up
        node.attr["_output_shapes"].CopyFrom(source.attr["_output_shapes"])
    if not source.HasField("experimental_type"):
        node.ClearField("experimental_type")
    if sorted(map(Ref.parse, node.input)) == sorted(map(Ref.parse, source.input)):
        node.input[:] = source.input


def restore_nodes(graph_def: protos.GraphDef, sources: Mapping[str, protos.NodeDef]) -> None:
    """Undoes what TensorFlow's importer does to nodes unasked, so that the saved graph still loads where its parts
    did.

    `sources` has each node as it came, under its name in the result, and in the order wanted.
    """
    for node in graph_def.node:
        _restore_node(node, sources[node.name])
    order = {name: position for position, name in enumerate(sources)}
    graph_def.node.sort(key=lambda node: order[node.name])


def restore_producer(graph_def: protos.GraphDef, parts: Sequence[protos.GraphDef]) -> None:
    """That of the older file, as in TensorFlow. The nodes that tfctl added have no say."""
    graph_def.versions.producer = min(part.versions.producer for part in parts)
    if not any(part.HasField("versions") for part in parts):
        graph_def.ClearField("versions")


def prune_joined_calls(
    editor: Editor, parts: Sequence[Part], outputs: Sequence[Ref], fed: Collection[Ref] = ()
) -> None:
    """Have `outputs` need only what they really do of inlined calls. The rest no longer imports, so this comes last."""
    if inlined := inlined_nodes(parts):
        calls = {new for part in parts for old, new in part.new_names.items() if part.model.is_glue(old)}
        drop_idle_waits(editor, outputs=outputs, fed=fed, is_inlined=inlined.__contains__)
        drop_unused_results(editor, outputs=outputs, fed=fed, is_call=calls.__contains__)


def set_apart(model: Model, base: Model, request: ImportOptions) -> Model:
    """The model as it can join `base`. Unless it is frozen, a shared_name in common may be meant, as for a queue."""
    both_loop = all(side.index.with_op(traits.BACK_EDGES) for side in (model, base))
    if not (request.freezes or both_loop or (model.index.functions and base.index.functions)):
        return model
    editor = Editor.on_copy(model.index)
    if request.freezes:
        rename_shared(editor, other=base.index, attribute="shared_name")
    rename_shared(editor, other=base.index, attribute="frame_name")  # two TF1 loops of one name cannot run
    rename_functions(editor, other=base.index)
    return replace(model, graph_def=editor.graph_def, data=None)
