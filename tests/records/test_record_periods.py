"""Finding the layout from the content."""

import gzip
import wave

import numpy as np
import pytest
from driving import cli, text, write

from tfctl.records.periods import find_periods


def rng():
    return np.random.default_rng(0)


def joined(*columns):
    rows = [np.ascontiguousarray(column).view(np.uint8).reshape(len(column), -1) for column in columns]
    return np.hstack(rows).tobytes()


def vectors(records=60, size=128):
    return joined(np.full(records, size, "<i4"), rng().integers(0, 128, (records, size)).astype("<f4"))


def lines(records=100, end="\n"):
    return "".join(f"{n:06}{f'item {7 * n}':<20}{-1.37 * n:10.2f}{end}" for n in range(1, records + 1)).encode()


def labelled_noise(records, size):
    return joined(np.arange(records, dtype=np.uint8) % 10, rng().integers(0, 256, (records, size), np.uint8))


def labelled_pictures(records):
    pictures = rng().normal(0, 2, (records, 3, 32, 32)).cumsum(2).cumsum(3) + rng().uniform(40, 210, (records, 1, 1, 1))
    return joined(rng().integers(0, 10, records, np.uint8), pictures.clip(0, 255).astype(np.uint8))


def digits(records):
    pictures = rng().integers(0, 256, (records, 20, 20), np.uint8) * (rng().random((records, 20, 20)) < 0.4)
    return np.pad(pictures, ((0, 0), (4, 4), (4, 4))).tobytes()


def structs(records):
    rows = np.zeros(records, np.dtype([("kind", "u1"), ("id", "<i4"), ("x", "<f8"), ("n", "<i2")], align=True))
    rows["kind"], rows["id"], rows["x"] = np.arange(records) % 4, np.arange(records), rng().normal(size=records)
    rows["n"] = rng().integers(-900, 900, records)
    return rows.tobytes()


KINDS = {
    "vectors": (516, vectors),
    "gaussian vectors": (388, lambda: joined(np.arange(200, dtype="<i4"), rng().normal(size=(200, 96)).astype("<f4"))),
    "lines": (37, lines),
    "many CRLF lines": (38, lambda: lines(5000, "\r\n")),
    "a label and noise": (3073, lambda: labelled_noise(50, 3072)),
    "a label and a picture": (3073, lambda: labelled_pictures(100)),
    "digits": (784, lambda: digits(300)),
    "structs": (24, lambda: structs(3000)),
    "a header": (516, lambda: rng().bytes(100) + vectors(200)),
    "a header and text": (37, lambda: b"id name value\n" + lines(300)),
    "floats of several ranges": (16, lambda: (rng().random((500, 4)) * [50, 50, 3, 1]).astype("<f4").tobytes()),
    "floats of one range": (4, lambda: rng().random((500, 4)).astype("<f4").tobytes()),
    "a counter": (4, lambda: np.arange(50_000, dtype="<i4").tobytes()),
    "one record repeated": (53, lambda: rng().bytes(53) * 40),
}


@pytest.mark.parametrize("kind", KINDS)
def test_the_true_size_is_suggested_first(kind):
    size, make = KINDS[kind]
    report = cli("read-records", write("f", make()), status=2)
    assert report["suggested_record_bytes"][0] == size
    flags = report["findings"][0]["hint"].rpartition("Try: ")[2].split()
    assert flags[-2:] == ["--record-bytes", str(size)]
    assert cli("read-records", "f", *flags).codes == []


def test_the_suggestion_is_in_the_error():
    status, out, err = text("read-records", write("f", lines()))
    assert (status, out) == (2, "") and "Try: --record-bytes 37" in err
    assert "Try: --record-bytes 37" in text("stage", "--records", "f")[2]


def test_compressed_records_are_searched_too():
    assert cli("read-records", write("f.gz", gzip.compress(vectors())), status=2)["suggested_record_bytes"][0] == 516


@pytest.mark.parametrize("data", [rng().bytes(120_000), rng().bytes(600), bytes(50_000), b"a", b"abcdefg"], ids=len)
def test_nothing_is_claimed_without_a_period(data):
    assert cli("read-records", write("f", data), status=2)["suggested_record_bytes"] == []


def test_plain_floats_have_only_the_period_of_one_number():
    data = rng().random(30_000).astype("<f4").tobytes()
    assert find_periods(data, len(data)) == [4]


def test_a_layout_against_the_period_gets_a_note():
    write("f", vectors(128))
    report = cli("read-records", "f", "--field", "x:float32:128", "--strict")
    assert "--record-bytes 516" in report.said("period-mismatch")
    assert report["suggested_record_bytes"][0] == 516
    for fields in ("x:float32", "x:float32:129", "x:float32:258"):
        assert cli("read-records", "f", "--field", fields).codes == []


def test_fields_keep_the_header_of_a_recognised_file():
    np.save("f.npy", np.arange(12, dtype=">i2").reshape(4, 3))
    fields = ("--field", "a:int16", "--field", "b:int16:2")
    report = cli("read-records", "f.npy", *fields)
    assert (report["records"], report["head"][1]["values"], report.codes) == (4, {"a": 3, "b": [4, 5]}, [])
    assert cli("read-records", "f.npy", *fields, "--header-bytes", 0)["layout"]["header_bytes"] == 0
    like_idx = write("raw", b"\0\0\x08\x01" + bytes(range(1, 21)))
    assert cli("read-records", like_idx, "--field", "x:int32")["records"] == 6


def test_a_sound_shows_its_sample_rate():
    with wave.open("f.wav", "wb") as file:
        file.setparams((2, 2, 22050, 0, "NONE", ""))
        file.writeframes(bytes(40))
    report = cli("read-records", "f.wav", "--field", "left:int16", "--field", "right:int16")
    assert (report["sample_rate"], report["records"]) == (22050, 10)
    assert "22,050 Hz" in text("read-records", "f.wav")[1]


def test_sounds_of_different_rates_are_not_joined():
    for name, rate in (("a", 8000), ("b", 16000), ("c", 8000)):
        with wave.open(name, "wb") as file:
            file.setparams((1, 2, rate, 0, "NONE", ""))
            file.writeframes(bytes(40))
    said = cli("read-records", "a", "b", "c", "-o", "all.npy", status=3).said("wrong-format")
    assert "8,000 Hz in a and 1 other file, 16,000 Hz in b" in said
    assert cli("read-records", "a", "c").codes == []


def test_the_hex_view_has_a_text_column():
    assert "61 20 1b ff 5b  a ..[\n" in text("read-records", write("f", b"a \x1b\xff["), "--record-bytes", 5)[1]
