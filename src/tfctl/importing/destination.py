"""The graph that an import goes into: a base graph, declared and implied placeholders, constants and casts."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from functools import cached_property

from tfctl.findings import Exit, Finding, TfctlError, error, usage
from tfctl.graphs.analysis.checking.diagnosis import import_or_explain
from tfctl.graphs.analysis.checking.faults import MOST_SUGGESTIONS, Subject
from tfctl.graphs.analysis.shapes import Specs
from tfctl.graphs.names import Names, Side
from tfctl.importing.naming import Named
from tfctl.importing.options import ImportOptions
from tfctl.notation import Namer, check_new_name, did_you_mean, flag
from tfctl.runtime import dtypes, protos
from tfctl.runtime.builder import Builder
from tfctl.runtime.graph import CONTROL, Graph, ImporterOptions, Ref, TensorSpec

_LIKE_A_VALUE = re.compile(r"true|false|ones|zeros|random|(\d+\.?\d*|\.\d+)(e-?\d+)?", re.IGNORECASE)
_CASTABLE = re.compile(r"bool|(u?int|b?float|complex)\d+")


def can_cast(source: str, target: str) -> bool:
    return bool(_CASTABLE.fullmatch(source) and _CASTABLE.fullmatch(target))


def _setting_hint(name: str, value: str, spec: TensorSpec) -> str:
    """One number is no value for a tensor that has axes."""
    if spec.shape and value.lower() not in ("ones", "zeros", "random"):
        number = float({"true": "1", "false": "0"}.get(value.lower(), value))
        if number not in (0, 1):
            return "To give it a value, save the whole array as an .npy file, and name that after an @ in the mapping."
        value = "ones" if number else "zeros"
    return f"To give it that value, replace the mapping with: {flag('--set', f'{name}={value}')}"


class Destination:
    def __init__(self, named: Named, request: ImportOptions, specs: Specs) -> None:
        model, base = named.model, named.base
        self._model, self._base, self._specs, self._builder = model, base, specs, Builder()
        self._base_signature = base.signature(request.base.signature) if base else None
        self.input_map = {key: target for key, target in named.input_map.items() if isinstance(target, Ref)}
        self.control_deps = [name.removeprefix("^") for name in request.control_deps]
        self.names = set(base.index.nodes) if base else set()
        #: The placeholders that were added, and the names of those that nobody declared.
        self.created: list[TensorSpec] = []
        self._implied: set[str] = set()
        self._casts = Builder()
        for spec in request.placeholders:
            self._declare(spec)
        if base is None:
            self._imply_placeholders()
        for key, target in named.input_map.items():
            if isinstance(target, str):
                self.input_map[key] = Ref(self._add_constant(target), 0)
        self._base_data = base.serialized() if base else b""
        if base:
            import_or_explain(Subject(base.index, base.label), base.label, data=self._base_data)
        self.graph = self.fresh()
        if request.cast:
            self._add_casts(request.prefix)

    def _declare(self, spec: TensorSpec) -> None:
        if spec.name in self.names:
            message = f"--placeholder: the destination already has a node '{spec.name}'"
            raise TfctlError(Exit.NO, error("name-clash", message, "Choose another name.", spec.name))
        self._add_placeholder(spec.name, spec)

    def _add_placeholder(self, name: str, like: TensorSpec) -> None:
        self.names.add(self._builder.placeholder(name, like.dtype, like.shape))
        self.created.append(TensorSpec(name, like.dtype, like.shape))

    def _keys_by_target(self) -> dict[Ref, list[Ref]]:
        keys: dict[Ref, list[Ref]] = {}
        for key, target in self.input_map.items():
            keys.setdefault(target, []).append(key)
        return keys

    def _typed_like(self, target: Ref, keys: Sequence[Ref]) -> TensorSpec:
        """The first of the `keys` that `target` replaces whose dtype is known, else any float32."""
        for key in keys:
            if self._model.index.has(key) and self._specs[key].dtype not in ("unknown", "invalid"):
                return self._specs[key]
        return TensorSpec(str(target), "float32", None)

    def _imply_placeholders(self) -> None:
        targets = self._keys_by_target()
        for target in targets:
            if target.node in self.names or target.index > 0:
                continue
            self.names.add(check_new_name(target.node, "--input-map"))
            if Ref(target.node, 0) in targets:
                first = Ref(target.node, 0)
                self._add_placeholder(target.node, self._typed_like(first, targets[first]))
                self._implied.add(target.node)
            else:
                self._builder.add("NoOp", target.node)

    def _add_constant(self, path: str) -> str:
        from tfctl.execution.feeds.values import load_npy

        array, stem = load_npy(path), os.path.splitext(os.path.basename(path))[0]
        wanted = re.sub(r"\W", "_", stem, flags=re.ASCII).lstrip("_") or "constant"
        name = Namer(self.names.union(self._model.index.nodes)).claim(wanted, suffix="_const")
        self.names.add(self._builder.constant(array, dtypes.from_numpy(array.dtype), name=name))
        return name

    def _add_casts(self, prefix: str) -> None:
        scope = prefix.removesuffix("/") + "/" if prefix else ""
        namer = Namer(self.names.union(scope + name for name in self._model.index.nodes))
        casts: dict[tuple[Ref, str], str] = {}
        for key, target in self.input_map.items():
            if key.index == CONTROL or not self.graph.has(target):
                continue
            given, wanted = self.graph.dtype(target), self._specs[key].dtype
            if given != wanted and can_cast(given, wanted):
                if (target, wanted) not in casts:
                    name = namer.claim(f"{target.node}_as_{wanted}")
                    casts[target, wanted] = self._casts.cast(
                        str(target).removesuffix(":0"), wanted, source=given, name=name
                    )
                self.input_map[key] = Ref(casts[target, wanted], 0)
        self.names.update(casts.values())
        self._import_casts(self.graph)

    def _import_casts(self, graph: Graph) -> None:
        if casts := self._casts.graph_def.node:
            sources = {ref: ref for ref in (Ref.parse(node.input[0]) for node in casts)}
            graph.import_graph_def(self._casts.graph_def.SerializeToString(), ImporterOptions(input_map=sources))

    def nodes(self) -> dict[str, protos.NodeDef]:
        """Each as it was written, before TensorFlow saw it."""
        base = self._base.graph_def.node if self._base else ()
        return {node.name: node for node in (*self._builder.graph_def.node, *base, *self._casts.graph_def.node)}

    def fresh(self) -> Graph:
        """A new copy. Placeholders go in first: an old base lowers the version, and scalars then lose their shape."""
        graph = Graph(self._builder.graph_def)
        if self._base_data:
            graph.import_graph_def(self._base_data)
        self._import_casts(graph)
        return graph

    def refuse_names_like_values(self) -> None:
        for key, target in self.input_map.items():
            if target.node in self._implied and _LIKE_A_VALUE.fullmatch(target.node):
                name = str(key).removesuffix(":0")
                message = f"'{target.node}' would be the name of a new placeholder, not the value of {name}"
                hint = _setting_hint(name, target.node, self._typed_like(target, self._keys_by_target()[target]))
                raise usage(message, hint, target.node, "named-like-value")

    @cached_property
    def _base_names(self) -> Names | None:
        return Names(self._base, self._base_signature) if self._base else None

    def _absent(self, name: str, ref: Ref, role: str, suggest: bool) -> Finding:
        if self._base_names and ref.node in self._base_names.model.original.index.nodes:
            return self._base_names.explain(name, ref, role, Side.OUTPUT)
        if ref.index > 0 and not self._base:
            hint = "A placeholder has only output 0."
        elif self._base_names and self._base_signature:
            hint = self._base_names.explain(name, None, role, Side.OUTPUT).hint
        elif self.names:
            hint = did_you_mean(ref.node, sorted(self.names)) if suggest else ""
        else:
            hint = "Name the destination with --into, or add the node with --placeholder."
        return error("unknown-name", f"{role} '{name}' is not in the destination graph", hint, name)

    def wrong_names(self) -> Iterator[Finding]:
        named = [(str(ref), ref, "input-map target") for ref in self.input_map.values()]
        named += [(name, Ref(name, CONTROL), "control dependency") for name in self.control_deps]
        absent = [(name, ref, role) for name, ref, role in named if not self.graph.has(ref)]
        for number, (name, ref, role) in enumerate(absent):
            yield self._absent(name, ref, role, suggest=number < MOST_SUGGESTIONS)
