"""The flags of `import`, checked and turned into plain values."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from tfctl.findings import usage
from tfctl.graphs.loading import LoadOptions
from tfctl.graphs.names import Side
from tfctl.notation import check_new_name, parse_shape, split_assignment
from tfctl.runtime import dtypes
from tfctl.runtime.graph import CONTROL, Ref, TensorSpec


@dataclass(frozen=True)
class ImportRequest:
    graph: str
    loading: LoadOptions
    #: For each key, a tensor of the destination, or the .npy file of a constant.
    input_map: dict[Ref, Ref | str]
    #: How each tensor in `input_map` was typed. A bare name may be a signature's key, and name:0 is a node.
    typed: dict[tuple[Side, Ref], str]
    #: As typed, and as parsed.
    return_tensors: list[tuple[str, Ref]]
    return_nodes: list[str]
    placeholders: list[TensorSpec]
    #: Each is NAME=VALUE.
    settings: Sequence[str] = ()
    cast: bool = False
    into: str | None = None
    prefix: str = ""
    uniquify_names: bool = False
    uniquify_prefix: bool = False
    control_deps: Sequence[str] = ()
    default_device: str = ""
    validate_colocation: bool = True
    allow_missing: bool = False
    output: str | None = None
    prune: bool = False
    freeze: bool = False
    to_saved_model: bool = False
    graph_only: bool = False
    signature: str | None = None
    checkpoint: str | None = None
    init: Sequence[str] = ()
    into_settings: Sequence[str] = ()
    into_init: Sequence[str] = ()
    into_signature: str | None = None
    into_checkpoint: str | None = None

    @property
    def freezes(self) -> bool:
        return self.output is not None and (self.freeze or self.to_saved_model)

    def __post_init__(self) -> None:
        if self.prefix:
            check_new_name(self.prefix, "--prefix")
        if self.prune and not (self.return_tensors or self.return_nodes):
            raise usage("--prune needs something to keep", "Add --return-tensor or --return-node.", "--prune")


def _ref(text: str, flag: str) -> Ref:
    ref = Ref.parse(text.strip())
    if not ref.node or ":" in ref.node:  # a negative index would crash TensorFlow
        raise usage(f"{flag}: '{text}' is not a tensor name", "Write x, or x:N with N from 0.", flag)
    return ref


def parse_placeholder(text: str) -> TensorSpec:
    flag = "--placeholder"
    name, *rest = re.sub(r"^([^:]*):0:", r"\1:", text).split(":")
    if len(rest) not in (1, 2):
        raise usage(f"{flag} wants NAME:DTYPE[:SHAPE], not '{text}'", "For example: images:float32:?x784", flag)
    shape = parse_shape(rest[1], flag) if len(rest) == 2 else None
    return TensorSpec(check_new_name(name, flag), dtypes.parse(rest[0], flag), shape)


def parse_input_map(texts: Sequence[str]) -> dict[Ref, Ref | str]:
    flag, input_map = "--input-map", dict[Ref, Ref | str]()
    for text in texts:
        source_text, target = split_assignment(text, flag, "SRC=DST")
        source = _ref(source_text, flag)
        if source in input_map:
            raise usage(f"{flag}: '{source}' is mapped twice", "", flag)
        if (source.index == CONTROL) != target.strip().startswith("^"):
            raise usage(f"{flag}: '{text}' mixes a control input with a tensor", "Write a=b, or ^a=^b.", flag)
        input_map[source] = target[1:] if target.startswith("@") else _ref(target, flag)
    return input_map


def typed_names(texts: Sequence[str]) -> dict[tuple[Side, Ref], str]:
    pairs = (split_assignment(text, "--input-map", "SRC=DST") for text in texts)
    return {
        (side, Ref.parse(name.strip())): name.strip() for pair in pairs for side, name in zip(Side, pair, strict=True)
    }


def parse_return_tensor(text: str) -> tuple[str, Ref]:
    flag = "--return-tensor"
    if (ref := _ref(text, flag)).index == CONTROL:
        raise usage(f"{flag} takes tensors, not control inputs", "Use --return-node for a node.", flag)
    return text, ref
