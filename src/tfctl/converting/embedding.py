"""Putting vocabularies and assets into a GraphDef as constants, so that it names no folder and can be moved."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from tfctl.files.inputs import open_input
from tfctl.files.npy import Array
from tfctl.findings import Exit, TfctlError, bad_file, error
from tfctl.graphs.analysis.strings import PickedStrings, Place, places_run_by
from tfctl.graphs.formats.companions import assets, check_takes_in
from tfctl.graphs.formats.model import Model
from tfctl.graphs.ir import io_ops, traits
from tfctl.graphs.ir.attributes import attribute, dtype_attribute
from tfctl.graphs.ir.editor import Editor
from tfctl.graphs.passes.change import Change
from tfctl.notation import listing
from tfctl.runtime import dtypes
from tfctl.runtime.builder import Builder, Type
from tfctl.runtime.capi import TensorFlowError, encode
from tfctl.runtime.graph import CONTROL, Graph, Ref
from tfctl.runtime.session import Session

#: They hand a path on, and do nothing with it.
_CARRIERS = {*traits.PASS_THROUGH, *traits.CALLING, *traits.ASSIGNMENTS, "IdentityN"}


def _cannot_embed(what: str, where: str) -> TfctlError:
    message = f"the result cannot hold {what}, so it would work only beside that file"
    return TfctlError(Exit.NO, error("assets", message, "A SavedModel takes its files along: --to saved-model", where))


def _read_vocabulary(reader: Place, path: str, key: Type, value: Type) -> tuple[Array, Array]:
    """TensorFlow's own op reads it, with the same attributes, so that every line means what it did."""
    builder = Builder()
    table = builder.add("HashTableV2", "table", key_dtype=key, value_dtype=value)
    fill = builder.add(
        "InitializeTableFromTextFileV2", "fill", [table, builder.constant(encode(path), "string", name="path")]
    )
    for name, given in reader.node.attr.items():
        if not name.startswith("_"):
            builder.graph_def.node[-1].attr[name].CopyFrom(given)
    export = builder.add("LookupTableExportV2", "export", [table, "^" + fill], Tkeys=key, Tvalues=value)
    try:
        with Session(Graph(builder.graph_def)) as session:
            keys, values = session.run([f"{export}:0", f"{export}:1"])
    except TensorFlowError as problem:
        raise bad_file("corrupt", f"the vocabulary {path} cannot be read: {problem.summary}", "", path) from None
    order = np.argsort(keys)  # a hash table's order differs from run to run
    return keys[order], values[order]


class _Embedding:
    def __init__(self, editor: Editor, sources: Sequence[Model], trust: bool) -> None:
        self._editor, self._sources, self._trust = editor, sources, trust
        self.owners = {path: model for model in sources for path in assets(model).values()}
        self._strings = PickedStrings(editor.graph, editor.graph.nodes)

    def _paths(self, reader: Place, position: int) -> list[str | None]:
        return self._strings.values(reader.inputs()[position], None)

    def _take_in(self, path: str) -> None:
        check_takes_in(self.owners.get(path, self._sources[-1]), path, trust=self._trust)

    def _waits(self, reader: Place) -> list[Ref]:
        """For a constant in a reader's place, which must be in the same TF1 loop or branch."""
        if not reader.scope.with_op(traits.DATAFLOW_CONTROL):
            return []
        return [Ref(each.ref.node, CONTROL) for each in reader.inputs()[-1:] if each.op]

    def reads_asset(self, reader: Place) -> bool:
        return not self.owners.keys().isdisjoint(self._paths(reader, 1))

    def vocabulary(self, reader: Place) -> Iterator[Change]:
        paths = self._paths(reader, 1)
        tables = [each for each in self._strings.origins(reader.inputs()[0]) if each.op in traits.TABLES]
        if len(paths) != 1 or paths[0] is None or not tables:
            raise _cannot_embed(f"the vocabulary of {reader.label}, which is chosen at run time", reader.label)
        path, (key, value) = (
            paths[0],
            (Type(dtype_attribute(tables[0].node, each)) for each in ("key_dtype", "value_dtype")),
        )
        self._take_in(path)
        open_input(path).close()
        keys, values = _read_vocabulary(reader, path, key, value)
        editor, name, waits = self._editor.of(reader.scope), reader.ref.node, self._waits(reader)
        inputs = [
            reader.inputs()[0].ref,
            Ref(editor.add_constant(f"{name}/keys", keys, key.name, waits), 0),
            Ref(editor.add_constant(f"{name}/values", values, value.name, waits), 0),
            *reader.scope.control_inputs(name),
        ]
        op = "InitializeTableV2" if reader.op.endswith("V2") else "InitializeTable"
        editor.replace(name, op, inputs, Tkey=key, Tval=value)
        yield Change("embedded", reader.label, f"the vocabulary {os.path.basename(path)} became constants")

    def whole_file(self, reader: Place) -> Iterator[Change]:
        path, *others = self._paths(reader, 0)
        if path is None or others or path not in self.owners:
            return
        self._take_in(path)
        editor, name = self._editor.of(reader.scope), reader.ref.node
        editor.set_inputs(name, [*self._waits(reader), *reader.scope.control_inputs(name)])
        with open_input(path) as file:
            editor.replace_with_constant(name, file.read(), "string")
        yield Change("embedded", reader.label, f"the asset {os.path.basename(path)} became a constant")

    def refuse_other_uses(self, outputs: Sequence[Ref]) -> None:
        graph, string = self._editor.graph, dtypes.code("string")
        uses = [(str(ref), Place(graph, ref)) for ref in outputs if graph.type_of(ref) == string]
        for scope in graph.scopes:
            for name, op in scope.ops.items():
                if op not in _CARRIERS and op not in graph.functions:
                    refs = (ref for ref in scope.data_inputs(name) if scope.type_of(ref) == string)
                    uses += [(f"{scope.label(name)} ({op})", Place(scope, ref)) for ref in refs]
        for user, place in uses:
            if paths := [os.path.basename(each) for each in self._strings.values(place, 1) if each in self.owners]:
                raise _cannot_embed(f"the asset {listing(paths)}, whose path {user} needs", user)


def _forget_paths(editor: Editor, paths: Collection[str]) -> None:
    """What still holds one is unused. TF2 also makes a table's shared name of its file's path."""
    encoded = set(map(encode, paths))
    for here in editor.scopes():
        for name in here.index.with_op({"Const"}):
            strings = attribute(here.index.nodes[name], "value").tensor.string_val
            if len(strings) == 1 and strings[0] in encoded:
                strings[0] = os.path.basename(strings[0])
        for name in here.index.with_op(traits.STATIC_TABLES):
            if b"/" in (shared := attribute(here.index.nodes[name], "shared_name").s):
                here.update(name, shared_name=f"table_{hashlib.sha256(shared).hexdigest()[:16]}")


def embed_files(
    editor: Editor, *, sources: Sequence[Model], outputs: Sequence[Ref], is_frozen: bool, has_assets: bool, trust: bool
) -> list[Change]:
    """A frozen graph also gets the vocabularies that are not assets. `sources` are the models that it came from.

    With `has_assets` the result is a SavedModel, whose assets stay files.
    """
    graph, embedding, changes = editor.graph, _Embedding(editor, sources, trust), list[Change]()
    inner = graph.consumers.keys() - {ref.node for ref in outputs}
    for reader in places_run_by(graph, graph.nodes, io_ops.VOCABULARY_READERS):
        is_asset = embedding.reads_asset(reader)
        if (is_asset and not has_assets) or (is_frozen and not is_asset):
            changes += embedding.vocabulary(reader)
    if embedding.owners and not has_assets:
        for reader in places_run_by(graph, graph.nodes, {"ReadFile"}):
            changes += embedding.whole_file(reader)
        embedding.refuse_other_uses(outputs)
    if changes or embedding.owners:
        _forget_paths(editor, () if has_assets else embedding.owners)
        while idle := inner.intersection(graph.with_op({"Const", "Identity"})) - graph.consumers.keys():
            editor.remove(idle)
    return changes
