import tensorflow as tf
from oracle import editor_of, v1

from tfctl.graphs.analysis.resources import find_buffers, table_initializers
from tfctl.graphs.ir.traits import Role


def sides(graph):
    """For each buffer, the op and the top-level nodes of what fills it, and of what drains it."""
    return {
        (buffer.kind.value, buffer.name): tuple(
            [(use.op, *use.roots) for use in buffer.uses_that(role)] for role in (Role.FILL, Role.DRAIN)
        )
        for buffer in find_buffers(editor_of(graph).graph)
    }


def test_each_kind_of_buffer():
    with tf.Graph().as_default() as graph:
        queue = tf.queue.FIFOQueue(2, tf.int32, name="queue")
        queue.enqueue(1, name="enqueue"), queue.dequeue(name="dequeue"), queue.size()
        tf.raw_ops.Stage(values=[1], shared_name="area", name="put")
        tf.raw_ops.Unstage(dtypes=[tf.int32], shared_name="area", name="get")
        iterator = v1.data.Iterator.from_structure(tf.int64, shared_name="numbers")
        start = iterator.make_initializer(tf.data.Dataset.range(3))
        iterator.get_next()
    assert sides(graph) == {
        ("queue", "queue"): ([("QueueEnqueueV2", "enqueue")], [("QueueDequeueV2", "dequeue")]),
        ("area", "area"): ([("Stage", "put")], [("Unstage", "get")]),
        ("iterator", "numbers"): ([("MakeIterator", start.name)], [("IteratorGetNext", "IteratorGetNext")]),
    }


def test_through_calls_and_loops():
    with tf.Graph().as_default() as graph:
        first, second = (tf.queue.FIFOQueue(9, tf.int32, [[]], name=name) for name in ("first", "second"))
        move = tf.function(lambda: [second.enqueue(first.dequeue()), 0][1])
        tf.function(lambda: tf.while_loop(lambda n: n < 3, lambda n: (move(), n + 1)[1], [0]))()
        tf.function(lambda: tf.raw_ops.Unstage(dtypes=[tf.int32], shared_name="area"))()
    assert sides(graph) == {
        ("queue", "first"): ([], [("QueueDequeueV2", "StatefulPartitionedCall")]),
        ("queue", "second"): ([("QueueEnqueueV2", "StatefulPartitionedCall")], []),
        ("area", "area"): ([], [("Unstage", "StatefulPartitionedCall_1")]),
    }


def fill(table):
    tf.raw_ops.LookupTableImportV2(table_handle=table, keys=[1], values=[2])


def test_only_the_needed_tables_initialiser_is_found():
    with tf.Graph().as_default() as graph:
        for name in ("used", "unused"):
            table = tf.raw_ops.HashTableV2(key_dtype=tf.int32, value_dtype=tf.int32, name=name)
            tf.function(fill)(table)
    assert table_initializers(editor_of(graph).graph, {"used"}) == ["StatefulPartitionedCall"]
