import gzip
import hashlib
import os
import pickle
import random
import zlib
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from driving import cli, spawn, spawn_json, write
from hypothesis import given
from hypothesis import strategies as st
from oracle import evaluate, load, node, v1

from tfctl.findings import TfctlError
from tfctl.records.options import LayoutOptions, RecordOptions
from tfctl.records.sources import reader_op as reader
from tfctl.records.sources import record_data as source
from tfctl.records.sources.table import open_source

ENCODERS = {"none": bytes, "GZIP": gzip.compress, "zlib": zlib.compress}
NOISE = random.Random(0).randbytes(300_000)
layouts = st.tuples(st.integers(1, 9), st.integers(0, 6), st.integers(0, 6), st.integers(0, 12))


def sliced(data, record, header, footer, hop):
    return [data[at : at + record] for at in range(header, len(data) - footer - record + 1, hop or record)]


def layout_flags(layout):
    return [
        word
        for name, size in zip(("record", "header", "footer", "hop"), layout, strict=True)
        for word in (f"--{name}_bytes", size)
    ]


@pytest.mark.usefixtures("overwriting")
@given(
    st.lists(st.binary(min_size=12, max_size=150), min_size=1, max_size=3),
    layouts,
    st.sampled_from(list(ENCODERS)),
    st.integers(0, 30),
    st.integers(0, 200),
    st.sampled_from([8, 40, 2**20]),
)
def test_equals_plain_slicing(contents, layout, encoding, skip, limit, block_bytes):
    files = [write(f"f{n}", ENCODERS[encoding](data)) for n, data in enumerate(contents)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reader, "BLOCK_BYTES", block_bytes)  # so that small files take many blocks
        report = cli(
            "read-records",
            *files,
            *layout_flags(layout),
            "--encoding",
            encoding,
            "--skip",
            skip,
            "--limit",
            limit,
            "--checksum",
            "--salvage",
            "-o",
            "out",
        )
    expected = [
        (f"{name}:{n}", record)
        for name, data in zip(files, contents, strict=True)
        for n, record in enumerate(sliced(data, *layout))
    ][skip:][:limit]
    joined = b"".join(record for _, record in expected)
    assert Path("out").read_bytes() == joined and report["sha256"] == hashlib.sha256(joined).hexdigest()
    assert [(r["key"], bytes.fromhex(r["hex"])) for r in report["head"]] == expected[:5]
    assert (report["records"], report["bytes"]) == (len(expected), len(joined))


def bytes_read_by_this_process():
    return int(Path("/proc/self/io").read_text().split()[1])


def test_records_that_are_only_counted_are_really_read():
    write("f", bytes(50_000_000))
    before = bytes_read_by_this_process()
    assert cli("read-records", "f", "--record-bytes", 1000)["records"] == 50_000
    assert bytes_read_by_this_process() - before >= 50_000_000


@pytest.mark.usefixtures("overwriting")
@given(layouts, st.integers(65_000, 70_000))
def test_a_pipe_read_in_pieces_equals_slicing(layout, size):
    import threading

    Path("pipe").unlink(missing_ok=True)
    os.mkfifo("pipe")
    threading.Thread(target=write, args=("pipe", NOISE[:size]), daemon=True).start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(source, "_SEGMENT_BYTES", 100)
        report = cli("read-records", "pipe", *layout_flags(layout), "--skip", 3, "--salvage", "-o", "out")
    expected = sliced(NOISE[:size], *layout)[3:]
    assert Path("out").read_bytes() == b"".join(expected) and report["records"] == len(expected)


def test_equals_the_op_one_record_at_a_time():
    write("f.gz", gzip.compress(NOISE[:500]) + gzip.compress(NOISE[500:1000]))
    report = cli(
        "read-records", "f.gz", *layout_flags((7, 3, 5, 4)), "--head", 999, "--container", "c1", "--shared-name", "r"
    )
    with tf.Graph().as_default(), v1.Session() as session:
        queue = tf.queue.FIFOQueue(1, tf.string)
        session.run(queue.enqueue("f.gz")), session.run(queue.close())
        keys, values = session.run(v1.FixedLengthRecordReader(7, 3, 5, 4, encoding="GZIP").read_up_to(queue, 999))
    assert [(r["key"].encode(), bytes.fromhex(r["hex"])) for r in report["head"]] == list(
        zip(keys, values, strict=True)
    )
    assert report["layout"] == {
        "record_bytes": 7,
        "header_bytes": 3,
        "footer_bytes": 5,
        "hop_bytes": 4,
        "encoding": "GZIP",
    }


def test_shards_join_to_the_whole():
    files = [write("a", NOISE[:700]), write("b", zlib.compress(NOISE[700:910]))]
    for shard in range(4):
        cli("read-records", *files, "--record-bytes", 7, "--skip", 1, "--shard", f"{shard}/4", "-o", f"part{shard}")
    assert b"".join(Path(f"part{n}").read_bytes() for n in range(4)) == NOISE[7:910]


def test_skip_does_not_read_what_it_skips():
    with open("sparse", "wb") as file:
        file.seek(2**40)
        file.write(b"last one")
    assert (
        spawn_json("read-records", "sparse", "--record-bytes", 8, "--skip", 2**37, timeout=30)["head"][0]["hex"]
        == b"last one".hex()
    )


def test_a_partial_record_suggests_sizes_that_fit():
    report = cli("read-records", write("f", NOISE[: 3074 * 20]), "--record-bytes", 3073)
    assert report["files"] == [{"path": "f", "records": 20, "trailing_bytes": 20}]
    assert "20 bytes" in report.said("partial-record") and "--record-bytes 3074" in report.said("partial-record")
    cli("read-records", "f", "--record-bytes", 3073, "-o", "out", status=3)
    assert not Path("out").exists()
    assert "cifar100" in cli("read-records", "f", status=2).said("usage")


@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress])
@pytest.mark.parametrize("size", [2000, 300_000])
def test_damaged_compression(compress, size):
    data = compress(NOISE[:size])
    flipped = data[:900] + bytes([data[900] ^ 1]) + data[901:]
    for damaged, code in ((data[:-1], "truncated"), (data[:1000], "truncated"), (flipped, "corrupt")):
        assert cli("read-records", write("f", damaged), "--record-bytes", 10, "--limit", 1, status=3).codes == [code]


def test_encodings_go_by_content():
    assert (
        cli("read-records", write("raw.gz", b"\x78\x01" + b"\xff" * 98), "--record-bytes", 10)["layout"]["encoding"]
        == ""
    )
    assert cli("read-records", "raw.gz", "--record-bytes", 10, "--encoding", "gzip", status=3).codes == ["wrong-format"]
    assert (
        "wrong-format"
        in cli("read-records", write("f", gzip.compress(NOISE[:100])), "--record-bytes", 1, "--encoding", "none").codes
    )
    assert (
        cli("read-records", write("padded", gzip.compress(NOISE[:100]) + bytes(512)), "--record-bytes", 10)["records"]
        == 10
    )
    assert cli("read-records", write("more", zlib.compress(NOISE[:100]) + b"tail"), "--record-bytes", 10).codes == [
        "trailing-data"
    ]


def test_other_formats_are_named():
    with tf.io.TFRecordWriter("examples") as writer:
        writer.write(NOISE[:9000])
    assert "TFRecord" in cli("read-records", "examples", "--record-bytes", 3073).said("wrong-format")
    for protocol in range(6):
        write("batch", pickle.dumps({"data": NOISE[:9000]}, protocol))
        assert "pickle" in cli("read-records", "batch", "--preset", "cifar10").said("wrong-format")


@pytest.mark.parametrize(
    ("flags", "status", "code"),
    [
        (("--record-bytes", 0), 2, "usage"),
        (("--record-bytes", "1GiB", "--footer-bytes", "1GiB"), 2, "usage"),
        (("--record-bytes", 4, "--header-bytes", 101), 3, "header-too-large"),
        (("--record-bytes", 4, "--encoding", "lzma"), 2, "usage"),
        (("--record-bytes", 4, "--container", "_x"), 2, "usage"),
        (("--record-bytes", 4, "--shard", "4/4"), 2, "usage"),
        (("--record-bytes", 4, "--field", "a:int64"), 2, "usage"),
        (("--record-bytes", 4, "-o", "f"), 2, "usage"),
        (("--preset", "wav"), 3, "wrong-format"),
    ],
)
def test_refusals(flags, status, code):
    assert cli("read-records", write("f", NOISE[:100]), *flags, status=status).codes == [code]


def test_a_footer_longer_than_the_file_gives_no_records():
    report = cli("read-records", write("f", NOISE[:10]), *layout_flags((2, 4, 7, 0)))
    assert (report["records"], report.codes) == (0, ["header-too-large"])


def test_odd_paths():
    os.mkdir("gs:")
    for name in ("gs://bucket", "a[1]*.bin", os.fsdecode(b"\xff.bin")):
        assert cli("read-records", write(name, NOISE[:8]), "--record-bytes", 4)["records"] == 2


def test_standard_input_and_output():
    for data in (NOISE, gzip.compress(NOISE)):
        done = spawn("read-records", "-", "--record-bytes", 100, "-o", "-", input=data)
        assert (done.returncode, done.stdout == NOISE, done.stderr) == (0, True, b"")
    with open("/dev/zero", "rb") as endless:
        assert (
            spawn_json("read-records", "-", "--record-bytes", 4, "--limit", 50_000, stdin=endless, input=None)[
                "records"
            ]
            == 50_000
        )


def test_a_file_that_shrinks_while_it_is_read():
    with open_source([write("f", bytes(20_000_000))], RecordOptions(layout=LayoutOptions(record_bytes=100))) as dataset:
        blocks = dataset.blocks()
        next(blocks)
        os.truncate("f", 1000)
        with pytest.raises(TfctlError) as failure:
            list(blocks)
    assert (failure.value.status, failure.value.findings[0].code) == (3, "truncated")


def test_emitted_graph_reads_the_same_records():
    report = cli(
        "read-records",
        write("f", gzip.compress(NOISE[:64])),
        *layout_flags((4, 2, 2, 0)),
        "--device",
        "cpu:1",
        "--shared-name",
        "r",
        "--emit-graph",
        "g.pb",
        "-o",
        "out.npy",
    )
    assert report["device"].endswith("CPU:1") and node(load("g.pb"), "reader").attr["shared_name"].s == b"r"
    cli("convert", "g.pb", "--clear-devices", "-o", "here.pb")
    np.testing.assert_array_equal(evaluate("here.pb", "records:0", init="files/start"), np.load("out.npy"))
    assert np.load("out.npy").tobytes() == NOISE[2:62]


def members(*parts):
    return b"".join(gzip.compress(part, 0) for part in parts)


@pytest.mark.usefixtures("overwriting")
@given(st.lists(st.binary(max_size=20), min_size=2, max_size=5), layouts)
def test_every_gzip_member_is_read(parts, layout):
    parts = [*parts, NOISE[:12], b""]
    cli("read-records", write("f", members(*parts)), *layout_flags(layout), "--salvage", "-o", "out")
    assert Path("out").read_bytes() == b"".join(sliced(b"".join(parts), *layout))


def test_a_gzip_trailer_across_the_readers_buffers():
    size = next(n for n in range(2**18 - 80, 2**18) if len(members(NOISE[:n])) == 2**18 + 4)
    assert cli("read-records", write("f", members(NOISE[:size], b"end")), "--record-bytes", 1)["records"] == size + 3


def test_no_graph_is_saved_that_would_stop_at_an_empty_member():
    write("f", members(b"", NOISE[:90]))
    assert cli("read-records", "f", "--record-bytes", 9)["records"] == 10
    assert cli("read-records", "f", "--record-bytes", 9, "--emit-graph", "g.pb", status=3).codes == ["wrong-format"]


def test_a_sliding_windows_tail_is_a_note():
    report = cli("read-records", write("f", NOISE[:103]), "--record-bytes", 10, "--hop-bytes", 4, "--strict")
    assert report["files"][0]["trailing_bytes"] == 1 and report.said("partial-record").startswith("info")
    for record_bytes, hop_bytes in ((10, 10), (10, 20), (200, 4)):
        cli("read-records", "f", "--record-bytes", record_bytes, "--hop-bytes", hop_bytes, "--strict", status=1)
