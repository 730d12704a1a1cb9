"""What tfctl has to say about an input, and the one error that carries it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Literal

Severity = Literal["error", "warning", "info"]

#: One line of advice, or a list of lines. Empty lines are left out.
Hint = str | Sequence[str]

#: Field metadata for the parts of a report that only the tables and pictures use.
NOT_IN_JSON = {"json": False}


class Exit(IntEnum):
    OK = 0
    NO = 1
    USAGE = 2
    BAD_FILE = 3
    FAILED = 4
    STUCK = 5
    UNAVAILABLE = 6
    CRASH = 70
    INTERRUPTED = 130
    CLOSED_PIPE = 141
    TERMINATED = 143


@dataclass(frozen=True)
class Finding:
    """Made by `error`, `warning` and `note`, which see to it that a name cannot break a hint's line."""

    code: str
    severity: Severity
    message: str
    hint: str = ""
    where: str = ""

    def at(self, severity: Severity) -> Finding:
        return replace(self, severity=severity)

    def with_hint(self, hint: Hint) -> Finding:
        return replace(self, hint=_hint_text(hint))

    @property
    def hint_lines(self) -> list[str]:
        return [line for line in self.hint.split("\n") if line]


def _hint_text(hint: Hint) -> str:
    """Join the lines. A newline inside one comes from a name, and must not start a line of its own."""
    given = [hint] if isinstance(hint, str) else hint
    return "\n".join(line.replace("\n", "\\n") for line in given if line)


def error(code: str, message: str, hint: Hint = "", where: str = "") -> Finding:
    return Finding(code, "error", message, _hint_text(hint), where)


def warning(code: str, message: str, hint: Hint = "", where: str = "") -> Finding:
    return Finding(code, "warning", message, _hint_text(hint), where)


def note(code: str, message: str, hint: Hint = "", where: str = "") -> Finding:
    return Finding(code, "info", message, _hint_text(hint), where)


def has_error(findings: Iterable[Finding]) -> bool:
    return any(finding.severity == "error" for finding in findings)


def as_warnings(findings: Iterable[Finding]) -> list[Finding]:
    return [finding.at("warning") if finding.severity == "error" else finding for finding in findings]


class TfctlError(Exception):
    """A failure that a user can act on. `report` is whatever was learned before it."""

    def __init__(self, status: int, *findings: Finding, report: object = None) -> None:
        super().__init__("; ".join(finding.message for finding in findings))
        self.status = status
        self.findings = findings
        self.report = report


def usage(message: str, hint: Hint = "", where: str = "", code: str = "usage") -> TfctlError:
    return TfctlError(Exit.USAGE, error(code, message, hint, where))


def bad_file(code: str, message: str, hint: Hint = "", where: str = "") -> TfctlError:
    return TfctlError(Exit.BAD_FILE, error(code, message, hint, where))


def printable(text: str) -> str:
    """Escape control, bidirectional and undecodable characters, so that a name cannot drive a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode("ascii") for c in text)


def lines(finding: Finding) -> list[str]:
    """A finding as a person reads it: the headline, then its hint indented."""
    label = "note" if finding.severity == "info" else finding.severity
    hint = [f"  {printable(line)}" for line in finding.hint_lines]
    return [f"{label}: {printable(finding.message)}  [{finding.code}]", *hint]
