"""What a new user meets first: hints for common slips, and output that survives a narrow terminal."""

import contextlib
import io
import shlex
from pathlib import Path

import numpy as np
import pytest
from driving import CLASSIFIER, GRAPHS, ROOT, cli, spawn, text

from tfctl.buffers.history import FillHistory
from tfctl.display import console
from tfctl.findings import note
from tfctl.pipelines.verdict import judge


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Terminal(io.StringIO):
    encoding = "utf-8"

    def isatty(self):
        return True


@pytest.fixture
def on_terminal(monkeypatch):
    def shown(columns, show, *args, **options):
        for name, value in {"COLUMNS": str(columns), "TERM": "xterm", "NO_COLOR": "1"}.items():
            monkeypatch.setenv(name, value)
        with contextlib.redirect_stdout(Terminal()) as terminal:
            show(*args, **options)
        return terminal.getvalue()

    return shown


def test_the_example_dataset_runs(monkeypatch):
    monkeypatch.chdir(ROOT)
    assert cli("pipeline", GRAPHS / "two_pipelines.pbtxt", "--step", "batch", "--steps", 2)["steps"] == 2


@pytest.mark.parametrize(
    "command",
    [
        ["read-records", GRAPHS / "shapes.bin", "--record-bytes", 17],
        ["run", CLASSIFIER, "--feed", "x=ones:1x16"],
        ["stage", "--items", 5],
    ],
    ids=lambda command: command[0],
)
def test_the_default_device_is_only_in_the_json(command):
    status, shown, _ = text(*command)
    assert status == 0 and "CPU:0" not in shown
    assert cli(*command)["device"].endswith("CPU:0")


def test_a_full_buffer_is_given_as_the_reason():
    buffer = FillHistory(name="ahead", kind="prefetch", capacity=10, mean_size=9)
    verdict = judge([buffer], 100, 1.0, 0.19, has_model=True).text
    assert "ahead is 90% full" in verdict and "19%" not in verdict


@pytest.mark.parametrize("verb", ["convert", "import"])
def test_a_name_that_promises_something_else(verb):
    for name in ("m.onnx", "m.tflite", "m.H5", "m.keras"):
        assert ".pbtxt" in cli(verb, CLASSIFIER, "-o", name, status=2).said("usage")
    assert "--to saved-model" in cli(verb, CLASSIFIER, "-o", "new/", status=3).said("unwritable")


@pytest.mark.parametrize("rows", [1, 501])
def test_a_quantity_is_never_broken(on_terminal, rows):
    row = ["a name of several words", "233 to 348", "80 us", "about 1.5 MiB in all"]
    for columns in (30, 44, 56) if rows == 1 else (44,):
        shown = on_terminal(columns, console.table, "T", ["name", ">range", ">time", "size"], [row] * rows)
        assert [shown.count(each) for each in ("233 to 348", "80 us", "1.5 MiB")] == [rows] * 3
        assert max(map(len, shown.splitlines())) <= columns


def test_a_bar_shrinks_and_is_not_folded(on_terminal):
    def show():
        console.table("T", ["spread", " "], [["233 to 348", console.bar(1)], ["1 to 2", console.bar(0.5)]])

    assert [line.count("█") for line in on_terminal(30, show).splitlines()[-2:]] == [16, 8]


def test_a_terminal_gets_fewer_values(on_terminal):
    shown = on_terminal(40, console.say_rows, [[-1.23456e-05] * 12], 12, most=12)
    assert shown == "  -1.23456e-05 -1.23456e-05 ...\n"


@pytest.mark.parametrize("line", ['write_file("dataset.pb", to_variant(dataset))', "Or add --set a=1 --set b=2 to it"])
def test_what_is_pasted_is_not_wrapped(on_terminal, line):
    assert line in on_terminal(20, console.show_notes, [note("usage", "m", line)])


def test_containers_are_named_and_get_no_layout():
    np.savez("a.npz", np.tile(np.arange(200, dtype="u1"), 300))
    cli("read-records", GRAPHS / "shapes.bin", "--record-bytes", 17, "-o", "a.parquet")
    assert cli("read-records", "a.parquet")["records"] == 60
    said = cli("read-records", Path("a.npz").rename("a.zip"), status=2).said("usage")
    assert "zip archive" in said and ".npz" in said and "-bytes" not in said


def test_inspect_points_to_read_records():
    cli("read-records", GRAPHS / "shapes.bin", "--record-bytes", 17, "-o", "a b.tfrecord")
    hint = cli("inspect", "a b.tfrecord", status=3)["findings"][0]["hint"]
    assert text(*shlex.split(hint.partition(": tfctl ")[2]))[0] == 0


def test_a_file_fed_without_its_at_sign():
    np.save("x.npy", np.ones((1, 16), "f4"))
    assert "Did you mean @x.npy?" in cli("run", CLASSIFIER, "--feed", "x=x.npy", status=2).said("dtype-mismatch")
    Path("g.pbtxt").write_text('node { name: "s" op: "Placeholder" attr { key: "dtype" value { type: DT_STRING } } }')
    assert "@x.npy" in cli("run", "g.pbtxt", "--feed", "s=x.npy", "--fetch", "s", status=2).said("usage")
    assert cli("run", "g.pbtxt", "--feed", "s=y.npy", "--fetch", "s").codes == []


def test_warm_with_a_bare_verb():
    assert b"tfctl warm -- tfctl read-records x.bin" in spawn("warm", "read-records", "x.bin").stderr


def test_cpus_have_no_memory_column():
    has_other = any(device["type"] != "CPU" for device in cli("devices")["devices"])
    assert ("memory" in text("devices")[1]) == has_other
