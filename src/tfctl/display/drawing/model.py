"""Drawing a model with the Graphviz library that pygraphviz brings."""

from __future__ import annotations

import html
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import metadata
from typing import TYPE_CHECKING

from tfctl.display.drawing.columns import columns_of, runs_across
from tfctl.files.outputs import FileOutput
from tfctl.files.scratch import scratch_folder
from tfctl.files.suffixes import picture_format
from tfctl.findings import printable
from tfctl.notation import Shape, count, show_shape

if TYPE_CHECKING:
    from tfctl.inspecting.picture.elements import Box, Link, Picture

_INK, _SOFT_INK, _LINE, _ALARM, _NOTE = "#1f2933", "#52606d", "#8793a0", "#c62828", "#1d5fa8"
#: The fill and the outline of each kind of box.
_COLOURS = {
    "input": ("#dff0dc", "#6fa568"),
    "output": ("#dff0dc", "#6fa568"),
    "buffer": ("#fde3c4", "#d08a35"),
    "data": ("#fdf1e2", "#d9b383"),
    "outside": ("#ffffff", "#9aa5b1"),
    "training": ("#f8e4e8", "#c9929e"),
    "flow": ("#f3e1f0", "#b583ad"),
    "convolution": ("#d9e8f8", "#6f9bcb"),
    "dense": ("#e4e0f6", "#9187c9"),
    "normalization": ("#f9f3d6", "#c6b566"),
    "pooling": ("#d8f0ee", "#68aca6"),
    "activation": ("#fbe9df", "#d6a184"),
    "other": ("#f1f3f5", "#aab3bd"),
}
_SHAPES = {
    "buffer": 'shape=cylinder, style=filled, margin="0.14,0.1"',
    "outside": 'style="rounded,dashed,filled"',
    "input": "style=filled",
    "output": "style=filled",
}
#: The first three have the same widths, so an SVG fits its boxes on a machine that has any of them.
FAMILIES = "Helvetica,Arial,Liberation Sans,DejaVu Sans,sans-serif"
_FONT = f'fontname="{FAMILIES}"'
_LONGEST_LINE, _LONGEST_TITLE, _MOST_LINES = 44, 100, 6
#: The characters that a box's list of ops may take.
_OPS_WIDTH = 30
_SETTING = "FONTCONFIG_FILE"


@contextmanager
def fonts_of_matplotlib() -> Iterator[None]:
    """Graphviz draws every letter as an empty box on a machine that has no fonts.

    Adds them to the machine's own, for a library that first looks for fonts within this block.
    """
    fonts = metadata.distribution("matplotlib").locate_file("matplotlib/mpl-data/fonts/ttf")
    before = os.environ.get(_SETTING)
    with scratch_folder() as folder:
        path = os.path.join(folder, "tfctl.conf")
        with open(path, "w", encoding="utf-8", errors="replace") as file:
            file.write(
                f'<fontconfig><include ignore_missing="yes">{html.escape(before or "fonts.conf")}</include>'
                f"<dir>{html.escape(str(fonts))}</dir></fontconfig>"
            )
        os.environ[_SETTING] = path
        try:
            yield
        finally:
            del os.environ[_SETTING]
            if before is not None:
                os.environ[_SETTING] = before


def _text(text: str, size: float, colour: str, *, bold: bool = False, longest: int = _LONGEST_LINE) -> str:
    """Every word of a picture passes through here. Graphviz expands \\N and its like even in an HTML label."""
    text = printable(text)
    if len(text) > longest:
        text = f"{text[: longest // 3]}…{text[-(2 * longest // 3) :]}"
    inert = html.escape(text).replace("\\", "\\\\").replace("]", "&#93;") or " "
    if bold:
        inert = f"<b>{inert}</b>"
    return f'<font point-size="{size}" color="{colour}">{inert}</font>'


def _label(lines: Sequence[str], padding: int = 0) -> str:
    rows = "".join(f"<tr><td>{line}</td></tr>" for line in lines)
    return f'label=<<table border="0" cellspacing="0" cellpadding="{padding}">{rows}</table>>'


def _ops(box: Box) -> str:
    words = [op if number == 1 else f"{number:,} {op}" for op, number in box.ops.items()]
    shown = 1
    while shown < len(words) and len(", ".join(words[: shown + 1])) <= _OPS_WIDTH:
        shown += 1
    return ", ".join(words[:shown]) + (f" +{len(words) - shown}" if shown < len(words) else "")


def _shape(shape: Shape) -> str:
    """A lone number would not look like one."""
    return f"shape {show_shape(shape)}" if shape and len(shape) == 1 else show_shape(shape)


def _box(number: int, box: Box) -> str:
    sizes = [] if box.shape is None else [_shape(box.shape)]
    if box.parameters:
        sizes.append(count(box.parameters, "parameter"))
    details = box.details if len(box.details) <= _MOST_LINES else [*box.details[: _MOST_LINES - 1], "…"]
    facts = [*details, _ops(box), " · ".join(sizes)]
    lines = [_text(box.name, 12, _INK, bold=True)]
    lines += [_text(fact, 10, _SOFT_INK) for fact in facts if fact and fact != box.name]
    fill, outline = _COLOURS[box.kind.value]
    look = [_SHAPES[box.kind.value]] if box.kind.value in _SHAPES else []
    for code, severity in box.findings.items():
        if severity == "info":
            lines.append(_text(f"note: {code}", 10, _NOTE))
        else:
            lines.append(_text(f"{severity}: {code}", 10, _ALARM, bold=True))
            outline = _ALARM
    look.append(f'fillcolor="{fill}", color="{outline}", penwidth={1.8 if outline == _ALARM else 1}')
    return f"box{number} [{_label(lines)}, {', '.join(look)}];"


def _arrow(source: str, target: str, link: Link) -> str:
    shapes = [_shape(shape) for shape in link.shapes]
    if len(shapes) > 3:
        shapes = [*shapes[:2], "…"]
    lines = [_text(f" {shape}", 9, _SOFT_INK) for shape in shapes]
    return f"{source} -> {target} [{_label(lines) if lines else ''}];"


def _framed(boxes: Sequence[tuple[int, Box]], depth: int = 0) -> Iterator[str]:
    frames = defaultdict(list)
    for number, box in boxes:
        if len(box.frames) > depth:
            frames[box.frames[depth]].append((number, box))
        else:
            yield _box(number, box)
    for name, inside in frames.items():
        yield f"subgraph cluster_{inside[0][0]}_{depth} {{"
        yield f'{_label([_text(name, 11, _SOFT_INK, bold=True)])}; labeljust=l; margin=10; style="rounded,filled";'
        yield f'color="#cbd2d9"; fillcolor="{"#ffffff" if depth % 2 else "#f9fafb"}";'
        yield from _framed(inside, depth + 1)
        yield "}"


def _signpost(name: str, words: str) -> str:
    return f'{name} [shape=plain, style="", {_label([_text(words, 10, _SOFT_INK)], 2)}];'


def _place(boxes: Sequence[Box]) -> str:
    """What a signpost calls these boxes. The name of one in a frame, such as concat, means little alone."""
    first = boxes[0]
    if len(boxes) == 1:
        return "/".join([*first.frames[-1:], first.name])
    if first.frames and all(box.frames[:1] == first.frames[:1] for box in boxes):
        return first.frames[0]
    return f"{_place([first])} and {len(boxes) - 1} more"


def _column(picture: Picture, columns: Sequence[int], column: int) -> Iterator[str]:
    """A link between columns ends at a signpost, and starts again at another."""
    yield f'subgraph cluster_column{column} {{ label=""; style=invis; margin=10;'
    yield from _framed([(number, box) for number, box in enumerate(picture.boxes) if columns[number] == column])
    first = columns.index(column)
    tops = [] if any(link.target == first for link in picture.links) else [f"box{first}"]
    leaving: dict[int, list[Link]] = defaultdict(list)
    for link in picture.links:
        source, target = f"box{link.source}", f"box{link.target}"
        if columns[link.target] == column:
            if columns[link.source] != column:
                source = f"from{link.source}_{column}"
                yield _signpost(source, f"from {_place([picture.boxes[link.source]])}")
                tops.append(source)
            yield _arrow(source, target, link)
        elif columns[link.source] == column:
            leaving[link.source].append(link)
    for number, links in leaving.items():
        yield _signpost(f"to{number}", f"to {_place([picture.boxes[link.target] for link in links])}")
        yield f"box{number} -> to{number};"
    if max(columns):
        yield f"top{column} [shape=point, style=invis, width=0, height=0];"
        yield from (f"top{column} -> {name} [style=invis, weight=0];" for name in dict.fromkeys(tops))
    yield "}"


def _source(picture: Picture, dpi: int) -> str:
    columns = columns_of(picture)
    wide = len(set(columns))
    title = [
        _text(picture.title, 18, _INK, bold=True, longest=_LONGEST_TITLE),
        _text(" · ".join(picture.facts), 12, _SOFT_INK, longest=2 * _LONGEST_TITLE),
        _text("", 6, _INK),
    ]
    lines = [
        "digraph model {",
        f"graph [{_FONT}, {_label(title, 2)}, labelloc=t, dpi={dpi}, pad=0.25, nodesep=0.25, ranksep=0.26];",
        # Without newrank, interleaved frames make dot fail or crash. With it, pack drops frames.
        f"graph [newrank=true, rankdir={'LR' if runs_across(picture) else 'TB'}];",
        # These bound the searches that can take minutes.
        "graph [nslimit=8, nslimit1=8, mclimit=0.5];",
        f'node [{_FONT}, shape=box, style="rounded,filled", margin="0.12,0.05", height=0.3, width=1.2];',
        f'edge [{_FONT}, color="{_LINE}", arrowsize=0.6];',
    ]
    for column in range(wide):
        lines += _column(picture, columns, column)
    if wide > 1:  # keeps the columns in order, and level
        lines.append(f"{{ rank=same; {' -> '.join(f'top{column}' for column in range(wide))} [style=invis]; }}")
    return "\n".join([*lines, "}"])


def save_model_picture(picture: Picture, output: FileOutput) -> None:
    import pygraphviz

    form = picture_format(output.path)
    graph = pygraphviz.AGraph(string=_source(picture, dpi=110 if form == "png" else 72))
    with fonts_of_matplotlib():
        output.write(graph.draw(format=form, prog="dot"))
