"""What scripts rely on. contract.json may gain entries, and must never lose one."""

import json
import re
from pathlib import Path

import pytest
import typer
from driving import CLASSIFIER, GRAPHS, ROOT, SHAPE_FIELDS, SHAPES, TRAINED, cli, spawn_json

from tfctl.cli import VERBS, build_app
from tfctl.commands.job import Job
from tfctl.findings import Exit
from tfctl.supervisor import Link

CONTRACT = json.loads(Path(__file__).with_name("contract.json").read_text())
SCRIPT = b"put 1 2\npop"
SAMPLES = {
    "import": ("import", CLASSIFIER, "-t", "probs", "-n", "probs"),
    "inspect": ("inspect", GRAPHS / "stuck_pipeline.pbtxt", "--node", "put", "--nodes"),
    "run": ("run", CLASSIFIER, "--feed", "x=ones", "--repeat", 2, "--profile", "--memory"),
    "convert": ("convert", TRAINED / "model.meta", "--freeze", "-o", "out.pb"),
    "diff": ("diff", CLASSIFIER, CLASSIFIER, "--run"),
    "stage": ("stage", "--sweep-capacity", "1,2"),
    "script": ("stage", "--script", "-"),
    "read-records": ("read-records", SHAPES, *SHAPE_FIELDS, "--stats"),
    "checkpoint": ("checkpoint", TRAINED, "--tensor", "bias"),
    "alloc": ("alloc", "--size", "1MiB"),
    "devices": ("devices",),
}


def flags(verb):
    parameters = typer.main.get_command(build_app(Job(Link(), False))).commands[verb].params
    return {name for parameter in parameters for name in parameter.opts if name.startswith("-")}


def key_paths(value, path=""):
    if isinstance(value, list):
        return {found for item in value for found in key_paths(item, path)}
    if not isinstance(value, dict) or path.endswith(("histogram.", "findings.")):
        return set()
    return {found for key, item in value.items() for found in (path + key, *key_paths(item, f"{path}{key}."))}


def documented_codes():
    return set(re.findall(r"`([a-z-]+)`", (ROOT / "docs/scripting.md").read_text().partition("## Finding codes")[2]))


@pytest.mark.parametrize("verb", VERBS)
def test_flags(verb):
    assert set(CONTRACT["flags"][verb]) <= flags(verb)


@pytest.mark.parametrize("sample", SAMPLES)
def test_json_keys(sample):
    assert set(CONTRACT["keys"][sample]) <= key_paths(spawn_json(*SAMPLES[sample], input=SCRIPT))


def test_exit_and_finding_codes():
    assert [int(code) for code in Exit] == [0, 1, 2, 3, 4, 5, 6, 70, 130, 141, 143]
    source = "".join(path.read_text() for path in (ROOT / "src").rglob("*.py"))
    assert [code for code in CONTRACT["codes"] if f'"{code}"' not in source or code not in documented_codes()] == []


@pytest.mark.parametrize(
    "args",
    [(), ("bogus",), ("import",), ("stage", "--capcity", 1), ("stage", "--items", "x"), ("stage", "--timeout", 0)],
)
def test_a_usage_error_is_one_json_object(args):
    assert cli(*args, status=2).codes == ["usage"]
