import contextlib
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfctl.checkpoints.slices import parse_slice
from tfctl.commands import values
from tfctl.execution.feeds.values import to_array
from tfctl.findings import TfctlError, printable
from tfctl.notation import Value, parse_shape, parse_size, show_shape
from tfctl.runtime.device_names import parse_device
from tfctl.runtime.graph import TensorSpec


@pytest.mark.parametrize(
    ("text", "size"),
    [("4096", 4096), ("64KiB", 65536), ("1.5GB", 1_500_000_000), ("2 mib", 2**21), (str(2**63 - 1), 2**63 - 1)],
)
def test_sizes(text, size):
    assert parse_size(text, "--flag") == size


@pytest.mark.parametrize("text", ["", "-1", "1.5", "1e3", "1,024", "4 parsecs", str(2**63)])
def test_not_sizes(text):
    with pytest.raises(TfctlError, match="--flag"):
        parse_size(text, "--flag")


@given(st.lists(st.none() | st.integers(0, 999), max_size=5).map(tuple))
def test_shapes_round_trip(shape):
    assert parse_shape(show_shape(shape), "--flag") == shape


@given(st.text())
def test_any_text_becomes_printable(text):
    assert printable(text).isprintable()


PARSERS = [
    *(partial(parse, flag="f") for name, parse in values.PARSERS.items() if "econds" not in name),
    lambda text: parse_slice(text, (4, 3)),
    *(
        lambda text, dtype=dtype: to_array(Value.parse(text, "x"), TensorSpec("x", dtype, None))
        for dtype in ("uint64", "float16", "string", "bool", "complex64")
    ),
    parse_device,
]
PIECES = [
    *"0129:,x?-=^/[]. \"'{}e²",
    "...",
    "9" * 25,
    "uint8",
    "string",
    "cpu",
    "zeros",
    "KiB",
    "nan",
    "null",
    "j",
    "\udcff",
]


@given(st.lists(st.sampled_from(PIECES), max_size=7).map("".join))
def test_fuzzed_flag_values_parse_or_are_refused(text):
    for parser in PARSERS:
        with contextlib.suppress(TfctlError):
            assert parser(text) is not None
