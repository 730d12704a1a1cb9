"""One run of one command: its common flags, its work, and how its report is shown."""

import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from tfctl.display import console
from tfctl.files.outputs import descriptor_of
from tfctl.findings import Finding, usage
from tfctl.flags import flags_of
from tfctl.process.context import Context
from tfctl.process.supervisor import Link


def _waiting_for(what: str) -> AbstractContextManager[None]:
    from tfctl.display.progress import live_lines

    started = time.monotonic()
    return live_lines(lambda: [f"{what}: {time.monotonic() - started:.0f} s"])


class Job:
    def __init__(self, link: Link, arguments: Sequence[str] = ()) -> None:
        own = arguments[: arguments.index("--")] if "--" in arguments else arguments
        self.link, self.json = link, "--json" in own
        #: What follows `--`, if that was typed.
        self.command = arguments[len(own) + 1 :]
        urls = [argument for argument in arguments if "://" in argument]
        self.context = Context(
            typed_urls=urls, owns_process=link.is_child, warn_now=self._warn_now, waiting_for=_waiting_for
        )
        self.work: Callable[[], object] | None = None
        self.view: Callable[[Any], None] | None = None
        #: The long name of each flag that was typed, in order.
        self.typed: list[str] = []
        #: The names of all tfctl's commands.
        self.verbs: Sequence[str] = ()
        self._shown: set[Finding] = set()
        self._has_begun_json = False
        if self.json:
            link.expect_json()

    def refuse(self, flags: str | Sequence[str], reason: str, hint: str = "") -> None:
        """These flags would mean nothing, for this reason. It is a usage error if one was typed."""
        names = flags.split() if isinstance(flags, str) else flags
        if given := [flag for flag in self.typed if flag in names]:
            raise usage(f"{', '.join(given)} cannot be used {reason}", hint, given[0])

    def refuse_for_tflite(self, options: object, allowed: str) -> None:
        others = [name for name in flags_of(type(options)) if name not in allowed.split()]
        self.refuse(others, "with a TFLite model", "Use the model that it was converted from.")

    def needs_report(self, flags: str, outputs: Sequence[str | None]) -> None:
        """These flags only add to the report, which is left out if one of the `outputs` is standard output."""
        if any(path is not None and descriptor_of(path) == 1 for path in outputs):
            self.refuse(flags, "while the data goes to standard output", "Write the data to a file.")

    def _warn_now(self, findings: Sequence[Finding]) -> None:
        if not self.json:
            console.show_notes(findings, with_results=False)
        console.show_findings(findings)
        self._shown.update(findings)

    def begin_answer(self, ok: bool, report: object) -> None:
        """What can be said before the outputs take their names, which may still fail."""
        if self.json and ok and self.context.files.has_results:
            from tfctl.display.json_output import json_opening

            text = json_opening(report)
            self.link.begin_answer()
            console.say(text, raw=True, end="")
            self._has_begun_json = True
        elif not self.json and report is not None and self.view and not self.context.files.writes_to_stdout:
            self.view(report)

    def _conclude_text(self, ok: bool, report: object, findings: list[Finding]) -> None:
        if self.context.files.writes_to_stdout:
            console.show_notes(findings, with_results=False)
            return
        if report is not None and self.view:
            console.show_written(self.context.files.kept(ok))
        console.show_notes(findings, with_results=report is not None)

    def end_answer(self, ok: bool, report: object, findings: list[Finding]) -> None:
        unsaid = [finding for finding in findings if finding not in self._shown]
        if self.json and (self.work or findings):
            from tfctl.display.json_output import to_json

            files, is_rest = self.context.files, self._has_begun_json
            text = to_json(ok, None if is_rest else report, findings, files.named_inputs(), files.kept(ok))[is_rest:]
            self.link.begin_answer()
            console.say(text, raw=True)
        else:
            self._conclude_text(ok, report, unsaid)
        self.link.begin_answer()
        console.show_findings(unsaid)
