"""TensorFlow's server listens on every interface, so cluster_cases.py runs in a loopback-only namespace."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from driving import GRAPHS, ROOT, cli

ISOLATED = ["unshare", "--map-root-user", "--net"]


def test_on_real_servers(tmp_path):
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"], capture_output=True).returncode:
        pytest.skip("no network namespace can be made here")
    cases = Path(__file__).with_name("cluster_cases.py")
    done = subprocess.run(
        [*ISOLATED, sys.executable, "-m", "pytest", "-q", "--tb=short", "--basetemp", tmp_path / "inner", cases],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and "skipped" not in done.stdout.splitlines()[-1], done.stdout[-6000:]


def test_watch_checks_the_areas_name_before_it_connects():
    flags = ("--graph", GRAPHS / "stuck_pipeline.pbtxt", "--shared-name", "pup")
    assert "put" in cli("watch", "not an address", *flags, status=2).said("unknown-name")


def test_a_malformed_address():
    assert "grpc://HOST:PORT" in cli("watch", "localhost:2222", status=2).said("usage")
