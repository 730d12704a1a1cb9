"""Each case needs a process in which TensorFlow has read nothing yet."""

import subprocess
import sys

import pytest
from driving import ENV

PROGRAM = """
from tfctl.runtime import devices, settings, wheel
from tfctl.runtime.graph import Graph
from tfctl.runtime.session import Session
from tfctl.runtime.tensors import Tensor

{harmless}
settings.{early}
print("in time")
{reader}
try:
    settings.{late}
except settings.TooLateError as problem:
    print(problem)
"""
LOGGING, LIMIT = "log_verbosely('log_memory=2')", "cap_cpu_allocator(512)"


@pytest.mark.parametrize(
    ("harmless", "early", "reader", "late", "what"),
    [
        ("wheel.version()", LOGGING, "Graph()", LOGGING, "log levels"),
        ("Graph()", LIMIT, "Session(Graph())", LIMIT, "a memory limit"),
        ("Graph()", LIMIT, "Tensor.from_strings([b'x'])", LIMIT, "a memory limit"),
        (
            "Session(Graph())",
            "set_gpu_options(settings.GpuOptions(no_retry=True))",
            "devices.local_devices()",
            "set_gpu_options(settings.GpuOptions(limit_mib=64))",
            "GPU allocator options",
        ),
    ],
)
def test_a_setting_that_comes_too_late_raises(harmless, early, reader, late, what):
    program = PROGRAM.format(harmless=harmless, early=early, reader=reader, late=late)
    done = subprocess.run([sys.executable, "-c", program], env=ENV, capture_output=True, text=True)
    assert done.stdout.startswith(f"in time\nTensorFlow cannot take {what} any more"), done.stderr
