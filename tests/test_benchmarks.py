"""The benchmarks run rarely, so this notices when a change to the source breaks them. It times nothing."""

import subprocess
import sys

from driving import ROOT

BUILD_ALL = """
import cases, growth, os, tempfile
for make in dict.fromkeys(case[3] for case in growth.CASES):
    os.chdir(tempfile.mkdtemp(dir=os.environ["SCRATCH"]))
    assert make(growth.TINY) or os.listdir(), make
"""


def test_every_input_of_the_growth_table_can_be_made(tmp_path, monkeypatch):
    monkeypatch.setenv("SCRATCH", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "benchmarks"), prepend=":")
    subprocess.run([sys.executable, "-c", BUILD_ALL], check=True)
