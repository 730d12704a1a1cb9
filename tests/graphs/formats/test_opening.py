import gzip
import io
import os
import pickle
import tarfile
import zipfile

import numpy as np
import pytest
import tensorflow as tf
from driving import CLASSIFIER, TRAINED, cli, spawn_json, write
from google.protobuf import text_format
from hypothesis import given
from hypothesis import strategies as st
from oracle import dense_graph, load, v1
from tensorflow.core.protobuf import saved_model_pb2

GRAPH = dense_graph()
BINARY, TEXT = GRAPH.SerializeToString(), text_format.MessageToString(GRAPH)
META = v1.MetaGraphDef(graph_def=GRAPH, meta_info_def={"tags": ["serve"]})
SAVED = saved_model_pb2.SavedModel(saved_model_schema_version=1, meta_graphs=[META])
LARGE_TEXT = TEXT + "# padding\n" * 20_000  # large enough for the C++ parser


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize(
    ("message", "kind"),
    [(GRAPH, "graphdef"), (META, "metagraph"), (SAVED, "saved_model")],
    ids=["graph", "meta", "saved"],
)
def test_formats_go_by_content(message, kind, as_text, zipped):
    data = text_format.MessageToBytes(message) if as_text else message.SerializeToString()
    report = cli("inspect", write("misnamed.txt", gzip.compress(data) if zipped else data))
    assert (report["format"], report["text"], report["nodes"]) == (kind, as_text, 4)


@pytest.mark.parametrize("source", [TEXT, LARGE_TEXT], ids=["small", "large"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_text_as_people_save_it(source, encoding, line_end):
    write("g.pb", ("# café {{{\n" + source).replace("\n", line_end).encode(encoding))
    cli("convert", "g.pb", "-o", "out.pb")
    assert load("out.pb") == GRAPH


@pytest.mark.parametrize("padding", [0, 20_000])
def test_syntax_errors_have_a_line_and_column(padding):
    filler = "# padding\n" * padding
    report = cli("import", write("g", filler + 'node {\n  name: "a"\n  opp: "Const"\n}\n'), status=3)
    assert f"line {padding + 3}, column" in report.said("parse-error") and "opp" in report.said("parse-error")
    assert cli("import", write("g", filler + TEXT[:205]), status=3).codes == ["truncated"]


def test_a_binary_graph_may_begin_like_json_or_html():
    for first in b"{<":
        graph = v1.GraphDef(node=[{"name": "n" * (first - 8), "op": "NoOp"}])
        assert graph.SerializeToString()[1] == first
        assert cli("import", write("g", graph.SerializeToString()))["nodes"] == 1


def test_standard_input():
    assert spawn_json("import", "-", input=gzip.compress(BINARY))["nodes"] == 4


def test_tags_choose_a_graph():
    other = v1.MetaGraphDef(graph_def=load(CLASSIFIER), meta_info_def={"tags": ["serve", "gpu"]})
    os.mkdir("m")
    write("m/saved_model.pb", saved_model_pb2.SavedModel(meta_graphs=[other, META]).SerializeToString())
    assert [cli("inspect", "m", *tags)["nodes"] for tags in ((), ("--tags", "gpu,serve"))] == [4, 6]
    assert "serve,gpu" in cli("inspect", "m", "--tags", "train", status=2).said("unknown-name")


def test_event_file_gives_its_last_graph():
    with tf.io.TFRecordWriter("events") as writer:
        for event in (
            {"file_version": "brain.Event:2"},
            {"graph_def": load(CLASSIFIER).SerializeToString()},
            {"graph_def": BINARY},
            {"step": 1},
        ):
            writer.write(v1.Event(**event).SerializeToString())
    report = cli("inspect", "events")
    assert (report["format"], report["nodes"]) == ("events", 4)
    with open("events", "rb") as file:
        data = file.read()
    assert cli("inspect", write("live", data[:-3])).codes == ["truncated"]
    assert cli("inspect", write("bad", data[:100] + bytes([data[100] ^ 1]) + data[101:]), status=3).codes == ["corrupt"]


def archive(name):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as file:
        file.writestr(name, "{}")
    return buffer.getvalue()


def tar():
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as file:
        file.addfile(tarfile.TarInfo("saved_model.pb"))
    return buffer.getvalue()


NOT_GRAPHS = {
    "empty": (b"", "empty-file", "empty"),
    "no nodes": (tf.Graph().as_graph_def().SerializeToString(), "empty-file", "no nodes"),
    "comments": (b"# nothing\n\n", "empty-file", "comments"),
    "lfs": (b"version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 9\n", "lfs-pointer", "git lfs pull"),
    "cut": (BINARY[:150], "truncated", "cut short"),
    "cut saved model": (SAVED.SerializeToString()[:150], "truncated", "cut short"),
    "cut gzip": (gzip.compress(BINARY)[:-9], "truncated", "gzip"),
    "crlf": (BINARY.replace(b"\n", b"\r\n"), "corrupt", "line ends"),
    "zeros": (bytes(500), "corrupt", "zero"),
    "hdf5": (b"\x89HDF\r\n\x1a\n" + bytes(99), "corrupt", "damaged"),
    "tflite": (b"\x1c\0\0\0TFL3" + bytes(99), "wrong-format", "Lite"),
    "keras": (archive("config.json"), "corrupt", "model.weights.h5"),
    "torch": (archive("archive/data.pkl"), "wrong-format", "PyTorch"),
    "tar": (tar(), "wrong-format", "tar"),
    "onnx": (b"\x08\x07\x12\x07pytorch\x1a\x031.9\x3a\x04\x12\x02ab", "wrong-format", "ONNX"),
    "pickle": (pickle.dumps({"w": np.ones(3)}), "wrong-format", "pickle"),
    "html": (b"\n\n<!DOCTYPE html><html>", "wrong-format", "HTML"),
    "tfjs": (b'{"format": "graph-model", "modelTopology": {}}', "wrong-format", "TensorFlow.js"),
    "index": ((TRAINED / "model.index").read_bytes(), "wrong-format", "tfctl checkpoint"),
    "state": ((TRAINED / "checkpoint").read_bytes(), "wrong-format", ".meta"),
    "caffe": (b'name: "net"\nlayer { type: "Input" }', "wrong-format", "Caffe"),
    "prose": (b"404: Not Found", "wrong-format", "404"),
    "deep": (b"node { " + b"attr { value { func { " * 40, "too-large", "100"),
}


@pytest.mark.parametrize("case", NOT_GRAPHS)
def test_everything_else_gets_its_real_cause(case):
    data, code, word = NOT_GRAPHS[case]
    assert word in cli("import", write("model.pb", data), status=3).said(code)


def test_absent_files_folders_and_huge_files():
    write("model.pb", BINARY)
    assert "model.pb?" in cli("import", "modle.pb", status=3).said("not-found")
    assert "model.pb" in cli("import", ".", status=3).said("wrong-format")
    os.truncate("model.pb", 2**31)
    assert cli("import", "model.pb", status=3).codes == ["too-large"]


def test_a_gzip_bomb_is_refused():
    assert cli("import", write("bomb", gzip.compress(bytes(2**24)) * 129), status=3).codes == ["too-large"]


@given(st.sampled_from([BINARY, TEXT.encode(), SAVED.SerializeToString(), gzip.compress(BINARY), b""]), st.data())
def test_fuzzed_bytes_never_crash(original, data):
    damaged = bytearray(original)
    for _ in range(data.draw(st.integers(1, 4))):
        at = data.draw(st.integers(0, len(damaged)))
        damaged[at : at + data.draw(st.integers(0, 9))] = data.draw(st.binary(max_size=6))
    report = cli("inspect", write("g", damaged), status=(0, 3))
    assert report.status == 3 or report["nodes"] + report["functions"] > 0
