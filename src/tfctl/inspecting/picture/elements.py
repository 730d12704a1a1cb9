"""A picture of a model, before it has a layout."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

from tfctl.findings import Severity
from tfctl.notation import Shape


class BoxKind(Enum):
    INPUT = "input"
    OUTPUT = "output"
    BUFFER = "buffer"
    #: Next to the scope that is shown.
    OUTSIDE = "outside"
    TRAINING = "training"
    DATA = "data"
    FLOW = "flow"
    CONVOLUTION = "convolution"
    DENSE = "dense"
    NORMALIZATION = "normalization"
    POOLING = "pooling"
    ACTIVATION = "activation"
    OTHER = "other"


@dataclass(frozen=True)
class Box:
    name: str
    kind: BoxKind
    #: The open scopes around it, outermost first, each named from the one before.
    frames: tuple[str, ...]
    #: The main one first.
    ops: dict[str, int]
    #: Other facts, such as a queue's capacity.
    details: list[str]
    #: Of the tensor that leaves it, if there is just one shape.
    shape: Shape
    parameters: int
    #: The codes of the findings about its nodes.
    findings: dict[str, Severity]
    #: One more than that of the boxes which feed it.
    row: int


@dataclass(frozen=True)
class Link:
    #: Positions in the list of boxes.
    source: int
    target: int
    #: Those that the source's box does not show.
    shapes: list[Shape]


@dataclass(frozen=True)
class Picture:
    title: str
    facts: list[str]
    #: Each after those that feed it, except round a loop.
    boxes: list[Box]
    links: list[Link]
