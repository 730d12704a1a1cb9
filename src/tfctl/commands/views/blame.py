"""The node that is to blame for a NaN or a difference."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tfctl.display.console import heading, say, show_number, table
from tfctl.notation import show_shape

if TYPE_CHECKING:
    from tfctl.comparing.locate.search import FirstDifference
    from tfctl.execution.blame.repro import Repro
    from tfctl.running.find_nan import FirstNan, Range


def _labelled(title: str, *pairs: tuple[str, object]) -> None:
    table(title, ["", ""], (pair for pair in pairs if pair[1] is not None))


def _range_row(role: str, tensor: Range) -> list[object]:
    low, high = (None if number is None else show_number(number) for number in (tensor.min, tensor.max))
    return [role, show_shape(tensor.shape), low, high, f"{tensor.nan:,}", f"{tensor.inf:,}", tensor.name]


def show_first_nan(first: FirstNan) -> None:
    _labelled(
        "First NaN or infinity",
        (first.kind, first.node),
        ("op", first.op),
        ("inside", first.inside),
        ("reason", first.reason),
    )
    rows = [*(_range_row("input", each) for each in first.inputs), _range_row("result", first.output)]
    table("Its values", [" ", "shape", ">min", ">max", ">NaN", ">inf", "tensor"], rows)


def show_first_difference(first: FirstDifference) -> None:
    names = [("tensor", first.a)] if first.a == first.b else [("in A", first.a), ("in B", first.b)]
    reasons = first.differences or ["none is found: the op, its attributes and its weights are the same"]
    _labelled(
        "First difference",
        *names,
        ("op", first.op),
        ("inside", first.inside),
        ("differs by", None if first.max_abs_diff is None else f"up to {show_number(first.max_abs_diff)}"),
        *(("" if number else "cause", reason) for number, reason in enumerate(reasons)),
    )


def show_repro(repro: Repro | None) -> None:
    if repro:
        heading("To see it with that node alone")
        for command in repro.commands:
            say(f"  {command}")
