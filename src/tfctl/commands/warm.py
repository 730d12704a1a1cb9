from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from tfctl.commands.job import Job
from tfctl.findings import TfctlError, error
from tfctl.flags import argument


@dataclass(frozen=True)
class WarmOptions:
    command: Sequence[str] = argument("[-- COMMAND...]", "A program and its arguments. Default: your shell.", ())


def command(job: Job, options: WarmOptions) -> object:
    """It runs COMMAND, and ends with COMMAND's exit code. --verbose tells which tfctl commands had to load TensorFlow
    themselves, and why. With --json, COMMAND's standard output goes to standard error.

    \b
    Examples:
      tfctl warm -- ./check_models.sh
      tfctl warm
    """
    from tfctl.process.user_command import UserCommand
    from tfctl.process.warm.host import warm

    words = options.command or [os.environ.get("SHELL") or os.environ.get("COMSPEC") or "/bin/sh"]
    request = UserCommand(words, job.link.timeout, job.json, is_shell=not options.command, verbs=job.verbs)
    if not options.command and sys.stderr and sys.stderr.isatty():
        sys.stderr.write("TensorFlow is being kept loaded for this new shell. Type exit to end it.\n")
    report = warm(request, "--verbose" in job.typed)
    if report.exit_code == 0:
        return report
    # The command has spoken for itself, but a JSON object that is not ok always holds an error.
    findings = [error("run-failed", f"the command ended with exit {report.exit_code}")] if job.json else []
    raise TfctlError(report.exit_code, *findings, report=report)
