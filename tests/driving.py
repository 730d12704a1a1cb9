"""Ways to run tfctl. `cli` is quick; `spawn` is a real process, in which `import tensorflow` has hidden nothing."""

import contextlib
import functools
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tfctl.cli import main

ROOT = Path(__file__).resolve().parent.parent
GRAPHS = ROOT / "examples" / "graphs"
CLASSIFIER, SHAPES = GRAPHS / "classifier.pbtxt", GRAPHS / "shapes.bin"
UNIT_LENGTH = GRAPHS / "unit_length.pbtxt"
TRAINED = ROOT / "examples" / "checkpoint"
SHAPE_FIELDS = ("--field", "label:uint8", "--field", "image:uint8:4x4")
CORPUS = ROOT.parent / "shared" / "corpus"
CONTRACT = json.loads((ROOT / "tests" / "contract.json").read_text())
#: How many times as far as usual the seeded searches go.
DEPTH = int(os.environ.get("FUZZ_DEPTH", 1))
TFCTL = [sys.executable, "-m", "tfctl"]
ENV = {**os.environ, "PATH": os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]}


class Report(dict):
    status = 0

    @property
    def codes(self):
        return [finding["code"] for finding in self["findings"]]

    def said(self, code):
        """Everything that the findings with this code say."""
        found = [f for f in self["findings"] if f["code"] == code]
        assert found, self["findings"]
        return "\n".join(f"{f['severity']} {f['message']} {f['hint']} {f['where']}" for f in found)


def _refuse(name):
    raise AssertionError(f"{name} is not JSON")


def parsed(stdout, status, expected):
    report = Report(json.loads(stdout, parse_constant=_refuse))
    report.status = status
    assert status in (expected if isinstance(expected, tuple) else (expected,)), report["findings"]
    assert report["ok"] == (status == 0)
    assert any(f["severity"] == "error" for f in report["findings"]) == (status != 0)
    assert all(list(f) == ["code", "severity", "message", "hint", "where"] for f in report["findings"])
    return report


def text(*args):
    """(exit code, stdout, stderr), in this process."""
    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8"), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main(list(map(str, args)))
    out.seek(0)
    return status, out.read(), err.getvalue()


def cli(*args, status=0):
    code, out, _ = text(*args, "--json")
    return parsed(out, code, status)


def spawn(*args, **options):
    options = {"capture_output": True, "timeout": 600, "env": ENV, "input": b"", **options}
    return subprocess.run([*TFCTL, *map(str, args)], **options)


def spawn_json(*args, status=0, **options):
    done = spawn(*args, "--json", **options)
    assert b"Traceback" not in done.stderr
    return parsed(done.stdout, done.returncode, status)


def timed_out(*args, saying):
    """What the timeout of an endless command says. On a busy machine, it may take longer to get that far."""
    for seconds in (3, 10, 40):
        report = spawn_json(*args, "--timeout", seconds, status=5)
        if saying in report.said("timeout"):
            break
    return report.said("timeout")


def on_any_machine(test):
    """For a test that plants a delay and expects it to be found. The delay grows until it outweighs the machine's."""

    @functools.wraps(test)
    def at_growing_scales(*args, **fixtures):
        for scale in (1, 4):
            with contextlib.suppress(AssertionError):
                return test(*args, scale=scale, **fixtures)
        return test(*args, scale=16, **fixtures)

    return pytest.mark.usefixtures("overwriting")(at_growing_scales)


def write(name, content):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else bytes(content))
    return name


def key_paths(value, path=""):
    if isinstance(value, list):
        return {found for item in value for found in key_paths(item, path)}
    if not isinstance(value, dict) or path.endswith(("histogram.", "findings.")):
        return set()
    return {found for key, item in value.items() for found in (path + key, *key_paths(item, f"{path}{key}."))}
