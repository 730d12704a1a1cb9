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


def to_json(ok: bool, report: object, findings: Sequence[Finding]) -> str:
    return json.dumps({"ok": ok, **(_plain(report) or {}), "findings": _plain(findings)}, allow_nan=False)


def json_opening(report: object) -> str:
    """The object up to its `ok`, for a command that knows its outcome only after it has printed its report."""
    members = json.dumps(_plain(report) or {}, allow_nan=False)[1:-1]
    return "{" + members + ", " if members else "{"


def json_closing(ok: bool, findings: Sequence[Finding]) -> str:
    return to_json(ok, None, findings)[1:]
