"""The manual is true: its examples run and print what it shows, and it names every flag and finding code."""

import ast
import os
import re
import subprocess

import pytest
import typer
from driving import ROOT, text

from tfctl.cli import VERBS, build_app
from tfctl.commands.job import Job
from tfctl.process.supervisor import Link

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MANUAL = "\n".join(page.read_text() for page in PAGES)
BLOCK = re.compile(r"(<!-- varies -->\n)?```console\n(.*?)```", re.DOTALL)


def outline(output):
    """The labels and headings alone, for output that holds timings."""
    return re.findall(r"(?m)^[A-Za-z]+", output)


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name)
def test_examples(page, warm_env):
    os.symlink(ROOT / "examples", "examples")
    for varies, block in BLOCK.findall(page.read_text()):
        for command, shown in re.findall(r"(?m)^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", block):
            done = subprocess.run(
                command, shell=True, env=warm_env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
            )
            assert done.returncode == int(command.partition("# exit ")[2] or 0), done.stdout
            assert outline(done.stdout) == outline(shown) if varies else done.stdout == shown


@pytest.mark.parametrize("verb", VERBS)
def test_help_has_an_example_and_the_manual_has_every_flag(verb):
    status, shown, _ = text(verb, "--help")
    assert status == 0 and f"  tfctl {verb}" in shown and max(map(len, shown.splitlines())) <= 80
    assert f"tfctl {verb}" in MANUAL
    for parameter in typer.main.get_command(build_app(Job(Link()))).commands[verb].params:
        assert parameter.help
        assert all(re.search(re.escape(name) + r"\b", MANUAL) for name in parameter.opts if name.startswith("-")), (
            parameter.opts
        )


def test_every_finding_code_is_listed():
    codes = set()
    for path in (ROOT / "src").rglob("*.py"):
        for call in ast.walk(ast.parse(path.read_text())):
            if isinstance(call, ast.Call) and ast.unparse(call.func).split(".")[-1] in (
                "error",
                "warning",
                "note",
                "bad_file",
                "Fault",
            ):
                codes |= {first.value for first in call.args[:1] if isinstance(first, ast.Constant)}
    assert (
        len(codes) > 50
        and {code for code in codes if f"`{code}`" not in (ROOT / "docs/scripting.md").read_text()} == set()
    )


def sections(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_links_lead_somewhere():
    for page in PAGES:
        for path, section in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists() and (not section or section in sections(target)), (page.name, path, section)
