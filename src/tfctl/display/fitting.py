"""Fitting a table to a terminal without breaking a name or a number."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from rich.cells import cell_len

GAP = 2
#: A word that holds a number, a shape or a list of them. The digits of a name such as conv_1/bias:0 do not count.
_NUMERIC = re.compile(r"(^|[=(\[,<])[-+?x.]*[0-9]")
_LONGEST_NUMBER = 48
#: Stands for a space at which a line must not break. Printable text never holds it.
GLUE = "\ue000"
_INSIDE_A_QUANTITY = re.compile(r"(?<=\d) (?:(?:to|of) (?=\d)|(?=(?:[mu]?s|(?:[KMGTPE]i)?B)\b))")
#: A longer name gets a line of its own before a table is split.
_LONG_NAME = 16


@dataclass(frozen=True)
class _Widths:
    """What a column needs: for its cells on one line, for whole words, and at the least."""

    cells: int
    words: int
    least: int


def glued(cell: str) -> str:
    """A number with its unit, a range, or a file's name with spaces becomes one word."""
    if " " in cell and os.path.lexists(cell):
        return cell.replace(" ", GLUE)
    return _INSIDE_A_QUANTITY.sub(lambda found: found[0].replace(" ", GLUE), cell)


def _measure(cells: Sequence[str]) -> _Widths:
    words = {word: cell_len(word) for cell in cells for word in cell.split()}
    longest = max(words.values(), default=1)
    numbers = [size for word, size in words.items() if size <= _LONGEST_NUMBER and _NUMERIC.search(word)]
    return _Widths(cells=max(1, *map(cell_len, cells)), words=longest, least=max([min(longest, _LONG_NAME), *numbers]))


def _total(widths: Sequence[int]) -> int:
    return sum(widths) + GAP * (len(widths) - 1)


def _narrowed(columns: Sequence[_Widths], room: int) -> list[int]:
    """The widest column gives way first, and only between words if that is enough."""
    widths = [min(column.cells, room) for column in columns]
    stages = [[c.least for c in columns], [1] * len(columns)]
    # The last column often holds a sentence, which should not be left with a word on each line.
    whole_words = [*(c.words for c in columns[:-1]), max(columns[-1].words, min(columns[-1].cells, _LONG_NAME))]
    if _total(whole_words) <= room:
        stages.insert(0, whole_words)
    for floors in stages:
        while _total(widths) > room and (loose := [n for n, width in enumerate(widths) if width > floors[n]]):
            widths[max(loose, key=widths.__getitem__)] -= 1
    return widths


def fit(rows: Sequence[Sequence[str]], room: int) -> list[dict[int, int]]:
    """The parts to draw one below the other, each as widths by column number. Every part has the first column."""
    columns = [_measure(cells) for cells in zip(*rows, strict=True)]
    parts = [[0]]
    for number in range(1, len(columns)):
        if len(parts[-1]) > 1 and _total([columns[n].least for n in (*parts[-1], number)]) > room:
            parts.append([0])
        parts[-1].append(number)
    return [dict(zip(part, _narrowed([columns[n] for n in part], room), strict=True)) for part in parts]


def wrap(text: str, width: int) -> list[str]:
    """Between words only. A word that is too long stays whole, on a line of its own."""
    lines = [""]
    for gap, word in re.findall("( *)([^ ]+)", text):
        if lines[-1] and cell_len(lines[-1] + gap + word) > width:
            lines.append(word)
        else:
            lines[-1] += gap + word
    return lines


def row_lines(cells: Sequence[str], widths: Sequence[int], right: Sequence[bool], room: int) -> Iterator[str]:
    """A name that outgrows its column runs on, and pushes the cells after it to the next line."""
    starts = [sum(widths[:number]) + GAP * number for number in range(len(widths))]
    for pieces in zip_longest(*map(wrap, cells, widths), fillvalue=""):
        line = ""
        for piece, start, width, to_right in zip(pieces, starts, widths, right, strict=True):
            size = cell_len(piece)
            place = max(0, min(start + (width - size if to_right else 0), room - size))
            if piece and line and cell_len(line) + GAP > place:
                yield line.replace(GLUE, " ")
                line = ""
            if piece:
                line += " " * (place - cell_len(line)) + piece
        yield line.replace(GLUE, " ")
