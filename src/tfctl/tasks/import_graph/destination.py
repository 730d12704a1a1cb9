"""The graph that an import goes into: a base graph, declared and implied placeholders, and constants."""

from __future__ import annotations

import os
import re

from tfctl.findings import Exit, Finding, TfctlError, error
from tfctl.graphs.analysis.diagnosis import import_or_explain
from tfctl.graphs.analysis.shapes import Specs, wrong_name
from tfctl.graphs.formats.model import Model
from tfctl.notation import did_you_mean
from tfctl.runtime import dtypes
from tfctl.runtime.builder import Builder
from tfctl.runtime.graph import CONTROL, Graph, Ref
from tfctl.tasks.import_graph.request import ImportRequest, check_new_name


class Destination:
    def __init__(self, model: Model, request: ImportRequest, base: Model | None, specs: Specs) -> None:
        self._base, self._builder = base, Builder()
        self.input_map = dict(request.input_map)
        self.control_deps = [name.removeprefix("^") for name in request.control_deps]
        self.names = set(base.index.nodes) if base else set()
        for spec in request.placeholders:
            if spec.name in self.names:
                message = f"--placeholder: the destination already has a node '{spec.name}'"
                raise TfctlError(Exit.NO, error("name-clash", message, "Choose another name.", spec.name))
            self.names.add(self._builder.placeholder(spec.name, spec.dtype, spec.shape))
        if base is None:
            self._imply_placeholders(model, specs)
        for source, path in request.constants.items():
            self.input_map[source] = Ref(self._add_constant(path, model), 0)
        self._base_data = base.serialized() if base else b""
        if base:
            import_or_explain(base.graph_def, base.path, data=self._base_data)
        self.graph = self.fresh()

    def _imply_placeholders(self, model: Model, specs: Specs) -> None:
        for target in dict.fromkeys(self.input_map.values()):
            if target.node in self.names or target.index > 0:
                continue
            self.names.add(check_new_name(target.node, "--input-map"))
            if target.index == CONTROL and Ref(target.node, 0) not in self.input_map.values():
                self._builder.add("NoOp", target.node)
                continue
            sources = (
                key for key, value in self.input_map.items() if value == Ref(target.node, 0) and model.index.has(key)
            )
            like = next(
                (spec for source in sources if (spec := specs[source]).dtype not in ("unknown", "invalid")), None
            )
            self._builder.placeholder(target.node, like.dtype if like else "float32", like.shape if like else None)

    def _add_constant(self, path: str, model: Model) -> str:
        from tfctl.graphs.execution.values import load_npy

        array = load_npy(path)
        name = re.sub(r"\W", "_", os.path.splitext(os.path.basename(path))[0], flags=re.ASCII).lstrip("_") or "constant"
        while name in self.names or name in model.index.nodes:
            name += "_const"
        self.names.add(self._builder.constant(name, array, dtypes.from_numpy(array.dtype)))
        return name

    def fresh(self) -> Graph:
        """A new copy. Placeholders go in first: an old base lowers the version, and scalars then lose their shape."""
        graph = Graph(self._builder.graph_def)
        if self._base_data:
            graph.import_graph_def(self._base_data)
        return graph

    def wrong_names(self) -> list[Finding]:
        wanted = [(str(ref), ref, "input-map target") for ref in self.input_map.values()]
        wanted += [(name, Ref(name, CONTROL), "control dependency") for name in self.control_deps]
        findings = []
        for name, ref, role in wanted:
            if not self.graph.has(ref):
                in_base = self._base and ref.node in self._base.index.nodes and wrong_name(self._base, name, ref, role)
                hint = (
                    "A placeholder has only output 0."
                    if ref.index > 0 and not self._base
                    else did_you_mean(ref.node, sorted(self.names))
                )
                hint = hint or "Name the destination with --into, or add the node with --placeholder."
                findings.append(
                    in_base or error("unknown-name", f"{role} '{name}' is not in the destination graph", hint, name)
                )
        return findings
