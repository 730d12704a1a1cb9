"""A server with a second thread cannot fork, and then every command runs cold without a word."""

import subprocess
import sys


def test_loading_starts_no_thread():
    program = (
        "import os; from tfctl.process.warm.loading import load; load(); print(len(os.listdir('/proc/self/task')))"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert done.stdout.strip() == "1"
