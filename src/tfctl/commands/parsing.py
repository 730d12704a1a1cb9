"""Glue between plain command functions and Typer: shared groups of flags, and help in sections."""

import dataclasses
import inspect
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from tfctl.commands.job import Job
from tfctl.findings import usage


def option(names: str, metavar: str | None, help: str, group: str = "Options", **settings: Any) -> Any:
    return typer.Option(*names.split(), metavar=metavar, help=help, rich_help_panel=group, **settings)


def switch(name: str, help: str, group: str = "Options") -> Any:
    return typer.Option(name, help=help, rich_help_panel=group)


def argument(metavar: str, help: str) -> Any:
    return typer.Argument(metavar=metavar, help=help, show_default=False)


def flags_of(group: Any) -> list[str]:
    """The long names of the flags in a group."""
    return ["--" + field.name.replace("_", "-") for field in dataclasses.fields(group)]


def check_duration(value: float | None, flag: str, *, may_be_zero: bool = False) -> None:
    if value is None or 0 < value <= 1e9 or (value == 0 and may_be_zero):
        return
    least = "0 or more" if may_be_zero else "above 0"
    raise usage(f"{flag} must be {least}, up to 1e9, not {value:g}", "", flag)


_EVERY = "Every command"


@dataclass
class CommonFlags:
    json: Annotated[bool, switch("--json", "Print one JSON object, on failure too.", _EVERY)] = False
    strict: Annotated[bool, switch("--strict", "Treat warnings as errors (exit 1).", _EVERY)] = False
    timeout: Annotated[float | None, option("--timeout", "SECONDS", "Give up after this long (exit 5).", _EVERY)] = None
    verbose: Annotated[bool, switch("--verbose", "Show TensorFlow's own log.", _EVERY)] = False

    def apply(self, job: Job) -> None:
        check_duration(self.timeout, "--timeout")
        job.json = job.context.files.stdout_is_taken = self.json
        job.context.strict = self.strict
        if self.timeout:
            job.link.set_timeout(self.timeout)
        if self.verbose:
            job.link.show_native_log()


def adapt(command: Callable[..., object], job: Job) -> Callable[..., None]:
    """Turn `command(job, ...)` into a Typer callback. A parameter typed as a dataclass stands for all its fields."""
    keyword = inspect.Parameter.KEYWORD_ONLY
    parameters = [*inspect.signature(command).parameters.values()][1:]
    parameters.append(inspect.Parameter("common", keyword, annotation=CommonFlags))
    groups: dict[str, Any] = {p.name: p.annotation for p in parameters if dataclasses.is_dataclass(p.annotation)}
    flat: list[inspect.Parameter] = []
    for parameter in parameters:
        if parameter.name in groups:
            flat += inspect.signature(groups[parameter.name]).parameters.values()
        else:
            flat.append(parameter)
    flat = [parameter.replace(kind=keyword) for parameter in flat]

    def callback(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{field.name: values.pop(field.name) for field in dataclasses.fields(group)})
        values.pop("common").apply(job)
        # The work runs once Typer has returned, because Typer would turn a closed pipe into exit 1.
        job.work = lambda: command(job, **values)

    callback.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    callback.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    callback.__doc__ = command.__doc__
    return callback


def _help_row(parameter: Any) -> tuple[str, str]:
    names = ", ".join(sorted(parameter.opts, key=len))
    if parameter.metavar:
        names += f" {parameter.metavar}"
    text = parameter.help
    if parameter.default not in (None, "", "0", 0):
        text += f" Default: {parameter.default}."
    if parameter.multiple:
        text += " Repeatable."
    return names, text


class Verb(TyperCommand):
    """A command whose help comes in sections, and which tells the job in `ctx.obj` what was typed."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        # Only the parser knows how often a flag came, and it uses up the list that it is given.
        typed = self.make_parser(ctx).parse_args(args=list(args))[2]
        rest = super().parse_args(ctx, args)
        job: Job = ctx.obj
        parameter: Any
        for parameter, times in Counter(typed).items():
            if parameter.param_type_name == "argument":
                continue
            flag = max(parameter.opts, key=len)
            job.typed.append(flag)
            if times > 1 and not (parameter.multiple or parameter.is_flag):
                raise usage(f"{flag} takes one value, and is given {times} times", "Give it once.", flag)
        return rest

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = [parameter for parameter in self.params if parameter.param_type_name == "argument"]
        return [*(str(parameter.metavar) for parameter in arguments), "[OPTIONS]"]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        parameter: Any
        for parameter in self.params:
            if parameter.param_type_name == "argument":
                sections.setdefault("Arguments", []).append((parameter.metavar, parameter.help))
            else:
                sections.setdefault(parameter.rich_help_panel, []).append(_help_row(parameter))
        sections[_EVERY].append(("-h, --help", "Show this help."))
        for title, rows in sections.items():
            with formatter.section(title):
                formatter.write_dl([(names.ljust(24), text) for names, text in rows], col_max=24)
