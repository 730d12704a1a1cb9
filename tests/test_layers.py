import ast
import sys

import pytest
from driving import ROOT

LAYERS = [
    "__main__",
    "cli",
    "commands",
    "supervisor",
    "display",
    "tasks",
    "staging",
    "memory",
    "graphs",
    "records",
    "checkpoints",
    "runtime",
    "files",
    "notation",
    "findings",
    "__init__",
]
SOURCE = ROOT / "src" / "tfctl"
FILES = sorted(SOURCE.rglob("*.py"))


def imports(path):
    for statement in ast.walk(ast.parse(path.read_text())):
        if isinstance(statement, ast.Import):
            yield from (alias.name for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            yield from (f"{statement.module}.{alias.name}" for alias in statement.names)


def layer(path):
    return path.relative_to(SOURCE).parts[0].removesuffix(".py")


def users(*packages):
    return {layer(path) for path in FILES for name in imports(path) if name.split(".")[0] in packages}


def test_imports_point_down():
    # Display shows every layer's reports, so it sits above them all; they never import it.
    upward = [
        (path.name, name)
        for path in FILES
        for name in imports(path)
        if name.startswith("tfctl.")
        and name != "tfctl.__version__"
        and LAYERS.index(name.split(".")[1]) < LAYERS.index(layer(path))
    ]
    assert upward == []


@pytest.mark.parametrize(
    ("package", "allowed"), [("ctypes", {"runtime"}), ("typer", {"cli", "commands"}), ("rich", {"display"})]
)
def test_libraries_stay_in_their_layer(package, allowed):
    assert users(package) == allowed


def test_only_the_display_prints():
    assert {layer(path) for path in FILES if "sys.stdout.write" in path.read_text()} == {"display"}


def test_tensorflow_is_imported_for_types_only():
    assert [path.name for path in FILES if any(name.startswith("tensorflow") for name in imports(path))] == [
        "protos.py"
    ]


def test_the_supervisor_needs_only_the_standard_library():
    assert {name.split(".")[0] for name in imports(SOURCE / "supervisor.py")} <= {*sys.stdlib_module_names, "tfctl"}


def test_only_alloc_depends_on_the_cpp_symbols():
    assert [path.name for path in FILES if "tfctl.runtime.allocator" in imports(path)] == ["replay.py"]
