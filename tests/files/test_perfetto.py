import io
import json
from collections import defaultdict
from itertools import accumulate, pairwise
from pathlib import Path

import pytest
import tensorflow as tf
from driving import cli
from hypothesis import given
from hypothesis import strategies as st
from oracle import graph_file, v1

from tfctl.files.perfetto import Trace


def count_spans_that_never_overlap(events):
    lanes = defaultdict(list)
    for event in events:
        if event["ph"] == "X":
            assert event["dur"] >= 0
            lanes[event["tid"]].append((event["ts"], event["ts"] + event["dur"]))
    for spans in lanes.values():
        assert [(one, later) for one, later in pairwise(sorted(spans)) if one[1] > later[0]] == []
    return sum(map(len, lanes.values()))


def events_in(path):
    return json.loads(Path(path).read_text())["traceEvents"]


@given(st.floats(0, 1e5), st.lists(st.floats(0, 1e-5), min_size=1))
def test_spans_that_touch_do_not_overlap_once_rounded(origin, lengths):
    trace = Trace(file := io.BytesIO(), "t.json")
    for start, end in pairwise(accumulate(lengths, initial=origin)):
        trace.span("lane", "op", start, end, {})
    assert count_spans_that_never_overlap(json.loads(b"[%b]" % file.getvalue())) == len(lengths)


@pytest.mark.parametrize("driver", [(), ("--consume-ms", 0.01)])
def test_stage(driver):
    cli("stage", "--items", 2000, "--capacity", 8, "--producers", 2, "--consumers", 2, "--trace", "t.json", *driver)
    assert count_spans_that_never_overlap(events_in("t.json")) == 4000


def test_run():
    with graph_file():
        x = v1.placeholder(tf.float32, [4], name="x")
        tf.add_n([tf.sin(x * float(factor)) for factor in range(2, 200)], name="y")
    cli("run", "model.pb", "--feed", "x=ones", "--trace", "t.json")
    assert count_spans_that_never_overlap(events_in("t.json")) > 300
