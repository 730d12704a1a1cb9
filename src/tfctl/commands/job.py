"""One run of one command: its common flags, its work, and how its report is shown."""

from collections.abc import Callable, Sequence
from typing import Any

from tfctl.display import console
from tfctl.findings import Finding
from tfctl.supervisor import Link
from tfctl.tasks.context import Context


class Job:
    def __init__(self, link: Link, json: bool) -> None:
        self.link, self.json = link, json
        self.context = Context(warn_now=self._warn_now)
        self.work: Callable[[], object] | None = None
        self.view: Callable[[Any], None] | None = None
        self._shown: set[Finding] = set()
        if json:
            link.expect_json()

    def _warn_now(self, findings: Sequence[Finding]) -> None:
        console.show_findings(findings)
        self._shown.update(findings)

    def answer(self, ok: bool, report: object, findings: list[Finding]) -> None:
        if self.json and (self.work or findings):
            from tfctl.display.json_output import to_json

            text = to_json(ok, report, findings)
            self.link.begin_answer()
            console.say(text, raw=True)
        elif report is not None and self.view and not self.context.files.writes_to_stdout:
            self.view(report)
            console.show_notes(findings)
        self.link.begin_answer()
        console.show_findings(finding for finding in findings if finding not in self._shown)
