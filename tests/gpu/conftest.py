"""`gpu` is real hardware where there is some, and `simulated` is always the simulation."""

import fcntl
import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import tensorflow as tf
from driving import ENV, parsed, spawn_json
from simulation.build import PLUGIN, build

REAL_GPUS = len(tf.config.list_physical_devices("GPU"))


class Machine:
    """Runs tfctl with some GPUs. Each command gets a process of its own, since a plugin cannot be unloaded."""

    def __init__(self, forks, env, is_simulated):
        self._forks, self.env, self.is_simulated = forks, env, is_simulated

    def cli(self, *args, status=0, **env):
        """Quick, but TensorFlow is loaded already, which is too late for the memory flags."""
        Path("copies").write_text("")
        env = {**self.env, "SIMULATED_GPU_COPIES": os.path.abspath("copies"), **env}
        command = {"arguments": [*map(str, args), "--json"], "env": env, "folder": os.getcwd()}
        print(json.dumps(command), file=self._forks.stdin, flush=True)
        code = int(self._forks.stdout.readline())
        assert code >= 0, f"signal {-code}: {Path('stderr').read_text()[-2000:]}"
        return parsed(Path("stdout").read_text(), code, status)

    def spawn(self, *args, status=0, **env):
        return spawn_json(*args, status=status, env={**ENV, **self.env, **env})

    def assert_copies(self, expected):
        """Of the last `cli`, by direction and bytes. Only the simulation counts them."""
        if self.is_simulated:
            assert Counter(Path("copies").read_text().splitlines()) == expected


@pytest.fixture(scope="session")
def plugin(tmp_path_factory):
    if sys.platform != "linux" or not shutil.which("g++") or not tf.test.is_built_with_cuda():
        give_up = pytest.fail if os.environ.get("REQUIRE_GPU_TESTS") else pytest.skip
        give_up("the simulated GPU needs Linux, g++, and a TensorFlow that is built with CUDA")
    folder = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        folder = folder.parent  # the workers share one build
    with open(folder / "simulation.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        built = folder / "simulation" / PLUGIN
        return built if built.exists() else build(built.parent)


@pytest.fixture(scope="session")
def forks():
    command = [sys.executable, Path(__file__).with_name("fork_server.py")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=ENV) as server:
        yield server


def _simulation(request, count):
    env = {
        "TF_PLUGGABLE_DEVICE_LIBRARY_PATH": str(request.getfixturevalue("plugin")),
        "SIMULATED_GPUS": str(count),
        "CUDA_VISIBLE_DEVICES": "-1",
    }
    return Machine(request.getfixturevalue("forks"), env, is_simulated=True)


@pytest.fixture
def simulated(request):
    return _simulation(request, 1)


@pytest.fixture
def gpu(request, forks):
    return Machine(forks, {}, is_simulated=False) if REAL_GPUS else _simulation(request, 1)


@pytest.fixture
def two_gpus(request, forks):
    return Machine(forks, {}, is_simulated=False) if REAL_GPUS >= 2 else _simulation(request, 2)
