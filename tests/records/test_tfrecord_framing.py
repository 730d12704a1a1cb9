import gzip
import hashlib
import os
import random
import subprocess
import sys
import threading
import tracemalloc
import zlib
from itertools import accumulate
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from driving import DEPTH, ENV, cli, write
from oracle import v1
from tfrecord_files import example, forged_header, framed, read_records, write_records

from tfctl.files import tfrecord_walk

ROUNDS = 60 * DEPTH
SEED = int(os.environ.get("FUZZ_SEED", "0"))
PAYLOADS = [example(n=n, text=b"x" * n) for n in range(20)]


def payloads_of(report):
    return [bytes.fromhex(record["hex"]) for record in report["head"]]


def random_payloads(rng):
    return [rng.randbytes(rng.choice([0, 1, 5, 40, 300])) for _ in range(rng.randint(2, 25))]


def vary_blocks(rng, patch):
    """So that small files take many blocks, and have records longer than a block."""
    patch.setattr(tfrecord_walk, "BLOCK_BYTES", rng.choice([20, 200, 2**20]))
    patch.setattr(tfrecord_walk, "_SEARCH_BYTES", rng.choice([7, 2**16]))


@pytest.mark.usefixtures("overwriting")
def test_a_selection_equals_slicing(monkeypatch):
    rng = random.Random(SEED)
    for _ in range(ROUNDS // 2):
        vary_blocks(rng, monkeypatch)
        contents = {f"f{n}": random_payloads(rng) for n in range(rng.randint(1, 3))}
        for name, payloads in contents.items():
            write_records(name, payloads, rng.choice(["", "GZIP", "ZLIB"]))
        skip, limit, shards = rng.randint(0, 20), rng.randint(0, 60), rng.randint(1, 3)
        shard = rng.randrange(shards)
        chosen = [(f"{name}:{n}", p) for name in contents for n, p in enumerate(contents[name])][skip:][:limit]
        chosen = chosen[len(chosen) * shard // shards : len(chosen) * (shard + 1) // shards]
        flags = ["--skip", skip, "--limit", limit, "--shard", f"{shard}/{shards}"]
        report = cli("read-records", *contents, *flags, "--head", 99, "--checksum", "-o", "out.tfrecord")
        payloads = [payload for _, payload in chosen]
        assert list(zip((r["key"] for r in report["head"]), payloads_of(report), strict=True)) == chosen
        assert (report["records"], report["bytes"]) == (len(chosen), sum(map(len, payloads)))
        assert report["sha256"] == hashlib.sha256(b"".join(payloads)).hexdigest()
        assert Path("out.tfrecord").read_bytes() == framed(payloads)


def damage(rng, data):
    """The damaged file, and the range of the original that was touched."""
    at, size = rng.randrange(len(data)), rng.randint(1, 60)
    kind = rng.choice(["flip", "cut", "overwrite", "delete", "insert", "zero"])
    if kind == "flip":
        return data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :], at, at + 1
    if kind == "cut":
        return data[: at + 1], at + 1, len(data)
    if kind == "insert":
        return data[:at] + rng.randbytes(size) + data[at:], at, at
    new = {"overwrite": rng.randbytes(size), "delete": b"", "zero": bytes(size)}[kind]
    return data[:at] + new + data[at + size :], at, at + size


def test_fuzzed_damage_is_found_where_tensorflow_finds_it(monkeypatch):
    rng = random.Random(SEED)
    for _ in range(ROUNDS):
        vary_blocks(rng, monkeypatch)
        payloads = random_payloads(rng)
        edges = list(accumulate((len(payload) + 16 for payload in payloads), initial=0))
        damaged, start, stop = damage(rng, framed(payloads))
        sound, fails = read_records(write("plain", damaged))
        sound_bytes = sum(len(payload) + 16 for payload in sound)
        is_whole = sound_bytes == len(damaged)
        assert not (fails and is_whole)
        write("f.tfrecord", rng.choice([bytes, gzip.compress])(damaged))
        report = cli("read-records", "f.tfrecord", status=0 if is_whole else 3)
        if not is_whole:
            assert f"record {len(sound)}, at byte {sound_bytes}" in report.said(report.codes[0])

        report = cli("read-records", "f.tfrecord", "--salvage", "--head", 99)
        kept = payloads_of(report)
        untouched = [p for n, p in enumerate(payloads) if edges[n + 1] <= start or edges[n] >= stop]
        remaining, originals = iter(kept), iter(payloads)
        assert all(payload in remaining for payload in untouched) and all(payload in originals for payload in kept)
        assert len(framed(kept)) + sum(each["bytes"] for each in report["damage"]) == len(damaged)
        assert any(finding["severity"] == "warning" for finding in report["findings"]) != is_whole


def test_one_crc_passes_a_sound_block():
    """If it did not, the slow check behind it would hide that."""
    data = np.frombuffer(framed(PAYLOADS), np.uint8).copy()
    assert tfrecord_walk._all_sound(data, tfrecord_walk._bounds(data.data))


def test_a_cut_file_is_refused_and_can_be_salvaged():
    data = framed(PAYLOADS)
    write("cut", data[:-9])
    said = cli("read-records", "cut", "-o", "ok.tfrecord", status=3).said("truncated")
    assert f"cut: record 19, at byte {len(framed(PAYLOADS[:19]))}," in said and "--salvage" in said
    assert not Path("ok.tfrecord").exists()
    assert cli("read-records", "cut", "--salvage", "-o", "ok.tfrecord").codes == ["truncated"]
    assert read_records("ok.tfrecord") == (PAYLOADS[:19], False)
    assert cli("read-records", "cut", "--limit", 19).codes == []


def test_salvage_keeps_numbers_and_takes_no_record_from_inside_another():
    data = bytearray(framed([b"first", b"." + framed([b"inner"]), b"last"]))
    data[21 + 12] ^= 1
    report = cli("read-records", write("f", data), "--salvage")
    assert payloads_of(report) == [b"first", b"last"] and [r["key"] for r in report["head"]] == ["f:0", "f:2"]


@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress])
def test_a_broken_stream_keeps_what_came_before(compress):
    data = compress(framed(PAYLOADS))
    write("trailer", data[:-1] + bytes([data[-1] ^ 1]))
    assert "record 20," in cli("read-records", "trailer", status=3).said("corrupt")
    assert payloads_of(cli("read-records", "trailer", "--salvage", "--head", 99)) == PAYLOADS
    write("cut", data[:-60])
    readable = len(zlib.decompressobj(47).decompress(data[:-60]))
    whole = sum(end <= readable for end in accumulate(len(payload) + 16 for payload in PAYLOADS))
    assert f"record {whole}," in cli("read-records", "cut", status=3).said("truncated")
    report = cli("read-records", "cut", "--salvage", "--head", 99)
    assert payloads_of(report) == PAYLOADS[:whole] and report.codes == ["truncated"]


def test_streams_end_to_end():
    data = framed(PAYLOADS)
    assert cli("read-records", write("f", gzip.compress(data) * 2))["records"] == 40
    report = cli("read-records", write("f", zlib.compress(data) * 2))
    assert report["records"] == 20 and report.codes == ["trailing-data"]


@pytest.mark.parametrize("length", [2**31 - 1, 2**40, 2**64 - 1])
def test_a_forged_length_allocates_nothing(length):
    write("f", framed([b"a"]) + forged_header(length) + bytes(50) + framed([b"b"]))
    assert "record 1, at byte 17," in cli("read-records", "f", status=3)["findings"][0]["message"]
    tracemalloc.start()
    report = cli("read-records", "f", "--salvage")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert payloads_of(report) == [b"a", b"b"] and peak < 20 * 2**20


@pytest.mark.parametrize("length", [0x9C78, 0x088B1F])
def test_a_length_that_looks_like_compression(length):
    assert cli("read-records", write_records("f", [bytes(length)]))["bytes"] == length


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_a_pipe(compress):
    payloads = [random.Random(n).randbytes(30_000) for n in range(50)]
    os.mkfifo("pipe")
    threading.Thread(target=write, args=("pipe", compress(framed(payloads))), daemon=True).start()
    cli("read-records", "pipe", "--shard", "1/2", "-o", "out", "--format", "raw")
    assert Path("out").read_bytes() == b"".join(payloads[25:])


def test_files_of_other_kinds():
    write_records("f", PAYLOADS)
    report = cli("read-records", write("empty", b""), "f")
    assert report["records"] == 20 and report.codes == ["empty-file"]
    assert cli("read-records", write("none.tfrecord", b""), "--stats", "-o", "out.npz")["records"] == 0
    assert "other" in cli("read-records", "f", write("other", b"abc"), status=3).said("wrong-format")
    assert cli("read-records", "other", "--record-bytes", 1, "--salvage").codes == []


def test_the_library_is_not_loaded():
    write_records("f", PAYLOADS, "GZIP")
    script = "from tfctl.cli import main; main(['read-records', 'f', '--stats']); print(open('/proc/self/maps').read())"
    output = subprocess.run([sys.executable, "-c", script], env=ENV, capture_output=True, text=True, check=True).stdout
    assert "20 records" in output and "libtensorflow" not in output


def test_an_emitted_graph_reads_the_records():
    cli("read-records", write_records("f", PAYLOADS, "GZIP"), "--emit-graph", "g.pb")
    with tf.Graph().as_default(), v1.Session() as session:
        tf.import_graph_def(v1.GraphDef.FromString(Path("g.pb").read_bytes()), name="")
        session.run("files/start")
        assert session.run("records:0").tolist() == PAYLOADS
