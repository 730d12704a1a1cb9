"""Every hint works when it is pasted: provoke each finding, do what its hint offers, and the finding is gone."""

import os
import re
import shlex
import sys
from functools import cache

import code_scenarios
import pytest
import typer
from code_scenarios import ANY_EXIT, SCENARIOS
from driving import CLASSIFIER, ENV, cli, spawn_json, text
from pasting import offered_commands

from tfctl.cli import build_app
from tfctl.commands.job import Job
from tfctl.process.supervisor import Link

#: Their scenarios need a process of their own, and their hints have nothing to paste that would end the finding.
NOTHING_TO_PASTE = {
    "crash": "It asks for a report, with the log from --verbose.",
    "interrupted": "It has no hint, since the user asked for the stop.",
    "no-tensorflow": "Its command is pip's, and installs TensorFlow.",
    "timeout": "Only the user knows how long --timeout should be.",
    "unordered": "It advises some room above a limit. No flag orders a loop.",
}
#: Their hints correct the mapping, which is the last flag of their scenarios.
CORRECTIONS = ("missing-key", "named-like-value")
#: Their hints are about another command or another question, and have tests of their own.
FOR_ANOTHER_COMMAND = ("usage", "table-init", "no-allocator", "out-of-memory", "stored-as-bytes")
#: Their hints cure nothing, but offer a search. This is the key that then names a node.
LEAD_FURTHER = {"non-finite": "first_nan", "different": "first_difference"}
#: Their hints must hold something to paste. The others may be plain advice.
HAVE_A_CURE = {
    *CORRECTIONS,
    *("missing-feed", "name-clash", "dangling-input", "cycle", "ref-mismatch", "stale-colocation", "unknown-attr"),
    *("device-pin", "python-op", "queue-input", "uninitialized", "side-effect", "not-frozen", "assets", "deadlock"),
    *("item-too-large", "unbounded-area", "no-overlap", "chosen-pipeline", "partial-record", "averaged-weights"),
}


@cache
def takes_a_value(verb):
    parameters = typer.main.get_command(build_app(Job(Link()))).commands[verb].params
    return {name: not getattr(each, "is_flag", False) for each in parameters for name in each.opts}


def flag_groups(hint, verb):
    """Each unbroken run of this verb's flags, with their values. A flag that is only named has no value to paste."""
    word = r"""(?:'[^']*'|\S*[^\s.,;])"""
    known = takes_a_value(verb)
    flags = [f"{name} {word}" if known[name] else rf"{name}(?![\w-])" for name in known if name.startswith("--")]
    one = f"(?:{'|'.join(flags)})"
    prose = re.sub(r"(?m)(^|: )tfctl .*[^.\n]$|leave out --\S+", "", hint)
    return [shlex.split(group) for group in re.findall(f"{one}(?: {one})*", prose)]


def provoke(code, monkeypatch):
    """The scenario's command, and the hint that it gets."""
    commands = []

    def recorded(*args):
        commands.append(list(map(str, args)))
        return cli(*args, status=ANY_EXIT)

    monkeypatch.setattr(code_scenarios, "tfctl", recorded)
    report = SCENARIOS[code]()
    return commands[-1], next(finding["hint"] for finding in report["findings"] if finding["code"] == code)


def with_flags(command, flags):
    """A flag that takes one value replaces the one that the command had."""
    parameters = typer.main.get_command(build_app(Job(Link()))).commands[command[0]].params
    single = {name for each in parameters if not each.multiple for name in each.opts if takes_a_value(command[0])[name]}
    replaced = {at + step for at, word in enumerate(command) if word in single and word in flags for step in (0, 1)}
    return [*(word for at, word in enumerate(command) if at not in replaced), *flags]


def retries(command, hint):
    """The command again, in each way that the hint offers. The hint's own commands are run on the way."""
    verb, groups = command[0], flag_groups(hint, command[0])
    for offered in offered_commands(hint):
        cli(*offered)
        if offered[0] in ("convert", "import"):
            yield [verb, offered[offered.index("-o") + 1], *command[2:]]
    yield from (with_flags(command, group) for group in groups)
    for name in re.findall(r"leave out (--[\w-]+)", hint):
        yield [word for word in command if word != name]


@pytest.mark.usefixtures("overwriting")
@pytest.mark.parametrize(
    "code", [code for code in SCENARIOS if code not in (*NOTHING_TO_PASTE, *FOR_ANOTHER_COMMAND, *LEAD_FURTHER)]
)
def test_the_finding_is_gone_once_its_hint_is_pasted(code, monkeypatch):
    command, hint = provoke(code, monkeypatch)
    ways = list(retries(command[:-2] if code in CORRECTIONS else command, hint))
    assert ways or code not in HAVE_A_CURE, hint
    for retry in ways:
        report = cli(*retry, status=ANY_EXIT)
        assert code not in report.codes and report.status not in (2, 70), (hint, retry, report["findings"])


@pytest.mark.parametrize("code", LEAD_FURTHER)
def test_the_offered_search_names_a_node(code, monkeypatch):
    (retry,) = retries(*provoke(code, monkeypatch))
    assert cli(*retry, status=1)[LEAD_FURTHER[code]]["op"]


def test_flags_are_found_in_prose():
    hint = "Add --prefix 'a b' --cast, or --uniquify-names. Name it with --op-library.\nOr: tfctl import a --prune"
    assert flag_groups(hint, "import") == [["--prefix", "a b", "--cast"], ["--uniquify-names"]]
    assert offered_commands(hint) == [["import", "a", "--prune"]]


def test_a_usage_error_points_to_the_help(monkeypatch):
    (command,) = offered_commands(provoke("usage", monkeypatch)[1])
    status, out, _ = text(*command)
    assert status == 0 and "--input-map" in out


def test_the_limit_that_is_found_as_the_hint_says_is_enough():
    alloc = ("alloc", "--size", "2MiB", "--no-retry-on-failure")
    hint = spawn_json(*alloc, "--limit", "1MiB", status=4)["findings"][0]["hint"]
    (flags,) = flag_groups(hint, "alloc")
    assert spawn_json(*alloc, "--limit", spawn_json(*alloc, *flags)["smallest_limit"]).codes == []


def test_a_run_takes_a_limit_where_the_allocator_cannot_be_used():
    assert "tfctl run --memory-limit" in SCENARIOS["no-allocator"]()["findings"][0]["hint"]
    env = {**ENV, "PYTHONPATH": os.pathsep.join([os.path.abspath("site"), *sys.path])}  # the scenario's TensorFlow
    assert spawn_json("run", CLASSIFIER, "--feed", "x=ones", "--memory-limit", "64MiB", env=env).codes == []


@pytest.mark.usefixtures("overwriting")
def test_the_offered_initialiser_fills_the_table(monkeypatch):
    _, hint = provoke("table-init", monkeypatch)
    (flags,) = flag_groups(hint, "run")
    assert cli("run", "out.pb", "--feed", "serving_default_word=b", *flags)["outputs"][0]["values"] == [2]
