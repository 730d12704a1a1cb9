"""The steps on pictures. Each works on a whole batch, draws for each record on its own, and gives what `tf.image` does.

A batch is records x height x width x channels. A crop also takes the channels first, since moving them is slow, and is
best left until there is less to move. The height and width are None for a picture that has just been decoded.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from tfctl.notation import show_shape
from tfctl.records.sources.graph_decoding import add_check
from tfctl.records.steps.functions import count_rows
from tfctl.records.steps.step import Step
from tfctl.runtime.builder import Attr, Builder, Type
from tfctl.runtime.graph import TensorSpec

_INT, _FLOAT = Type("int32"), Type("float32")
_RESIZE_OPS = {"bilinear": "ResizeBilinear", "nearest": "ResizeNearestNeighbor", "bicubic": "ResizeBicubic"}


class _Pictures:
    """`draws` has two numbers from 0 to 2**31 for each record, if the step is random."""

    def __init__(self, builder: Builder, batch: TensorSpec, step: Step, draws: str, is_planar: bool) -> None:
        self._builder, self._batch, self._step, self._draws = builder, batch, step, draws
        self._type = Type(batch.dtype)
        assert batch.shape is not None
        #: Of the height. The width's follows it.
        self._axis = 2 if is_planar else 1
        self._sides, self._channels = batch.shape[self._axis - 1 : self._axis + 1], batch.shape[0 if is_planar else 2]

    def _ints(self, value: object) -> str:
        return self._builder.constant(value, "int32")

    def _int_op(self, op: str, *inputs: str, **attrs: Attr) -> str:
        return self._builder.op(op, *inputs, T=_INT, **attrs)

    def _float_op(self, op: str, *inputs: str, **attrs: Attr) -> str:
        return self._builder.op(op, *inputs, T=_FLOAT, **attrs)

    def _gather(self, tensor: str, dtype: Type, indices: str, axis: int, batch_dims: int = 0) -> str:
        return self._builder.op(
            "GatherV2",
            tensor,
            indices,
            self._ints(axis),
            Tparams=dtype,
            Tindices=_INT,
            Taxis=_INT,
            batch_dims=batch_dims,
        )

    def _size(self) -> str:
        return self._gather(
            self._builder.op("Shape", self._batch.name, T=self._type), _INT, self._ints([self._axis, self._axis + 1]), 0
        )

    def _result(self, name: str, dtype: str = "") -> TensorSpec:
        sides = self._step.size if self._step.sets_size else self._sides
        shape = (*sides, self._channels) if self._axis == 1 else (self._channels, *sides)
        return TensorSpec(name, dtype or self._batch.dtype, shape)

    def _spare(self) -> str:
        """The rows and the columns that a crop leaves out."""
        wanted = self._step.size
        if any(side is not None and side < size for side, size in zip(self._sides, wanted, strict=True)):
            raise self._step.misfit(f"the pictures are only {show_shape(self._sides)}", "Resize or pad them first.")
        if None not in self._sides:
            return self._ints([(side or 0) - size for side, size in zip(self._sides, wanted, strict=True)])
        spare = self._int_op("Sub", self._size(), self._ints(wanted))
        fits = self._int_op("GreaterEqual", spare, self._ints(0))
        return add_check(self._builder, spare, "int32", fits, f"the picture is too small for {self._step.text}")

    def _window(self, pictures: str, corner: str) -> str:
        others = [self._axis, 2 - self._axis]  # how many axes come before the two, and after them
        begin = self._int_op("Pad", corner, self._ints([others]))
        extent = self._ints([*[-1] * others[0], *self._step.size, *[-1] * others[1]])
        return self._builder.op("Slice", pictures, begin, extent, T=self._type, Index=_INT)

    def crop(self) -> TensorSpec:
        return self._result(self._window(self._batch.name, self._int_op("FloorDiv", self._spare(), self._ints(2))))

    def random_crop(self) -> TensorSpec:
        """Gathering single pixels is slow. So rows are gathered, and pictures with one left edge are cut together."""
        builder, (height, width), axis = self._builder, self._step.size, self._axis
        corners = self._int_op("FloorMod", self._draws, self._int_op("AddV2", self._spare(), self._ints(1)))
        if self._sides[1] is None or self._sides[0] is None:  # it is the only picture
            return self._result(self._window(self._batch.name, builder.reshape(corners, [2], dtype="int32")))
        tops, lefts = (self._gather(corners, _INT, self._ints(which), 1) for which in ([0], 1))
        rows = self._gather(
            self._batch.name, self._type, self._int_op("AddV2", tops, self._ints(range(height))), axis, 1
        )
        edges = self._sides[1] - width + 1
        numbers = builder.op("Range", self._ints(0), count_rows(builder, self._batch), self._ints(1), Tidx=_INT)
        places = self._int_op("DynamicPartition", numbers, lefts, num_partitions=edges)
        groups = builder.op("DynamicPartition", rows, lefts, T=self._type, num_partitions=edges)
        extent = self._ints([width if each == axis + 1 else -1 for each in range(4)])
        cut = [
            builder.op(
                "Slice",
                f"{groups}:{left}",
                self._ints([left * (each == axis + 1) for each in range(4)]),
                extent,
                T=self._type,
                Index=_INT,
            )
            for left in range(edges)
        ]
        stitched = builder.op(
            "DynamicStitch", *(f"{places}:{left}" for left in range(edges)), *cut, N=edges, T=self._type
        )
        return self._result(stitched)

    def pad(self) -> TensorSpec:
        (border,) = self._step.size
        borders = self._ints([[0, 0], [border, border], [border, border], [0, 0]])
        sides = [side and side + 2 * border for side in self._sides]
        padded = self._builder.op("Pad", self._batch.name, borders, T=self._type)
        return replace(self._batch, name=padded, shape=(*sides, self._channels))

    def flip(self) -> TensorSpec:
        """Reversing is quick on three axes, and gathering whole pictures is quicker than selecting them."""
        builder, pictures, count = self._builder, self._batch.name, count_rows(self._builder, self._batch)
        shape = builder.op("Shape", pictures, T=self._type)
        row = self._int_op(
            "ConcatV2", self._ints([-1]), self._gather(shape, _INT, self._ints([2, 3]), 0), self._ints(0), N=2
        )
        mirrored = builder.op(
            "ReverseV2", builder.op("Reshape", pictures, row, T=self._type), self._ints([1]), T=self._type
        )
        both = builder.op(
            "ConcatV2", pictures, builder.op("Reshape", mirrored, shape, T=self._type), self._ints(0), N=2, T=self._type
        )
        heads = self._int_op("FloorDiv", self._gather(self._draws, _INT, self._ints(0), 1), self._ints(2**30))
        numbers = builder.op("Range", self._ints(0), count, self._ints(1), Tidx=_INT)
        return self._result(
            self._gather(both, self._type, self._int_op("AddV2", numbers, self._int_op("Mul", heads, count)), 0)
        )

    def standardize(self) -> TensorSpec:
        builder, op, axes = self._builder, self._float_op, self._ints([1, 2, 3])
        values = builder.cast(self._batch.name, "float32", source=self._batch.dtype)
        centred = op("Sub", values, op("Mean", values, axes, keep_dims=True))
        deviation = op("Sqrt", op("Mean", op("Square", centred), axes, keep_dims=True))
        # A picture of one colour has no deviation, so there is a least one.
        pixels = builder.cast(self._int_op("Prod", self._size(), self._ints(0)), "float32", source="int32")
        least = op("Rsqrt", op("Mul", pixels, builder.constant(self._channels, "float32")))
        return self._result(op("Mul", centred, op("Reciprocal", op("Maximum", deviation, least))), "float32")

    def resize(self) -> TensorSpec:
        builder, method, size = self._builder, self._step.method, self._ints(self._step.size)
        if method == "nearest":
            return self._result(
                builder.op(_RESIZE_OPS[method], self._batch.name, size, T=self._type, half_pixel_centers=True)
            )
        values, dtype = self._batch.name, self._type
        if self._batch.dtype != "uint8":  # the ops give float32, and do not take every dtype
            values, dtype = builder.cast(values, "float32", source=self._batch.dtype), _FLOAT
        if method in _RESIZE_OPS:
            resized = builder.op(_RESIZE_OPS[method], values, size, T=dtype, half_pixel_centers=True)
        elif method == "area":
            resized = builder.op("ResizeArea", values, size, T=dtype)
        else:
            old = builder.cast(self._size(), "float32", source="int32")
            scale = self._float_op("RealDiv", builder.constant(self._step.size, "float32"), old)
            smooths, shift = method == "antialias", builder.constant([0, 0], "float32")
            kernel = "triangle" if smooths else method
            resized = builder.op(
                "ScaleAndTranslate", values, size, scale, shift, T=dtype, kernel_type=kernel, antialias=smooths
            )
        return self._result(resized, "float32")


_STEPS: dict[str, Callable[[_Pictures], TensorSpec]] = {
    "resize": _Pictures.resize,
    "crop": _Pictures.crop,
    "random-crop": _Pictures.random_crop,
    "pad": _Pictures.pad,
    "flip": _Pictures.flip,
    "standardize": _Pictures.standardize,
}


def add_picture_step(builder: Builder, batch: TensorSpec, step: Step, draws: str, is_planar: bool) -> TensorSpec:
    return _STEPS[step.kind](_Pictures(builder, batch, step, draws, is_planar))
