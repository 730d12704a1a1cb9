import numpy as np
import pytest
import tensorflow as tf
from driving import cli, text, write
from oracle import graph_file, v1
from PIL import Image

PHOTO = np.random.RandomState(0).randint(0, 256, (6, 8, 3)).astype("u1")
GREY = tf.io.decode_png(tf.io.encode_png(PHOTO), channels=1).numpy()[..., 0]


@pytest.fixture(autouse=True)
def photo(in_scratch_folder):
    Image.fromarray(PHOTO).save("photo.png")


def run(shape, value="@photo.png", *flags, dtype=tf.float32, status=0):
    with graph_file():
        tf.identity(v1.placeholder(dtype, shape, name="x"), name="y")
    return cli("run", "model.pb", "--feed", f"x={value}", "-o", "y.npy", *flags, status=status)


def fed(*args, **options):
    run(*args, **options)
    return np.load("y.npy")


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ([None, 6, 8, 3], PHOTO[None]),
        ([None, None, None, 3], PHOTO[None]),
        ([None] * 4, PHOTO[None]),
        (None, PHOTO[None]),
        ([1, 3, None, None], PHOTO.transpose(2, 0, 1)[None]),
        ([3, 6, 8], PHOTO.transpose(2, 0, 1)),
        ([6, 8, 3], PHOTO),
        ([None, None, 3], PHOTO),
        ([None, 6, 8, 1], GREY[None, ..., None]),
        ([None, 6, 8], GREY[None]),
        ([6, 8], GREY),
        ([None, 48], GREY.reshape(1, -1)),
        ([2, 48], np.stack([GREY.ravel()] * 2)),
        ([144], PHOTO.ravel()),
        ([6, 8, 4], np.dstack([PHOTO, np.full((6, 8), 255)])),
    ],
)
def test_a_picture_takes_the_axes_of_the_input(shape, expected):
    assert fed(shape).tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("shape", "size"), [([1, 12, 10, 3], (12, 10)), ([1, 3, None, 3], (3, 4)), ([1, None, 16, 3], (12, 16))]
)
def test_a_picture_is_resized_as_by_tensorflow(shape, size):
    assert f"resized to {size[1]} wide and {size[0]} high" in run(shape).said("picture-fitted")
    np.testing.assert_allclose(np.load("y.npy"), tf.image.resize(PHOTO[None], size), rtol=1e-6)


@pytest.mark.usefixtures("overwriting")
def test_a_flat_input_takes_a_grey_square():
    np.testing.assert_array_equal(fed([None, 784]), fed([None, 28, 28]).reshape(1, 784))


@pytest.mark.usefixtures("overwriting")
def test_each_kind_of_picture_gives_its_colours():
    image, exif = Image.fromarray(PHOTO), Image.Exif()
    exif[0x0112] = 6
    palette = image.quantize(16)
    kinds = {
        "turned.png": (image, {"exif": exif}, PHOTO),
        "turned.tiff": (image.transpose(Image.Transpose.ROTATE_90), {"exif": exif}, PHOTO),
        "alpha.png": (Image.fromarray(np.dstack([PHOTO, GREY])), {}, PHOTO),
        "palette.png": (palette, {"transparency": bytes(range(16))}, np.asarray(palette.convert("RGB"))),
        "cmyk.tiff": (image.convert("CMYK"), {}, PHOTO),
        "grey.bmp": (Image.fromarray(GREY), {}, np.dstack([GREY] * 3)),
        "deep.png": (Image.fromarray(GREY.astype("u2") * 257), {}, np.dstack([GREY] * 3)),
    }
    for name, (picture, options, expected) in kinds.items():
        picture.save(name, **options)
        assert fed([None, None, 3], f"@{name}").tolist() == expected.tolist(), name
    assert "EXIF" in run([None, None, 3], "@turned.png").said("picture-fitted")
    assert fed([6, 8], "@deep.png", dtype=tf.uint16).tolist() == (GREY.astype(int) * 257).tolist()


@pytest.mark.usefixtures("overwriting")
def test_other_dtypes():
    assert fed([6, 8, 3], dtype=tf.uint8).tolist() == PHOTO.tolist()
    assert fed([6, 8, 3], dtype=tf.int8).tolist() == (PHOTO.astype(int) - 128).tolist()
    assert fed([6, 8], dtype=tf.bool).tolist() == (GREY > 127).tolist()
    assert run([], dtype=tf.string)["outputs"][0]["values"][0].startswith("\\x89PNG")


@pytest.mark.usefixtures("overwriting")
def test_normalize():
    expected = (PHOTO - np.array([1, 2, 3])) / np.array([4, 5, 6])
    first, flags = expected.transpose(2, 0, 1), ("--normalize", "1:2:3,4:5:6")
    np.save("first.npy", PHOTO.transpose(2, 0, 1))
    np.testing.assert_allclose(fed([3, 6, 8], "@photo.png", *flags), first, rtol=1e-6)
    np.testing.assert_allclose(fed([3, 6, 8], "@first.npy", *flags), first, rtol=1e-6)
    np.testing.assert_allclose(fed([144], "@photo.png", *flags), expected.ravel(), rtol=1e-6)
    assert "3 channels" in run([6, 8], "@photo.png", *flags, status=2).said("shape-mismatch")
    assert "there is none" in run([6, 8], "ones", *flags, status=2).said("usage")
    assert "there is none" in run([6, 8, 3], "@photo.png", *flags, dtype=tf.uint8, status=2).said("usage")


def test_each_example_of_normalize_has_its_own_line():
    (finding,) = run([6, 8], "@photo.png", "--normalize", "255", status=2)["findings"]
    assert [line.split()[-1] for line in finding["hint"].splitlines()] == ["0,255", "124:116:104,58:57:57"]


def test_what_is_no_picture():
    assert "not that of a picture" in run([None, 10], status=2).said("shape-mismatch")
    with open("photo.png", "rb") as file:
        assert run([6, 8], "@" + write("cut.png", file.read(100)), status=3).codes == ["truncated"]
    assert run([6, 8], "@" + write("words.jpg", "hello"), status=3).codes == ["wrong-format"]
    with open("array.png", "wb") as file:
        np.save(file, GREY)
    assert fed([6, 8], "@array.png").tolist() == GREY.tolist()


def classifier():
    with graph_file():
        x = v1.placeholder(tf.float32, [None, 8, 8, 3], name="image")
        weights = tf.constant([[0.2, 0.9, 0, 0.1, 0]] * 3)
        probs = tf.nn.softmax(tf.reduce_mean(x, [1, 2]) @ weights, name="probs")
        tf.argmax(tf.concat([probs, probs], 0), 1, name="ids")
    return "run", "model.pb", "--feed", "image=@photo.png", "--normalize", "0,255", "--fetch", "probs", "--fetch", "ids"


@pytest.mark.parametrize(
    "names",
    [
        b"ant\nbee\ncat\ndog\neel\n",
        b"\xef\xbb\xbfant\r\nbee\r\ncat\r\ndog\r\neel",
        "ant \n\nbee\ncat\ndog\neel\n\n".encode("utf-16"),
        b"ant\nbee\n\ndog\neel\n",
    ],
)
def test_the_best_classes_of_a_photo(names):
    probs, ids = cli(*classifier(), "--top", 2, "--class-names", write("classes.txt", names))["outputs"]
    assert probs["top"] == [
        [
            {"index": 1, "value": probs["values"][1], "name": "bee"},
            {"index": 0, "value": probs["values"][0], "name": "ant"},
        ]
    ]
    assert "top" not in ids


def test_names_that_do_not_fit_or_are_not_plain():
    command = *classifier(), "--class-names", "classes.txt"
    for names, said in (("abcd", "background"), ("habcde", "'h', is a heading"), ("ab", "2 names, but probs:0 has 5")):
        write("classes.txt", "\n".join(names))
        assert said in cli(*command, status=2).said("shape-mismatch")
    write("classes.txt", "a\n\x1b[2Jb\nc\nd\ne")
    shown = text(*command)[1]
    assert "\\x1b[2Jb" in shown and "\x1b" not in shown


@pytest.mark.usefixtures("overwriting")
def test_the_order_of_the_best():
    def best(value, dtype=tf.float32):
        top = run(None, value, "--top", 9, dtype=dtype)["outputs"][0]["top"]
        return [[each["index"] for each in row] for row in top]

    assert best("[[1, NaN, 3, 3], [-inf, 0, -1, inf]]") == [[2, 3, 0, 1], [3, 1, 2, 0]]
    assert best("[0, 255, 7]", tf.uint8) == best("[-128, 127, 0]", tf.int8) == [[1, 2, 0]]
    assert best("[[[[1]], [[2]]]]") == [[1, 0]]
    assert run(None, "[[1], [2]]", "--top", 1, status=2).codes == ["usage"]
