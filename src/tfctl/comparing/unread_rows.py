"""Tables that differ between two models in rows that no made-up input has reached."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tfctl.comparing.trial import Trial
from tfctl.execution.state.variables import read_variables
from tfctl.files.npy import Array, storable
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.attributes import attribute
from tfctl.runtime import constants, dtypes
from tfctl.runtime.graph import Ref

_PICKS_ROWS = {*traits.GATHERS, *traits.SEGMENT_GATHERS, "Slice", "StridedSlice", "OneHot"}
_FEWEST_ROWS = 8


def _picks_rows(trial: Trial) -> bool:
    return any(
        scope.ops[name] in _PICKS_ROWS and dtypes.is_float(dtypes.name(scope.type_of(Ref(name, 0))))
        for scope, names in trial.sources(0, trial.pairing.outputs).items()
        for name in names
    )


def _weights(trial: Trial, side: int) -> dict[str, Array]:
    """The constants and variables of floats that the outputs are computed from, as a row for each first index."""
    model, weights, types = trial.pairing.models[side], dict[str, Array](), dict[str, str]()
    for scope, names in trial.sources(side, trial.pairing.outputs).items():
        for name in sorted(names):
            dtype = dtypes.name(attribute(scope.nodes[name], "dtype").type)
            if dtypes.is_float(dtype) and scope.ops[name] == "Const":
                weights[scope.label(name)] = constants.read_tensor(attribute(scope.nodes[name], "value").tensor)
            elif dtypes.is_float(dtype) and scope.ops[name] in traits.VARIABLES and not scope.function:
                types[name] = dtype
    if types:
        values = read_variables(types, model=model, checkpoint=None, init=(), clear=trial.permit)
        weights.update(zip(types, values, strict=True))
    return {name: each.reshape(len(each), -1) for name, each in weights.items() if each.ndim and each.size}


def _other_rows(trial: Trial, a: Array, b: Array) -> Array:
    """Empty unless they are one table, with rows in common. Folding a scale into a weight changes every row."""
    a, b = storable(a), storable(b)
    is_same = (a == b).all(axis=1)
    if not (is_same & a.any(axis=1)).any():
        return np.empty(0, int)
    atol, rtol = trial.request.tolerances(a, b)
    return np.flatnonzero(~np.isclose(a, b, rtol, atol, equal_nan=True).all(axis=1))


def differing_tables(trial: Trial) -> Iterator[tuple[str, Array]]:
    """Each one's name in A, and the rows in which B's differs. Call it only once the outputs have agreed."""
    if not (trial.is_seeded and _picks_rows(trial)):
        return
    first, second = _weights(trial, 0), _weights(trial, 1)
    for name, table in first.items():
        alike = [other for other in second.values() if other.shape == table.shape]
        if len(table) >= _FEWEST_ROWS and not any(np.array_equal(table, other) for other in alike):
            found = (_other_rows(trial, table, other) for other in alike)
            if (rows := next((each for each in found if each.size), None)) is not None:
                yield name, rows
