"""`tfctl run` for a TFLite model. TensorFlow's library is loaded only if a picture has to be decoded."""

from __future__ import annotations

import time
from collections.abc import Sequence

from tfctl.execution.lite_runner import LiteRunner
from tfctl.files.npy import check_destination, save_arrays
from tfctl.files.suffixes import ARRAYS
from tfctl.findings import usage
from tfctl.graphs.formats.tflite import Port, open_lite_model
from tfctl.notation import Value, did_you_mean, flag, listing, show_shape
from tfctl.process.context import Context
from tfctl.running.classes import best_classes, read_class_names, require_scores
from tfctl.running.feeding import fed_values
from tfctl.running.options import RunOptions
from tfctl.running.report import Latency, RunReport, output_of
from tfctl.runtime.graph import Ref


def _port(ports: Sequence[Port], name: str, role: str, path: str) -> Port:
    """By its key, or else by its tensor's name."""
    known = {port.name: port for port in ports} | {port.key: port for port in ports}
    if name not in known:
        hint = did_you_mean(name, known) or f"Its {role}s are {listing(port.key for port in ports)}."
        raise usage(f"{path} has no {role} '{name}'", hint, name, "unknown-name")
    return known[name]


def _feeds(request: RunOptions, ports: Sequence[Port]) -> dict[Port, Value]:
    fed: dict[Port, Value] = {}
    for name, value in request.feeds:
        if (port := _port(ports, name, "input", request.graph)) in fed:
            raise usage(f"{port.key} is fed twice", "", "--feed")
        fed[port] = value
    if missing := [port for port in ports if port not in fed]:
        described = listing(f"{port.key} ({port.real.dtype} {show_shape(port.shape)})" for port in missing)
        hint = "To try it: " + " ".join(flag("--feed", f"{port.key}=random") for port in missing)
        raise usage(f"{request.graph} needs a value for {described}", hint, missing[0].key, "missing-feed")
    return fed


def run_lite(request: RunOptions, context: Context) -> RunReport:
    names = None if request.class_names is None else read_class_names(request.class_names)
    model, output = open_lite_model(request.graph), context.files.file(request.output, ARRAYS)
    entry = model.entry(request.signature)
    fetched = [_port(entry.outputs, name, "output", model.path) for name in request.fetches] or entry.outputs
    keys, fed = [port.key for port in fetched], _feeds(request, entry.inputs)
    if output:
        check_destination(output, list(dict.fromkeys(keys)))
    inputs = {Ref(port.key, 0): port for port in fed}
    runner = LiteRunner(model, entry, inputs, [(Ref(port.key, 0), port) for port in fetched])
    feeds = {ref: (port.real, fed[port]) for ref, port in inputs.items()}
    values = fed_values(
        feeds, request, context, lambda _: "The converter fixed that size. tfctl eval feeds it in turn."
    )
    arrays, seconds = runner.run(values), []
    # Values that tfctl made up are only for a try, whatever their range.
    findings = [] if all(value.fill for value in fed.values()) else runner.refuse_clipping()
    for _ in range(request.repeat):
        started = time.perf_counter()
        runner.run(values)
        seconds.append(time.perf_counter() - started)
    types = [port.real.dtype for port in fetched]
    tops = best_classes(keys, arrays, types, request.top, names)
    require_scores(tops, request.top, names)
    if output:
        by_key = dict(zip(keys, arrays, strict=True))
        save_arrays(output, list(by_key), by_key.values())
    return RunReport(
        device="/job:localhost/replica:0/task:0/device:CPU:0",
        outputs=[
            output_of(port.name, port.key, port.real.dtype, array, top)
            for port, array, top in zip(fetched, arrays, tops, strict=True)
        ],
        latency=Latency.of(seconds) if seconds else None,
        findings=findings,
    )
