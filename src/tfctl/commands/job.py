"""One run of one command: its common flags, its outputs, and how its report is shown."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from tfctl.display import console
from tfctl.files.outputs import FileOutput, Output
from tfctl.findings import Finding, usage
from tfctl.supervisor import Link

AnOutput = TypeVar("AnOutput", bound=Output)


class Job:
    def __init__(self, link: Link, json: bool) -> None:
        self.link, self.json = link, json
        self.strict = False
        self.work: Callable[[], object] | None = None
        self.view: Callable[[Any], None] | None = None
        #: Findings from outside the report, such as those made while loading an input.
        self.findings: list[Finding] = []
        self._inputs: list[str] = []
        self._outputs: list[Output] = []
        self._evidence: list[FileOutput] = []
        if json:
            link.expect_json()

    def reads(self, paths: Iterable[str | None]) -> None:
        """Name input files, so that no output replaces one."""
        self._inputs += filter(None, paths)
        for output in self._outputs:
            output.protect(self._inputs)

    def writes(self, output: AnOutput) -> AnOutput:
        """Take charge of an output. It gets its real name only if the command exits 0."""
        others = [other.path for other in self._outputs]
        self._outputs.append(output)
        if any(path == output.path or output.replaces(path) for path in others):
            raise usage(f"{output.path} is named for two outputs", "Give each its own name.", output.path)
        output.protect(self._inputs)
        return output

    def file(self, path: str | None, *, evidence: bool = False) -> FileOutput | None:
        """An output file, if its flag was given. Evidence, such as a trace, is kept from a failed run too."""
        if path is None:
            return None
        if path == "-" and self.json:
            raise usage("standard output cannot hold both the data and --json", "Write the data to a file.")
        output = self.writes(FileOutput(path))
        if evidence:
            self._evidence.append(output)
        return output

    def commit(self, succeeded: bool) -> None:
        for output in self._outputs if succeeded else [each for each in self._evidence if each.complete]:
            output.commit()

    def discard(self) -> None:
        for output in self._outputs:
            output.discard()

    def answer(self, ok: bool, report: object, findings: list[Finding]) -> None:
        if self.json and (self.work or findings):
            from tfctl.display.json_output import to_json

            text = to_json(ok, report, findings)
            self.link.begin_answer()
            console.say(text, raw=True)
        elif report is not None and self.view and not any(output.path == "-" for output in self._outputs):
            self.view(report)
            console.show_notes(findings)
        self.link.begin_answer()
        console.show_findings(findings)
