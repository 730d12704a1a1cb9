"""A flag that changes nothing gets a note, and the exit stays what it would be without the flag."""

import pytest
import typer
from driving import CLASSIFIER, SHAPE_FIELDS, SHAPES, TRAINED, cli, spawn, text, write

from tfctl.cli import build_app
from tfctl.commands.job import Job
from tfctl.supervisor import Link

IMPORT = ("import", CLASSIFIER)
RUN = ("run", CLASSIFIER, "--feed", "x=ones")
CONVERT = ("convert", CLASSIFIER, "-o", "out.pb")
DIFF = ("diff", CLASSIFIER, CLASSIFIER)
SCRIPT = ("stage", "--script", "script.txt")
RECORDS = ("read-records", SHAPES, *SHAPE_FIELDS)
REPARTITION = ("checkpoint", TRAINED, "--repartition", "bias=2", "-o", "split")
MODEL = ("stage", "--records", SHAPES, *SHAPE_FIELDS, "--graph", CLASSIFIER, "--feed", "x=record.image")

#: A command, and a flag to add that has no effect there.
IGNORED = [
    ((*IMPORT, "-t", "probs"), ["--prune"]),
    (IMPORT, ["--allow-missing"]),
    (IMPORT, ["--uniquify-prefix"]),
    ((*IMPORT, "--prefix", "p"), ["--uniquify-names"]),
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
    *((command, ["--tags", "serve"]) for command in (IMPORT, RUN, CONVERT, MODEL, DIFF, ("inspect", CLASSIFIER))),
    *((command, ["--checkpoint", TRAINED]) for command in (RUN, MODEL, (*CONVERT, "--freeze"))),
    ((*CONVERT, "--freeze"), ["--init", "probs"]),
    (CONVERT, ["--keep-functions"]),
    ((*DIFF, "--run", "--feed", "x=ones"), ["--seed", 1]),
    (MODEL, ["--endian", "big"]),
    (RECORDS, ["--endian", "big"]),
    (("read-records", SHAPES, "--record-bytes", 17), ["--endian", "little"]),
    ((*REPARTITION, "--overwrite"), ["--repartition", "bias=1"]),
]
#: The same flags where they do have one.
HEEDED = [
    (*IMPORT, "-t", "probs", "--prune", "-o", "out.pb"),
    (*IMPORT, "-m", "x=new", "--allow-missing", "--uniquify-names"),
    (*IMPORT, "--prefix", "p", "--uniquify-prefix"),
    ("convert", CLASSIFIER, "--to", "saved-model", "-o", "out", "--overwrite"),
    ("stage", "--consume-ms", 0.01, "--jitter", 1, "--seed", 1),
    ("stage", "--keys", "Shuffled", "--seed", 1, "--fill-first", "--fill-first"),
    ("inspect", CLASSIFIER, "--node", "x", "--nodes"),
    (*DIFF, "--run", "--seed", 1),
    (*DIFF, "--run", "--feed", "x=random", "--seed", 1),
    ("run", TRAINED / "model.meta", "--feed", "ids=[1]", "--checkpoint", TRAINED),
    ("read-records", SHAPES, "--field", "a:uint8", "--field", "b:int16:8", "--endian", "big"),
]


def idle_flags(report):
    return [finding["where"] for finding in report["findings"] if finding["code"] == "no-effect"]


def short(value):
    return " ".join(str(word).rpartition("/")[2] for word in value)


@pytest.mark.usefixtures("overwriting")
@pytest.mark.parametrize(("command", "flag"), IGNORED, ids=short)
def test_an_ignored_flag_gets_a_note(command, flag):
    write("script.txt", "size")
    assert idle_flags(cli(*command, "--strict")) == []
    assert idle_flags(cli(*command, *flag, "--strict")) == [flag[0].replace("_", "-")]


@pytest.mark.parametrize("command", HEEDED, ids=short)
def test_a_heeded_flag_gets_none(command):
    assert idle_flags(cli(*command)) == []


def test_tags_count_if_either_graph_is_a_saved_model():
    cli("convert", CLASSIFIER, "--to", "saved-model", "-o", "saved")
    assert idle_flags(cli("diff", CLASSIFIER, "saved", "--run", "--tags", "serve")) == []
    assert idle_flags(cli(*IMPORT, "--into", "saved", "--prefix", "p", "--tags", "serve")) == []


def test_only_the_last_of_a_repeated_flag_counts():
    report = cli(*MODEL[:-4], "--graph=absent.pb", *MODEL[-4:], "--output", "a.npy", "-o", "b.npy", "--strict")
    assert idle_flags(report) == ["--graph", "--output"] and "'b.npy'" in report.said("no-effect")
    assert idle_flags(cli("--timeout", 50, "devices", "--timeout", 60)) == ["--timeout"]


def test_version_before_a_command():
    assert idle_flags(cli("--version", *IMPORT)) == ["--version"]


def test_a_note_is_with_the_results_or_else_on_stderr():
    status, out, err = text("inspect", CLASSIFIER, "--node", "x", "--nodes")
    assert (status, err) == (0, "") and "note: --nodes has no effect" in out
    status, out, err = text("import", "absent.pb", "--allow-missing")
    assert (status, out) == (3, "") and "note: --allow-missing has no effect" in err


def test_data_on_stdout_stays_clean_and_hides_the_report():
    done = spawn(*RECORDS, "--checksum", "--limit", 1, "--limit", 60, "-o", "-")
    assert (done.returncode, done.stdout) == (0, SHAPES.read_bytes())
    assert b"note: --checksum has no effect" in done.stderr and b"note: --limit is given 2 times" in done.stderr


def test_take_completes():
    stage = typer.main.get_command(build_app(Job(Link()))).commands["stage"]
    (take,) = (parameter for parameter in stage.params if parameter.name == "take")
    assert [item.value for item in take.shell_complete(typer.Context(stage), "in")] == ["in-order"]
    assert cli("stage", "--items", 3, "--keys", "descending", "--take", "IN_ORDER")["keys"] == [0, 1, 2]
