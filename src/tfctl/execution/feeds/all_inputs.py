"""Made-up values for all the inputs of a model at once, with sizes that agree."""

from __future__ import annotations

import math
import shlex
from collections.abc import Mapping, Sequence

import numpy as np

from tfctl.execution.feeds.generator import MOST_UNASKED_ELEMENTS, USUAL_ROWS, Fill, Style, declared_shape, generate
from tfctl.files.npy import Array
from tfctl.findings import usage
from tfctl.graphs.analysis.composites import Composite
from tfctl.notation import MAX_RANK, Shape, show_shape
from tfctl.runtime import dtypes
from tfctl.runtime.graph import TensorSpec

#: A string counts as so many elements towards the limit.
_STRING_ELEMENTS = 50
#: The sizes of a ragged or sparse input where the model leaves them open.
_COLUMNS, _MOST_SPARSE_VALUES = 4, 1000


def _size(shape: Shape, axis: int) -> int | None:
    return shape[axis] if shape is not None and axis < len(shape) else None


def _first_known(*sizes: int | None, default: int) -> int:
    return next((size for size in sizes if size is not None), default)


def _row_splits(generator: np.random.Generator, rows: int, total: int, is_uniform: bool) -> Array:
    """No row is empty, if there are enough values."""
    if rows == 0:
        return np.zeros(1, np.int64)
    least = total // rows if is_uniform else min(total // rows, 1)
    lengths = least + generator.multinomial(total - least * rows, np.full(rows, 1 / rows))
    return np.concatenate([[0], np.cumsum(lengths)])


def _indices(generator: np.random.Generator, number: int, dense: Sequence[int]) -> Array:
    """One position from each of `number` equal stretches, so they are in order and spread over the rows."""
    indices = np.zeros((number, len(dense)), np.int64)
    if number == 0 or 0 in dense:
        return indices
    step, rest = divmod(min(math.prod(dense), 2**62), number)
    bounds = np.arange(number + 1) * step + np.arange(number + 1) * rest // number
    flat = generator.integers(bounds[:-1], np.maximum(bounds[1:], bounds[:-1] + 1))
    for axis in reversed(range(len(dense))):
        flat, indices[:, axis] = np.divmod(flat, dense[axis])
    return indices


class Inputs:
    """Values for all the inputs of a model that `given` lacks. The parts of a ragged or sparse one agree."""

    def __init__(
        self,
        specs: Mapping[str, TensorSpec],
        composites: Sequence[Composite],
        given: Mapping[str, Array],
        rows: int = USUAL_ROWS,
        open_size: int = 1,
    ) -> None:
        """`rows` is for an open batch that nothing else settles, and `open_size` for the other open sizes."""
        self._open_size = open_size
        self._specs, self._composites, self._given = specs, composites, given
        self._known = {
            name: given[name].shape if name in given else declared_shape(spec) for name, spec in specs.items()
        }
        # Inputs usually share a batch, so the dense ones get as many rows as the others.
        parts = {name for composite in composites for name in composite.parts}
        batches = [value for name, value in given.items() if name not in parts and value.ndim]
        self._rows = _first_known(*map(self._fixed_rows, composites), *map(len, batches), default=rows)
        self.shapes = {name: self._dense_input(shape) for name, shape in self._known.items()}
        for composite in composites:
            sizes = self._sparse_parts(composite) if composite.is_sparse else self._ragged_parts(composite)
            self.shapes.update(zip(composite.parts, sizes, strict=True))

    def _fixed_rows(self, composite: Composite) -> int | None:
        if composite.is_sparse:
            dense = self._given.get(composite.parts[2])
            return _size(composite.shape if dense is None else tuple(np.maximum(dense, 0).ravel().tolist()), 0)
        splits = _size(self._known[composite.parts[1]], 0)
        return splits - 1 if splits else _size(composite.shape, 0)

    def _dense_input(self, shape: Shape) -> list[int]:
        return [
            _first_known(size, default=self._open_size if axis else self._rows) for axis, size in enumerate(shape or ())
        ]

    def _ragged_parts(self, composite: Composite) -> list[list[int]]:
        values, *splits = composite.parts
        counts = [_first_known(self._fixed_rows(composite), default=self._rows)]
        for axis, (name, inner) in enumerate(zip(splits, [*splits[1:], values], strict=True), 1):
            length, width = _size(self._known[inner], 0), _size(composite.shape, axis)
            fixed = length - 1 if length and inner != values else length
            end = int(self._given[name].max(initial=0)) if name in self._given else None
            uniform = None if width is None else counts[-1] * width
            counts.append(_first_known(fixed, end, uniform, default=counts[-1] + _COLUMNS if counts[-1] else 0))
        element = (self._known[values] or (composite.shape or ())[len(splits) :])[1:]
        inner_sizes = [_first_known(size, default=1) for size in element]
        return [[counts[-1], *inner_sizes], *([rows + 1] for rows in counts[:-1])]

    def _fixed_values(self, sparse: Composite) -> int | None:
        sizes = (_size(self._known[name], 0) for name in sparse.parts[:2])
        return next((size for size in sizes if size is not None), None)

    def _dense_shape(self, sparse: Composite) -> list[int]:
        indices, _, dense = sparse.parts
        if dense in self._given:
            return [max(int(size), 0) for size in self._given[dense].ravel()]
        rank = _first_known(_size(self._known[dense], 0), _size(self._known[indices], 1), default=2)
        shape = sparse.shape or (None,) * min(rank, MAX_RANK)
        least = [self._rows, *[max(_COLUMNS, self._fixed_values(sparse) or 0)] * len(shape)]
        if indices in self._given and self._given[indices].shape[1:] == (len(shape),):
            ends = self._given[indices].max(axis=0, initial=0) + 1
            least = [max(size, int(end)) for size, end in zip(least, ends, strict=False)]
        return [_first_known(size, default=least[axis]) for axis, size in enumerate(shape)]

    def _sparse_parts(self, sparse: Composite) -> list[list[int]]:
        dense = self._dense_shape(sparse)
        usual = min(2 * max(_size(tuple(dense), 0) or 0, USUAL_ROWS) + 1, math.prod(dense), _MOST_SPARSE_VALUES)
        number = _first_known(self._fixed_values(sparse), default=usual)
        return [[number, len(dense)], [number], [len(dense)]]

    def check_total(self) -> None:
        sizes = {
            name: math.prod(shape) * (_STRING_ELEMENTS if self._specs[name].dtype == "string" else 1)
            for name, shape in self.shapes.items()
            if name not in self._given
        }
        if sum(sizes.values()) > MOST_UNASKED_ELEMENTS:
            name = max(sizes, key=sizes.__getitem__)
            message = (
                f"the inputs to be generated pass the limit of {MOST_UNASKED_ELEMENTS:,} elements;"
                f" the largest is {name}, of shape {show_shape(tuple(self.shapes[name]))}"
            )
            raise usage(message, f"Ask for it with --feed {shlex.quote(name + '=random')}.", name, "too-large")

    def _positions(self, composite: Composite, seed: Sequence[int]) -> dict[str, Array]:
        """Inputs of one shape get the same, as ids and their weights must have."""
        generator = np.random.default_rng(seed)
        if composite.is_sparse:
            indices, values, name = composite.parts
            dense = self._dense_shape(composite)
            return {indices: _indices(generator, self.shapes[values][0], dense), name: np.array(dense, np.int64)}
        values, *splits = composite.parts
        counts = [*(self.shapes[name][0] - 1 for name in splits), self.shapes[values][0]]
        return {
            name: _row_splits(generator, counts[axis], counts[axis + 1], _size(composite.shape, axis + 1) is not None)
            for axis, name in enumerate(splits)
        }

    def values(self, fill: Fill, seed: Sequence[int], styles: Mapping[str, Style]) -> dict[str, Array]:
        made = dict(self._given)
        for composite in self._composites:
            if any(name not in made for name in composite.parts):
                for name, value in self._positions(composite, seed).items():
                    made.setdefault(name, value.astype(dtypes.to_numpy(self._specs[name].dtype)))
        for name, spec in self._specs.items():
            if name not in made:
                made[name] = generate(fill, spec, seed, self.shapes[name], styles[name])
        return made
