"""--stats, and tables on a narrow terminal."""

import contextlib
import io
import statistics

import numpy as np
import pytest
from driving import cli

from tfctl.display import console


def stats_of(array):
    np.save("f.npy", array)
    return cli("read-records", "f.npy", "--stats")["stats"]["data"]


@pytest.mark.parametrize(
    ("shape", "others"), [((50_000, 7), (0,)), ((9, 3, 8, 8), (0, 2, 3)), ((9, 8, 8, 3), (0, 1, 2))]
)
def test_each_column_or_channel_has_its_figures(shape, others):
    rng = np.random.default_rng(0)
    array = 1e9 + rng.normal(size=shape) + np.arange(shape[-1])
    array[rng.random(shape) < 0.1] = np.nan
    stats = stats_of(array)
    assert stats["std"] == pytest.approx(np.nanstd(array), rel=1e-7)
    for key, figure in {"min": np.nanmin, "max": np.nanmax, "mean": np.nanmean, "std": np.nanstd}.items():
        assert [column[key] for column in stats["columns"]] == pytest.approx(figure(array, others), rel=0, abs=1e-4)


@pytest.mark.parametrize("values", [[2**62, 2**62 + 1, 2**62 + 5], [-(2**63), 2**63 - 1]])
def test_the_deviation_of_large_integers(values):
    assert stats_of(np.array(values))["std"] == pytest.approx(statistics.pstdev(values))


def test_a_column_of_nan_has_no_figures():
    stats = stats_of(np.array([[np.nan, 1], [np.nan, 3]], np.float16))
    assert stats["columns"] == [dict.fromkeys(["min", "max", "mean", "std"]), {"min": 1, "max": 3, "mean": 2, "std": 1}]
    assert stats["std"] == 1


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("records", [3, 501])
@pytest.mark.parametrize("columns", [2, 14])
def test_a_wide_table_breaks_no_number(monkeypatch, records, columns):
    for name, value in {"COLUMNS": "80", "TERM": "xterm", "NO_COLOR": "1"}.items():
        monkeypatch.setenv(name, value)
    numbers = [[f"{-1.23456e-7 * (row + 1) * (n + 1):.6g}" for n in range(columns)] for row in range(records)]
    rows = [["scope/" * 15, *row, " ".join(row)] for row in numbers]
    with contextlib.redirect_stdout(Terminal()) as screen:
        console.table("Wide", ["name", *(f">n{n}" for n in range(columns)), "all"], rows)
    assert {line.strip() for line in screen.getvalue().splitlines() if len(line) > 80} == {"scope/" * 15}
    shown = [word for word in screen.getvalue().split() if word.startswith("-")]
    assert sorted(shown) == sorted(number for row in numbers for number in row * 2)
