"""Explaining a run that failed on the values that it was fed.

TensorFlow's optimisers join a convolution, its bias and its activation into one node with the name of the last.
So a wrong number of channels is blamed on a Relu, and such a run is repeated without them.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace

from tfctl.execution.failures import is_unexplained
from tfctl.execution.feeds.examples import explaining_misfits
from tfctl.execution.plan import Plan
from tfctl.execution.runner import Runner, model_config
from tfctl.files.npy import Array
from tfctl.findings import TfctlError
from tfctl.graphs.analysis.side_effects import side_effects
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.editor import Editor
from tfctl.graphs.passes.for_runs.optimizer_marks import keep_apart
from tfctl.graphs.passes.inline import inline
from tfctl.notation import flag, listing, show_shape
from tfctl.runtime.devices import Place
from tfctl.runtime.graph import Ref, TensorSpec

#: Large enough for the usual networks for pictures.
_ROOMY_SIZE = 224
#: A picture's height and width. With more open sizes, one is its channels or the like, and no guess will do.
_MOST_GUESSED_SIZES = 2


def _may_be_joined(plan: Plan, name: str) -> bool:
    """TensorFlow names a node of a function without its call, so every function is looked at."""
    ops = {scope.ops[name] for scope in plan.editor.graph.scopes if name in scope.ops}
    return not ops or not ops.isdisjoint(traits.NAMES_A_JOINED_NODE)


def _can_run_again(plan: Plan, place: Place) -> bool:
    graph = plan.editor.graph
    reaches_out = any(effect.writes or effect.connects for effect in side_effects(graph, graph.nodes, assets={}))
    return not (plan.state_changes() or reaches_out or place.target)


@contextmanager
def blaming_a_written_node(plan: Plan, place: Place, values: Mapping[Ref, Array], advice: str = "") -> Iterator[None]:
    """If an optimised run in the block fails at such a node, the failure of a run without the optimisers is raised.

    `advice` is for when that run succeeds.
    """
    try:
        yield
    except TfctlError as failure:
        finding = failure.findings[0]
        is_doubtful = is_unexplained(failure) and finding.where and _may_be_joined(plan, finding.where)
        if not is_doubtful or not _can_run_again(plan, place):
            raise
        apart = replace(plan, editor=Editor.on_copy(plan.editor.graph))
        inline(apart.editor, path=plan.model.label)  # a call has a config of its own, with the optimisers on
        keep_apart(apart.editor)
        with Runner(apart, place, model_config(place, optimize=False), values) as runner:
            runner.run(values)
        hint = ["The graph runs without TensorFlow's optimisers, which join this node with others.", advice]
        raise TfctlError(failure.status, finding.with_hint(hint)) from None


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
