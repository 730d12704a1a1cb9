"""The graph that an import goes into: a base graph, declared and implied placeholders, and constants."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from tfctl.findings import Exit, Finding, TfctlError, error
from tfctl.graphs.analysis.diagnosis import import_or_explain
from tfctl.graphs.analysis.faults import Subject
from tfctl.graphs.analysis.shapes import Specs
from tfctl.graphs.execution.names import Names, Side
from tfctl.notation import Namer, did_you_mean
from tfctl.runtime import dtypes
from tfctl.runtime.builder import Builder
from tfctl.runtime.graph import CONTROL, Graph, Ref, TensorSpec
from tfctl.tasks.import_graph.naming import Named
from tfctl.tasks.import_graph.request import ImportRequest, check_new_name


class Destination:
    def __init__(self, named: Named, request: ImportRequest, specs: Specs) -> None:
        model, base = named.model, named.base
        self._model, self._base, self._specs, self._builder = model, base, specs, Builder()
        self.input_map = {key: target for key, target in named.input_map.items() if isinstance(target, Ref)}
        self.control_deps = [name.removeprefix("^") for name in request.control_deps]
        self.names = set(base.index.nodes) if base else set()
        for spec in request.placeholders:
            self._declare(spec)
        if base is None:
            self._imply_placeholders()
        for key, target in named.input_map.items():
            if isinstance(target, str):
                self.input_map[key] = Ref(self._add_constant(target), 0)
        self._base_data = base.serialized() if base else b""
        if base:
            import_or_explain(Subject(base.index, base.path), base.path, data=self._base_data)
        self.graph = self.fresh()

    def _declare(self, spec: TensorSpec) -> None:
        if spec.name in self.names:
            message = f"--placeholder: the destination already has a node '{spec.name}'"
            raise TfctlError(Exit.NO, error("name-clash", message, "Choose another name.", spec.name))
        self.names.add(self._builder.placeholder(spec.name, spec.dtype, spec.shape))

    def _typed_like(self, target: Ref) -> TensorSpec:
        """The first tensor that `target` replaces and whose dtype is known, else any float32."""
        for key, each in self.input_map.items():
            if each == target and self._model.index.has(key) and self._specs[key].dtype not in ("unknown", "invalid"):
                return self._specs[key]
        return TensorSpec(str(target), "float32", None)

    def _imply_placeholders(self) -> None:
        targets = list(self.input_map.values())
        for target in targets:
            if target.node in self.names or target.index > 0:
                continue
            self.names.add(check_new_name(target.node, "--input-map"))
            if Ref(target.node, 0) in targets:
                like = self._typed_like(Ref(target.node, 0))
                self._builder.placeholder(target.node, like.dtype, like.shape)
            else:
                self._builder.add("NoOp", target.node)

    def _add_constant(self, path: str) -> str:
        from tfctl.graphs.execution.values import load_npy

        array, stem = load_npy(path), os.path.splitext(os.path.basename(path))[0]
        wanted = re.sub(r"\W", "_", stem, flags=re.ASCII).lstrip("_") or "constant"
        name = Namer(self.names.union(self._model.index.nodes)).claim(wanted, suffix="_const")
        self.names.add(self._builder.constant(name, array, dtypes.from_numpy(array.dtype)))
        return name

    def fresh(self) -> Graph:
        """A new copy. Placeholders go in first: an old base lowers the version, and scalars then lose their shape."""
        graph = Graph(self._builder.graph_def)
        if self._base_data:
            graph.import_graph_def(self._base_data)
        return graph

    def _absent(self, name: str, ref: Ref, role: str) -> Finding:
        if self._base and ref.node in self._base.index.nodes:
            return Names(self._base).explain(name, ref, role, Side.OUTPUT)
        if ref.index > 0 and not self._base:
            hint = "A placeholder has only output 0."
        elif self._base and self._base.signature():
            hint = Names(self._base, self._base.signature()).explain(name, None, role, Side.OUTPUT).hint
        elif self.names:
            hint = did_you_mean(ref.node, sorted(self.names))
        else:
            hint = "Name the destination with --into, or add the node with --placeholder."
        return error("unknown-name", f"{role} '{name}' is not in the destination graph", hint, name)

    def wrong_names(self) -> Iterator[Finding]:
        for ref in self.input_map.values():
            if not self.graph.has(ref):
                yield self._absent(str(ref), ref, "input-map target")
        for name in self.control_deps:
            if not self.graph.has(Ref(name, CONTROL)):
                yield self._absent(name, Ref(name, CONTROL), "control dependency")
