"""The flags of `import`, checked and turned into plain values."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tfctl.findings import usage
from tfctl.graphs.analysis.checks import NODE_NAME
from tfctl.notation import parse_shape, split_assignment
from tfctl.runtime import dtypes
from tfctl.runtime.graph import CONTROL, Ref, TensorSpec


def _ref(text: str, flag: str) -> Ref:
    ref = Ref.parse(text.strip())
    if not ref.node or ":" in ref.node:  # a negative index would crash TensorFlow
        raise usage(f"{flag}: '{text}' is not a tensor name", "Write x, or x:N with N from 0.", flag)
    return ref


def check_new_name(name: str, flag: str) -> str:
    if not NODE_NAME.fullmatch(name):
        raise usage(
            f"{flag}: '{name}' is not a valid node name",
            "Use letters, digits and _ . - /, starting with a letter or digit.",
            flag,
        )
    return name


def _placeholder(text: str) -> TensorSpec:
    name, *rest = re.sub(r"^([^:]*):0:", r"\1:", text).split(":")
    if len(rest) not in (1, 2):
        raise usage(
            f"--placeholder wants NAME:DTYPE[:SHAPE], not '{text}'",
            "For example: images:float32:?x784",
            "--placeholder",
        )
    shape = parse_shape(rest[1], "--placeholder") if len(rest) == 2 else None
    return TensorSpec(check_new_name(name, "--placeholder"), dtypes.parse(rest[0], "--placeholder"), shape)


@dataclass(frozen=True)
class ImportRequest:
    input_map: dict[Ref, Ref]
    #: Keys that are mapped to a constant, and the .npy file of each.
    constants: dict[Ref, str]
    #: As typed, and as parsed.
    return_tensors: list[tuple[str, Ref]]
    return_nodes: list[str]
    placeholders: list[TensorSpec]
    prefix: str = ""
    uniquify_names: bool = False
    uniquify_prefix: bool = False
    control_deps: Sequence[str] = ()
    default_device: str = ""
    validate_colocation: bool = True
    allow_missing: bool = False
    prune: bool = False

    @classmethod
    def parse(
        cls,
        mappings: Sequence[str],
        tensors: Sequence[str],
        nodes: Sequence[str],
        placeholders: Sequence[str],
        **options: Any,
    ) -> ImportRequest:
        input_map: dict[Ref, Ref] = {}
        constants: dict[Ref, str] = {}
        for mapping in mappings:
            source_text, target_text = split_assignment(mapping, "--input-map", "SRC=DST")
            source = _ref(source_text, "--input-map")
            if source in input_map or source in constants:
                raise usage(f"--input-map: '{source}' is mapped twice", "", "--input-map")
            if (source.index == CONTROL) != target_text.strip().startswith("^"):
                raise usage(
                    f"--input-map: '{mapping}' mixes a control input with a tensor",
                    "Write a=b, or ^a=^b.",
                    "--input-map",
                )
            if target_text.startswith("@"):
                constants[source] = target_text[1:]
            else:
                input_map[source] = _ref(target_text, "--input-map")
        returned = [(text, _ref(text, "--return-tensor")) for text in tensors]
        if any(ref.index == CONTROL for _, ref in returned):
            raise usage(
                "--return-tensor takes tensors, not control inputs", "Use --return-node for a node.", "--return-tensor"
            )
        request = cls(input_map, constants, returned, list(nodes), list(map(_placeholder, placeholders)), **options)
        if request.prefix:
            check_new_name(request.prefix, "--prefix")
        if request.prune and not (tensors or nodes):
            raise usage("--prune needs something to keep", "Add --return-tensor or --return-node.", "--prune")
        return request
