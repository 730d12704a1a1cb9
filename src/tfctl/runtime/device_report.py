"""`tfctl devices`."""

from __future__ import annotations

from dataclasses import dataclass

from tfctl.findings import Finding, note
from tfctl.runtime import registry
from tfctl.runtime.devices import local_devices, remote_devices, why_no_gpu
from tfctl.runtime.session import Device


@dataclass(frozen=True)
class DevicesReport:
    tensorflow: str
    devices: list[Device]
    findings: list[Finding]


def list_devices(target: str = "") -> DevicesReport:
    devices = remote_devices(target) if target else local_devices()
    findings = []
    if not target and not any(device.type == "GPU" for device in devices):
        reason, cure = why_no_gpu()
        findings.append(note("no-device", f"there is no GPU: {reason}", cure))
    return DevicesReport(tensorflow=registry.version(), devices=devices, findings=findings)
