"""Reports as strict JSON."""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Sequence
from typing import Any

from tfctl.findings import Finding


def _plain(value: Any) -> Any:
    if isinstance(value, str):  # a path may hold bytes that are not UTF-8, and lone surrogates are not valid JSON
        return value if value.isascii() else value.encode("utf-8", "backslashreplace").decode()
    if isinstance(value, float):
        return value if math.isfinite(value) else str(float(value))
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {_plain(str(key)): _plain(item) for key, item in value.items()}
    if dataclasses.is_dataclass(value):
        shown = (field.name for field in dataclasses.fields(value) if field.metadata.get("json", True))
        return {name: _plain(getattr(value, name)) for name in shown}
    return value


def json_opening(report: object) -> str:
    """The object up to its `ok`. A command may know its outcome only after it has printed its report."""
    members = json.dumps(_plain(report) or {}, allow_nan=False)[1:-1]
    return "{" + members + ", " if members else "{"


def to_json(ok: bool, report: object, findings: Sequence[Finding], read: Sequence[str], written: Sequence[str]) -> str:
    last = _plain({"files_read": read, "files_written": written, "findings": findings})
    return json.dumps({"ok": ok, **(_plain(report) or {}), **last}, allow_nan=False)
