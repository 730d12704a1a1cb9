"""What every task gets beside its request."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

from tfctl.files.ledger import Ledger
from tfctl.findings import Finding


@dataclass
class Context:
    files: Ledger = field(default_factory=Ledger)
    #: Whether a warning will fail the command. A task that never ends by itself can then stop.
    strict: bool = False
    #: Whether a graph may write files, open connections and bring outside files into a result.
    trust: bool = False
    #: Whether --by-position was given.
    by_position: bool = False
    #: The arguments that hold a URL. The user asked for those connections.
    typed_urls: Sequence[str] = ()
    #: Whether the process is the command's alone, so that it may give up rights for good.
    owns_process: bool = False
    #: Findings from outside the report, such as those made while loading an input. A failure shows them too.
    findings: list[Finding] = field(default_factory=list)
    #: Shows warnings at once, for those that should not wait for the end of the work.
    warn_now: Callable[[Sequence[Finding]], None] = lambda findings: None
    #: Shows, for the length of a block, what a long wait is for.
    waiting_for: Callable[[str], AbstractContextManager[object]] = nullcontext
