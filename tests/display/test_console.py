import pytest
from driving import ROOT, spawn, text, write
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from tfctl.display.console import show_seconds
from tfctl.display.fitting import fit, glued, row_lines


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(25e-6, "25 us"), (0.0125, "12.5 ms"), (0.9994, "999 ms"), (0.9995, "1.00 s"), (0.9999, "1.00 s"), (2, "2.00 s")],
)
def test_a_duration_has_no_exponent(seconds, text):
    assert show_seconds(seconds) == text


def test_alloc_does_not_round_its_limit():
    # In a process of its own, since TensorFlow reads its allocator's settings only once.
    assert b"limit     1,027 MiB" in spawn("alloc", "--size", "1MiB", "--limit", "1027MiB").stdout


def test_a_label_stays_whole_beside_a_name_that_runs_on_anyway():
    assert fit([["tensor", "x" * 90], ["differs by", "up to 1"]], 80) == [{0: 10, 1: 68}]


def test_a_sentence_gets_room_beside_a_long_name():
    assert fit([["x" * 66, "Reshape of a constant became one"]], 78) == [{0: 44, 1: 32}]


def test_a_file_name_with_spaces_stays_on_one_line():
    name = write("my train set.csv", "")
    assert list(row_lines([glued(str(name))], [8], [False], 80)) == ["my train set.csv"]


def test_a_report_names_only_the_files_that_are_kept():
    shapes = ROOT / "examples/graphs/shapes.bin"
    _, shown, _ = text("read-records", shapes, "--field", "x:uint8:17", "--preview", "x.png", "-o", "x.npy")
    assert shown.endswith("\nWrote x.png and x.npy.\n")
    status, shown, _ = text("read-records", shapes, "--record-bytes", "16", "-o", "refused.npy")
    assert status == 3 and "refused.npy" not in shown
    status, shown, _ = text("stage", "--keys", "1,0", "--take", "in-order", "--capacity", "1", "--trace", "t.json")
    assert status == 5 and "Wrote t.json." in shown


@given(
    st.lists(st.lists(st.text("ab/_-é図 ", max_size=120), min_size=3, max_size=3), min_size=1, max_size=4),
    st.integers(20, 100),
)
def test_no_word_of_a_table_is_broken_and_no_line_is_longer_than_it_must_be(rows, room):
    for part in fit(rows, room):
        for row in ([row[column] for column in part] for row in rows):
            lines = list(row_lines(row, list(part.values()), [False] * len(part), room))
            assert sorted(" ".join(lines).split()) == sorted(" ".join(row).split())
            assert all(cell_len(line) <= room or len(line.split()) == 1 for line in lines)
