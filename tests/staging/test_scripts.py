import os
import threading
import tracemalloc

import numpy as np
import pytest
import tensorflow as tf
from driving import ROOT, cli, spawn_json, write
from hypothesis import given
from hypothesis import strategies as st

TWO = ("--tensor", "float32:2", "--tensor", "string")


def script(source, *flags, status=0):
    return cli("stage", "--script", write("s.txt", source), *flags, status=status)


def test_partial_items_and_strings():
    steps = cli("stage", "--script", ROOT / "examples/staging/partial_items.txt", *TWO)["steps"]
    assert [(s["line"], s["op"], s["key"], s["size"], s["incomplete"]) for s in steps] == [
        (2, "put", 7, 0, 1),
        (3, "put", 3, 1, 1),
        (4, "put", 7, 2, 0),
        (5, "peek", 7, 2, 0),
        (6, "pop", 3, 1, 0),
        (7, "get", 7, 0, 0),
    ]
    assert steps[-1]["values"] == [[1, 2], "seven"]


def test_a_long_string_comes_back():
    words = "a good deal longer than twenty-two bytes"
    steps = script(f'put 1 "{words}"\npeek 1\nget 1', "--tensor", "string")["steps"]
    assert [step["values"] for step in steps] == [[words]] * 3


HUGE_PUTS = "".join(f"put {key} ones:100000000\n" for key in range(500))


@pytest.mark.parametrize(
    ("source", "status", "code", "line"),
    [
        (HUGE_PUTS + "gte 1", 2, "parse-error", 501),
        (HUGE_PUTS + "put 1 ones:2x2", 2, "shape-mismatch", 501),
        (HUGE_PUTS + "put 1 @absent.npy", 2, "not-found", 501),
        ("get 0\n" + HUGE_PUTS, 5, "deadlock", 1),
        (HUGE_PUTS, 2, "too-large", 11),
        ("put 1 random:600000000", 2, "too-large", 1),
    ],
    ids=["typo", "shape", "file", "deadlock", "too-much-held", "item"],
)
def test_a_value_is_not_built_before_its_step(source, status, code, line):
    tracemalloc.start()
    try:
        report = script(source, "--tensor", "float32:?", status=status)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert [(f["code"], f["where"]) for f in report["findings"]] == [(code, f"s.txt:{line}")]
    assert peak < 100e6  # one value is 400 MB


def test_a_report_lists_only_so_much():
    source = "put 1 ones:1000x1\nput 2 ones:5000000x1\nput 3 zeros:9000000000x0\nget 1\nget 2"
    report = script(source, "--tensor", "uint8:?x?")
    whole, first = [[1]] * 1000, [1] * 100
    assert [step["values"] for step in report["steps"]] == [[whole], [first], [[]], [whole], [first]]
    assert report.codes == ["too-large"] and report.said("too-large").startswith("info from line 2 on")


def test_values_from_files_pipes_and_the_generator():
    np.save("v.npy", [1.5, 2.5])
    os.mkfifo("pipe")
    threading.Thread(target=write, args=("pipe", "piped"), daemon=True).start()
    steps = script("put 1 @v.npy @pipe\nput 2 random ones\npop\npop", *TWO)["steps"]
    seeded_by_its_line = np.random.default_rng(2).random(2, np.float32).tolist()
    assert [step["values"] for step in steps[2:]] == [[[1.5, 2.5], "piped"], [seeded_by_its_line, "1"]]


def test_a_file_that_a_value_names_is_not_replaced():
    script("put 1 @" + write("g.pb", "text"), "--tensor", "string", "--emit-graph", "g.pb", status=2)


def test_as_people_type_it():
    source = "\ufeffPUT 1 [1, NaN] 'a # b'  # note\r\n\r\n\tPut -2 ones don't\r\nSIZE\r\nPop\r\nGet 1"
    for encoding in ("utf-8", "utf-16-le"):
        steps = spawn_json("stage", "--script", "-", *TWO, input=source.encode(encoding))["steps"]
        assert [s["values"] for s in steps[-2:]] == [[[1, 1], "don't"], [[1, "nan"], "a # b"]]


def test_every_mistake_names_its_line_before_anything_runs():
    report = script(
        "put 1 [1,2] a\ngte 1\nput 2 [1] a\nget\nput x [1,2] a\nput 3 _ _\nuse _a\nput 4 [1,2 a", *TWO, status=2
    )
    assert [f["where"] for f in report["findings"]] == [
        f"s.txt:{line}" for line in range(2, 9)
    ] and "steps" not in report


def test_areas_and_containers():
    report = script(
        "put 1 5\nuse other\nsize\nuse tfctl c1\nsize\nuse tfctl localhost\nsize\nuse other\nget 1", status=5
    )
    assert [s["size"] for s in report["steps"] if s["op"] == "size"] == [0, 0, 1] and "Area 'tfctl'" in report.said(
        "deadlock"
    )


def test_the_classic_hangs():
    assert "empty" in script("pop", status=5).said("deadlock")
    report = script("put 1 1\nput 2 2\nput 3 3\nput 4 4\npop", "--capacity", 2, status=5)
    assert report["needed_capacity"] == 4 and len(report["steps"]) == 2 and "line 3" in report.said("deadlock")
    assert "incomplete" in script("put 1 [1,2] _\nget 1", *TWO, status=5).said("deadlock")
    assert script("put 1 1\nput 2 2", "--memory-limit", 4, status=5).codes == ["deadlock"]


@pytest.mark.parametrize(
    ("source", "tensors", "cause"),
    [
        ("put 1 1 2\nget 1\nput 2 1 2", ["int64", "int8"], "last tensor"),
        ("put 1 1\npeek 1\npeek 1\nget 1\nput 2 1", ["int64"], "peek"),
        ("put 1 1\nput 1 1\nget 1\nput 1 1\nput 1 1", ["int64"], "duplicate"),
    ],
)
def test_miscounts_are_named_and_really_block_tensorflow(source, tensors, cause):
    assert cause in script(source, "--memory-limit", 16, *(w for t in tensors for w in ("--tensor", t)), status=5).said(
        "memory-limit-miscount"
    )
    area = {"dtypes": tensors, "memory_limit": 16, "shared_name": cause}
    indices = list(range(len(tensors)))

    def run(line):
        op, key, *values = line.split()
        if op == "put":
            tf.raw_ops.OrderedMapStage(
                key=int(key),
                indices=indices,
                values=[tf.constant(int(v), t) for v, t in zip(values, tensors, strict=True)],
                **area,
            )
        else:
            (tf.raw_ops.OrderedMapPeek if op == "peek" else tf.raw_ops.OrderedMapUnstage)(
                key=int(key), indices=indices, **area
            )

    *before, last = source.split("\n")
    for line in before:
        run(line)
    (put := threading.Thread(target=run, args=(last,), daemon=True)).start()
    put.join(0.3)
    assert put.is_alive()
    tf.raw_ops.OrderedMapClear(**area)
    put.join()


def test_refusals_by_tensorflow():
    assert script("put 1 1", "--memory-limit", 3, status=4).codes == ["item-too-large"]
    assert "line 2" in script("put 1 _ a\nput 1 _ b", *TWO, status=4).said("duplicate-key")


keys = st.integers(0, 3)
steps = st.one_of(
    st.tuples(st.just("put"), keys, st.sampled_from(["both", "both", "first", "second"])),
    st.tuples(st.sampled_from(["get", "peek"]), keys),
    st.tuples(st.sampled_from(["pop", "size", "incomplete", "clear"])),
)


@given(st.lists(steps, min_size=1, max_size=25), st.integers(0, 3))
def test_random_scripts_match_a_simple_model(wishes, capacity):
    held, partial, lines, expected, status = {}, {}, [], [], 0
    for number, (op, *rest) in enumerate(wishes):
        key, values = rest[0] if rest else min(held, default=None) if op == "pop" else None, None
        line = f"{op} {key}" if rest else op
        if op == "put":
            values = [None if rest[1] == "second" else number, None if rest[1] == "first" else -number]
            line += " " + " ".join("_" if v is None else str(v) for v in values)
            given_now = {n: v for n, v in enumerate(values) if v is not None}
            status = (
                5
                if rest[1] == "both" and 0 < capacity <= len(held)
                else 4
                if rest[1] != "both" and given_now.keys() & partial.get(key, {}).keys()
                else 0
            )
        elif op in ("get", "peek", "pop"):
            status = 0 if key in held else 5
        if status and number < len(wishes) - 1:  # leave a fatal step for the end, so that scripts get long
            status = 0
            continue
        lines.append(line)
        if status:
            break
        if op == "put":
            item = given_now if rest[1] == "both" else partial.pop(key, {}) | given_now
            held.setdefault(key, [item[0], item[1]]) if len(item) == 2 else partial.update({key: item})
        elif op in ("get", "peek", "pop"):
            values = held[key] if op == "peek" else held.pop(key)
        elif op == "clear":
            held, partial = {}, {}
        expected.append((op, key, values, len(held), len(partial)))
    report = script("\n".join(lines), "--capacity", capacity, "--tensor", "int32", "--tensor", "int64", status=status)
    assert [(s["op"], s["key"], s["values"], s["size"], s["incomplete"]) for s in report["steps"]] == expected


WORDS = [
    "put",
    "get",
    "pop",
    "use",
    "1",
    "-1",
    "9" * 30,
    "_",
    "[",
    "]",
    "[1,2]",
    '"',
    "'",
    "#",
    "\\",
    "@",
    "ones",
    "random:2",
    "1e999",
    "{}",
    "null",
    "\n",
    "\n",
    "é",
    '"\\ud800"',
]


@given(st.lists(st.sampled_from(WORDS), max_size=8), st.sampled_from(["put 1 ", "put 1 [1,2] ", ""]))
def test_fuzzed_scripts_never_crash(words, start):
    report = script(start + " ".join(words), *TWO, status=(0, 2, 3, 4, 5))
    assert report["findings"] or report["steps"]


def test_a_part_of_an_item_is_taken_as_tensorflow_takes_it():
    report = script("put 1 [1,2] one\nput 2 [3,4] two\npeek 1 1\nget 1 0\npop 1\npop 1 0\n", *TWO)
    assert [(step["key"], step["values"], step["size"]) for step in report["steps"][2:]] == [
        (1, [None, "one"], 2),
        (1, [[1, 2], None], 2),
        (1, [None, "one"], 1),
        (2, [[3, 4], "two"], 0),
    ]


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [("get 1 0", 4, "tensor 0 of item 1 has been taken"), ("get 1 2", 2, "no tensor 2"), ("pop 1 1", 2, "twice")],
)
def test_a_part_that_is_not_there(line, status, words):
    assert words in script(f"put 1 [1,2] one\nget 1 0\n{line}\n", *TWO, status=status)["findings"][0]["message"]
