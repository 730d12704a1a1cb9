"""Tables for `run`, `alloc` and `devices`."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, cast

from tfctl.display.console import bar, facts, say, show_number, show_seconds, show_values, table
from tfctl.notation import count, show_shape, show_size

if TYPE_CHECKING:
    from tfctl.memory.replay import AllocReport
    from tfctl.memory.usage import MemoryUse
    from tfctl.runtime.tensor_report import TensorReport
    from tfctl.tasks.devices import DevicesReport
    from tfctl.tasks.run import RunReport

_MOST_ALLOCATION_ROWS = 20


def show_devices(report: DevicesReport) -> None:
    say(f"TensorFlow {report.tensorflow}")
    # TensorFlow gives every CPU the same nominal 256 MiB, which is no limit.
    rows = ((d.name, d.type, "" if d.type == "CPU" else show_size(d.memory_bytes)) for d in report.devices)
    table("Devices", ["name", "type", ">memory"], rows)


def show_tensor(tensor: TensorReport, key: str | None = None) -> None:
    say(f"{tensor.name}{f' ({key})' if key else ''}  {tensor.dtype}  {show_shape(tensor.shape)}")
    width = tensor.shape[-1] if tensor.shape else 1
    rows = [tensor.values[start : start + width] for start in range(0, len(tensor.values), width or 1)][:6]
    for row in rows:
        say(
            "  "
            + show_values(
                [v[:200] + "..." if isinstance(v, str) and len(v) > 200 else v for v in row],
                width,
                12 if len(rows) == 1 else 6,
            )
        )
    if rows and math.prod(tensor.shape[:-1]) > len(rows):
        say("  ...")
    if tensor.min is not None and math.prod(tensor.shape) > 1:
        say(f"  min {show_number(tensor.min)}  max {show_number(tensor.max)}  sum {show_number(tensor.sum)}")


def show_run(report: RunReport) -> None:
    for output in report.outputs:
        show_tensor(output, output.key)
        say()
    memory, latency = cast("MemoryUse | None", report.memory), report.latency
    times = {"median": latency.p50, "p90": latency.p90, "p99": latency.p99, "min": latency.min} if latency else {}
    facts(
        ("device", report.device),
        (
            "latency",
            latency
            and ", ".join(f"{name} {show_seconds(t)}" for name, t in times.items())
            + f" ({count(latency.runs, 'run')})",
        ),
        ("peak memory", memory and show_size(memory.peak_bytes)),
    )
    if report.profile:
        total = sum(op.seconds for op in report.profile.ops) or 1.0
        ops = (
            (o.op, o.calls, show_seconds(o.seconds), f"{o.seconds / total:.0%}", bar(o.seconds / total))
            for o in report.profile.ops
        )
        table("Time by op", ["op", ">calls", ">time", ">share", " "], ops, most=10)
        table(
            "Time by node",
            ["node", "op", ">time"],
            ((n.name, n.op, show_seconds(n.seconds)) for n in report.profile.nodes),
            most=10,
        )
    if memory:
        table("Memory by node", ["node", ">allocated"], ((n.name, show_size(n.bytes)) for n in memory.nodes), most=10)


def show_alloc(report: AllocReport) -> None:
    facts(
        ("limit", show_size(report.limit_bytes)),
        ("requests", f"{len(report.allocations):,}"),
        ("peak", show_size(report.peak_bytes)),
        ("smallest limit", report.smallest_limit and f"{report.smallest_limit // 2**20:,} MiB"),
    )
    numbered = list(enumerate(report.allocations, 1))
    rows = (
        (
            n,
            a.node,
            show_size(a.bytes),
            "ok" if a.ok else a.cause,
            show_seconds(a.waited_seconds),
            "yes" if a.logged_by_allocator else "no",
            a.freed_by_calls,
        )
        for n, a in numbered[-_MOST_ALLOCATION_ROWS:]
    )
    title = "Requests" if len(numbered) <= _MOST_ALLOCATION_ROWS else f"The last {_MOST_ALLOCATION_ROWS} requests"
    table(
        title,
        [
            ">#",
            "node" if any(a.node for a in report.allocations) else " ",
            ">size",
            "result",
            ">waited",
            "logged",
            ">freed_by calls",
        ],
        rows,
    )
