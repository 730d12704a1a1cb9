"""Small graphs that hang, and near misses. Each gives the ops to run, one run each, and TensorFlow says which it is.

As a script it runs them all at once, and prints the names of those that ended. A blocked staging op ignores every
timeout, so that takes a process of its own.
"""

import os
import threading
import time
from functools import partial

import tensorflow as tf
from tensorflow.python.ops.data_flow_ops import MapStagingArea, StagingArea

v1 = tf.compat.v1
#: By name: the function, and the words that its warning must have.
HANGS, NEAR_MISSES = {}, {}


def hangs(*words):
    return lambda build: HANGS.setdefault(build.__name__, (build, words))[0]


def near_miss(build):
    return NEAR_MISSES.setdefault(build.__name__, build)


def fifo(capacity=2, name="q", **options):
    return tf.queue.FIFOQueue(capacity, tf.float32, [[]], name=name, **options)


def shuffled(capacity, minimum):
    return tf.queue.RandomShuffleQueue(capacity, minimum, tf.float32, [[]], name="q")


def area(capacity=0, name="a"):
    return StagingArea([tf.float32], capacity=capacity, shared_name=name)


def keyed(tensors=1, **options):
    return MapStagingArea([tf.float32] * tensors, shared_name="a", **options)


def key(number):
    return tf.constant(number, tf.int64)


def one():
    return tf.constant(1.0)


def procedure(step):
    """A function with no result, which gives the op that calls it."""
    function = tf.function(lambda *arguments: [step(*arguments)][:0], autograph=False)

    def call(*arguments):
        function(*arguments)
        return v1.get_default_graph().get_operations()[-1]

    return call


def chain(*steps):
    last = tf.no_op()
    for step in steps:
        with tf.control_dependencies([last]):
            last = tf.group(step())
    return last


# Nothing fills it


@hangs("read waits", "'files'", "enqueue")
def reader_without_file_names():
    _, record = v1.TFRecordReader().read(tf.queue.FIFOQueue(2, tf.string, name="files"), name="read")
    batches = fifo()
    return [batches.enqueue(tf.strings.to_number(record)), batches.dequeue() * 2]


@hangs("@", "'q'")
def unfilled_in_a_function():
    return [tf.function(fifo().dequeue)()]


@hangs("'empty'")
def one_function_for_two_queues():
    get = tf.function(lambda handle: tf.raw_ops.QueueDequeueV2(handle=handle, component_types=[tf.float32]))
    full, empty = fifo(), fifo(name="empty")
    return [full.enqueue(1.0), get(full.queue_ref), get(empty.queue_ref)]


@hangs("batch waits", "'q'")
def training_without_an_enqueue():
    step = v1.train.GradientDescentOptimizer(0.1).minimize(fifo().dequeue("batch") * v1.get_variable("w", []))
    return [v1.global_variables_initializer(), step]


@near_miss
def filled_in_a_function():
    queue = fifo()
    return [procedure(lambda: queue.enqueue(1.0))(), tf.function(queue.dequeue)()]


@near_miss
def filled_through_a_chosen_handle():
    queues = [fifo(), fifo()]
    return [tf.queue.QueueBase.from_list(0, queues).enqueue(1.0), tf.function(queues[0].dequeue)()]


@near_miss
def unfilled_in_a_branch_that_is_not_taken():
    return [tf.cond(v1.placeholder_with_default(False, []), fifo().dequeue, lambda: 1.0)]


# No room


@hangs("capacity of 0")
def no_capacity():
    queue = fifo(0)
    return [[queue.enqueue(1.0), queue.dequeue()]]


@near_miss
def room_for_one_above_the_minimum():
    queue = shuffled(4, 3)
    return [[queue.enqueue_many([[1.0] * 9]), queue.dequeue_many(6)]]


@near_miss
def batch_above_the_capacity():
    queue = fifo(2)
    return [[queue.enqueue_many([[1.0] * 5]), queue.dequeue_many(5)]]


def sorted_batch(capacity):
    queue = tf.queue.PriorityQueue(capacity, [tf.float32], [[]], name="q")
    return [[queue.enqueue_many([key([3, 2, 1]), [1.0] * 3]), queue.dequeue_many(3)]]


def peek_at(index):
    staged = area(2)
    put = staged.put([one()])
    return [put, put, staged.peek(index)]


HANGS["sorted_batch_above_the_capacity"] = partial(sorted_batch, 2), ("all 3 items", "'q'")
NEAR_MISSES["sorted_batch_that_fits"] = partial(sorted_batch, 3)
HANGS["peek_past_the_capacity"] = partial(peek_at, 2), ("index 2", "'a'")
NEAR_MISSES["peek_at_the_last_place"] = partial(peek_at, 1)

# Keys and parts of items


@hangs("get waits", "key 0", "'a'", "(1 and 2)")
def wrong_key():
    staged = keyed(ordered=True)
    return [staged.put(key(1), [one()], [0]), staged.put(key(2), [one()], [0]), staged.get(key(0), name="get")[1]]


@hangs("key 7", "@")
def wrong_key_passed_to_a_function():
    staged = keyed()
    return [staged.put(key(1), [one()], [0]), tf.function(lambda wanted: staged.peek(wanted))(key(7))]


@near_miss
def keys_from_two_calls():
    staged = keyed()
    put = procedure(lambda given: staged.put(given, [one()], [0]))
    return [put(key(1)), put(key(2)), staged.get(key(2))[1]]


@near_miss
def keys_from_a_loop():
    staged = keyed()

    def body(number):
        with tf.control_dependencies([staged.put(number, [one()], [0])]):
            return [number + 1]

    return [tf.while_loop(lambda number: number < 3, body, [key(0)]), staged.get(key(2))[1], staged.get()[1]]


@hangs("incomplete", "'a'", "index 1")
def missing_tensor():
    staged = keyed(2)
    return [staged.put(key(0) + 1, [one()], [0]), staged.get()[1]]


@hangs("incomplete", "index 1")
def parts_under_different_keys():
    staged = keyed(2)
    return [staged.put(key(0), [one()], [0]), staged.put(key(1), [one()], [1]), staged.get(key(0))[1]]


@near_miss
def parts_from_two_puts():
    staged = keyed(2)
    return [staged.put(key(0), [one()], [0]), staged.put(key(1) - 1, [one()], [1]), staged.get(key(0))[1]]


# Circles


@hangs("get waits", "every put", "'a'")
def put_needs_the_get():
    staged = area()
    return [staged.put([staged.get("get")[0] + 1])]


@hangs("first", "second")
def circle_of_a_queue_and_an_area():
    queue, staged, behind = fifo(), area(), area(name="behind")
    first = queue.dequeue("first")
    return [[staged.put([first]), queue.enqueue(staged.get("second")[0]), behind.put([first]), behind.get()]]


@hangs("every put", "'q'")
def circle_through_functions():
    queue = fifo()
    return [procedure(lambda value: queue.enqueue(value))(tf.function(queue.dequeue)() + 1)]


@hangs("every put")
def call_that_puts_waits_for_the_get():
    staged = area()
    return [chain(staged.get, procedure(lambda: staged.put([one()])))]


@near_miss
def circle_with_a_first_put():
    staged = area()
    return [staged.put([one()]), staged.put([staged.get()[0] + 1])]


@near_miss
def circle_whose_function_is_also_called_first():
    queue = fifo()
    put = procedure(lambda value: queue.enqueue(value))
    return [put(tf.constant(0.0)), put(queue.dequeue())]


@near_miss
def circle_with_a_branch_around_the_get():
    queue = fifo()
    return [queue.enqueue(tf.cond(queue.size() > 0, queue.dequeue, lambda: 0.0)), queue.dequeue()]


@near_miss
def circle_with_a_tf1_branch_around_the_get():
    v1.disable_control_flow_v2()
    try:
        return circle_with_a_branch_around_the_get()
    finally:
        v1.enable_control_flow_v2()


# More puts than fit


def puts_then_get(make, puts, wrap=lambda step: step):
    buffer = make(2)
    put, get = (buffer.enqueue, buffer.dequeue) if make is fifo else (buffer.put, buffer.get)
    return [wrap(lambda: chain(*[lambda: put([one()])] * puts, get))()]


HANGS["three_puts_in_an_area_for_two"] = partial(puts_then_get, area, 3), ("3 items", "'a'", "capacity to 3")
HANGS["three_puts_inside_a_function"] = partial(puts_then_get, fifo, 3, procedure), ("3 items", "'q'", "@")
NEAR_MISSES["two_puts_in_an_area_for_two"] = partial(puts_then_get, area, 2)
NEAR_MISSES["two_puts_inside_a_function"] = partial(puts_then_get, fifo, 2, procedure)


@hangs("2 items")
def two_calls_that_put():
    queue = fifo(1)
    put = procedure(lambda: queue.enqueue(1.0))
    return [chain(put, put, tf.function(queue.dequeue))]


@hangs("5 items")
def large_batch_before_the_get():
    queue = fifo(2)
    return [chain(lambda: queue.enqueue_many([[1.0] * 5]), queue.dequeue)]


def keyed_puts_then_get(keys):
    staged = keyed(capacity=2)
    return [chain(*(partial(staged.put, key(number), [one()], [0]) for number in keys), lambda: staged.get()[1])]


HANGS["three_keys_in_an_area_for_two"] = partial(keyed_puts_then_get, [1, 2, 3]), ("3 items",)
NEAR_MISSES["a_repeated_key_takes_no_room"] = partial(keyed_puts_then_get, [1, 1, 2])


@near_miss
def parts_take_no_room():
    staged = keyed(2, capacity=1)
    parts = [partial(staged.put, key(number), [one()], [index]) for number, index in ((0, 0), (1, 0), (0, 1))]
    return [chain(*parts, lambda: staged.get()[1])]


@near_miss
def another_get_makes_room():
    staged = area(1)
    return [[chain(*[lambda: staged.put([one()])] * 2, staged.get), staged.get()]]


@near_miss
def a_clear_makes_room():
    staged = area(1)
    return [chain(lambda: staged.put([one()]), staged.clear, lambda: staged.put([one()]), staged.get)]


def _start(name, build, outcomes):
    with tf.Graph().as_default():
        steps = build()
        session = v1.Session(config=v1.ConfigProto(inter_op_parallelism_threads=4, use_per_session_threads=True))

    def run():
        try:
            for step in steps:
                session.run(step)
            outcomes[name] = "ended"
        except Exception as error:
            outcomes[name] = type(error).__name__

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    return thread


if __name__ == "__main__":
    outcomes = {}
    for name, (build, _) in HANGS.items():
        _start(name, build, outcomes)
    for name, build in NEAR_MISSES.items():
        _start(name, build, outcomes).join(20)
    time.sleep(1)
    print(*(f"{name} {outcome}" for name, outcome in outcomes.items()), sep="\n", flush=True)
    os._exit(0)
