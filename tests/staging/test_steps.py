"""--epochs, --shuffle and --map, held against tf.image."""

import io

import numpy as np
import pytest
import tensorflow as tf
from driving import cli, spawn_json, write
from PIL import Image

tf1 = tf.compat.v1
RECORDS, HEIGHT, WIDTH = 23, 9, 11
LAYOUT = ("--field", "label:uint8", "--field", f"image:uint8:3x{HEIGHT}x{WIDTH}")
METHODS = ["bilinear", "nearest", "bicubic", "area", "lanczos3", "lanczos5", "gaussian", "mitchellcubic"]
STEPS = {
    "crop:4x6": lambda x: tf.image.resize_with_crop_or_pad(x, 4, 6),
    "pad:2": lambda x: tf.image.pad_to_bounding_box(x, 2, 2, x.shape[-3] + 4, x.shape[-2] + 4),
    "standardize": tf.image.per_image_standardization,
    "resize:4x5:antialias": lambda x: tf.image.resize(x, (4, 5), antialias=True),
    **{f"resize:5x14:{method}": lambda x, method=method: tf.image.resize(x, (5, 14), method) for method in METHODS},
}


@pytest.fixture
def pictures():
    """As height x width x channels. The file has the channels first, and each record's number as its label."""
    planes = np.random.default_rng(0).integers(0, 256, (RECORDS, 3, HEIGHT, WIDTH), np.uint8)
    planes[3] = 7
    write("r.bin", b"".join(bytes([number]) + each.tobytes() for number, each in enumerate(planes)))
    return planes.transpose(0, 2, 3, 1)


def save_graph(name, shape, compute=tf.identity, dtype=tf.float32):
    with tf.Graph().as_default() as graph:
        tf.identity(compute(tf1.placeholder(dtype, shape, "x")), "y")
    return write(name, graph.as_graph_def().SerializeToString())


def maps(*steps):
    return [word for step in steps for word in ("--map", step)]


def staged(*flags, records=("r.bin", *LAYOUT)):
    cli("stage", "--records", *records, "--batch-size", 5, *flags, "-o", "out.npz", "--overwrite")
    return dict(np.load("out.npz"))


def picture_files(sizes, format="PNG"):
    generator, files = np.random.default_rng(1), []
    for size in sizes:
        Image.fromarray(generator.integers(0, 256, (*size, 3), np.uint8)).save(data := io.BytesIO(), format)
        files.append(data.getvalue())
    return files


def save_examples(files):
    with tf.io.TFRecordWriter("p.tfrecord") as writer:
        for number, data in enumerate(files):
            example = tf.train.Example()
            example.features.feature["image"].bytes_list.value.append(data)
            example.features.feature["label"].int64_list.value.append(number)
            writer.write(example.SerializeToString())
    return ["p.tfrecord"]


@pytest.mark.parametrize("step", STEPS)
def test_a_step_gives_what_tf_image_gives(pictures, step):
    out, expected = staged("--map", step), STEPS[step](pictures).numpy()
    assert out["image"].dtype == expected.dtype
    np.testing.assert_allclose(out["image"], expected, rtol=1e-5, atol=1e-5)
    assert out["label"].tolist() == list(range(RECORDS))


def draws(images, labels, originals, size):
    """For each image, where it was cut from its original and whether it was flipped."""
    found = []
    for image, label in zip(images, labels.ravel(), strict=True):
        windows = np.lib.stride_tricks.sliding_window_view(originals[label], (*size, 3))[:, :, 0]
        matches = np.argwhere([(windows == each).all(axis=(2, 3, 4)) for each in (image, image[:, ::-1])])
        assert len(matches)
        found += [tuple(matches[0])] if len(matches) == 1 else []
    return found


@pytest.mark.parametrize("order", [("random-crop:7x8", "flip"), ("pad:0", "flip", "random-crop:7x8")])
def test_each_record_draws_for_itself_and_keeps_its_label(pictures, order):
    flags = ("--epochs", 20, "--shuffle", 10, *maps(*order))
    out = staged(*flags)
    assert len(set(draws(out["image"], out["label"], pictures, (7, 8)))) == 2 * 3 * 4
    assert (np.sort(out["label"].reshape(20, RECORDS)) == np.arange(RECORDS)).all()
    assert len({tuple(epoch) for epoch in out["label"].reshape(20, RECORDS)}) == 20
    assert (staged(*flags, "--seed", 0)["image"] == out["image"]).all()
    assert (staged(*flags, "--seed", 1)["image"] != out["image"]).any()


@pytest.mark.parametrize(
    ("shape", "flags", "is_planar"),
    [
        ([None, 4, 6, 3], [], False),
        ([None, 3, 4, 6], [], True),
        ([None, 72], [], True),
        ([None, 72], ["--channels-last"], False),
    ],
)
def test_a_model_gets_the_layout_that_it_would_get_without_steps(pictures, shape, flags, is_planar):
    out = staged("--map", "crop:4x6", "--graph", save_graph("m.pb", shape), "--feed", "x=record.image", *flags)
    expected = STEPS["crop:4x6"](pictures).numpy()
    assert out["y:0"].ravel().tolist() == (expected.transpose(0, 3, 1, 2) if is_planar else expected).ravel().tolist()


@pytest.mark.parametrize("shape", [[None, HEIGHT, WIDTH, 3], [1, None, None, 3], [HEIGHT, WIDTH, 3]])
def test_a_graph_is_a_step(pictures, shape):
    grey = save_graph("grey.pb", shape, tf.image.rgb_to_grayscale)
    expected = STEPS["crop:4x6"](tf.image.rgb_to_grayscale(pictures.astype(np.float32)))
    np.testing.assert_allclose(staged(*maps(f"@{grey}", "crop:4x6"))["image"], expected, rtol=1e-5)


def test_a_saved_model_is_a_step_with_its_weights(pictures):
    module = tf.Module()
    module.scale = tf.Variable(3.0)
    module.call = tf.function(lambda x: x * module.scale, input_signature=[tf.TensorSpec([None, None, None, None])])
    tf.saved_model.save(module, "scale", module.call)
    assert (staged(*maps("pad:0", "@scale"))["image"] == pictures * 3.0).all()


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        (["crop:10x4"], "only 9x11"),
        (["resize:4x4", "random-crop:5x4"], "only 4x4"),
        (["crop:4"], "crop:HxW"),
        (["resize:4x4:cubic"], "bicubic"),
        (["standardise"], "standardize"),
        (["@sum.pb"], "a row for each record"),
        (["@flat.pb", "flip"], "it takes pictures"),
        (["@other.pb"], "it takes ?x2x2x3"),
    ],
)
def test_a_step_that_does_not_fit_is_refused_before_anything_runs(pictures, steps, words):
    save_graph("sum.pb", [None] * 4, lambda x: tf.reduce_sum(x, 0))
    save_graph("flat.pb", [None] * 4, lambda x: tf.reduce_sum(x, [1, 2]))
    save_graph("other.pb", [None, 2, 2, 3])
    report = cli("stage", "--records", "r.bin", *LAYOUT, *maps(*steps), status=2)
    assert words in str(report["findings"])


@pytest.mark.parametrize("format", ["PNG", "JPEG"])
def test_picture_files_of_several_sizes_are_decoded_as_in_run(format):
    files = picture_files([(8, 9), (20, 7), (7, 7)] * 3, format)
    records, decoded = save_examples(files), [tf.io.decode_image(data, 3) for data in files]
    out = staged(*maps("pad:2", "crop:4x6", "standardize"), records=records)
    expected = [STEPS["standardize"](STEPS["crop:4x6"](STEPS["pad:2"](each))) for each in decoded]
    np.testing.assert_allclose(out["image"], expected, atol=1e-5)

    out = staged("--epochs", 9, *maps("flip", "random-crop:6x6"), records=records)
    assert len(set(draws(out["image"], out["label"], decoded, (6, 6)))) > 20

    for dtype, steps in (
        (tf.float32, []),
        (tf.uint8, []),
        (tf.int8, []),
        (tf.float32, maps("resize:9x9:area", "crop:5x5")),
    ):
        model = save_graph("m.pb", [None, 5, 5, 3], dtype=dtype)
        out = staged("--graph", model, "--feed", "x=record.image", *steps, records=records)
        cli("run", model, "--feed", f"x=@{write('one', files[1])}", *steps, "-o", "one.npy", "--overwrite")
        assert (out["y:0"][1] == np.load("one.npy")[0]).all()


@pytest.mark.parametrize(("step", "odd"), [("resize:4x4", "cut"), ("crop:8x8", "small"), ("flip", "small")])
def test_a_picture_that_cannot_be_used_is_named(step, odd):
    files = picture_files([(9, 9)] * 40, "JPEG")
    files[27] = files[27][:-60] if odd == "cut" else picture_files([(7, 9)], "JPEG")[0]
    report = cli("stage", "--records", *save_examples(files), "--batch-size", 2, "--map", step, "-o", "o.npz", status=4)
    assert "p.tfrecord: record 27" in report.said("bad-record")


def test_a_pipe_is_read_for_several_epochs():
    flags = ("--records", "-", "--field", "n:uint8", "--epochs", 3, "--shuffle", 4, "--batch-size", 4, "-o", "o.npy")
    spawn_json("stage", *flags, input=bytes(range(10)))
    assert np.sort(np.load("o.npy").reshape(3, 10)).tolist() == [list(range(10))] * 3


def test_run_refuses_steps_without_a_picture():
    assert cli("run", save_graph("m.pb", [2]), "--feed", "x=ones", "--map", "flip", status=2).codes == ["usage"]


def test_a_graph_whose_batch_axis_is_in_doubt_never_mixes_records(pictures):
    upside_down = save_graph("any.pb", None, lambda x: tf.reverse(x, [0]))
    assert (staged(*maps("pad:0", f"@{upside_down}"))["image"] == pictures[:, ::-1]).all()
    grey = (write("g.bin", pictures[..., 0].tobytes()), "--field", f"image:uint8:{HEIGHT}x{WIDTH}")
    one = save_graph("one.pb", [None, None, 1], tf.image.flip_up_down)
    assert (staged("--map", f"@{one}", records=grey)["image"] == pictures[:, ::-1, :, :1]).all()
    cli("stage", "--records", *grey, "--map", "@" + save_graph("open.pb", [None] * 3), status=2)


def test_a_huge_shuffle_buffer_is_only_as_large_as_the_data(pictures):
    assert sorted(staged("--shuffle", 10**15)["label"]) == list(range(RECORDS))
