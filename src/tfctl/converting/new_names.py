"""The names that a user gives to nodes which `convert` and `import` add."""

from __future__ import annotations

from tfctl.findings import usage
from tfctl.graphs.analysis.checking.checks import NODE_NAME


def check_new_name(name: str, flag: str) -> str:
    if not NODE_NAME.fullmatch(name):
        hint = "Use letters, digits and _ . - /, starting with a letter or digit."
        raise usage(f"{flag}: '{name}' is not a valid node name", hint, flag)
    return name
