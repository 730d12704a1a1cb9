"""Runs each job beside its peer, and prints a Markdown table of ratios. It needs 4.2 GB of disk for its inputs."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

HERE = Path(__file__).resolve().parent
TFCTL = [str(Path(sys.executable).with_name("tfctl"))]
PEERS = [sys.executable, str(HERE / "peers.py")]


def tool(name):
    return [sys.executable, "-m", f"tensorflow.python.tools.{name}"]


@dataclass
class Side:
    command: list[str]
    arguments: str
    #: Seconds, from what the command printed. Without it the whole process is timed.
    inner: Callable[[str], float] | None = None

    def measure(self):
        """(seconds, peak megabytes)."""
        started = time.perf_counter()
        output = subprocess.PIPE if self.inner else subprocess.DEVNULL
        process = subprocess.Popen(
            [*self.command, *self.arguments.split()], stdout=output, stderr=subprocess.DEVNULL, text=True
        )
        printed = process.stdout.read() if self.inner else ""
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"failed: {' '.join(process.args)}")
        return self.inner(printed) if self.inner else time.perf_counter() - started, usage.ru_maxrss / 1000


def own_seconds(printed):
    return json.loads(printed)["seconds"]


def own_seconds_for(steps, printed):
    return steps / json.loads(printed)["steps_per_second"]


def cases():
    """(job, input, peer's name, tfctl, peer, least ratio wanted)."""
    yield (
        "--help",
        "",
        "import tensorflow",
        Side(TFCTL, "--help"),
        Side([sys.executable, "-c", "import tensorflow"], ""),
        15,
    )
    graphs = [("20 nodes", "chain20.pb", 6), ("200 nodes", "chain200.pb", 6), ("500 MB frozen", "heavy.pb", None)]
    graphs += [
        (f"{n:,} nodes{kind}", f"chain{n}.{suffix}", 4 if n == 20_000 else None)
        for kind, suffix in (("", "pb"), (", text", "pbtxt"))
        for n in (20_000, 200_000)
    ]
    for name, path, target in graphs:
        yield (
            "import",
            name,
            "Python script",
            Side(TFCTL, f"import {path} -m x=new -t y -n y"),
            Side(PEERS, f"import_graph {path} y"),
            target,
        )
    for layers in (5, 50):
        model, name = f"model{layers}", f"{layers} layers"
        serve = f"--dir {model} --tag_set serve --signature_def serving_default"
        yield (
            "inspect",
            name,
            "saved_model_cli",
            Side(TFCTL, f"inspect {model}"),
            Side(tool("saved_model_cli"), f"show {serve}"),
            None,
        )
        yield (
            "run",
            name,
            "saved_model_cli",
            Side(TFCTL, f"run {model} --feed x=@x.npy"),
            Side(tool("saved_model_cli"), f"run {serve} --inputs x=x.npy"),
            4,
        )
        yield (
            "checkpoint",
            name,
            "inspect_checkpoint",
            Side(TFCTL, f"checkpoint {model}"),
            Side(tool("inspect_checkpoint"), f"--file_name {model}/variables/variables"),
            10,
        )
        freeze = f"--input_saved_model_dir {model} --output_node_names y --output_graph peer.pb"
        yield (
            "convert --freeze",
            name,
            "freeze_graph",
            Side(TFCTL, f"convert {model} --freeze -o own.pb"),
            Side(tool("freeze_graph"), freeze),
            4,
        )
    show_all = Side(tool("saved_model_cli"), "show --all --dir efficientnet")
    yield "inspect", "EfficientNetB0", "saved_model_cli --all", Side(TFCTL, "inspect efficientnet"), show_all, 4.5
    own = Side(TFCTL, "convert efficientnet --freeze -o own.pb")
    yield "convert --freeze", "EfficientNetB0", "Python script", own, Side(PEERS, "freeze efficientnet peer.pb"), 5
    for size, paths, target in ((3073, ("200MB", "2GB"), 2.5), (16, ("100MB", "1GB"), 100)):
        for path in paths:
            reading = Side(TFCTL, f"read-records {path} --record-bytes {size} --json", own_seconds)
            yield (
                "read-records, reading",
                f"{path} of {size:,} B",
                "tf.data",
                reading,
                Side(PEERS, f"tf_data {path} {size}", float),
                target,
            )
    for path in ("200MB", "2GB"):
        arguments = f"read-records {path} --record-bytes 3073 --json"
        yield "read-records, reading", path, "cat", Side(TFCTL, arguments, own_seconds), Side(["cat"], path), None
        yield "read-records", path, "numpy.fromfile", Side(TFCTL, arguments), Side(PEERS, f"fromfile {path} 3073"), None
    yield (
        "read-records",
        "256 MiB, gzip",
        "tf.data script",
        Side(TFCTL, "read-records 256MiB.gz --record-bytes 3073"),
        Side(PEERS, "tf_data 256MiB.gz 3073 GZIP"),
        2,
    )
    for path, steps in (("images.pb", 1000), ("numbers.pb", 30_000)):
        own = Side(TFCTL, f"pipeline {path} --steps {steps} --json", partial(own_seconds_for, steps))
        peer = Side(PEERS, f"iterate {path} {steps}", lambda rate, steps=steps: steps / float(rate))
        yield "pipeline, steps", f"{steps:,} batches of {path.removesuffix('.pb')}", "Python loop", own, peer, 0.9
    for items in (20_000, 200_000):
        own = Side(TFCTL, f"stage --items {items} --tensor uint8:1024 --capacity 256 --json", own_seconds)
        yield (
            "stage, staging",
            f"{items:,} items",
            "MapStagingArea",
            own,
            Side(PEERS, f"staging {items}", lambda rate, items=items: items / float(rate)),
            15,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help="run only the jobs whose names start with these")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each side; the median counts")
    parser.add_argument("--inputs", help="a folder in which to keep the inputs between runs")
    options = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or every import would be compiled again, on both sides
    missed = 0
    with tempfile.TemporaryDirectory() as scratch:
        os.makedirs(folder := options.inputs or scratch, exist_ok=True)
        os.chdir(folder)
        if not os.path.exists("done"):
            subprocess.run([sys.executable, HERE / "inputs.py"], check=True, stderr=subprocess.DEVNULL)
        print(
            "| job | input | peer | tfctl | peer | ratio | target | peak MB, tfctl / peer "
            "|\n|---|---|---|--:|--:|--:|--:|--:|"
        )
        for job, what, peer_name, own, peer, target in cases():
            if options.jobs and not job.startswith(tuple(options.jobs)):
                continue
            own.measure()  # warms the page cache for both
            rounds = [(*own.measure(), *peer.measure())]
            while len(rounds) < options.rounds and rounds[0][2] < 15:  # a long run is steady enough on its own
                rounds.append((*own.measure(), *peer.measure()))
            seconds, memory, peer_seconds, peer_memory = map(statistics.median, zip(*rounds, strict=True))
            ratio = peer_seconds / seconds
            missed += ratio < (target or 0)
            wanted = f"{target} MISSED" if ratio < (target or 0) else target or ""
            print(
                f"| {job} | {what} | {peer_name} | {seconds:.3g} s | {peer_seconds:.3g} s | {ratio:.3g} | "
                f"{wanted} | {memory:.0f} / {peer_memory:.0f} |",
                flush=True,
            )
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
