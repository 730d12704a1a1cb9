"""What goes into a frozen graph, a new SavedModel or a repro: the model's own files, and no path of this machine."""

import os
import shutil
from pathlib import Path

import pytest
import tensorflow as tf
from driving import SHAPES, cli, write
from oracle import bare_saved_model, evaluate, graph_file, save_module, save_slices, trained, v1

FREEZE = ("--freeze", "-o", "frozen.pb")


def with_assets(*names):
    with tf.Graph().as_default():
        paths = [tf.constant("unset") for _ in names]
        outputs = {f"text{n}": tf.io.read_file(path) for n, path in enumerate(paths)}
        return bare_saved_model("sm", outputs, zip(paths, names, strict=True))


COPY = ("--to", "saved-model", "-o", "out")


def test_assets_of_one_base_name_stay_apart():
    with_assets("en/vocab.txt", "fr/vocab.txt")
    for language in ("en", "fr"):
        os.mkdir(f"sm/assets/{language}"), write(f"sm/assets/{language}/vocab.txt", language)
    cli("convert", "sm", *COPY)
    assert [output["values"] for output in cli("run", "out")["outputs"]] == [["en"], ["fr"]]
    loaded = tf.saved_model.load("out")
    with tf.Graph().as_default(), v1.Session() as session:
        assert len(v1.saved_model.load(session, ["serve"], "out").asset_file_def) == 2 and loaded.signatures


@pytest.mark.parametrize("name", ["../../private", "inner/../../../private", "ABSOLUTE"])
def test_an_asset_outside_the_folder_is_never_copied(name):
    private = os.path.abspath(write("private", "secret"))
    assert cli("convert", with_assets(name.replace("ABSOLUTE", private)), *COPY, status=3).codes == ["assets"]
    assert sorted(os.listdir()) == ["private", "sm"]


@pytest.mark.parametrize("how", [COPY, FREEZE])
@pytest.mark.parametrize("link", ["sm/assets/vocab.txt", "sm/assets"])
def test_a_link_out_of_the_model_needs_trust(link, how):
    with_assets("vocab.txt")
    os.mkdir("elsewhere"), write("elsewhere/vocab.txt", "secret words")
    if link == "sm/assets":
        os.rmdir(link)
    os.symlink(os.path.abspath(link.replace("sm/assets", "elsewhere")), link)
    said = cli("convert", "sm", *how, status=1).said("side-effect")
    assert "elsewhere" in said and "--trust" in said and not os.path.exists(how[-1])
    cli("convert", "sm", *how, "--trust")
    assert cli("run", how[-1])["outputs"][0]["values"] == ["secret words"]


READS = {
    "constant": lambda: tf.io.read_file("private"),
    "computed": lambda: tf.io.read_file(tf.strings.join(["pri", "vate"])),
    "in a function": lambda: tf.function(lambda: tf.io.read_file(tf.strings.lower("PRIVATE")), autograph=False)(),
    "dataset": lambda: tf.data.TextLineDataset(tf.strings.lower("PRIVATE")).take(1).get_single_element(),
    "checkpoint": lambda: tf.raw_ops.RestoreV2(
        prefix="theirs", tensor_names=["t"], shape_and_slices=[""], dtypes=[tf.string]
    )[0],
}


@pytest.mark.parametrize("way", READS)
@pytest.mark.parametrize("verb", ["convert", "import"])
def test_a_main_op_does_not_freeze_a_private_file(way, verb):
    write("private", "secret"), save_slices("theirs", [("t", "", "secret")])
    with tf.Graph().as_default():
        held = v1.Variable(READS[way](), name="held")
        bare_saved_model("sm", {"y": tf.identity(held, name="y")}, main_op=held.initializer)
    assert "--trust" in cli(verb, "sm", *FREEZE, status=1).said("side-effect") and not os.path.exists("frozen.pb")
    cli(verb, "sm", *FREEZE, "--trust")
    assert evaluate("frozen.pb", "y:0") == b"secret"


def test_linked_weights_are_frozen_only_if_they_are_named():
    trained("theirs/model"), os.mkdir("ours")
    shutil.copy("theirs/model.meta", "ours")
    for name in ("model.index", "model.data-00000-of-00001"):
        os.symlink(f"../theirs/{name}", f"ours/{name}")
    assert "theirs" in cli("convert", "ours/model.meta", *FREEZE, status=1).said("side-effect")
    cli("convert", "ours/model.meta", *FREEZE, "--checkpoint", "ours/model")


def test_a_repro_takes_in_no_private_file():
    with graph_file():
        tf.math.log(-tf.strings.to_number(tf.io.read_file(write("private", "1234"))), name="y")
    assert "private" in cli("run", "model.pb", "--repro", "bug", status=1).said("side-effect")
    assert "private" in cli("diff", "model.pb", "model.pb", "--run", "--repro", "bug", status=1).said("side-effect")
    assert not os.path.exists("bug")
    assert cli("run", "model.pb", "--repro", "bug", "--trust", status=1)["repro"]


VOCABULARIES = {
    "lines": ("b\na\n\xe9\n", tf.string, -2, tf.int64, -1, {}, ["a", "\xe9", "z"]),
    "reverse": ("b\r\na\r\n", tf.int64, -1, tf.string, -2, {}, [1, 0, 5]),
    "columns": ("a,0.5\nb,2\nc,3\n", tf.string, 0, tf.float32, 1, {"delimiter": ",", "vocab_size": 2}, ["b", "c"]),
    "offset": ("a\nb\n", tf.string, -2, tf.int64, -1, {"value_index_offset": 7}, ["b"]),
}


@pytest.mark.parametrize("how", [(), ("--keep-functions",)])
@pytest.mark.parametrize("kind", VOCABULARIES)
def test_a_frozen_graph_holds_its_files(kind, how):
    text, *columns, options, keys = VOCABULARIES[kind]
    module, keys = tf.Module(), tf.constant(keys, columns[0])
    words = tf.lookup.TextFileInitializer(os.path.abspath(write("words.txt", text)), *columns, **options)
    module.table = tf.lookup.StaticHashTable(words, tf.zeros([], columns[2]))
    module.note = tf.saved_model.Asset(write("note.txt", "hello"))
    module.serve = tf.function(lambda x: {"y": module.table.lookup(x), "note": tf.io.read_file(module.note)})
    expected = module.serve(keys)
    report = cli("convert", save_module(module, "sm", tf.TensorSpec([None], keys.dtype, "x")), *FREEZE, *how)
    shutil.rmtree("sm"), os.remove("words.txt"), os.remove("note.txt")
    assert os.getcwd().encode() not in Path("frozen.pb").read_bytes()
    feeds = {report["inputs"][0]["name"]: keys.numpy()}
    note, y = evaluate("frozen.pb", [each["name"] for each in report["outputs"]], feeds, report["init_op"])
    assert note == b"hello" and y.tolist() == expected["y"].numpy().tolist()


def test_an_asset_whose_path_is_needed_cannot_go_into_a_graph_def():
    module = tf.Module()
    module.lines = tf.saved_model.Asset(write("lines.txt", "one\n"))
    module.serve = tf.function(lambda: {"y": tf.data.TextLineDataset(module.lines).take(1).get_single_element()})
    assert "--to saved-model" in cli("convert", save_module(module, "sm"), *FREEZE, status=1).said("assets")


def test_an_emitted_graph_names_its_files_as_they_were_typed():
    shutil.copy(SHAPES, "shapes.bin")
    module = tf.Module()
    module.gain = tf.saved_model.Asset(write("gain.txt", "2"))
    module.serve = tf.function(lambda x: {"y": x * tf.strings.to_number(tf.io.read_file(module.gain))})
    save_module(module, "sm", tf.TensorSpec([None, 17], tf.float32, "x"))
    cli(
        "stage",
        "--records",
        "shapes.bin",
        "--record-bytes",
        17,
        "--graph",
        "sm",
        "--feed",
        "x=record",
        "--emit-graph",
        "g.pb",
    )
    emitted = Path("g.pb").read_bytes()
    assert b"sm/assets" not in emitted and b"shapes.bin" in emitted and os.getcwd().encode() not in emitted
