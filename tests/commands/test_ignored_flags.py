"""A flag that the other flags make meaningless is refused. One that a file merely does not need is harmless."""

import pytest
import typer
from driving import CLASSIFIER, SHAPE_FIELDS, SHAPES, TRAINED, cli, spawn, write

from tfctl.cli import build_app
from tfctl.commands.job import Job
from tfctl.process.supervisor import Link

IMPORT = ("import", CLASSIFIER)
RUN = ("run", CLASSIFIER, "--feed", "x=ones")
CONVERT = ("convert", CLASSIFIER, "-o", "out.pb")
DIFF = ("diff", CLASSIFIER, CLASSIFIER)
SCRIPT = ("stage", "--script", "script.txt")
RECORDS = ("read-records", SHAPES, *SHAPE_FIELDS)
REPARTITION = ("checkpoint", TRAINED, "--repartition", "bias=2", "-o", "split")
MODEL = ("stage", "--records", SHAPES, *SHAPE_FIELDS, "--graph", CLASSIFIER, "--feed", "x=record.image")

#: A command, and a flag to add that can mean nothing there.
MEANINGLESS = [
    ((*IMPORT, "-t", "probs"), ["--prune"]),
    (IMPORT, ["--allow-missing"]),
    (IMPORT, ["--uniquify-prefix"]),
    (SCRIPT, ["--preset", "bogus"]),
    (SCRIPT, ["--record-bytes", "4"]),
    (SCRIPT, ["--encoding", "auto"]),
    (SCRIPT, ["--clear-devices"]),
    (SCRIPT, ["--op_library", "absent.so"]),
    (("stage",), ["--seed", 1]),
    (("stage",), ["--jitter", 1]),
    (("stage", "--consume-ms", 0.01, "--jitter", 0), ["--seed", 1]),
    (("stage", "--keys", "descending"), ["--seed", 1]),
    (MODEL, ["--seed", 1]),
    (MODEL, ["--channels-last"]),
    (CONVERT, ["--keep-functions"]),
    (("inspect", CLASSIFIER), ["--inline"]),
    ((*REPARTITION, "--overwrite"), ["--repartition", "bias=1"]),
    *((command, ["--checkpoint", TRAINED]) for command in (RUN, MODEL, (*CONVERT, "--freeze"))),
]
#: Flags that are used, or that another file would need.
ACCEPTED = [
    (*IMPORT, "-t", "probs", "--prune", "-o", "out.pb"),
    (*IMPORT, "-m", "x=new", "--allow-missing", "--uniquify-names"),
    (*IMPORT, "--prefix", "p", "--uniquify-prefix"),
    ("convert", CLASSIFIER, "--to", "saved-model", "-o", "out", "--overwrite"),
    ("stage", "--consume-ms", 0.01, "--jitter", 1, "--seed", 1),
    ("stage", "--keys", "Shuffled", "--seed", 1, "--fill-first", "--fill-first"),
    (*DIFF, "--run", "--seed", 1),
    ("run", TRAINED / "model.meta", "--feed", "ids=[1]", "--checkpoint", TRAINED),
    *((*command, "--tags", "serve") for command in (IMPORT, RUN, CONVERT, MODEL, DIFF, ("inspect", CLASSIFIER))),
    (*RUN, "--clear-devices"),
    (*RECORDS, "--endian", "big"),
]


def short(value):
    return " ".join(str(word).rpartition("/")[2] for word in value)


@pytest.mark.usefixtures("overwriting")
@pytest.mark.parametrize(("command", "flag"), MEANINGLESS, ids=short)
def test_a_meaningless_flag_is_refused(command, flag):
    write("script.txt", "size")
    cli(*command, "--strict")
    (finding,) = cli(*command, *flag, status=2)["findings"]
    assert flag[0].replace("_", "-") in finding["message"] + finding["hint"]


@pytest.mark.parametrize("command", ACCEPTED, ids=short)
def test_a_flag_that_can_have_a_meaning_is_accepted(command):
    cli(*command, "--strict")


def test_a_second_value_is_refused():
    assert "--output takes one value" in cli(*MODEL, "--output", "a.npy", "-o", "b.npy", status=2).said("usage")
    assert "--graph takes one value" in cli(*MODEL, "--graph=absent.pb", status=2).said("usage")
    assert "--timeout" in cli("--timeout", 50, "devices", "--timeout", 60, status=2).said("usage")
    assert "--version" in cli("--version", *IMPORT, status=2).said("usage")


def test_data_on_stdout_stays_clean():
    done = spawn(*RECORDS, "-o", "-")
    assert (done.returncode, done.stdout) == (0, SHAPES.read_bytes())
    done = spawn(*RECORDS, "--checksum", "-o", "-")
    assert (done.returncode, done.stdout) == (2, b"") and b"--checksum" in done.stderr


def test_take_completes():
    stage = typer.main.get_command(build_app(Job(Link()))).commands["stage"]
    (take,) = (parameter for parameter in stage.params if "--take" in parameter.opts)
    assert [item.value for item in take.shell_complete(typer.Context(stage), "in")] == ["in-order"]
    assert cli("stage", "--items", 3, "--keys", "descending", "--take", "IN_ORDER")["keys"] == [0, 1, 2]
