"""One --map step, as it is typed."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from tfctl.findings import TfctlError, usage
from tfctl.flags import option
from tfctl.notation import did_you_mean

if TYPE_CHECKING:
    from tfctl.graphs.ir.index import GraphIndex
    from tfctl.runtime.graph import Ref, TensorSpec

GRAPH = "@"
FORMS = {
    "resize": "resize:HxW[:METHOD]",
    "crop": "crop:HxW",
    "random-crop": "random-crop:HxW",
    "pad": "pad:N",
    "flip": "flip",
    "standardize": "standardize",
    GRAPH: "@GRAPH",
}
METHODS = ("bilinear", "nearest", "bicubic", "area", "lanczos3", "lanczos5", "gaussian", "mitchellcubic", "antialias")
_RANDOM = ("random-crop", "flip")
_SIZE = r":([0-9]{1,5})x([0-9]{1,5})"
_ARGUMENTS = {"resize": _SIZE + r"(?::(\w+))?", "crop": _SIZE, "random-crop": _SIZE, "pad": ":([0-9]{1,5})"}


class StepGraph(NamedTuple):
    """A frozen graph with one input and one output."""

    nodes: GraphIndex
    input: TensorSpec
    output: Ref


@dataclass(frozen=True)
class Step:
    text: str
    kind: str
    #: A height and a width, or what `pad` adds on each side.
    size: tuple[int, ...] = ()
    method: str = METHODS[0]
    #: Of @GRAPH, once it is loaded.
    graph: StepGraph | None = None

    @property
    def is_random(self) -> bool:
        return self.kind in _RANDOM

    @property
    def sets_size(self) -> bool:
        return len(self.size) == 2

    def misfit(self, reason: str, hint: str = "") -> TfctlError:
        return usage(f"--map {self.text}: {reason}", hint, "--map", "shape-mismatch")


def parse_step(text: str, flag: str) -> Step:
    if text.startswith(GRAPH) and text != GRAPH:
        return Step(text, GRAPH)
    word = text.strip().lower().replace("_", "-")
    kind = word.partition(":")[0]
    if kind not in FORMS:
        hint = did_you_mean(kind, FORMS) or f"The steps are {', '.join(FORMS.values())}."
        raise usage(f"{flag}: '{text}' is no step", hint, flag)
    match = re.fullmatch(_ARGUMENTS.get(kind, ""), word.removeprefix(kind))
    size = tuple(map(int, match.groups()[:2])) if match else ()
    if not match or kind == GRAPH or (len(size) == 2 and 0 in size):
        raise usage(f"{flag} wants {FORMS[kind]}, not '{text}'", "Give one step to each --map.", flag)
    method = (match[3] if kind == "resize" else None) or METHODS[0]
    if method not in METHODS:
        raise usage(f"{flag}: '{method}' is not one of {', '.join(METHODS)}", did_you_mean(method, METHODS), flag)
    return Step(word, kind, size, method)


def map_option(what: str, section: str, *, takes_random: bool = True) -> Any:
    forms = ", ".join(form for kind, form in FORMS.items() if takes_random or kind not in _RANDOM)
    return option("--map", "STEP", f"A step on {what}, in order: {forms}.", section, ())
