"""Text for people. A terminal gets colour and wrapping, and a pipe neither. No name is ever broken or cut."""

from __future__ import annotations

import os
import re
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, TextIO

from tfctl.findings import Finding, lines, printable
from tfctl.notation import listing

if TYPE_CHECKING:
    from rich.console import Console

_COLOURS = {"error": "bold red", "warning": "bold yellow", "info": "cyan"}
#: What may be pasted from a hint: a flag, a command, a call or an assignment.
_PASTEABLE = re.compile(r"(^|\s)--?[a-z]|\b(tfctl|pip|git) |\w[(=]")


def rich_console(stream: TextIO) -> Console | None:
    if not stream.isatty() or os.environ.get("TERM") == "dumb":
        return None
    from rich.console import Console

    colours = None if os.environ.get("NO_COLOR") else "auto"
    return Console(file=stream, markup=False, emoji=False, highlight=False, color_system=colours)  # type: ignore[arg-type]


def say(text: str = "", *, raw: bool = False, end: str = "\n") -> None:
    """One line of results. `raw` is for text that is already safe, such as JSON."""
    sys.stdout.write((text if raw else printable(text)) + end)


def _wrapped(text: str, width: int) -> str:
    from tfctl.display.fitting import wrap

    return "\n".join(wrap(text, width))


def heading(text: str) -> None:
    say()
    if terminal := rich_console(sys.stdout):
        terminal.print(_wrapped(printable(text), terminal.width), style="bold", soft_wrap=True)
    else:
        say(text)


def paragraph(text: str) -> None:
    """On a terminal it is wrapped between words."""
    if terminal := rich_console(sys.stdout):
        say(_wrapped(printable(text), terminal.width), raw=True)
    else:
        say(text)


def _plain_grid(names: list[str], right: list[bool], rows: list[list[str]], indent: int) -> None:
    if any(names):
        rows = [names, *rows]
    widths = [min(80, max(map(len, cells))) for cells in zip(*rows, strict=True)]
    for row in rows:
        cells = (
            cell.rjust(width) if to_right else cell.ljust(width)
            for cell, width, to_right in zip(row, widths, right, strict=True)
        )
        say((" " * indent + "  ".join(cells)).rstrip(), raw=True)


def _shrink_bars(rows: list[list[str]], widths: list[int]) -> None:
    """A column of bars that got too little room is drawn at a smaller scale."""
    for column, width in enumerate(widths):
        longest = max((len(row[column]) for row in rows), default=0)
        if longest > width and all(set(row[column]) <= {"█", "#"} for row in rows):
            for row in rows:
                row[column] = bar(len(row[column]) / longest, width)


def _terminal_grid(terminal: Console, names: list[str], right: list[bool], rows: list[list[str]], indent: int) -> None:
    from rich.text import Text

    from tfctl.display.fitting import fit, glued, row_lines

    rows, room = [list(map(glued, row)) for row in rows], max(1, terminal.width - indent)
    for number, part in enumerate(fit([names, *rows], room)):
        if number:
            say()
        header, *cells = ([row[column] for column in part] for row in (names, *rows))
        to_right, widths = [right[column] for column in part], list(part.values())
        _shrink_bars(cells, widths)
        for line in row_lines(header, widths, to_right, room) if any(header) else ():
            terminal.print(" " * indent + line, style="dim", soft_wrap=True)
        lines = [" " * indent + line for row in cells for line in row_lines(row, widths, to_right, room)]
        if indent:
            say("\n".join(lines), raw=True)
            continue
        for fact in map(Text, lines):  # its label is dim
            fact.stylize("dim", 0, widths[0] if fact.plain[widths[0] : widths[0] + 1] == " " else 0)
            terminal.print(fact, soft_wrap=True)


def _grid(columns: Sequence[str], rows: list[list[str]], indent: int) -> None:
    """A column whose name starts with > is aligned to the right. With no names there is no header."""
    right = [column.startswith(">") for column in columns]
    names = [printable(column.lstrip(">")) for column in columns]
    if terminal := rich_console(sys.stdout):
        _terminal_grid(terminal, names, right, rows, indent)
    else:
        _plain_grid(names, right, rows, indent)


def _cells(rows: Iterable[Sequence[object]]) -> list[list[str]]:
    return [["" if cell is None else printable(str(cell)) for cell in row] for row in rows]


def table(
    title: str, columns: Sequence[str], rows: Iterable[Sequence[object]], *, empty: str = "", most: int = 0
) -> None:
    """A titled table. With no rows it shows `empty`, or nothing at all; past `most` rows it counts the rest."""
    cells = _cells(rows)
    if cells:
        heading(title)
        _grid(columns, cells[: most or None], 2)
        if 0 < most < len(cells):
            say(f"  and {len(cells) - most:,} more (see --json)")
    elif empty:
        heading(title)
        say(f"  {empty}")


def facts(*pairs: tuple[str, object]) -> None:
    """Labelled values, one a line. Empty ones are left out."""
    _grid(["", ""], _cells(pair for pair in pairs if pair[1] not in (None, "")), 0)


def show_written(paths: Sequence[str]) -> None:
    if paths:
        say()
        say(f"Wrote {listing(paths)}.")


def _show_finding(finding: Finding, stream: TextIO) -> None:
    headline, *hint = lines(finding)
    if terminal := rich_console(stream):
        from rich.text import Text

        styled = Text(headline := _wrapped(headline, terminal.width))
        styled.stylize(_COLOURS[finding.severity], 0, headline.index(":") + 1)
        styled.stylize("dim", headline.rindex("["))
        terminal.print(styled, soft_wrap=True)
        for line in hint:
            # A line with a command in it is left to the terminal to wrap, so that it can be copied whole.
            if _PASTEABLE.search(line):
                terminal.print(Text(line), soft_wrap=True)
            else:
                stream.write(textwrap.indent(_wrapped(line.strip(), terminal.width - 2), "  ") + "\n")
    else:
        stream.write("\n".join([headline, *hint]) + "\n")


def show_notes(findings: Iterable[Finding], *, with_results: bool = True) -> None:
    """Notes belong to the results, so that a clean run leaves stderr empty. With none, or with data, they go there."""
    for finding in findings:
        if finding.severity != "info":
            continue
        if with_results:
            say()
        _show_finding(finding, sys.stdout if with_results else sys.stderr)


@contextmanager
def _unless_full() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError:
        pass


def show_findings(findings: Iterable[Finding]) -> None:
    """If stderr is full there is nowhere to say so, and the exit code still tells the outcome."""
    if problems := [finding for finding in findings if finding.severity != "info"]:
        with _unless_full():  # the caller flushes again, and reports it
            sys.stdout.flush()
        with _unless_full():
            for finding in sorted(problems, key=lambda finding: finding.severity == "error"):
                _show_finding(finding, sys.stderr)
            sys.stderr.flush()


def show_number(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, list):
        return "[" + ", ".join(map(show_number, value)) + "]"
    if isinstance(value, str):
        return '"' + value.replace('"', '\\"') + '"'
    return str(value)


def show_values(values: Sequence[object], total: int, most: int = 8) -> str:
    text = " ".join(map(show_number, values[:most]))
    return text + " ..." if total > most else text


def say_rows(rows: Sequence[Sequence[object]], total: int, most: int) -> None:
    """Rows of `total` values each, indented. A terminal shows fewer of them rather than break one."""

    def shown() -> list[str]:
        return [printable("  " + show_values(row, total, most)) for row in rows]

    if terminal := rich_console(sys.stdout):
        from rich.cells import cell_len

        while most > 1 and any(cell_len(line) > terminal.width for line in shown()):
            most -= 1
    for line in shown():
        say(line, raw=True)


def show_seconds(seconds: float) -> str:
    if seconds * 1e3 >= 999.5:  # three digits of milliseconds would round to 1e+03
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.3g} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.0f} us"


def has_blocks() -> bool:
    """Whether standard output can take the block characters that bars and charts are drawn with."""
    return sys.stdout.encoding.lower().startswith("utf")


def bar(share: float, width: int = 20) -> str:
    filled = round(max(0.0, min(1.0, share)) * width)
    return ("█" if has_blocks() else "#") * filled


def level_bar(size: float, room: int, width: int) -> str:
    return f"[{bar(size / max(1, room), width).ljust(width)}]"
