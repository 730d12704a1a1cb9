"""The files that one command reads and writes."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import AbstractContextManager, ExitStack
from typing import TypeVar

from tfctl.files import inputs
from tfctl.files.outputs import FileOutput, Output, already_exists
from tfctl.files.scratch import is_temporary, scratch_folder
from tfctl.files.suffixes import OutputKind
from tfctl.findings import usage

AnOutput = TypeVar("AnOutput", bound=Output)


class Ledger:
    """No output may replace an input, another output or, unasked, any file. None takes its name before `commit`."""

    def __init__(self) -> None:
        #: Whether standard output is needed for the JSON object.
        self.stdout_is_taken = False
        #: Whether --overwrite was given.
        self.overwrite = False
        self._inputs: set[str] = set()
        self._outputs: list[Output] = []
        self._evidence: list[Output] = []
        self._scratch = ExitStack()

    @property
    def writes_to_stdout(self) -> bool:
        return any(output.is_stdout for output in self._outputs)

    @property
    def inputs(self) -> list[str]:
        return sorted(self._inputs)

    @property
    def has_results(self) -> bool:
        """Whether `commit` has anything to do, and so could still fail."""
        return bool(self._results())

    def named_inputs(self) -> list[str]:
        """For a report. A folder of data stands for the files in it, and what tfctl made itself is left out."""
        paths = [path for path in self.inputs if path == "-" or os.path.exists(path)]
        folders = tuple(os.path.join(path, "") for path in paths if os.path.isdir(path))
        paths = [path for path in paths if os.path.isdir(path) or not path.startswith(folders)]
        # One file may have been opened under two spellings, of which the relative one was typed.
        distinct = {os.path.abspath(path): path for path in sorted(paths, key=os.path.isabs, reverse=True)}
        return sorted(path for path in distinct.values() if not is_temporary(path) and path != os.devnull)

    def watching(self) -> AbstractContextManager[None]:
        """Within the block, every file that tfctl opens counts as an input."""
        return inputs.listening(lambda path: self.reads([path]))

    def reads(self, paths: Iterable[str]) -> None:
        """Count these as inputs now, even if they are opened only later."""
        new = [path for path in paths if path not in self._inputs]
        self._inputs.update(new)
        for output in self._outputs:
            output.protect(new)

    def writes(self, output: AnOutput, *, evidence: bool = False) -> AnOutput:
        """Take charge of an output. Evidence, such as a trace, is kept from a failed run too."""
        others = list(self._outputs)
        self._outputs.append(output)
        if output.is_stdout and self.stdout_is_taken:
            raise usage("standard output cannot hold both the data and --json", "Write the data to a file.")
        if any(_clash(output, other) for other in others):
            raise usage(f"{output.path} is named for two outputs", "Give each its own name.", output.path)
        self._check(output)
        if evidence:
            self._evidence.append(output)
        return output

    def _check(self, output: Output) -> None:
        output.protect(self.inputs)
        if output.is_taken() and not self.overwrite:
            raise already_exists(output.path)

    def file(self, path: str | None, kind: OutputKind, *, evidence: bool = False) -> FileOutput | None:
        """An output file, if its flag was given."""
        return None if path is None else self.writes(FileOutput(path, kind), evidence=evidence)

    def scratch_folder(self) -> str:
        """One that lasts as long as the command."""
        return self._scratch.enter_context(scratch_folder())

    def _results(self) -> list[Output]:
        return [output for output in self._outputs if output not in self._evidence]

    def kept(self, succeeded: bool) -> list[str]:
        """The outputs that the command leaves behind. A failed one leaves only its evidence."""
        evidence = [output for output in self._evidence if output.complete]
        results = self._results() if succeeded else []
        return [output.path for output in [*results, *evidence]]

    def prepare(self) -> None:
        """Raise now, while the report can still say so, if a result could not take its name."""
        for output in self._results():
            output.prepare()
            self._check(output)

    def commit(self) -> None:
        for output in self._results():  # so that none takes its name if one cannot
            self._check(output)
        for output in self._results():
            output.commit(overwrite=self.overwrite)

    def commit_evidence(self) -> None:
        for output in self._evidence:
            if output.complete:
                output.prepare()
                output.commit(overwrite=self.overwrite)

    def discard(self) -> None:
        for output in self._outputs:
            output.discard()
        self._scratch.close()


def _clash(output: Output, other: Output) -> bool:
    if output.is_stdout or other.is_stdout:
        return output.is_stdout and other.is_stdout
    return output.path == other.path or output.replaces(other.path)
