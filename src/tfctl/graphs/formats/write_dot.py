"""A graph for Graphviz, with each name scope folded into one box."""

from __future__ import annotations

from collections import defaultdict

from tfctl.findings import printable
from tfctl.graphs.ir.index import GraphIndex
from tfctl.graphs.ir.traits import PLACEHOLDERS
from tfctl.runtime.graph import CONTROL

#: A scope is opened while the picture has fewer boxes than this, so that a model inside one scope still shows.
_FEWEST_BOXES = 3


def _quoted(*lines: str) -> str:
    escaped = (printable(line).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in lines)
    return '"' + "\\n".join(escaped) + '"'


def _fold(index: GraphIndex) -> dict[str, str]:
    boxes: dict[str, str] = {}
    enough = min(_FEWEST_BOXES, len(index.nodes) // 20)
    for depth in range(1, 6):
        boxes = {name: "/".join(name.split("/", depth)[:depth]) for name in index.nodes}
        if len({box for name, box in boxes.items() if index.ops[name] not in PLACEHOLDERS}) >= enough:
            break
    return boxes


def _look(index: GraphIndex, box: str, names: list[str]) -> str:
    if len(names) > 1:
        text = _quoted(box, f"{len(names):,} nodes")
        return f'label={text}, shape=box, style="rounded,filled", fillcolor="#dbe7f5"'
    op = index.ops[names[0]]
    text = _quoted(names[0], op)
    return f'label={text}, fillcolor="#d9f0d3"' if op in PLACEHOLDERS else f"label={text}"


def to_dot(index: GraphIndex) -> str:
    box_of = _fold(index)
    members: dict[str, list[str]] = defaultdict(list)
    for name, box in box_of.items():
        members[box].append(name)
    ids = {box: f"n{number}" for number, box in enumerate(members)}
    lines = ["digraph tfctl {", '  node [fontname="sans-serif", fontsize=11, style=filled, fillcolor=white];']
    lines += [f"  {ids[box]} [{_look(index, box, names)}];" for box, names in members.items()]
    carries_data: dict[tuple[str, str], bool] = defaultdict(bool)
    for name, refs in index.inputs.items():
        for ref in refs:
            if box_of.get(ref.node, box_of[name]) != box_of[name]:
                carries_data[ids[box_of[ref.node]], ids[box_of[name]]] |= ref.index != CONTROL
    lines += [f"  {a} -> {b}{'' if data else ' [style=dashed]'};" for (a, b), data in carries_data.items()]
    return "\n".join([*lines, "}", ""])
