"""The hint for a run that fails on a made-up value, whose open sizes tfctl had to guess."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from tfctl.execution.failures import is_unexplained
from tfctl.files.npy import Array
from tfctl.findings import TfctlError
from tfctl.notation import flag, listing, show_shape
from tfctl.runtime.graph import TensorSpec

#: Large enough for the usual networks for pictures.
_ROOMY_SIZE = 224
#: A picture's height and width. With more open sizes, one is its channels or the like, and no guess will do.
_MOST_GUESSED_SIZES = 2


def _roomier(name: str, spec: TensorSpec, value: Array) -> str:
    shape = "SHAPE"
    if spec.shape is not None and spec.shape[1:].count(None) <= _MOST_GUESSED_SIZES:
        shape = show_shape((len(value), *(_ROOMY_SIZE if size is None else size for size in spec.shape[1:])))
    return flag("--feed", f"{name}=random:{shape}")


@contextmanager
def explaining_open_sizes(made_up: Iterable[tuple[str, TensorSpec, Array]]) -> Iterator[None]:
    """`made_up` has the inputs whose shape the user did not give, each with its name for --feed."""
    try:
        yield
    except TfctlError as failure:
        guessed = [(name, spec, value) for name, spec, value in made_up if spec.shape is None or None in spec.shape[1:]]
        if not guessed or not is_unexplained(failure):
            raise
        shapes = listing((f"{show_shape(value.shape)} for {name}" for name, _, value in guessed), 3)
        hint = [
            f"The model leaves sizes open, so tfctl made up the shape {shapes}.",
            f"If that does not fit, give another in its place: {' '.join(_roomier(*each) for each in guessed)}",
        ]
        raise TfctlError(failure.status, failure.findings[0].with_hint(hint)) from None
