import ast
import subprocess
import sys
from functools import cache

import pytest
from driving import ROOT

LAYERS = [
    *("__main__", "cli", "commands", "display", "importing", "evaluating"),
    *("staging", "pipelines", "watching", "inspecting", "running", "converting", "comparing"),
    *("execution", "buffers", "records", "graphs", "checkpoints", "memory", "process"),
    *("runtime", "files", "flags", "notation", "findings", "__init__"),
]
GRAPH_LAYERS = ["loading", "names", "passes", "analysis", "formats", "ir", "__init__"]
SOURCE = ROOT / "src" / "tfctl"
FILES = sorted(SOURCE.rglob("*.py"))


@cache
def imports(path):
    return list(each_import(path))


def each_import(path):
    for statement in ast.walk(ast.parse(path.read_text())):
        if isinstance(statement, ast.Import):
            yield from (alias.name for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            assert statement.level == 0, f"{path} has a relative import, which these tests could not follow"
            yield from (f"{statement.module}.{alias.name}" for alias in statement.names)


def layer(path, within=SOURCE):
    return path.relative_to(within).parts[0].removesuffix(".py")


def users(*packages):
    return {layer(path) for path in FILES for name in imports(path) if name.split(".")[0] in packages}


@pytest.mark.parametrize(("package", "order"), [("tfctl", LAYERS), ("tfctl.graphs", GRAPH_LAYERS)])
def test_imports_point_down(package, order):
    # Display shows every layer's reports, so it sits above them all; they never import it.
    folder = SOURCE.parent.joinpath(*package.split("."))
    upward = []
    for path in folder.rglob("*.py"):
        own = order.index(layer(path, folder))
        for name in imports(path):
            if name.startswith(package + ".") and name != "tfctl.__version__":
                imported = name.removeprefix(package + ".").split(".")[0]
                if order.index(imported) < own:
                    upward.append((path.name, name))
    assert upward == []


@pytest.mark.parametrize(
    ("package", "allowed"),
    [("ctypes", {"runtime", "pipelines"}), ("typer", {"cli", "commands"}), ("rich", {"display"})],
)
def test_libraries_stay_in_their_layer(package, allowed):
    assert users(package) == allowed


def test_only_the_display_prints():
    assert {layer(path) for path in FILES if "sys.stdout.write" in path.read_text()} == {"display"}


def test_tensorflow_is_imported_for_types_only():
    assert [path.name for path in FILES if any(name.startswith("tensorflow") for name in imports(path))] == [
        "protos.py"
    ]


def beyond_the_standard_library(path):
    return {name for name in imports(SOURCE / path) if name.split(".")[0] not in sys.stdlib_module_names}


def test_the_supervisor_needs_only_the_standard_library():
    assert beyond_the_standard_library("process/supervisor.py") == {
        "tfctl.files.scratch",
        "tfctl.findings.TfctlError",
        "tfctl.findings.error",
        "tfctl.findings.lines",
    }
    for path in ("__init__.py", "process/__init__.py", "files/__init__.py", "files/scratch.py", "findings.py"):
        assert beyond_the_standard_library(path) == set()


def test_a_warm_caller_imports_next_to_nothing():
    program = "import sys, tfctl.__main__, tfctl.process.warm.client; print(*sys.modules)"
    env = {"PYTHONPATH": str(SOURCE.parent)}
    loaded = subprocess.run([sys.executable, "-S", "-c", program], env=env, capture_output=True, text=True, check=True)
    packages = {name.split(".")[0] for name in loaded.stdout.split()}
    assert packages - sys.stdlib_module_names == {"__main__", "tfctl"}
    assert packages.isdisjoint({"typing", "socket", "threading", "re", "json", "dataclasses", "subprocess"})


def test_only_alloc_depends_on_the_cpp_symbols():
    assert [path.name for path in FILES if "tfctl.runtime.allocator" in imports(path)] == ["replay.py"]
