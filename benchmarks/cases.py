"""Every job that is measured, with its peer and its target. `inputs.py` makes the files that they name."""

import json
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from sides import Case, Side

HERE = Path(__file__).resolve().parent
TFCTL = str(Path(sys.executable).with_name("tfctl"))
DIGITS = 200_000

tfctl = partial(Side, (TFCTL,))
script = partial(Side, (sys.executable, str(HERE / "peers.py")))
warm = partial(Side, (TFCTL, "warm", "--", sys.executable, str(HERE / "timed.py"), TFCTL), inner=float)


def tool(name: str, arguments: str) -> Side:
    return Side((sys.executable, "-m", f"tensorflow.python.tools.{name}"), arguments)


def reported(arguments: str) -> Side:
    """Timed by its own report, which leaves out the start."""
    return tfctl(f"{arguments} --json", lambda printed: json.loads(printed)["seconds"])


def at_rate(amount: int, key: str = "") -> Callable[[str], float]:
    """For a side that prints how much it does in a second, under `key` if it prints JSON."""
    return lambda printed: amount / (json.loads(printed)[key] if key else float(printed))


def starting() -> Iterator[Case]:
    yield Case(
        "--help", "", tfctl("--help"), "import tensorflow", Side((sys.executable, "-c", "import tensorflow"), ""), 15
    )
    peer = script("import_graph chain20.pb y")
    yield Case("warm import", "20 nodes", warm("import chain20.pb -m x=new -t y -n y"), "Python script", peer, 40)
    yield Case("warm stage", "its defaults", warm("stage"), "the same script", peer, 12)
    yield Case("warm run", "20 nodes", warm("run chain20.pb --feed x=ones:4"), "the same script", peer, 12)


def importing() -> Iterator[Case]:
    for name, path, target in (
        ("20 nodes", "chain20.pb", 6),
        ("20,000 nodes", "chain20000.pb", 4),
        ("200,000 nodes", "chain200000.pb", None),
        ("20,000 nodes, text", "chain20000.pbtxt", 4),
        ("500 MB frozen", "heavy.pb", None),
    ):
        own = tfctl(f"import {path} -m x=new -t y -n y")
        yield Case("import", name, own, "Python script", script(f"import_graph {path} y"), target)


def models() -> Iterator[Case]:
    name, serve = "5 layers", "--dir model5 --tag_set serve --signature_def serving_default"
    yield Case("inspect", name, tfctl("inspect model5"), "saved_model_cli", tool("saved_model_cli", f"show {serve}"))
    peer = tool("saved_model_cli", f"run {serve} --inputs x=x.npy")
    yield Case("run", name, tfctl("run model5 --feed x=@x.npy"), "saved_model_cli", peer, 4)
    peer = tool("inspect_checkpoint", "--file_name model5/variables/variables")
    yield Case("checkpoint", name, tfctl("checkpoint model5"), "inspect_checkpoint", peer, 10)
    peer = tool("freeze_graph", "--input_saved_model_dir model5 --output_node_names y --output_graph peer.pb")
    yield Case("convert --freeze", name, tfctl("convert model5 --freeze -o own.pb"), "freeze_graph", peer, 4)

    name, peer = "EfficientNetB0", tool("saved_model_cli", "show --all --dir efficientnet")
    yield Case("inspect", name, tfctl("inspect efficientnet"), "saved_model_cli --all", peer, 4.5)
    own = tfctl("convert efficientnet --freeze -o own.pb")
    yield Case("convert --freeze", name, own, "Python script", script("freeze efficientnet peer.pb"), 5)
    own, peer = tfctl("convert model_400MB --freeze -o own.pb"), script("freeze model_400MB peer.pb")
    yield Case("convert --freeze", "400 MB of weights", own, "Python script", peer)

    yield Case(
        "inspect", "MobileNetV2, .h5", tfctl("inspect mobilenet.h5"), "Keras", script("summary mobilenet.h5"), 12
    )
    own, peer = tfctl("run mobilenet.tflite --feed keras_tensor=ones"), script("lite mobilenet.tflite")
    yield Case("run", "MobileNetV2, .tflite", own, "tf.lite script", peer, 10)


def searches() -> Iterator[Case]:
    """Each may take five times as long as the plain command, and twice its memory."""
    name, feed = "MobileNetV2, batch 8", "--feed keras_tensor=@images.npy"
    plain = f"run mobilenet_nan {feed}"
    yield Case("run --find-nan", name, tfctl(f"{plain} --find-nan", status=1), "run", tfctl(plain), 0.2, 2)
    plain = f"diff mobilenet mobilenet_changed --run {feed}"
    yield Case(
        "diff --locate", name, tfctl(f"{plain} --locate", status=1), "diff --run", tfctl(plain, status=1), 0.2, 2
    )


def records() -> Iterator[Case]:
    job = "read-records, handing on"
    for path, size, target in (("2GB", 3073, 2.5), ("100MB", 16, 25)):
        own, peer = script(f"handed_on {path} {size}", float), script(f"tf_data {path} {size}", float)
        yield Case(job, f"{path} of {size:,} B", own, "tf.data", peer, target)
    cat = Side(("cat",), "2GB")
    yield Case(job, "2GB", script("handed_on 2GB 3073", float), "cat", cat, 0.5)
    yield Case("the reader op alone", "2GB", script("reader_op 2GB", float), "cat", cat)
    for path in ("200MB", "2GB"):
        own = tfctl(f"read-records {path} --record-bytes 3073 -o -")
        yield Case("read-records", path, own, "numpy.fromfile", script(f"fromfile {path} 3073"))
    own, peer = tfctl("read-records 256MiB.gz --record-bytes 3073 -o -"), script("tf_data 256MiB.gz 3073 GZIP")
    yield Case("read-records", "256 MiB, gzip", own, "tf.data script", peer, 2)
    for name, path, batch in (("190 B", "small.tfrecord", 4096), ("100 KB", "large.tfrecord", 64)):
        own, peer = reported(f"read-records {path} --head 0"), script(f"count_tfrecords {path} {batch}", float)
        yield Case("read-records, verifying", f"TFRecords of {name}", own, "tf.data", peer, 3)
    own = tfctl("read-records floats --field x:float32:50 -o own.csv")
    yield Case("read-records -o CSV", "10 million floats", own, "numpy.savetxt", script("savetxt floats 50"), 2)


def pipelines() -> Iterator[Case]:
    for name, steps in (("images", 1000), ("numbers", 30_000)):
        own = tfctl(f"pipeline {name}.pb --steps {steps} --json", at_rate(steps, "steps_per_second"))
        peer = script(f"iterate {name}.pb {steps}", at_rate(steps))
        yield Case("pipeline, steps", f"{steps:,} batches of {name}", own, "Python loop", peer, 0.9)
    rate = at_rate(5000)
    own = tfctl(
        f"pipeline -- {sys.executable} {HERE / 'peers.py'} train 5000", lambda printed: rate(printed.split()[0])
    )
    yield Case("pipeline, a program", "5,000 steps of 1 ms", own, "the program alone", script("train 5000", rate), 0.98)


def staging() -> Iterator[Case]:
    items = 100_000
    for take in ("smallest", "in-order"):
        own = reported(f"stage --items {items} --tensor uint8:1024 --capacity 256 --take {take}")
        peer = script(f"staging 10000 {take}", at_rate(items))
        yield Case("stage, staging", f"{items:,} items, {take}", own, "MapStagingArea", peer, 15)
    flags = "--record-bytes 784 --batch-size 128 --capacity 4 --graph mlp.pb --feed x=record --normalize 0,255"
    peer = script("records_through_model digits mlp.pb", at_rate(DIGITS))
    for consumers, target in ((1, 1), (2, 1.6)):
        own = reported(f"stage --records digits {flags} --consumers {consumers}")
        yield Case("stage, a model", f"{DIGITS:,} records, --consumers {consumers}", own, "tf.data", peer, target)
    own = reported(
        "stage --records 200MB --preset cifar10 --epochs 2 --shuffle 10000 --batch-size 128 --map random-crop:24x24 "
        "--map flip --map standardize --area host,capacity=4 --area near,capacity=2"
    )
    for unit, target in (("record", 10), ("batch", 1)):
        peer = script(f"cifar_input 200MB {unit}", at_rate(2 * (200 * 10**6 // 3073)))
        yield Case("stage, steps", "200MB, two epochs", own, f"tf.data, each {unit}", peer, target)


def scoring() -> Iterator[Case]:
    for model, data, records, side in (
        ("small_model", "small_jpegs", 12_000, 32),
        ("mobilenet", "large_jpegs", 480, 224),
    ):
        own, peer = f"eval {model} {data}.tfrecord --normalize 0,255", f"score {model} {data}.tfrecord {side}"
        what = f"{records:,} JPEGs, {model}"
        if side < 100:
            yield Case("eval", what, tfctl(own), "tf.data", script(peer), 3)
        rated = tfctl(own + " --json", at_rate(records, "records_per_second"))
        yield Case("eval, scoring", what, rated, "tf.data", script(peer, at_rate(records)), 1)


CASES = [
    case for group in (starting, importing, models, searches, records, pipelines, staging, scoring) for case in group()
]
