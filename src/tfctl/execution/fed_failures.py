"""All that is tried, in its order, to explain a run that failed on the values that it was fed."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager, nullcontext

from tfctl.execution.feeds.examples import explaining_misfits
from tfctl.execution.feeds.open_sizes import explaining_open_sizes
from tfctl.execution.joined_nodes import blaming_a_written_node
from tfctl.execution.plan import Plan
from tfctl.files.npy import Array
from tfctl.runtime.devices import Place
from tfctl.runtime.graph import Ref, TensorSpec


@contextmanager
def explaining_fed_failures(
    plan: Plan,
    place: Place,
    values: Mapping[Ref, Array],
    specs: Mapping[str, TensorSpec],
    *,
    made_up: Container[str],
    optimized: bool = True,
    without_optimizers: str = "",
) -> Iterator[None]:
    """`specs` has each input by its name for --feed, and `made_up` names those whose shape the user did not give.

    `without_optimizers` tells the user how to run it so.
    """
    fed = {name: (spec, values[Ref.parse(spec.name)]) for name, spec in specs.items()}
    with (
        explaining_open_sizes((name, spec, value) for name, (spec, value) in fed.items() if name in made_up),
        blaming_a_written_node(plan, place, values, without_optimizers) if optimized else nullcontext(),
        explaining_misfits(fed.values()),
    ):
        yield
