"""The table of `devices`, and a device's place in other reports."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tfctl.display.console import say, table
from tfctl.notation import show_size

if TYPE_CHECKING:
    from tfctl.runtime.devices import DevicesReport

_DEFAULT = "/job:localhost/replica:0/task:0/device:CPU:0"


def unless_default(device: str) -> str:
    """That a command ran on this machine's first CPU goes without saying."""
    return "" if device == _DEFAULT else device


def show_devices(report: DevicesReport) -> None:
    say(f"TensorFlow {report.tensorflow}")
    # TensorFlow gives every CPU the same nominal 256 MiB, which is no limit.
    rows = ((d.name, d.type, "" if d.type == "CPU" else show_size(d.memory_bytes)) for d in report.devices)
    has_memory = any(device.type != "CPU" for device in report.devices)
    table("Devices", ["name", "type", ">memory" if has_memory else " "], rows)
