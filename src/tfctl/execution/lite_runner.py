"""Running a TFLite model on LiteRT. What goes in and comes out are real values, however the file stores them."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from tfctl.files.npy import Array
from tfctl.findings import Exit, Finding, TfctlError, error, usage, warning
from tfctl.graphs.formats.tflite import Entry, LiteModel, Port
from tfctl.notation import listing
from tfctl.runtime import activity
from tfctl.runtime.graph import Ref

if TYPE_CHECKING:
    from tfctl.graphs.formats.model import Model

#: The shares of an input's values beyond its quantised range at which they are mentioned, and at which they are wrong.
_FEW, _TOO_MANY = 0.01, 1 / 3


def _stored(port: Port, value: Array) -> Array:
    if (grid := port.quantization) is None:
        return value
    if np.isnan(value).any():
        raise usage(f"{port.key} is quantised, and cannot take NaN", "", port.key, "dtype-mismatch")
    limits = np.iinfo(grid.dtype)
    return np.asarray(np.clip(np.round(value / grid.scale) + grid.zero_point, limits.min, limits.max), grid.dtype)


def _real(port: Port, value: Array) -> Array:
    if grid := port.quantization:
        return np.asarray((value.astype(np.float32) - grid.zero_point) * grid.scale, np.float32)
    return value.astype(object) if port.dtype == "string" else value


class LiteRunner:
    """A `Runnable` for one signature. `inputs` and `outputs` map the caller's names to its ports."""

    def __init__(
        self, model: LiteModel, entry: Entry, inputs: Mapping[Ref, Port], outputs: Sequence[tuple[Ref, Port]]
    ) -> None:
        if model.obstacle:
            raise TfctlError(Exit.NO, model.obstacle)
        self._path, self._entry, self._fed, self._fetched = model.path, entry, inputs, [port for _, port in outputs]
        self.inputs, self.outputs = list(inputs), [ref for ref, _ in outputs]
        self._interpreter = Interpreter(model_path=model.path, num_threads=os.cpu_count())
        #: For each quantised input: how many values it got, and how many of them it had to clip.
        self._counts = {port: [0, 0] for port in inputs.values() if port.grid}

    def _invoke(self, values: Mapping[Port, Array]) -> list[Array]:
        interpreter = self._interpreter
        interpreter.allocate_tensors()
        interpreter.reset_all_variables()  # or a recurrent layer would go on from the run before
        if self._entry.name:
            results = interpreter.get_signature_runner(self._entry.name)(
                **{port.key: each for port, each in values.items()}
            )
            return [results[port.key] for port in self._fetched]
        for port, value in values.items():
            interpreter.resize_tensor_input(port.tensor, value.shape)
        interpreter.allocate_tensors()
        for port, value in values.items():
            interpreter.set_tensor(port.tensor, value)
        interpreter.invoke()
        return [interpreter.get_tensor(port.tensor) for port in self._fetched]

    def run(self, values: Mapping[Ref, Array]) -> list[Array]:
        activity.announce(f"running {self._path}")
        given = {port: values[ref] for ref, port in self._fed.items()}
        for port, counts in self._counts.items():
            assert port.grid
            (low, high), step = port.grid.range, port.grid.scale
            counts[0] += given[port].size
            counts[1] += int(np.count_nonzero((given[port] < low - step) | (given[port] > high + step)))
        try:
            results = self._invoke({port: _stored(port, value) for port, value in given.items()})
        except (ValueError, RuntimeError) as problem:
            message = f"LiteRT failed on {self._path}: {' '.join(str(problem).split())[:400]}"
            raise TfctlError(
                Exit.FAILED, error("run-failed", message, "Does it take one row at a time?", self._path)
            ) from None
        return [_real(port, value) for port, value in zip(self._fetched, results, strict=True)]

    def clipping(self) -> Iterator[Finding]:
        """Of all the runs so far. Where it is an error, the answers are to other inputs than the user's."""
        for port, (values, clipped) in self._counts.items():
            if port.grid and clipped > _FEW * values:
                low, high = port.grid.range
                share, deviation = clipped / values, 255 / (high - low)
                message = f"{port.key} is quantised for {low:.4g} to {high:.4g}, and {share:.0%} of it lies outside"
                spread = f"--normalize {0 - low * deviation:.5g},{deviation:.5g}"
                hint = [
                    "Feed real values, which tfctl quantises.",
                    f"To map pixels of 0 to 255 onto that range: {spread}",
                ]
                yield (error if clipped > _TOO_MANY * values else warning)("dtype-mismatch", message, hint, port.key)

    def refuse_clipping(self) -> list[Finding]:
        """Returns the warnings."""
        findings = list(self.clipping())
        if errors := [each for each in findings if each.severity == "error"]:
            raise TfctlError(Exit.USAGE, *errors)
        return findings


def ports_of(model: Model) -> dict[Ref, tuple[Entry, Port]]:
    """What each end of a TFLite model's outline stands for. Empty for any other model."""
    found: dict[Ref, tuple[Entry, Port]] = {}
    for entry in model.lite.entries if model.lite else ():
        signature = model.signature(entry.name or None)
        assert signature
        for specs, ports in ((signature.inputs, entry.inputs), (signature.outputs, entry.outputs)):
            found |= {Ref.parse(specs[port.key].name): (entry, port) for port in ports}
    return found


def outline_runner(model: Model, feeds: Sequence[Ref], fetches: Sequence[Ref]) -> LiteRunner:
    assert model.lite
    ports = ports_of(model)
    entry = ports.get(fetches[0], (model.lite.entries[0],))[0]
    ends = [(ref, side) for refs, side in ((feeds, entry.inputs), (fetches, entry.outputs)) for ref in refs]
    if others := [ref for ref, side in ends if ref not in ports or ports[ref][1] not in side]:
        message = f"{model.label} takes only the inputs and outputs of one signature, and not {listing(others)}"
        raise usage(message, "tfctl inspect lists them.", str(others[0]), "unknown-name")
    return LiteRunner(
        model.lite, entry, {ref: ports[ref][1] for ref in feeds}, [(ref, ports[ref][1]) for ref in fetches]
    )
