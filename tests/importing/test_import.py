from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from driving import CLASSIFIER, GRAPHS, cli, text, write
from hypothesis import given
from hypothesis import strategies as st
from oracle import dense_graph, evaluate, graph_file, load, node, save, v1


@pytest.fixture
def model():
    return save(dense_graph())


def test_results_keep_the_order_given(model):
    report = cli("import", model, "--prefix", "m", "-m", "x=in", "-t", "probs", "-t", "x:0", "-n", "x", "-n", "logits")
    assert report["return_tensors"] == [
        {
            "requested": "probs",
            "name": "m/probs:0",
            "node": "m/probs",
            "index": 0,
            "dtype": "float32",
            "shape": [None, 3],
        },
        {"requested": "x:0", "name": "in:0", "node": "in", "index": 0, "dtype": "float32", "shape": [None, 4]},
    ]
    assert [(n["name"], n["op"]) for n in report["return_nodes"]] == [("m/x", "Placeholder"), ("m/logits", "MatMul")]
    assert (report["format"], report["nodes"], report["findings"]) == ("graphdef", 4, [])


def test_three_tables_and_a_suggestion(model):
    status, out, err = text("import", model, "-m", "x=images", "-t", "probs", "-n", "probs")
    assert (status, err) == (0, "")
    assert all(title in out for title in ("Return tensors", "Return nodes", "Missing input-map keys"))
    assert text("import", model)[1].splitlines()[1:] == ["", "The likely outputs: -t probs:0"]


def test_missing_keys_tell_an_absent_node_from_a_bad_index(model):
    args = ("import", model, "-m", "x:1=a", "-m", "input:0=a", "-m", "^gone=^b", "-t", "probs", "-o", "out.pb")
    report = cli(*args, status=1)
    assert report["missing_unused_key_names"] == ["gone", "input", "x"]
    assert report["missing_unused_key_indexes"] == [-1, 0, 1]
    said = report.said("missing-key")
    assert "x has 1 output" in said and "'input:0' is not in" in said and "x:0 (float32, ?x4)" in said
    assert report["return_tensors"] and not Path("out.pb").exists()
    assert "warning" in cli(*args, "--allow-missing").said("missing-key") and Path("out.pb").exists()


def test_all_wrong_names_come_at_once_with_the_nearest(model):
    report = cli("import", model, "-t", "import/probs:0", "-t", "prob", "-n", "logit", "-t", "probs:3", status=1)
    assert report.codes == ["unknown-name"] * 4
    assert [f["hint"].split()[3].rstrip("?.") for f in report["findings"]] == ["probs", "probs", "probs:0", "logits"]


def test_dtype_mismatch_is_blamed_on_the_mapping(model):
    report = cli("import", model, "--placeholder", "raw:uint8:?x4", "-m", "x=raw", status=1)
    assert report.codes == ["dtype-mismatch"] and report["findings"][0]["where"] == "x:0"


def test_warnings_on_mappings(model):
    report = cli(
        "import",
        model,
        "--placeholder",
        "a:float32:?x4",
        "--placeholder",
        "b:float32:9",
        "-m",
        "probs=a",
        "-t",
        "logits",
    )
    assert set(report.codes) == {"unused-key", "shape-mismatch"}
    assert cli("import", model, "-m", "probs=a", "--strict", status=1).codes == ["unused-key"]


def test_splice_gives_what_tensorflow_computes():
    cli(
        "import",
        CLASSIFIER,
        "--into",
        GRAPHS / "preprocess.pbtxt",
        "-m",
        "x=scaled",
        "--prefix",
        "m",
        "-t",
        "probs",
        "--prune",
        "-o",
        "both.pbtxt",
    )
    pixels = np.arange(32, dtype=np.uint8).reshape(2, 16)
    expected = evaluate(CLASSIFIER, "probs:0", {"x:0": pixels / 255})
    np.testing.assert_allclose(evaluate("both.pbtxt", "m/probs:0", {"pixels:0": pixels}), expected, rtol=1e-6)
    assert not {"m/x", "m/class"} & {each.name for each in load("both.pbtxt").node}


def test_constant_from_npy(model):
    np.save("batch.npy", value := np.ones((2, 4), ">f4"))
    cli("import", model, "-m", "x=@batch.npy", "-o", "out.pb")
    np.testing.assert_allclose(evaluate("out.pb", "probs:0"), evaluate(model, "probs:0", {"x:0": value}), rtol=1e-6)


def test_name_clash_also_where_tensorflow_allows_it(model):
    assert cli("import", model, "--into", model, status=1).codes == ["name-clash"]
    assert cli("import", model, "--into", model, "--uniquify-names", "-n", "x")["return_nodes"][0]["name"] == "x_1"
    cli("import", model, "--prefix", "p", "-o", "once.pb")
    assert "p/x" in cli("import", model, "--into", "once.pb", "--prefix", "p", status=1).said("name-clash")
    assert (
        cli("import", model, "--into", "once.pb", "--prefix", "p", "--uniquify-prefix", "-n", "x")["return_nodes"][0][
            "name"
        ]
        == "p_1/x"
    )


def test_control_options_and_devices():
    with graph_file(), tf.control_dependencies([tf.no_op(name="first")]), tf.device("/cpu:0"):
        tf.constant(1, name="c")
    cli(
        "import",
        "model.pb",
        "--placeholder",
        "gate:bool",
        "--control-dep",
        "gate",
        "-m",
        "^first=^other",
        "--default-device",
        "/cpu:1",
        "--clear-devices",
        "-o",
        "out.pb",
    )
    result = load("out.pb")
    assert "^other" in node(result, "c").input and node(result, "first").input == ["^gate"]
    assert node(result, "c").device == "/cpu:1"
    assert cli("import", "model.pb", "--control-dep", "absent", status=1).codes == ["unknown-name"]


@pytest.mark.parametrize(
    "flags",
    [
        ("-m", "x"),
        ("-m", "x=y:-2"),
        ("-m", "^x=y"),
        ("-m", "x=a", "-m", "x:0=b"),
        ("--prune",),
        ("--placeholder", "a:flaot"),
        ("--prefix", "a b"),
    ],
)
def test_usage_errors(model, flags):
    cli("import", model, *flags, status=2)


def test_a_scalar_placeholder_keeps_its_shape_beside_an_old_graph():
    write(
        "old.pbtxt",
        'node { name: "a" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } }'
        'attr { key: "shape" value { shape {} } } }',
    )
    assert cli("import", "old.pbtxt", "-m", "a=b", "-t", "a")["return_tensors"][0]["shape"] is None
    assert (
        cli(
            "import",
            "old.pbtxt",
            "--into",
            "old.pbtxt",
            "--prefix",
            "p",
            "--placeholder",
            "b:float32:scalar",
            "-m",
            "a=b",
            "-t",
            "a",
        )["return_tensors"][0]["shape"]
        == []
    )


@given(st.data())
def test_agrees_with_the_python_api(data):
    with tf.Graph().as_default() as graph:
        tensors = [v1.placeholder(tf.float32, [None, 2], name=f"in{n}") for n in range(2)]
        for n in range(data.draw(st.integers(1, 6))):
            a, b = (data.draw(st.sampled_from(tensors)) for _ in "ab")
            tensors += tf.identity_n([a, b], name=f"n{n}") if data.draw(st.booleans()) else [tf.add(a, b, name=f"n{n}")]
    graph_def, names = graph.as_graph_def(), [tensor.name for tensor in tensors]
    keys = data.draw(st.lists(st.sampled_from([*names, "absent:0", "in0:1", "n0:7"]), unique=True, max_size=3))
    returned, nodes = (
        data.draw(st.lists(st.sampled_from(pool), max_size=3)) for pool in (names, [n.name for n in graph_def.node])
    )
    flags = [
        word
        for flag, values in (("-m", [f"{key}=new" for key in keys]), ("-t", returned), ("-n", nodes))
        for value in values
        for word in (flag, value)
    ]
    flags += ["--placeholder", "new:float32:5x2", "--allow-missing"] if keys else []
    report = cli("import", save(graph_def), "--prefix", "p", *flags)
    missing = [
        f"{name}:{index}"
        for name, index in zip(report["missing_unused_key_names"], report["missing_unused_key_indexes"], strict=True)
    ]
    with tf.Graph().as_default():
        new = v1.placeholder(tf.float32, [5, 2], name="new")
        assert missing == sorted(missing)
        for key in missing:  # one at a time, because TensorFlow 2.16's own message garbles several
            with pytest.raises(ValueError, match=rf"not found in graph_def: \[{key}\]"):
                tf.import_graph_def(graph_def, {key: new}, name="refused")
        expected = (
            tf.import_graph_def(graph_def, {key: new for key in keys if key not in missing}, returned + nodes, name="p")
            or []
        )
    assert [item["name"] for item in report["return_tensors"] + report["return_nodes"]] == [
        each.name for each in expected
    ]
    assert [item["shape"] for item in report["return_tensors"]] == [
        each.shape.as_list() for each in expected[: len(returned)]
    ]
