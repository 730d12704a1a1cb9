"""What some commands print, to the letter. After a change that is meant: UPDATE_GOLDEN=1 pytest tests/golden"""

import json
import os
import re
import shlex
from pathlib import Path

import pytest
from driving import ROOT, text

HERE = Path(__file__).parent
TIMED_KEYS = re.compile(r"second|blocked$|starved$|_wait$|^mean_size")
TIMED_TEXT = re.compile(r"(?m)(^speed |^waiting |(?<=B), in ).*")


def untimed(value):
    if isinstance(value, dict):
        return {key: "..." if TIMED_KEYS.search(key) else untimed(each) for key, each in value.items()}
    return list(map(untimed, value)) if isinstance(value, list) else value


def transcript(line):
    status, out, err = text(*shlex.split(line))
    report = untimed(json.loads(text(*shlex.split(line), "--json")[1]))
    shown = TIMED_TEXT.sub(r"\1...", out)
    printed = f"$ tfctl {line}  # exit {status}\n{shown}{err}{json.dumps(report)}\n\n"
    return re.sub(r'(TensorFlow |"written_by": ")2[\w.-]+', r"\1VERSION", printed)


@pytest.mark.usefixtures("overwriting")
def test_the_output_is_as_recorded():
    os.symlink(ROOT / "examples", "examples")
    lines = [line for line in (HERE / "commands.txt").read_text().splitlines() if not line.startswith("#")]
    printed = "".join(map(transcript, lines))
    if os.environ.get("UPDATE_GOLDEN"):
        (HERE / "expected.txt").write_text(printed)
    assert printed.split("\n\n$") == (HERE / "expected.txt").read_text().split("\n\n$")
