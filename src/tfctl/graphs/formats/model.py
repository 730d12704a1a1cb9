"""A loaded graph file, with what came around the GraphDef: signatures, collections and neighbouring files."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from tfctl.findings import Finding, usage
from tfctl.graphs.ir.attributes import Origin, origin_of
from tfctl.graphs.ir.editor import Editor
from tfctl.graphs.ir.index import GraphIndex, Scope
from tfctl.notation import did_you_mean
from tfctl.runtime import constants, dtypes, protos
from tfctl.runtime.graph import Ref, TensorSpec

if TYPE_CHECKING:
    from tfctl.graphs.formats.tflite import LiteModel

DEFAULT_SIGNATURE = "serving_default"


@dataclass(frozen=True)
class Signature:
    inputs: dict[str, TensorSpec]
    outputs: dict[str, TensorSpec]
    method: str


NO_SIGNATURE = Signature(inputs={}, outputs={}, method="")


def specs_of(key: str, info: protos.TensorInfo) -> dict[str, TensorSpec]:
    """One entry for a dense tensor, and one for each part of a sparse or ragged one."""
    kind, dtype = info.WhichOneof("encoding"), dtypes.name(info.dtype)
    if kind == "coo_sparse":
        sparse = info.coo_sparse
        return {
            f"{key}.indices": TensorSpec(sparse.indices_tensor_name, "int64", (None, None)),
            f"{key}.values": TensorSpec(sparse.values_tensor_name, dtype, (None,)),
            f"{key}.dense_shape": TensorSpec(sparse.dense_shape_tensor_name, "int64", (None,)),
        }
    if kind == "composite_tensor":
        parts = enumerate(info.composite_tensor.components)
        return {name: spec for number, part in parts for name, spec in specs_of(f"{key}.{number}", part).items()}
    shape = constants.read_shape(info.tensor_shape) if info.HasField("tensor_shape") else None
    return {key: TensorSpec(str(Ref.parse(info.name)), dtype, shape)}


def _side(infos: Mapping[str, protos.TensorInfo]) -> dict[str, TensorSpec]:
    return {part: spec for key in sorted(infos) for part, spec in specs_of(key, infos[key]).items()}


def keys_by_tensor(specs: Mapping[str, TensorSpec]) -> dict[Ref, str]:
    return {Ref.parse(spec.name): key for key, spec in specs.items()}


@dataclass
class Model:
    #: What messages and hints call it, which is a path that the user can type.
    label: str
    format: str
    graph_def: protos.GraphDef
    text: bool = False
    meta: protos.MetaGraphDef | None = None
    #: The GraphDef's bytes while they still match it, which saves a copy of a large graph.
    data: bytes | None = None
    #: Every file that belongs to the model.
    files: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    #: The model as its file has it, if this is a copy with calls inlined.
    inlined_from: Model | None = None
    #: Whether its variables may take a checkpoint's tensors of other names, by their place among the objects.
    matches_by_position: bool = False
    #: The file that holds the graph, beside which its variables and assets are. By default it is the label.
    location: str = ""
    #: What stands for its own checkpoint, where a command takes one for each of two models.
    checkpoint: str = ""
    #: How the flags for this model begin, where a command takes two: -- or --into-.
    flag_prefix: str = "--"
    #: The format of the user's file, if this is a SavedModel that was made from it.
    exported_from: str = ""
    #: The real model, if the graph is only its outline.
    lite: LiteModel | None = None

    def __post_init__(self) -> None:
        self.location = self.location or self.label

    def flag(self, name: str) -> str:
        """For a hint: this model's --checkpoint, --init, --set or --signature."""
        return self.flag_prefix + name

    @property
    def original(self) -> Model:
        return self.inlined_from or self

    def is_inner(self, name: str) -> bool:
        """Whether a node came out of a function."""
        return name in self.index.nodes and name not in self.original.index.nodes

    def origin(self, name: str, scope: Scope | None = None) -> Origin:
        """Where in the file a node of the graph, or of a loop's or branch's body, was written."""
        scope, original = scope or self.index, self.original.index
        function = scope.function.signature.name if scope.function else ""
        if name in (original.body(function) if function else original).nodes:
            return Origin(name, function)
        return origin_of(scope.nodes[name])

    def is_glue(self, name: str, scope: Scope | None = None) -> bool:
        """Whether a node is only what inlining left of a call: its stand-in, or what hands on its inputs."""
        scope, original = scope or self.index, self.original.index
        if self.inlined_from is None or scope.ops[name] not in ("Identity", "IdentityN", "NoOp"):
            return False
        node, function = self.origin(name, scope)
        return not node or (original.body(function) if function else original).ops[node] != scope.ops[name]

    @cached_property
    def index(self) -> GraphIndex:
        return GraphIndex(self.graph_def)

    def serialized(self) -> bytes:
        return self.data or self.graph_def.SerializeToString()

    def edit(self) -> Editor:
        """An editor that changes this very model."""
        self.data = None
        return Editor(self.index)

    @cached_property
    def signatures(self) -> dict[str, Signature]:
        if self.meta is None:
            return {}
        return {
            name: Signature(inputs=_side(entry.inputs), outputs=_side(entry.outputs), method=entry.method_name)
            for name, entry in sorted(self.meta.signature_def.items())
            if not name.startswith("__")
        }

    def signature(self, name: str | None = None) -> Signature | None:
        """The named signature; without a name the default or only one, if there is such a thing."""
        if name is None:
            only = next(iter(self.signatures)) if len(self.signatures) == 1 else DEFAULT_SIGNATURE
            return self.signatures.get(only)
        if name not in self.signatures:
            hint = did_you_mean(name, self.signatures) or "It has no signatures; name its tensors instead."
            raise usage(f"{self.label} has no signature '{name}'", hint, name, "unknown-name")
        return self.signatures[name]

    def main_signatures(self) -> list[Signature]:
        """The default or only one, and failing that all."""
        default = self.signature()
        return [default] if default else list(self.signatures.values())

    def _collection(self, name: str) -> list[str]:
        if self.meta is None or name not in self.meta.collection_def:
            return []
        return list(self.meta.collection_def[name].node_list.value)

    def main_op(self) -> list[str]:
        """What a SavedModel's loader runs after restoring the variables."""
        names = self._collection("saved_model_main_op") or self._collection("legacy_init_op")
        if self.meta and "__saved_model_init_op" in self.meta.signature_def:
            names = [info.name for info in self.meta.signature_def["__saved_model_init_op"].outputs.values()]
        return [node for name in names if (node := Ref.parse(name).node) in self.index.nodes]
