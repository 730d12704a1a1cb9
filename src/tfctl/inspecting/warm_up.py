"""Whether TensorFlow Serving could read a SavedModel's warm-up requests."""

from __future__ import annotations

import os
from collections.abc import Iterator

from tfctl.files import tfrecord, wire
from tfctl.files.inputs import read_all
from tfctl.findings import Finding, TfctlError, warning
from tfctl.graphs.formats.model import Model
from tfctl.notation import GIB

#: TensorFlow Serving's limit, and the fields of a PredictionLog that hold a request.
_MOST_REQUESTS, _LOGS = 1000, range(2, 8)


def _only_field(data: bytes, numbers: range) -> bytes | None:
    """The first field with one of these numbers, if the bytes are a whole message."""
    fields = list(wire.fields(data))
    is_whole = bool(fields) and fields[-1][2] == len(data)
    return next((data[start:end] for number, start, end in fields if is_whole and number in numbers), None)


def _fault_in_requests(data: bytes) -> str | None:
    at = 0
    for number in range(_MOST_REQUESTS + 1):
        if at == len(data):
            return None
        length = tfrecord.payload_length(data[at : at + tfrecord.HEADER_BYTES])
        payload = data[(start := at + tfrecord.HEADER_BYTES) : start + (length or 0)]
        if length is None or not data.startswith(frame := tfrecord.frame(payload), at):
            return f"record {number} is damaged" if number or length else "it is no uncompressed TFRecord file"
        request = _only_field(_only_field(payload, _LOGS) or b"", range(1, 2))
        if request is None or _only_field(request, range(1, 3)) is None:
            return f"record {number} is no PredictionLog with a request in it"
        at += len(frame)
    return f"it has over {_MOST_REQUESTS:,} records"


def unreadable_warm_up(model: Model) -> Iterator[Finding]:
    path = os.path.join(os.path.dirname(model.location), "assets.extra", "tf_serving_warmup_requests")
    if model.format != "saved_model" or not os.path.lexists(path):
        return
    try:
        fault = _fault_in_requests(read_all(path, 2 * GIB, "requests")) if os.path.isfile(path) else "it is no file"
    except TfctlError as failure:
        fault = failure.findings[0].message
    if fault:
        hint = "Write PredictionLog messages to it with tf.io.TFRecordWriter, or remove it."
        yield warning("corrupt", f"TensorFlow Serving cannot warm up from {path}: {fault}", hint, path)
