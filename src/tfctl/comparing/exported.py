"""A graph with functions, seen without what its exporter made up: counters, paths and savers.

These change from one export of a model to the next, and none of them changes what the model computes.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property

from tfctl.graphs.analysis.calls import callee, calls_in
from tfctl.graphs.analysis.differences import View
from tfctl.graphs.formats.companions import asset_names
from tfctl.graphs.formats.model import Model
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.attributes import COLOCATED, colocated_with, functions_in, text_attribute
from tfctl.graphs.ir.index import GraphIndex, Scope
from tfctl.runtime import protos

_SAVERS = ("__inference__traced_save", "__inference__traced_restore")
_INITIALIZER_SCOPE = re.compile(r"\b(key_value_init)\d+")
#: A counter; or a random number or a vocabulary's path. Loading a model and saving it again adds to either.
_GENERATED_TABLE_NAME = re.compile(r"(table_)?\d+(_load_.*)?|hash_table_.*", re.DOTALL)
_GRADIENT = "_gradient_op_type"
#: What a call says of its arguments. Once it is inlined, the nodes that take them say it.
_ABOUT_ARGUMENTS = ("Tin", "_read_only_resource_inputs")


def stem(function: str) -> str:
    return re.sub(r"(_\d{1,18}){1,4}$", "", function)


def saver_functions(graph: GraphIndex) -> set[str]:
    return {name for name in graph.functions if stem(name) in _SAVERS}


def saver_nodes(graph: GraphIndex) -> set[str]:
    """The calls that save and restore a TF2 model, and what only they need, such as the record of its objects."""
    savers = saver_functions(graph)
    calls = [name for name in calls_in(graph, graph) if callee(graph, graph.nodes[name]) in savers]
    needed = graph.ancestors(calls).difference(graph.with_op(traits.VARIABLES | traits.TABLES))
    return needed - graph.ancestors(name for name in graph.nodes if name not in needed)


def _named_functions(attributes: Mapping[str, protos.AttrValue]) -> Iterator[tuple[str, protos.NameAttrList]]:
    for key in sorted(attributes):
        for number, function in enumerate(functions_in(attributes[key])):
            place = f"{key} {number}" if attributes[key].HasField("list") else key
            yield place, function
            yield from ((f"{place}.{inner}", each) for inner, each in _named_functions(function.attr))


def _without_counters(labels: Mapping[str, str], scope: Scope) -> dict[str, str]:
    result, taken = dict(labels), set(scope.nodes)
    for name in sorted(filter(_INITIALIZER_SCOPE.search, scope.nodes)):
        label = _INITIALIZER_SCOPE.sub(r"\1#", labels.get(name, name))
        while label in taken:
            label += "#"
        result[name] = label
        taken.add(label)
    return result


class ExportView(View):
    """A scope of `model`. Which function a node calls does not count here; `callees` lets the two be compared."""

    def __init__(self, model: Model, scope: Scope, labels: Mapping[str, str], hidden: Collection[str] = ()) -> None:
        super().__init__(scope, _without_counters(labels, scope), hidden)
        self._model, self._file = model, model.original.index

    @cached_property
    def _assets(self) -> dict[str, str]:
        return {} if self.scope.function else asset_names(self._model)

    @cached_property
    def _gradients(self) -> dict[str, str]:
        registered = self._file.graph_def.library.registered_gradients
        return {each.registered_op_type: each.gradient_func for each in registered}

    @cached_property
    def _table_owners(self) -> dict[str, str]:
        """Tables with one shared name are one table. That is all that a generated name means."""
        owners: dict[str, str] = {}
        for scope in (self._file, self.scope):
            for name in sorted(scope.with_op(traits.TABLES)):
                owners.setdefault(text_attribute(scope.nodes[name], "shared_name"), name)
        return {shared: owner for shared, owner in owners.items() if _GENERATED_TABLE_NAME.fullmatch(shared)}

    def callees(self, name: str) -> dict[str, str]:
        """The functions that a node names, by where it names them."""
        node = self.scope.nodes[name]
        found = {"op": node.op, **{place: function.name for place, function in _named_functions(node.attr)}}
        if _GRADIENT in node.attr:
            found["gradient"] = self._gradients.get(text_attribute(node, _GRADIENT), "")
        return {place: function for place, function in found.items() if function in self._file.functions}

    def node(self, name: str) -> protos.NodeDef:
        written = self.scope.nodes[name]
        if written.op == "Const" and name not in self._assets and "_class" not in written.attr:
            return written  # a weight is not worth copying
        node = protos.NodeDef()
        if not self.scope.function and not self._model.is_inner(name) and self._model.is_glue(name):
            node.CopyFrom(self._file.nodes[name])  # an inlined call's own settings still count
            for key in _ABOUT_ARGUMENTS:
                node.attr.pop(key, None)
        else:
            node.CopyFrom(written)
        self._drop_function_names(node)
        self._drop_generated_text(node)
        return node

    def _drop_function_names(self, node: protos.NodeDef) -> None:
        if node.op in self._file.functions:
            node.op = "a function"
        for _, function in _named_functions(node.attr):
            if function.name in self._file.functions:
                function.name = "a function"

    def _drop_generated_text(self, node: protos.NodeDef) -> None:
        attributes = node.attr
        if _GRADIENT in attributes:
            attributes[_GRADIENT].s = re.sub(rb"-\d+$", b"", attributes[_GRADIENT].s)
        if node.op in traits.TABLES and (owner := self._table_owners.get(text_attribute(node, "shared_name"))):
            attributes["shared_name"].s = f"that of {self.label(owner)}".encode()
        if node.op == "Const" and node.name in self._assets:  # a loader feeds it the real path
            attributes["value"].s = self._assets[node.name].encode()
        if "config_proto" in attributes and (config := protos.parse(protos.ConfigProto, attributes["config_proto"].s)):
            attributes["config_proto"].s = config.SerializeToString(deterministic=True)  # it holds a map
        if "_class" in attributes:
            # In a function, a partner that is no node is a captured tensor, which is named by a counter.
            partners = [each for each in colocated_with(node) if each in self.scope.nodes or not self.scope.function]
            attributes["_class"].list.s[:] = [COLOCATED + self.label(partner).encode() for partner in partners]
