"""The batch comes first among the inputs, and the logits among the outputs, whatever surrounds them."""

import pytest
import tensorflow as tf
import training_graphs as parts
from driving import cli
from oracle import graph_file, load, save, v1


def ranked(path="model.pb"):
    report = cli("inspect", path)
    assert [finding for finding in report["findings"] if finding["severity"] != "info"] == []
    return [spec["name"] for spec in report["inputs"]], [spec["name"] for spec in report["outputs"]]


def ranked_without_names():
    """As `ranked`, after each node outside TensorFlow's own `gradients` scopes has been given a number for a name."""
    graph = load("model.pb")
    new = {node.name: f"n{number}" for number, node in enumerate(graph.node) if not node.name.startswith("gradients")}

    def renamed(text, names):
        name = text.lstrip("^").partition(":")[0]
        return text.replace(name, names.get(name, name), 1)

    for node in graph.node:
        node.name, node.input[:] = renamed(node.name, new), [renamed(text, new) for text in node.input]
        node.attr.pop("_class", None)
    old = {number: name for name, number in new.items()}
    return tuple([renamed(name, old) for name in side] for side in ranked(save(graph, "nameless.pb")))


@pytest.mark.parametrize(
    ("source", "model", "loss", "schedule", "resource"),
    [
        ("cifar_queues", "cifar_net", "sparse_loss", "exponential", False),
        ("cifar_queues", "cifar_net", "sparse_loss", "exponential", True),
        ("tfrecord_queues", "plain_net", "weighted_loss", "cosine", False),
        ("prefetch_queue", "residual_net", "weighted_loss", "piecewise", True),
        ("staged", "residual_net", "sparse_loss", "cosine", False),
        ("iterator", "plain_net", "hinge_loss", "piecewise", True),
        ("fed_queue", "cifar_net", "hinge_loss", "exponential", False),
        ("preloaded", "plain_net", "sparse_loss", "exponential", True),
        ("either_queue", "cifar_net", "weighted_loss", "cosine", True),
    ],
)
def test_training_graphs(source, model, loss, schedule, resource):
    with graph_file(), v1.variable_scope("", use_resource=resource):
        images, labels = getattr(parts, source)()
        logits = getattr(parts, model)(images)
        parts.train([getattr(parts, loss)(logits, labels)], getattr(parts, schedule))
    if source == "either_queue":  # tf.cond hands each result on through an Identity
        images, labels = images.op.inputs[0], labels.op.inputs[0]
    for inputs, outputs in (ranked(), ranked_without_names()):
        assert (inputs[0], outputs[0]) == (images.name, logits.name)
        assert labels.name in inputs and not [name for name in inputs if "Reader" in name]
        assert len(outputs) <= 3


@pytest.mark.parametrize("split", [False, True])
def test_the_first_tower_stands_for_all(split):
    with graph_file(), v1.variable_scope("", reuse=v1.AUTO_REUSE):
        batches = [parts.prefetch_queue() for _ in range(1 if split else 2)]
        shares = zip(*(tf.split(part, 2) for part in batches[0]), strict=True) if split else batches
        logits, losses = [], []
        for number, (images, labels) in enumerate(shares):
            with tf.name_scope(f"tower_{number}"):
                logits.append(parts.cifar_net(images))
                losses.append(parts.sparse_loss(logits[-1], labels))
        parts.train(losses, parts.exponential)
    for inputs, outputs in (ranked(), ranked_without_names()):
        assert (inputs[0], outputs) == (batches[0][0].name, [each.name for each in logits])


@pytest.mark.parametrize("model", ["cifar_net", "plain_net"])
def test_an_evaluation_graph_has_no_gradients_to_go_by(model):
    with graph_file():
        images, labels = parts.tfrecord_queues()
        logits = getattr(parts, model)(images)
        v1.nn.in_top_k(logits, labels, 1), v1.train.Saver()
    inputs, outputs = ranked()
    assert (inputs[0], outputs[0]) == (images.name, logits.name)


def test_auxiliary_logits_come_second():
    with graph_file():
        images, labels = parts.fed_queue()
        hidden = tf.reshape(images, [parts.BATCH, -1]) @ v1.get_variable("a", [192, 4])
        logits = hidden @ v1.get_variable("b", [4, 4]) @ v1.get_variable("c", [4, 10])
        auxiliary = hidden @ v1.get_variable("d", [4, 10])
        parts.train([parts.sparse_loss(auxiliary, labels) + parts.sparse_loss(logits, labels)], parts.cosine)
    assert ranked()[1] == [logits.name, auxiliary.name]


def test_labels_that_are_cut_from_the_same_tensor_as_the_features():
    with graph_file():
        _, line = v1.TextLineReader().read(v1.train.string_input_producer(["table.csv"]))
        rows = v1.train.batch([tf.stack(tf.io.decode_csv(line, [[0.0]] * 4))], 8)
        guess = rows[:, :3] @ v1.get_variable("w", [3, 1]) + v1.get_variable("b", [1])
        parts.train([tf.reduce_mean(tf.abs(guess - rows[:, 3:]))], parts.exponential)
    inputs, outputs = ranked_without_names()
    assert (inputs[0], outputs) == (rows.name, [guess.name])


def test_a_softmax_stands_for_its_logits():
    with graph_file():
        images, labels = parts.fed_queue()
        logits = parts.residual_net(images)
        probabilities = tf.nn.softmax(logits)
        parts.train([parts.sparse_loss(logits, labels)], parts.exponential)
    outputs = ranked()[1]
    assert outputs[0] == probabilities.name and logits.name not in outputs


def test_labels_that_lend_the_model_their_batch_size():
    with graph_file():
        images, labels = parts.tfrecord_queues()
        logits = tf.reshape(images, [tf.shape(labels)[0], 192]) @ v1.get_variable("w", [192, 10])
        parts.train([parts.sparse_loss(logits, labels)], parts.exponential)
    assert ranked() == ([images.name, labels.name], [logits.name])


def test_a_model_before_a_queue_of_results_is_not_preprocessing():
    with graph_file():
        images, _ = parts.fed_queue()
        probabilities = tf.nn.softmax(parts.cifar_net(images))
        results = tf.queue.FIFOQueue(4, tf.float32)
        results.enqueue(probabilities), tf.identity(results.dequeue())
    inputs, outputs = ranked()
    assert (inputs[0], outputs[0]) == (images.name, probabilities.name)


def test_convert_cuts_the_tutorial_at_its_batch():
    with graph_file():
        images, labels = parts.cifar_queues()
        logits = tf.reshape(images, [parts.BATCH, -1]) @ v1.get_variable("w", [192, 10])
        parts.train([parts.sparse_loss(logits, labels)], parts.exponential)
    assert f"--inputs {images.name}" in cli("inspect", "model.pb").said("queue-input")
    report = cli("convert", "model.pb", "--inputs", images.name, "-o", "cut.pb")
    assert [spec["shape"] for spec in report["inputs"] + report["outputs"]] == [[8, 8, 8, 3], [8, 10]]
