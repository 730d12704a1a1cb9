import gc
import os
import signal

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick", max_examples=30, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("deep", settings.get_profile("quick"), max_examples=3000, derandomize=False)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))
pytest.register_assert_rewrite("driving")

from warming import warmed  # noqa: E402


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def warm_env():
    """A tfctl that is started with this environment is a real process, but does not wait for TensorFlow to load."""
    with warmed() as warm:
        yield warm.env


def pytest_configure():
    """Under nohup or a script's `&`, every child would ignore these, and a test that sends one would wait for ever."""
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)  # unlike ignoring, a handler is not inherited


def pytest_collection():
    gc.disable()  # importing TensorFlow makes millions of objects, and no garbage


def pytest_collection_modifyitems(items):
    """The longest files start first, so that no worker is left running one alone at the end."""
    items.sort(key=lambda item: item.path.name not in ("test_cluster.py", "test_memory.py", "test_programs.py"))


@pytest.fixture
def overwriting(monkeypatch):
    """For tests that write one name again and again."""
    monkeypatch.setenv("TFCTL_OVERWRITE", "1")


def pytest_collection_finish():
    gc.freeze()
    gc.set_threshold(100_000)
    gc.enable()
