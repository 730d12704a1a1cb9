"""tf.data's ops, for a saved graph that reads its own records."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

from tfctl.notation import Shape
from tfctl.runtime.builder import Attr, Builder, Shapes, Types


@dataclass(frozen=True)
class Dataset:
    builder: Builder
    node: str
    #: Of the tensors of one element.
    dtypes: tuple[str, ...]
    shapes: tuple[Shape, ...]

    @property
    def structure(self) -> dict[str, Attr]:
        return {"output_types": Types(self.dtypes), "output_shapes": Shapes(self.shapes)}

    def _made_by(self, op: str, *inputs: str | int, **attrs: Attr) -> Dataset:
        tensors = [each if isinstance(each, str) else self.builder.constant(each, "int64") for each in inputs]
        return replace(self, node=self.builder.op(op, *tensors, **self.structure, **attrs))

    @classmethod
    def range(cls, builder: Builder, numbers: range) -> Dataset:
        return cls(builder, "", ("int64",), ((),))._made_by("RangeDataset", numbers.start, numbers.stop, numbers.step)

    @classmethod
    def slices(cls, builder: Builder, tensor: str, dtype: str, shape: Shape) -> Dataset:
        node = builder.op("TensorSliceDataset", tensor, Toutput_types=Types([dtype]), output_shapes=Shapes([shape]))
        return cls(builder, node, (dtype,), (shape,))

    @staticmethod
    def joined(parts: Sequence[Dataset]) -> Dataset:
        return reduce(lambda first, second: first._made_by("ConcatenateDataset", first.node, second.node), parts)

    def zip(self, other: Dataset) -> Dataset:
        both = replace(self, dtypes=self.dtypes + other.dtypes, shapes=self.shapes + other.shapes)
        return both._made_by("ZipDataset", self.node, other.node, N=2)

    def between(self, start: int, stop: int) -> Dataset:
        first = self._made_by("TakeDataset", self.node, stop)
        return first._made_by("SkipDataset", first.node, start) if start else first

    def passes(self, epochs: int, shuffle: int, seed: int) -> Dataset:
        """Each pass is shuffled anew, and ends before the next begins."""
        # A pair of seeds that are both 0 would mean none.
        once = self._made_by("ShuffleDataset", self.node, shuffle, seed % 2**63, 1) if shuffle else self
        return once._made_by("RepeatDataset", once.node, epochs) if epochs > 1 else once

    def windows(self, size: int, shift: int) -> Dataset:
        return replace(self, shapes=(None,))._made_by("SlidingWindowDataset", self.node, size, shift, 1)

    def batches(self, size: int) -> Dataset:
        shapes = tuple(None if shape is None else (None, *shape) for shape in self.shapes)
        drops_rest = self.builder.constant(False, "bool")
        return replace(self, shapes=shapes)._made_by("BatchDatasetV2", self.node, size, drops_rest)

    def iterate(self, after: Sequence[str] = ()) -> tuple[str, list[str]]:
        """The node that starts it, and the tensors of the next element."""
        iterator = self.builder.op("IteratorV2", shared_name="", container="", **self.structure)
        element = self.builder.op("IteratorGetNext", iterator, *("^" + node for node in after), **self.structure)
        return self.builder.op("MakeIterator", self.node, iterator), [f"{element}:{n}" for n in range(len(self.dtypes))]


def read_files(builder: Builder, op: str, paths: Sequence[bytes], *settings: bytes | int) -> Dataset:
    """A dataset with a string for each record."""
    values = [builder.constant(each, "string" if isinstance(each, bytes) else "int64") for each in settings]
    return Dataset(
        builder, builder.op(op, builder.constant(paths, "string", name="names"), *values), ("string",), ((),)
    )
