"""`tfctl warm`: TensorFlow is loaded once, and each tfctl inside does its work in a fork of that process."""

import os
import sys

#: Holds the path of the server's socket, for everything that `tfctl warm` runs.
VARIABLE = "TFCTL_WARM"


def is_possible() -> bool:
    """Windows cannot fork, and macOS cannot safely once its system libraries are loaded."""
    return sys.platform == "linux" and hasattr(os, "fork") and os.path.isdir("/proc/self")


def verb_of(arguments: list[str]) -> str:
    """Only the flags of every command can stand before the verb, and their one value is a number."""
    return next((argument for argument in arguments if argument[:1].isalpha()), "")
