"""Every wrong name is reported, but only the first few get the slow search for a near one."""

import tensorflow as tf
from driving import cli
from oracle import graph_file, save, v1

from tfctl.graphs.analysis.checking.faults import MOST_SUGGESTIONS

MANY = MOST_SUGGESTIONS + 5


def test_wrong_tensors():
    with graph_file():
        x = v1.placeholder(tf.float32, name="x")
        for number in range(MANY):
            x = tf.tanh(x, name=f"hidden{number}")
    report = cli("import", "model.pb", *(f"--return-tensor=hiden{number}" for number in range(MANY)), status=1)
    assert report.codes == ["unknown-name"] * MANY
    assert report.said("unknown-name").count("Did you mean hidden") == MOST_SUGGESTIONS
    assert f"Its outputs are hidden{MANY - 1}:0" in report["findings"][-1]["hint"]


def test_unknown_ops():
    save(v1.GraphDef(node=[{"name": f"n{number}", "op": f"SoftmaxV{number}"} for number in range(MANY)]))
    report = cli("import", "model.pb", status=1)
    assert report.codes == ["unknown-op"] * MANY
    assert report.said("unknown-op").count("The nearest known op is Softmax") == MOST_SUGGESTIONS
