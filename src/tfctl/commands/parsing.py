"""From a verb's options to Typer's parameters and back, and help in sections."""

from __future__ import annotations

import dataclasses
import inspect
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import MISSING, dataclass
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from tfctl.commands.job import Job
from tfctl.commands.values import is_listed, is_repeated, raw_type, to_value
from tfctl.findings import usage
from tfctl.flags import LOADING, OUTPUT, PLACE, Flag, Group, Seconds, option, switch

_COMMON, _EVERY = "Common flags", "Every command"
#: Stands for a hyphen while the help is wrapped, which would break a flag or a name there.
_HYPHEN = "\u2011"
#: In the help, a verb's own sections come between these.
_SECTION_RANKS = {"Arguments": -3, _COMMON: -2, "Options": -1, LOADING: 1, PLACE: 2, OUTPUT: 3, _EVERY: 4}


@dataclass(frozen=True, kw_only=True)
class _CommonFlags:
    """Those that hold for all that a command does. It has the last three only if its file names them in `LIFTS`."""

    json: bool = switch("--json", "Print one JSON object, on failure too.", _EVERY)
    strict: bool = switch("--strict", "Treat warnings as errors (exit 1).", _EVERY)
    timeout: Seconds | None = option("--timeout", "SECONDS", "Give up after this long (exit 5).", _EVERY)
    verbose: bool = switch("--verbose", "Show TensorFlow's own log.", _EVERY)
    overwrite: bool = switch(
        "--overwrite", "Replace an output that exists. So does TFCTL_OVERWRITE=1.", OUTPUT, envvar="TFCTL_OVERWRITE"
    )
    trust: bool = switch(
        "--trust",
        "Let the model write files, connect, run its Python code, and put outside files in a result.",
        LOADING,
    )
    by_position: bool = switch(
        "--by-position", "Match variables to a checkpoint's of other names, by their place.", LOADING
    )

    def apply(self, job: Job) -> None:
        context = job.context
        job.json = context.files.stdout_is_taken = self.json
        context.strict, context.files.overwrite = self.strict, self.overwrite
        context.trust, context.by_position = self.trust, self.by_position
        if self.timeout:
            job.link.set_timeout(self.timeout)
        if self.verbose:
            job.link.show_native_log()


def _flag_of(field: dataclasses.Field[Any], twins: Group | None) -> Flag:
    flag: Flag = field.metadata["flag"]
    if twins is None or not twins.prefix:
        return flag
    name = flag.names[0]
    return flag._replace(names=(twins.prefix + name[2:],), help=twins.help.format(name), section=twins.section)


def _how_often(field: dataclasses.Field[Any]) -> str:
    if is_listed(field.type):
        return " Repeatable, or a,b."
    return " Repeatable." if is_repeated(field.type) else ""


def _parameter(key: str, field: dataclasses.Field[Any], flag: Flag) -> inspect.Parameter:
    """Typer gives None for a flag that was not typed, and the field's own default then holds."""
    if not flag.names:
        info = typer.Argument(metavar=flag.metavar, help=flag.help, show_default=False)
    else:
        shows_default = field.default not in (None, MISSING, (), "", 0) and not (flag.choices or "Default" in flag.help)
        info = typer.Option(
            *flag.names,
            metavar=flag.metavar,
            help=flag.help + (f" Default: {field.default}." if shows_default else "") + _how_often(field),
            rich_help_panel=flag.section,
            min=flag.least,
            max=flag.most,
            envvar=flag.envvar,
            autocompletion=_completing(flag) if flag.choices else None,
        )
    default = inspect.Parameter.empty if field.default is MISSING else None
    annotation = Annotated[raw_type(field.type, flag), info]  # type: ignore[valid-type]
    return inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, annotation=annotation, default=default)


def _completing(flag: Flag) -> Callable[[str], list[str]]:
    return lambda incomplete: [word for word in flag.choices if word.startswith(incomplete.lower())]


def _parameters(options: type, path: str, twins: Group | None = None) -> Iterator[inspect.Parameter]:
    for field in dataclasses.fields(options):
        if group := field.metadata.get("group"):
            yield from _parameters(group.options, f"{path}_{field.name}", group)
        elif "flag" in field.metadata:
            yield _parameter(f"{path}_{field.name}", field, _flag_of(field, twins))


def _filled(options: type, path: str, typed: Mapping[str, Any], job: Job, twins: Group | None = None) -> Any:
    values = {}
    for field in dataclasses.fields(options):
        key = f"{path}_{field.name}"
        if group := field.metadata.get("group"):
            values[field.name] = _filled(group.options, key, typed, job, group)
        elif typed.get(key) is not None and (typed[key] or not is_repeated(field.type)):
            values[field.name] = to_value(typed[key], field.type, _flag_of(field, twins), job.context.files)
    return options(**values)


def adapt(verb: Any, job: Job) -> Callable[..., None]:
    """A Typer callback for a verb's file, whose `command` takes the job and its options."""
    options = inspect.get_annotations(verb.command, eval_str=True)["options"]
    left_out = {f"common_{name}" for name in {"overwrite", "trust", "by_position"} - set(getattr(verb, "LIFTS", ()))}
    parameters = [*_parameters(options, "own"), *_parameters(_CommonFlags, "common")]
    parameters = [each for each in parameters if each.name not in left_out]

    def callback(**typed: Any) -> None:
        _filled(_CommonFlags, "common", typed, job).apply(job)
        # The work runs once Typer has returned, because Typer would turn a closed pipe into exit 1.
        job.work = lambda: verb.command(job, _filled(options, "own", typed, job))

    callback.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    callback.common = getattr(verb, "COMMON", "")  # type: ignore[attr-defined]
    callback.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return callback


def _help_row(parameter: Any) -> tuple[str, str]:
    names = ", ".join(sorted(parameter.opts, key=len))
    if parameter.metavar:
        names += f" {parameter.metavar}"
    return names, parameter.help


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

    def sections(self) -> dict[str, list[tuple[str, str]]]:
        """The names and help of its flags, by title. Those that the verb's file calls `COMMON` lead, in that order."""
        sections: dict[str, list[tuple[str, str]]] = {}
        common = str(getattr(self.callback, "common", "")).split()
        places = {name: place for place, name in enumerate(common)}
        parameter: Any
        for parameter in sorted(self.params, key=lambda each: min(places.get(name, len(common)) for name in each.opts)):
            if parameter.param_type_name == "argument":
                sections.setdefault("Arguments", []).append((parameter.metavar, parameter.help))
            else:
                title = parameter.rich_help_panel if places.keys().isdisjoint(parameter.opts) else _COMMON
                sections.setdefault(title, []).append(_help_row(parameter))
        return dict(sorted(sections.items(), key=lambda section: _SECTION_RANKS.get(section[0], 0)))

    def format_help_text(self, ctx: Any, formatter: Any) -> None:
        formatter.write_paragraph()
        with formatter.indentation():
            formatter.write_text(str(self.help).replace("-", _HYPHEN))

    def format_options(self, ctx: Any, formatter: Any) -> None:
        for title, rows in self.sections().items():
            shown = [*rows, ("-h, --help", "Show this help.")] if title == _EVERY else rows
            with formatter.section(title):
                formatter.write_dl([(names.ljust(24), text.replace("-", _HYPHEN)) for names, text in shown], col_max=24)

    def get_help(self, ctx: Any) -> str:
        return super().get_help(ctx).replace(_HYPHEN, "-")
