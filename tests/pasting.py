"""Taking commands and flags out of a hint, as someone does who pastes them into a shell."""

import re
import shlex

from driving import cli


def offered_commands(hint):
    """The arguments of each command that ends a line."""
    lines = re.findall(r"(?:^|: )(tfctl \w+ .*[^.\n])$", hint, re.MULTILINE)
    return [shlex.split(line)[1:] for line in lines]


def run_commands(hint):
    commands = offered_commands(hint)
    assert commands, hint
    return [cli(*command) for command in commands]


def offered_flags(hint):
    """The flags that end a line after a colon."""
    found = re.search(r": (--\w.*[^.\n])$", hint, re.MULTILINE)
    return shlex.split(found[1]) if found else []
