"""Tables for `run`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tfctl.commands.views.blame import show_first_nan, show_repro
from tfctl.commands.views.devices import unless_default
from tfctl.commands.views.tensors import show_tensor
from tfctl.display.console import bar, facts, say, show_number, show_seconds, table
from tfctl.notation import count, listing, show_size
from tfctl.running.report import RankedOutput

if TYPE_CHECKING:
    from tfctl.execution.profiles import Profile
    from tfctl.running.classes import Top
    from tfctl.running.report import Latency, RunReport

_MOST_TOP_ROWS = 6


def _latency(latency: Latency) -> str:
    times = {"median": latency.p50, "p90": latency.p90, "p99": latency.p99, "min": latency.min}
    return (
        ", ".join(f"{name} {show_seconds(time)}" for name, time in times.items()) + f" ({count(latency.runs, 'run')})"
    )


def _show_profile(profile: Profile) -> None:
    total = sum(op.seconds for op in profile.ops) or 1.0
    ops = (
        (o.op, o.calls, show_seconds(o.seconds), f"{o.seconds / total:.0%}", bar(o.seconds / total))
        for o in profile.ops
    )
    table("Time by op", ["op", ">calls", ">time", ">share", " "], ops, most=10)
    nodes = ((node.name, node.op, show_seconds(node.seconds)) for node in profile.nodes)
    table("Time by node", ["node", "op", ">time"], nodes, most=10)


def _show_top(name: str, top: Top) -> None:
    shown = [(number, best) for number, row in enumerate(top[:_MOST_TOP_ROWS]) for best in row]
    columns: dict[str, list[object]] = {
        ">row": [number for number, _ in shown],
        ">class": [best.index for _, best in shown],
        ">value": [show_number(best.value) for _, best in shown],
        "name": [best.name for _, best in shown],
    }
    if len(top) == 1:
        del columns[">row"]
    if all(best.name is None for _, best in shown):
        del columns["name"]
    table(f"Best classes of {name}", list(columns), zip(*columns.values(), strict=True))
    if len(top) > _MOST_TOP_ROWS:
        say(f"  and {count(len(top) - _MOST_TOP_ROWS, 'more row')} (see --json)")


def _show_facts(report: RunReport) -> None:
    lines = [
        ("device", unless_default(report.device)),
        ("on the host", listing(report.host_nodes or (), 8)),
        ("latency", _latency(report.latency) if report.latency else ""),
        ("peak memory", show_size(report.memory.peak_bytes) if report.memory else ""),
    ]
    if report.outputs and any(value for _, value in lines):
        say()
    facts(*lines)


def show_run(report: RunReport) -> None:
    for number, output in enumerate(report.outputs):
        if number:
            say()
        show_tensor(output, output.key)
        if isinstance(output, RankedOutput) and output.top:
            _show_top(output.key or output.name, output.top)
    if not report.outputs:
        say("It ran, and no tensor was fetched.")
    _show_facts(report)
    if report.first_nan:
        show_first_nan(report.first_nan)
    show_repro(report.repro)
    if report.profile:
        _show_profile(report.profile)
    if memory := report.memory:
        table("Memory by node", ["node", ">allocated"], ((n.name, show_size(n.bytes)) for n in memory.nodes), most=10)
