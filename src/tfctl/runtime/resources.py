"""The names under which TensorFlow keeps a reader or a staging area."""

import re

from tfctl.findings import usage


def check_names(container: str, shared_name: str) -> None:
    """TensorFlow accepts any name at import, and fails on a bad one only when the op runs."""
    if container and not re.fullmatch(r"[A-Za-z0-9.][A-Za-z0-9_.\-/]*", container):
        hint = "Use letters, digits and _ . - /, starting with a letter, digit or dot."
        raise usage(f"'{container}' is not a valid container name", hint, "--container")
    if shared_name.startswith("_"):
        raise usage(f"a shared name cannot start with _, as '{shared_name}' does", "", "--shared-name")
