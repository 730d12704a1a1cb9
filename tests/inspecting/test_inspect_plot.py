"""`inspect --plot`, judged by what the SVG holds."""

import random
import shlex
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import tensorflow as tf
from driving import ENV, ROOT, cli, spawn, write
from oracle import graph_file, save, save_module
from PIL import Image
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from tfctl.display.drawing.model import save_model_picture
from tfctl.files.outputs import FileOutput
from tfctl.inspecting.picture.elements import Box, BoxKind, Link, Picture

v1 = tf.compat.v1
SVG = "{http://www.w3.org/2000/svg}"
PINK, TEAL = "#f3e1f0", "#d8f0ee"
KERAS = ROOT / "examples" / "keras_model"


class Drawing:
    def __init__(self, *args):
        self.report = cli("inspect", *args, "--plot", "model.svg")
        self.read("model.svg")

    def read(self, path):
        self.root = ElementTree.parse(path).getroot()
        groups = {group.findtext(SVG + "title"): group for group in self.root.iter(SVG + "g")}
        self.texts = [text.text for text in self.root.iter(SVG + "text")]
        lines = {key: [text.text for text in group.iter(SVG + "text")] for key, group in groups.items() if key}
        names = {key: texts[0] for key, texts in lines.items() if key.startswith("box") and "->" not in key}
        self.count = len(names)
        #: The other lines of the first box of each name.
        self.boxes = {name: lines[key][1:] for key, name in reversed(names.items())}
        self.red = {name for key, name in names.items() if any(e.get("stroke") == "#c62828" for e in groups[key])}
        fills = {name: [each.get("fill") for each in groups[key] if each.get("fill")] for key, name in names.items()}
        self.colours = {name: found[0] for name, found in fills.items()}
        self.frames = {texts[0] for key, texts in lines.items() if key.startswith("cluster") and texts}
        self.links = set()
        for source, target in (key.split("->") for key in lines if "->" in key):
            if target in names and not source.startswith("top"):
                self.links.add((names[source.replace("from", "box").partition("_")[0]], names[target]))


def dense(x, name, width=4):
    with v1.variable_scope(name):
        kernel, bias = v1.get_variable("kernel", (x.shape[1], width)), v1.get_variable("bias", (width,))
        return tf.nn.relu(tf.matmul(x, kernel) + bias)


def three_blocks():
    with graph_file():
        x = v1.placeholder(tf.float32, (None, 3), "x")
        with v1.variable_scope("net"):
            for block in ("block1", "block2", "block3"):
                with v1.variable_scope(block):
                    x = dense(dense(x, "wide", 5), "narrow", 2)
        v1.train.Saver()
    return "model.pb"


def plain_graph(inputs):
    """A graph of AddN nodes, from the inputs of each name. One with none is a placeholder."""
    graph_def = v1.GraphDef()
    for name, sources in inputs.items():
        node = graph_def.node.add(name=name, op="AddN" if sources else "Placeholder", input=sources)
        node.attr["T" if sources else "dtype"].type = tf.float32.as_datatype_enum
        if sources:
            node.attr["N"].i = len(sources)
    save(graph_def)
    return "model.pb"


@pytest.mark.usefixtures("overwriting")
def test_a_keras_model_is_its_layers():
    drawing = Drawing(KERAS)
    names = ["image", "conv", "flat", "embed", "head", "output_0"]
    assert drawing.links == set(pairwise(names)) and drawing.count == len(names)
    assert drawing.boxes["image"] == ["input, float32", "?x4x4x1"]
    assert drawing.boxes["embed"] == ["MatMul, BiasAdd, Relu", f"?x6 · {16 * 6 + 6} parameters"]
    assert drawing.report == cli("inspect", KERAS) | {"files_written": ["model.svg"]}
    shown = drawing.boxes
    call = drawing.report["outputs"][0]["name"].partition(":")[0]
    assert Drawing(KERAS, "--scope", call).boxes == shown
    drawing.read(ROOT / "docs" / "model.svg")
    assert drawing.boxes == shown


def test_blocks_are_opened_and_layers_are_not():
    drawing = Drawing(three_blocks())
    assert drawing.frames == {"block1", "block2", "block3"}
    assert drawing.count == 8 and not any("save" in text or "Initializer" in text for text in drawing.texts)


def test_a_long_model_keeps_its_frames_and_links_in_columns():
    with graph_file():
        x = v1.placeholder(tf.float32, (None, 3), "x")
        for number in range(16):
            x = dense(x, f"block{number // 4}/layer{number}")
    drawing = Drawing("model.pb")
    assert drawing.frames == {f"block{number}" for number in range(4)}
    assert any(text.startswith("from block") for text in drawing.texts)
    assert drawing.links >= set(pairwise(f"layer{number}" for number in range(16)))


@pytest.mark.usefixtures("overwriting")
def test_a_scope_shows_what_enters_and_leaves():
    drawing = Drawing(three_blocks(), "--scope", "block2")
    assert drawing.links == {("block1", "wide"), ("wide", "narrow"), ("narrow", "block3")}
    assert drawing.boxes["block1"] == ["?x2"] and "scope net/block2 · 27 parameters" in drawing.texts
    assert Drawing("model.pb", "--scope", "net/block2/wide/").boxes["MatMul"] == ["?x5 · 10 parameters"]
    assert "SaveV2" in Drawing("model.pb", "--scope", "save").boxes


@pytest.mark.parametrize("typed", ["blok2", "wide", "zzz", ""])
def test_a_wrong_scope_gets_names_that_work(typed):
    report = cli("inspect", three_blocks(), "--plot", "model.svg", "--scope", typed, status=2)
    assert report.codes == ["unknown-name"] and not Path("model.svg").exists()
    offers = [shlex.split(line) for line in report["findings"][0]["hint"].splitlines() if line.startswith("--scope")]
    assert offers
    for offer in offers[:1]:
        assert any(text.startswith(f"scope {offer[1]}") for text in Drawing("model.pb", *offer).texts)


@pytest.mark.usefixtures("overwriting")
def test_a_loop_is_one_box_until_it_is_opened():
    class Model(tf.Module):
        def __init__(self):
            self.kernel = tf.Variable(np.ones((3, 3), np.float32))

        @tf.function
        def serve(self, x):
            x = tf.abs(tf.negative(x))
            return tf.while_loop(lambda i, h: i < 3, lambda i, h: (i + 1, tf.tanh(h @ self.kernel)), (0, x))[1]

    save_module(Model(), "saved", tf.TensorSpec((2, 3), name="x"))
    assert Drawing("saved").boxes["while"][:2] == ["While, MatMul, Tanh", "2x3 · 9 parameters"]
    assert {("Abs", "matmul"), ("matmul", "Tanh"), ("Tanh", "matmul")} <= Drawing("saved", "--scope", "while").links


def test_a_box_with_a_tf1_loop_or_branch_is_pink_and_says_so():
    v1.disable_control_flow_v2()
    try:
        with graph_file():
            x = dense(v1.placeholder(tf.float32, (None, 3), "x"), "plain")
            x = v1.while_loop(lambda i, h: i < 3, lambda i, h: (i + 1, tf.tanh(h)), (0, x), name="repeat")[1]
            x = v1.cond(v1.placeholder(tf.bool, (), "flag"), lambda: -x, lambda: 2 * x, name="choose")
            dense(x, "head")
    finally:
        v1.enable_control_flow_v2()
    drawing = Drawing("model.pb")
    assert {name for name, colour in drawing.colours.items() if colour == PINK} == {"repeat", "choose"}
    assert drawing.boxes["repeat"][0] == "holds a loop" and drawing.boxes["choose"][0] == "holds a branch"


@pytest.mark.parametrize("is_trained", [False, True])
def test_a_mean_is_a_pooling_only_if_it_leaves_features(is_trained):
    with graph_file():
        x = tf.reduce_mean(v1.placeholder(tf.float32, (None, 4, 4, 3), "x"), (1, 2), name="pool")
        error = dense(dense(x, "first"), "second") - v1.placeholder(tf.float32, (None, 4), "labels")
        loss = tf.reduce_mean(tf.square(error), name="average")
        if is_trained:
            v1.train.GradientDescentOptimizer(0.1).minimize(loss)
    colours = Drawing("model.pb").colours
    assert colours["pool"] == TEAL != colours["average"]


def test_a_training_graph_with_a_queue_and_an_area():
    with graph_file():
        queue = tf.queue.FIFOQueue(7, [tf.float32, tf.int32], [(3,), ()], name="examples")
        queue.enqueue([v1.placeholder(tf.float32, (3,), "row"), v1.placeholder(tf.int32, (), "label")])
        rows, labels = queue.dequeue_many(8)
        tf.raw_ops.Stage(values=[rows], capacity=2, shared_name="ready")
        rows = tf.raw_ops.Unstage(dtypes=[tf.float32], capacity=2, shared_name="ready")[0]
        rows.set_shape((8, 3))
        logits = dense(dense(rows, "hidden"), "head")
        with tf.name_scope("loss"):
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
        v1.summary.scalar("watched", loss)
        v1.train.AdamOptimizer().minimize(loss)
        v1.train.Saver()
    drawing = Drawing("model.pb")
    way = ["row", "examples", "ready", "hidden", "head", "loss", "gradients and optimiser"]
    assert drawing.links >= {*pairwise(way), ("examples", "loss")} and drawing.count == 9
    assert drawing.boxes["examples"][0] == "FIFOQueue, capacity 7"
    assert drawing.boxes["ready"][0] == "staging area (Stage), capacity 2"
    assert {"8x3", "shape 8"} <= {text.strip() for text in drawing.texts}


def test_a_dataset_leads_to_its_iterator():
    links = Drawing(ROOT / "examples" / "graphs" / "two_pipelines.pbtxt").links
    assert {("records", "batches"), ("batches", "iterator"), ("names", "read")} <= links


@pytest.mark.parametrize(
    ("broken", "box"), [("net/block2/wide/Relu", "wide"), ("net/block1/narrow/bias", "narrow"), ("save/SaveV2", "save")]
)
def test_a_refused_graph_is_drawn_with_its_finding(broken, box):
    graph_def = v1.GraphDef.FromString(Path(three_blocks()).read_bytes())
    next(node for node in graph_def.node if node.name == broken).op = "NoSuchOp"
    save(graph_def)
    drawing = Drawing("model.pb")
    assert not drawing.report["imports"] and drawing.red == {box} and "warning: unknown-op" in drawing.texts


def test_a_finding_inside_a_function_is_on_its_layer():
    saved = SavedModel.FromString((KERAS / "saved_model.pb").read_bytes()).meta_graphs[0]
    for function in saved.graph_def.library.function:
        for node in function.node_def:
            if node.name.endswith("embed/Relu"):
                node.device = "/job:worker"
    Path("pinned.meta").write_bytes(saved.SerializeToString())
    assert Drawing("pinned.meta").red == {"embed"}


def test_names_stay_text():
    names = ['a"b', "c\\", "\\N\\G\\l", "<b>d<b>", "e&amp;&lt;&", "f\ng", "\x01\x1b[0m", "模型é", "]]>", "'--", " "]
    names.append("long" * 5000)
    chain = dict(zip(names, [[], *([name] for name in names)], strict=False))
    drawing = Drawing(plain_graph(chain))
    expected = [name.replace("\n", "\\n").replace("\x01", "\\x01").replace("\x1b", "\\x1b") for name in names[:-1]]
    assert set(expected) <= set(drawing.boxes) and max(map(len, drawing.texts)) < 100
    tags = {each.tag.removeprefix(SVG) for each in drawing.root.iter()}
    assert tags <= {"svg", "g", "title", "text", "path", "polygon"}


def tangle(seed, size, scopes):
    chance, inputs = random.Random(seed), {"x": []}
    for number in range(size):
        path = [f"s{chance.randrange(scopes)}" for _ in range(chance.randrange(3) if scopes else 0)]
        inputs["/".join([*path, f"n{number}"])] = chance.choices(list(inputs), k=3)
    return inputs


LARGE = {
    "chain": lambda: {f"n{i}": [f"n{i - 1}"] if i else [] for i in range(1000)},
    "fan": lambda: {**{f"x{i}": [] for i in range(200)}, **{f"y{i}": [f"x{i}"] for i in range(200)}},
    "dense": lambda: {f"n{i}": [f"n{j}" for j in range(i)] for i in range(40)},
    "tangle": lambda: tangle(0, 300, 0),
    "scopes": lambda: tangle(1, 200, 20),
}


@pytest.mark.parametrize("kind", LARGE)
def test_any_graph_stays_small(kind):
    drawing = Drawing(plain_graph(LARGE[kind]()))
    assert 2 <= drawing.count <= 150 and 0 < len(drawing.links) <= 300
    if kind == "chain":
        width, height = (float(drawing.root.get(side).removesuffix("pt")) for side in ("width", "height"))
        assert 0.4 < width / height < 2 and len(drawing.links) == drawing.count - 1 > 20
        assert any("through n999" in lines for lines in drawing.boxes.values())
    if kind == "dense":
        assert any("longer links not drawn" in text for text in drawing.texts)


def test_frames_that_take_turns_are_laid_out():
    chance, size = random.Random(0), 60
    frames = [tuple(f"s{chance.randrange(4)}" for _ in range(chance.randrange(4))) for _ in range(size)]
    blank = Box(
        name="", kind=BoxKind.OTHER, frames=(), ops={}, details=[], shape=None, parameters=0, findings={}, row=0
    )
    boxes = [replace(blank, name=f"n{number}", frames=around) for number, around in enumerate(frames)]
    ends = {(chance.randrange(target), target) for target in range(1, size) for _ in range(3)}
    links = [Link(source=source, target=target, shapes=[(2, 3)]) for source, target in sorted(ends)]
    output = FileOutput("model.svg", None)
    save_model_picture(Picture(title="tangle", facts=[], boxes=boxes, links=links), output)
    output.prepare()
    output.commit(overwrite=False)
    drawn = [group for group in ElementTree.parse("model.svg").iter(SVG + "g") if group.get("class") == "edge"]
    assert len(drawn) == len(links)


def test_a_model_with_no_output_says_so():
    tf.saved_model.save(tf.Module(), "saved")
    assert any("no output to draw" in text for text in Drawing("saved").texts)


def test_formats():
    cli("inspect", KERAS, "--plot", "model.PNG")
    with Image.open("model.PNG", formats=["PNG"]) as picture:
        assert (0xD9, 0xE8, 0xF8) in {colour for _, colour in picture.convert("RGB").getcolors(2**20)}
    assert ".svg" in cli("inspect", KERAS, "--plot", "model.gif", status=2)["findings"][0]["hint"]
    assert not Path("model.gif").exists()
    assert "--plot" in cli("inspect", KERAS, "--scope", "conv", status=2).said("usage")


def test_it_needs_neither_graphviz_nor_a_font_on_the_machine():
    Path("empty").mkdir()
    write("no_fonts.conf", "<fontconfig/>")
    bare = {"PATH": str(Path("empty").resolve()), "FONTCONFIG_FILE": str(Path("no_fonts.conf").resolve())}
    done = spawn("inspect", KERAS, "--plot", "model.pdf", env={**ENV, **bare})
    assert (done.returncode, done.stderr) == (0, b"")
    assert Path("model.pdf").read_bytes().startswith(b"%PDF") and b"DejaVuSans" in Path("model.pdf").read_bytes()
