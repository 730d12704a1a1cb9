"""The parts of TF1 training graphs, written the way their users wrote them. Any input fits any model and trainer."""

import tensorflow as tf
from oracle import v1
from tensorflow.python.ops.data_flow_ops import StagingArea

BATCH, SIDE, CLASSES = 8, 8, 10

# Inputs. Each gives the batch's images and labels, as they come out of the last buffer.


def _cifar_example():
    files = v1.train.string_input_producer([f"data_batch_{number}.bin" for number in range(1, 6)])
    _, value = v1.FixedLengthRecordReader(1 + 3 * 32 * 32).read(files)
    record = tf.io.decode_raw(value, tf.uint8)
    label = tf.cast(tf.strided_slice(record, [0], [1]), tf.int32)
    label.set_shape([1])
    image = tf.transpose(tf.reshape(tf.strided_slice(record, [1], [3073]), [3, 32, 32]), [1, 2, 0])
    image = tf.image.random_crop(tf.cast(image, tf.float32), [SIDE, SIDE, 3])
    image = tf.image.random_brightness(tf.image.random_flip_left_right(image), 63)
    image = tf.image.random_contrast(image, 0.2, 1.8)
    tf.subtract(image, [125.3, 123.0, 113.9], name="final_output_image")  # tried once, and left in
    return tf.image.per_image_standardization(image), label[0]


def cifar_queues():
    images, labels = v1.train.shuffle_batch(_cifar_example(), BATCH, 424, 400, num_threads=16)
    v1.summary.image("images", images)
    return images, labels


def _parse(serialized):
    features = {"image_raw": tf.io.FixedLenFeature([], tf.string), "label": tf.io.FixedLenFeature([], tf.int64)}
    example = tf.io.parse_single_example(serialized, features)
    image = tf.reshape(tf.io.decode_raw(example["image_raw"], tf.uint8), [SIDE, SIDE, 3])
    return tf.cast(image, tf.float32) * (1 / 255) - 0.5, tf.cast(example["label"], tf.int32)


def tfrecord_queues():
    with tf.name_scope("input"):
        _, serialized = v1.TFRecordReader().read(v1.train.string_input_producer(["train.tfrecords"], num_epochs=2))
        image, label = _parse(serialized)
        labels, images = v1.train.shuffle_batch([label, image], BATCH, 1024, 1000, num_threads=2)
    return images, labels


def prefetch_queue():
    batch = cifar_queues()
    queue = tf.queue.FIFOQueue(4, [part.dtype for part in batch], [part.shape for part in batch])
    v1.train.add_queue_runner(v1.train.QueueRunner(queue, [queue.enqueue(batch)]))
    return queue.dequeue()


def staged():
    batch = tfrecord_queues()
    for _ in ("host", "device"):
        area = StagingArea([part.dtype for part in batch], [part.shape for part in batch])
        v1.add_to_collection(v1.GraphKeys.UPDATE_OPS, area.put(batch))
        batch = area.get()
    return batch


def iterator():
    files = v1.placeholder(tf.string, [None])
    dataset = tf.data.TFRecordDataset(files).map(_parse).shuffle(100).batch(BATCH, drop_remainder=True)
    return v1.data.make_initializable_iterator(dataset).get_next()


def fed_queue():
    image, label = v1.placeholder(tf.float32, [SIDE, SIDE, 3]), v1.placeholder(tf.int32, [])
    queue = tf.queue.FIFOQueue(100, [tf.float32, tf.int32], [image.shape, []])
    queue.enqueue([image, label])
    return queue.dequeue_many(BATCH)


def preloaded():
    images = v1.get_variable("all", [50, SIDE, SIDE, 3], trainable=False)
    return v1.train.batch(v1.train.slice_input_producer([images, tf.range(50)]), BATCH)


def either_queue():
    queues = [tf.queue.FIFOQueue(4, [tf.float32, tf.int32], [[SIDE, SIDE, 3], []]) for _ in ("train", "test")]
    for queue in queues:
        queue.enqueue(_cifar_example())
    train, test = (lambda queue=queue: queue.dequeue_many(BATCH) for queue in queues)
    return tf.cond(v1.placeholder(tf.bool, []), train, test)


# Models. Each gives its logits.


def _weights(name, shape, decay=0.004):
    weights = v1.get_variable(name, shape, initializer=v1.truncated_normal_initializer(stddev=0.05))
    v1.add_to_collection("losses", tf.multiply(tf.nn.l2_loss(weights), decay, name="weight_loss"))
    return weights


def _dense(x, units, scope, name=None):
    with v1.variable_scope(scope):
        product = tf.matmul(x, _weights("weights", [x.shape[1], units]))
        return tf.add(product, v1.get_variable("biases", [units]), name=name)


def _summarised(x):
    v1.summary.histogram(x.op.name + "/activations", x)
    v1.summary.scalar(x.op.name + "/sparsity", tf.nn.zero_fraction(x))
    return x


def cifar_net(images):
    with v1.variable_scope("conv1"):
        conv = tf.nn.conv2d(images, _weights("weights", [5, 5, 3, 4]), 1, "SAME")
        conv = _summarised(tf.nn.relu(tf.nn.bias_add(conv, v1.get_variable("biases", [4])), name="conv1"))
    norm = tf.nn.lrn(tf.nn.max_pool2d(conv, 3, 2, "SAME", name="pool1"), 4, name="norm1")
    local = _summarised(tf.nn.relu(_dense(tf.reshape(norm, [images.shape[0], -1]), 16, "local3")))
    return _summarised(_dense(local, CLASSES, "softmax_linear", name="softmax_linear"))


def _with_statistics(x):
    mean = tf.reduce_mean(x)
    v1.summary.scalar("stddev", tf.sqrt(tf.reduce_mean(tf.square(x - mean))))
    v1.summary.scalar("mean", mean), v1.summary.scalar("max", tf.reduce_max(x, name="largest"))
    return x


def plain_net(images):
    tf.abs(images - [0.4, 0.5, 0.4], name="result")  # dead
    hidden = _with_statistics(tf.nn.relu(_dense(tf.reshape(images, [images.shape[0], -1]), 16, "a")))
    hidden = tf.nn.dropout(hidden, v1.placeholder(tf.float32, []))
    return _with_statistics(_dense(hidden, CLASSES, "b"))


def _batch_norm(x, fused):
    scale, offset = (v1.get_variable(name, x.shape[-1:]) for name in ("gamma", "beta"))
    if fused:
        x, mean, variance = v1.nn.fused_batch_norm(x, scale, offset)
    else:
        mean, variance = tf.nn.moments(x, [0, 1, 2])
        x = tf.nn.batch_normalization(x, mean, variance, offset, scale, 1e-3)
    for name, value in (("moving_mean", mean), ("moving_variance", variance)):
        moving = v1.get_variable(name, value.shape, trainable=False)
        v1.add_to_collection(v1.GraphKeys.UPDATE_OPS, v1.assign_sub(moving, (moving - value) * 0.01))
    return x


def residual_net(images):
    """Batch norm of both kinds, and slim's way to end: a 1x1 convolution and a squeeze."""
    x = images
    for fused in (True, False):
        with v1.variable_scope(f"unit{int(fused)}"):
            x += tf.nn.relu(_batch_norm(tf.nn.conv2d(x, _weights("kernel", [3, 3, 3, 3]), 1, "SAME"), fused))
    pooled = tf.reduce_mean(x, [1, 2], keepdims=True)
    tf.squeeze(pooled, name="features")
    return tf.squeeze(tf.nn.conv2d(pooled, _weights("last", [1, 1, 3, CLASSES]), 1, "SAME"), [1, 2])


# Losses


def sparse_loss(logits, labels):
    tf.reduce_sum(tf.cast(v1.nn.in_top_k(logits, labels, 1), tf.int32))
    return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(tf.cast(labels, tf.int64), logits))


def weighted_loss(logits, labels):
    right = tf.equal(tf.argmax(logits, 1, tf.int32), labels)
    v1.summary.scalar("right", tf.reduce_mean(tf.cast(right, tf.float32)))
    weights = tf.gather(tf.constant([1.0, 2.0] * 5), labels)
    return v1.losses.softmax_cross_entropy(tf.one_hot(labels, CLASSES), logits, weights, loss_collection=None)


def hinge_loss(logits, labels):
    signs = tf.one_hot(labels, CLASSES, 1.0, -1.0) * tf.constant([1.0, 2.0] * 5)
    return tf.reduce_mean(tf.nn.relu(1 - signs * logits))


# Trainers


def exponential(step):
    return v1.train.GradientDescentOptimizer(_rate(v1.train.exponential_decay(0.1, step, 1000, 0.1, staircase=True)))


def piecewise(step):
    return v1.train.MomentumOptimizer(_rate(v1.train.piecewise_constant(step, [100, 200], [0.1, 0.01, 0.001])), 0.9)


def cosine(step):
    return v1.train.AdamOptimizer(_rate(v1.train.cosine_decay(0.1, step, 1000)))


def _rate(rate):
    v1.summary.scalar("learning_rate", tf.identity(rate, name="final_rate"))
    return rate


def train(losses, schedule):
    """The tutorial's `train`, on the loss of each tower: with moving averages of the losses and the variables."""
    step = v1.train.get_or_create_global_step()
    optimizer = schedule(step)
    totals = [tf.add_n([loss, *v1.get_collection("losses")], name="total_loss") for loss in losses]
    averages = v1.train.ExponentialMovingAverage(0.9, name="avg")
    averaged = averages.apply([*losses, *totals])
    for loss in totals:
        v1.summary.scalar("raw", loss), v1.summary.scalar("smooth", averages.average(loss))
    with tf.control_dependencies([averaged, *v1.get_collection(v1.GraphKeys.UPDATE_OPS)]):
        by_tower = [optimizer.compute_gradients(total) for total in totals]
    gradients = [(tf.reduce_mean([pair[0] for pair in pairs], 0), pairs[0][1]) for pairs in zip(*by_tower, strict=True)]
    for gradient, variable in gradients:
        v1.summary.histogram(variable.op.name, variable), v1.summary.histogram("gradient", gradient)
    with tf.control_dependencies([optimizer.apply_gradients(gradients, step)]):
        v1.train.ExponentialMovingAverage(0.9999, step).apply(v1.trainable_variables())
    v1.summary.merge_all(), v1.global_variables_initializer(), v1.train.Saver()
