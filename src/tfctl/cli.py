"""The Typer app, and the one place where a failure becomes an exit code."""

import importlib
import inspect
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from tfctl import __version__
from tfctl.commands.job import Job
from tfctl.commands.parsing import Verb, adapt
from tfctl.display import console
from tfctl.files.outputs import writing
from tfctl.findings import Exit, Finding, TfctlError, error, has_error, usage
from tfctl.process.supervisor import Link
from tfctl.runtime import activity

#: The sections of the help. Each has its verbs, with their files in `commands/` and what they do.
_SECTIONS = {
    "Main commands": {
        "import": ("importing", "Check that a graph imports, or join it to another."),
        "stage": ("stage", "Run records or test items through a staging area and a model."),
        "eval": ("evaluate", "Score a model on pictures, records or a table."),
        "read-records": ("read_records", "Look at, check and export records, tables and pictures."),
        "pipeline": ("pipeline", "See why a program's or a graph's input is slow, wrong or stuck."),
    },
    "Graphs and checkpoints": {
        "inspect": ("inspect", "Summarise a graph: inputs, outputs and problems."),
        "run": ("run", "Run a graph, and see its outputs, time and memory."),
        "convert": ("convert", "Cut, freeze or mend a graph, or change its format."),
        "diff": ("diff", "Compare two graphs, what they compute, or two checkpoints."),
        "checkpoint": ("checkpoint", "List, read or verify a checkpoint, or write a changed copy."),
    },
    "Running jobs, memory and devices": {
        "watch": ("watch", "Watch the staging areas and shared queues of a running job."),
        "alloc": ("alloc", "See whether a run's allocations fit in a memory limit."),
        "devices": ("devices", "List the devices, and say why there is no GPU."),
    },
    "Scripts": {"warm": ("warm", "Load TensorFlow once for every tfctl in a script or shell.")},
}
VERBS = {verb: entry for section in _SECTIONS.values() for verb, entry in section.items()}
_LIST_FLAGS = {"read-records": "--against", "diff": "--records"}
_ABOUT = """Import, inspect, run and stage TensorFlow graphs, and read their records and checkpoints.

Every command takes --json, --strict, --timeout and --verbose.

\b
Examples:
  tfctl inspect model.pb
  tfctl import model.pb --input-map x=images --return-tensor probs
  tfctl stage --help
"""


class _Verbs(TyperGroup):
    """Lists the verbs in sections, before the options."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, VERBS))
        for title, verbs in _SECTIONS.items():
            rows = [(verb.ljust(width), summary) for verb, (_, summary) in verbs.items()]
            with formatter.section(title):
                formatter.write_dl(rows)
        with formatter.section("Options"):
            formatter.write_dl([row for option in self.get_params(ctx) if (row := option.get_help_record(ctx))])


class _Wrapper(Verb):
    """A verb that runs another command. Its own flags come first, and those after that command are the command's."""

    allow_interspersed_args = False

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return super().collect_usage_pieces(ctx)[::-1]


def build_app(job: Job, verbs: Sequence[str] = tuple(VERBS), *, with_flags: bool = True) -> typer.Typer:
    """The list of verbs needs none of their flags, which take most of the time to build."""
    job.verbs = tuple(VERBS)
    settings = {"help_option_names": ["-h", "--help"], "token_normalize_func": lambda word: word.replace("_", "-")}
    # Plain help: Rich's takes a quarter of a second to load.
    app = typer.Typer(
        cls=_Verbs, help=_ABOUT, rich_markup_mode=None, context_settings=settings, pretty_exceptions_enable=False
    )

    @app.callback(invoke_without_command=True)
    def root(
        context: typer.Context,
        version: Annotated[bool, typer.Option("--version", help="Show the versions of tfctl and TensorFlow.")] = False,
        as_json: Annotated[bool, typer.Option("--json", hidden=True)] = False,
    ) -> None:
        if version and context.invoked_subcommand:
            raise usage("--version cannot be used before a command", "Run: tfctl --version", "--version")
        if version:
            job.work = lambda: _version(job)
        elif context.invoked_subcommand is None:
            if not as_json:
                console.say(context.get_help(), raw=True)
            raise usage("name a command", "For example: tfctl inspect model.pb")

    for verb in verbs:
        file, summary = VERBS[verb]
        if with_flags:
            module, kind = importlib.import_module(f"tfctl.commands.{file}"), _Wrapper if verb == "warm" else Verb
            about = f"{summary}\n\n{inspect.cleandoc(module.command.__doc__)}"
            app.command(verb, cls=kind, help=about, context_settings={"obj": job})(adapt(module, job))
        else:
            app.command(verb, help=summary)(lambda: None)
    return app


def _version(job: Job) -> dict[str, Any]:
    from tfctl.runtime import wheel

    tensorflow = None
    with suppress(TfctlError):
        tensorflow = wheel.version()
    job.view = lambda _: console.say(f"tfctl {__version__} (TensorFlow {tensorflow or 'is not installed'})")
    return {"version": __version__, "tensorflow": tensorflow}


def _verb_first(arguments: list[str]) -> list[str]:
    """Let the flags that every command takes stand before the verb too."""
    at = 0
    while at < len(arguments) and arguments[at].partition("=")[0] in ("--json", "--strict", "--verbose", "--timeout"):
        at += 2 if arguments[at] == "--timeout" else 1
    return arguments[at : at + 1] + arguments[:at] + arguments[at + 1 :]


def _with_lists_spread(arguments: list[str]) -> list[str]:
    """A flag that takes a set of data takes all the names that follow it, as a shell's pattern gives them."""
    flag, spread = _LIST_FLAGS.get(arguments[0] if arguments else ""), list[str]()
    for word in arguments:
        is_further = len(spread) > 1 and spread[-2] == flag and not word.startswith("-")
        spread += [str(flag), word] if is_further else [word]
    return spread


def _parse(arguments: list[str], job: Job) -> None:
    verb = arguments[0] if arguments else ""
    app = build_app(job, [verb] if verb in VERBS else tuple(VERBS), with_flags=verb not in ("-h", "--help"))
    try:
        typer.main.get_command(app).main(arguments, "tfctl", standalone_mode=False)
    except typer.TyperException as problem:
        message = problem.format_message().rstrip(".")
        command = f"tfctl {verb}" if verb in VERBS else "tfctl"
        raise usage(message[:1].lower() + message[1:], f"See: {command} --help") from None


def _explain(problem: Exception) -> TfctlError:
    if isinstance(problem, TfctlError):
        return problem
    if isinstance(problem, MemoryError):
        return TfctlError(Exit.FAILED, error("out-of-memory", "there is not enough memory for this", str(problem)))
    if isinstance(problem, OSError):
        hint = "Temporary files go to the folder in TMPDIR."
        return TfctlError(Exit.BAD_FILE, error("unwritable", f"a file operation failed: {problem}", hint))
    import traceback

    frame = traceback.extract_tb(problem.__traceback__)[-1]
    where = f"{os.path.basename(frame.filename)}:{frame.lineno}"
    message = f"tfctl hit a bug of its own at {where}: {type(problem).__name__}: {str(problem)[:300]}"
    return TfctlError(Exit.CRASH, error("crash", message, "Please report this, with the command line.", where))


def _outcome(arguments: list[str], job: Job) -> tuple[int, object, list[Finding]]:
    status: int = Exit.OK
    report, findings = None, []
    try:
        try:
            _parse(arguments, job)
            with job.context.files.watching():
                report = job.work() if job.work else None
        except TfctlError as failure:
            status, report, findings = failure.status, failure.report, list(failure.findings)
        findings = list(dict.fromkeys([*findings, *job.context.findings, *getattr(report, "findings", ())]))
        if job.context.strict:
            findings = [finding.at("error") if finding.severity == "warning" else finding for finding in findings]
        if status == Exit.OK and has_error(findings):
            status = Exit.NO
        if status == Exit.OK:
            job.context.files.prepare()
        job.context.files.commit_evidence()
    except BrokenPipeError:
        raise
    except Exception as problem:
        explained = _explain(problem)
        status, report, findings = explained.status, None, [*explained.findings, *findings]
    return status, report, findings


def _commit(job: Job) -> TfctlError | None:
    job.link.finish_undisturbed()
    try:
        job.context.files.commit()
    except TfctlError as failure:
        return failure
    return None


def _answer(job: Job, status: int, report: object, findings: list[Finding]) -> int:
    """The outputs take their names after the report, since a closed or full stdout is a failure too."""
    job.begin_answer(status == Exit.OK, report)
    if status == Exit.OK and job.context.files.has_results:
        sys.stdout.flush()
        if failure := _commit(job):
            status, findings = failure.status, [*failure.findings, *findings]
        with suppress(BrokenPipeError):  # a reader that has seen enough cannot undo the outcome
            job.end_answer(status == Exit.OK, report, findings)
            sys.stdout.flush()
        return status
    job.end_answer(status == Exit.OK, report, findings)
    sys.stdout.flush()
    return status


def main(argv: Sequence[str], link: Link | None = None) -> int:
    arguments = _with_lists_spread(_verb_first(list(argv)))
    job = Job(link or Link(), arguments)
    activity.listeners[:] = [job.link.set_doing]
    try:
        status, report, findings = _outcome(arguments, job)
        with writing("-"):
            return _answer(job, status, report, findings)
    except BrokenPipeError:
        return Exit.CLOSED_PIPE
    except SystemExit as leaving:  # shell completion, or help sent to a closed pipe
        with suppress(OSError):
            sys.stdout.flush()
        return Exit.CLOSED_PIPE if isinstance(leaving.__context__, BrokenPipeError) else int(leaving.code or 0)
    except Exception as problem:
        failure = _explain(problem)
        with suppress(BrokenPipeError):
            console.show_findings(failure.findings)
        return failure.status
    finally:
        job.context.files.discard()
