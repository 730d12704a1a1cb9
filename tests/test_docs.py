"""The manual is true: its examples print what it shows, and its lists of flags and finding codes are current."""

import ast
import os
import re
import shutil
import subprocess
import sys
from collections import Counter

import pytest
import typer
from driving import CLASSIFIER, ENV, ROOT, cli, text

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
def test_help_has_an_example_and_breaks_no_word(verb):
    status, shown, _ = text(verb, "--help")
    assert status == 0 and f"  tfctl {verb}" in shown and max(map(len, shown.splitlines())) <= 80
    assert not re.search(r"\w-\n", shown)


def reference():
    """A flag that three commands share is described once."""
    commands = typer.main.get_command(build_app(Job(Link()))).commands
    rows = {verb: [row for part in commands[verb].sections().values() for row in part] for verb in VERBS}
    uses = Counter(row for own in rows.values() for row in own)
    shared = [row for row, times in uses.items() if times > 2 and row[0].startswith("-")]

    def listed(rows):
        return "".join(f"- `{names}`: {words}\n" for names, words in rows)

    page = "# Flags\n\nThis page is generated from `tfctl COMMAND --help`.\n"
    for verb, own in rows.items():
        page += f"\n## {verb}\n\n{VERBS[verb][1]}\n\n{listed(row for row in own if row not in shared)}"
        if also := [
            f"`{row[0].split(', ')[-1].split()[0]}`" for row in own if row in shared and uses[row] < len(VERBS)
        ]:
            page += f"- [Shared](#shared-flags): {', '.join(also)}\n"
    everywhere = [row for row in shared if uses[row] == len(VERBS)]
    page += f"\n## Shared flags\n\n{listed(sorted(set(shared) - set(everywhere)))}"
    return re.sub(r"(?m)\n\n\n+", "\n\n", page + f"\n## Every command\n\n{listed(everywhere)}")


def test_the_reference_of_flags_is_current():
    page = ROOT / "docs" / "flags.md"
    if os.environ.get("UPDATE_GOLDEN"):
        page.write_text(reference())
    assert page.read_text() == reference()


def test_the_manual_names_no_flag_that_does_not_exist():
    of_other_programs = {"--no-deps", "--inputs", "--input", "--tensor", "--all"}
    named = set(re.findall(r"(?<![\w-])--[a-z]+(?:-[a-z]+)*", MANUAL))
    assert named - set(re.findall(r"--[a-z-]+", reference())) - of_other_programs == {
        "--install-completion",
        "--show-completion",
        "--version",
    }


@pytest.mark.skipif(not shutil.which("cc") or sys.platform != "linux", reason="needs a C compiler, on Linux")
def test_the_c_program_compiles_and_gives_what_run_gives():
    script = re.search(r"```sh\n(TF=.*?)```", (ROOT / "docs" / "importing.md").read_text(), re.DOTALL)[1]
    os.symlink(ROOT / "examples", "examples")
    done = subprocess.run(["sh", "-ec", script], env=ENV, capture_output=True, text=True, check=True)
    (probs,) = cli("run", CLASSIFIER, "--feed", f"x={[1] * 4 + [0] * 12}", "--fetch", "probs")["outputs"]
    assert done.stdout.splitlines()[-4:] == ["class is an ArgMax", *(f"{value:.4f}" for value in probs["values"])]
    wrong = subprocess.run(["./import_graph", "classifier.pb", "input"], capture_output=True, text=True)
    assert wrong.returncode == 1 and "no input input:0" in wrong.stderr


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
