"""What scripts rely on. contract.json loses an entry only where users gain, with the step in CHANGELOG.md."""

import re

import pytest
import typer
from code_scenarios import NEED_A_GPU, NEED_A_SERVER, SCENARIOS, built, lists_of_two_lengths, parse_size
from driving import (
    CLASSIFIER,
    CONTRACT,
    GRAPHS,
    ROOT,
    SHAPE_FIELDS,
    SHAPES,
    TRAINED,
    UNIT_LENGTH,
    cli,
    key_paths,
    spawn_json,
    write,
)

from tfctl.cli import VERBS, build_app
from tfctl.commands.job import Job
from tfctl.findings import Exit
from tfctl.process.supervisor import Link

SCRIPT = b"put 1 2\npop"
SAMPLES = {
    "import": ("import", CLASSIFIER, "-t", "probs", "-n", "probs"),
    "inspect": ("inspect", GRAPHS / "stuck_pipeline.pbtxt", "--node", "put", "--nodes"),
    "inspect-pipelines": ("inspect", GRAPHS / "two_pipelines.pbtxt"),
    "run": ("run", CLASSIFIER, "--feed", "x=ones", "--repeat", 2, "--profile", "--memory"),
    "convert": ("convert", TRAINED / "model.meta", "--freeze", "-o", "out.pb"),
    "diff": ("diff", CLASSIFIER, CLASSIFIER, "--run"),
    "run-find-nan": ("run", UNIT_LENGTH, "--feed", "x=zeros", "--repro", "bug", "--top", 1),
    "diff-locate": ("diff", UNIT_LENGTH, "other.pbtxt", "--run", "--repro", "bug"),
    "inspect-features": ("inspect", "examples.pb"),
    "read-tfrecords": ("read-records", "lists.tfrecord", "--stats", "-o", "out.jsonl"),
    "stage": ("stage", "--sweep-capacity", "1,2"),
    "stage-accuracy": (
        "stage",
        "--records",
        SHAPES,
        *SHAPE_FIELDS,
        "--graph",
        CLASSIFIER,
        "--feed",
        "x=record.image",
        "--normalize",
        "0,-1",
        "--accuracy",
    ),
    "pipeline": ("pipeline", GRAPHS / "two_pipelines.pbtxt", "--step", "read", "--files", SHAPES),
    "eval": ("eval", CLASSIFIER, SHAPES, *SHAPE_FIELDS, "--normalize", "0,-1"),
    "script": ("stage", "--script", "-"),
    "read-records": ("read-records", SHAPES, *SHAPE_FIELDS, "--stats"),
    "checkpoint": ("checkpoint", TRAINED, "--tensor", "bias"),
    "alloc": ("alloc", "--size", "1MiB"),
    "devices": ("devices",),
    "warm": ("--json", "warm", "true"),
}


def flags(verb):
    parameters = typer.main.get_command(build_app(Job(Link()))).commands[verb].params
    return {name for parameter in parameters for name in parameter.opts if name.startswith("-")}


def keys_of(sample, env):
    write("other.pbtxt", UNIT_LENGTH.read_text().replace("EuclideanNorm", "Sum"))
    built(parse_size, "examples.pb")
    lists_of_two_lengths()
    status = 1 if "--repro" in SAMPLES[sample] else 0
    return key_paths(spawn_json(*SAMPLES[sample], input=SCRIPT, env=env, status=status))


def documented_codes():
    return set(re.findall(r"`([a-z-]+)`", (ROOT / "docs/scripting.md").read_text().partition("## Finding codes")[2]))


@pytest.mark.parametrize("verb", VERBS)
def test_flags(verb):
    assert set(CONTRACT["flags"][verb]) <= flags(verb)


@pytest.mark.parametrize("sample", SAMPLES)
def test_json_keys(sample, warm_env):
    assert set(CONTRACT["keys"][sample]) <= keys_of(sample, warm_env)


def test_every_verb_has_a_sample():
    # That of watch needs a server, and is in staging/cluster_cases.py.
    assert set(VERBS) <= set(CONTRACT["keys"]) == {*SAMPLES, "watch"}


def test_exit_codes():
    assert [int(code) for code in Exit] == [0, 1, 2, 3, 4, 5, 6, 70, 130, 141, 143]


def test_finding_codes_are_documented():
    assert set(CONTRACT["codes"]) <= documented_codes()


@pytest.mark.parametrize("code", [code for code in CONTRACT["codes"] if code not in NEED_A_SERVER + NEED_A_GPU])
def test_each_finding_code_can_be_provoked(code):
    report = SCENARIOS[code]()
    assert code in report.codes and set(report.codes) <= set(CONTRACT["codes"]), report["findings"]


@pytest.mark.parametrize(
    "args",
    [(), ("bogus",), ("import",), ("stage", "--capcity", 1), ("stage", "--items", "x"), ("stage", "--timeout", 0)],
)
def test_a_usage_error_is_one_json_object(args):
    assert cli(*args, status=2).codes == ["usage"]
