"""Finding the batch that a model reads."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tfctl.findings import Finding, note, usage
from tfctl.graphs.analysis.calls import calls_in
from tfctl.graphs.analysis.endpoints import likely_endpoints
from tfctl.graphs.analysis.resources import Kind, find_buffers
from tfctl.graphs.formats.model import Model
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.attributes import attribute
from tfctl.graphs.ir.index import GraphIndex
from tfctl.graphs.ir.traits import Role
from tfctl.graphs.names import Names
from tfctl.graphs.passes.inline import inlined
from tfctl.notation import flag, listing
from tfctl.runtime.graph import Ref

#: Where a .meta file from `stage --emit-graph` names its step.
STEP_COLLECTION = "tfctl_step"
_SERIALIZE = (
    'tf.io.write_file("dataset.pb", '
    "tf.raw_ops.DatasetToGraphV2(input_dataset=tf.data.experimental.to_variant(dataset)))"
)


def with_pipeline_in_view(model: Model) -> Model:
    """Only a top-level put or get can be run by itself, so the calls that hold one are inlined."""
    index, ops = model.index, traits.PIPELINE_ENDS | traits.PUTS | traits.ITERATOR_INITIALIZERS
    calls = {name for name in calls_in(index, index) if index.run_by([name], ops)}
    return inlined(model, calls) if calls else model


def bind_feedable_iterators(model: Model, init: Sequence[str]) -> Iterator[Finding]:
    """A program feeds such an iterator another's handle. It gets the one that `init` sets up, else the first."""
    index = model.index
    started = index.ancestors(init)
    iterators = [buffer for buffer in find_buffers(index) if buffer.kind is Kind.ITERATOR]
    iterators = [buffer for buffer in iterators if not buffer.makers[0].scope.function]
    iterators = [buffer for buffer in iterators if buffer.family == "OneShotIterator" or buffer.uses_that(Role.FILL)]
    iterators.sort(key=lambda buffer: not any(use.node in started for use in buffer.uses_that(Role.FILL)))
    for name in index.with_op(traits.FEEDABLE_ITERATORS):
        if not index.ops_needed_by(index.ancestors([name])) & traits.PLACEHOLDERS:
            continue
        types = attribute(index.nodes[name], "output_types")
        fitting = [buffer.title for buffer in iterators if attribute(buffer.node, "output_types") == types]
        if fitting:
            model.edit().replace_uses({Ref(name, 0): Ref(fitting[0], 0)})
            hint = f"The others are {listing(fitting[1:])}. --init chooses by its initialiser." if fitting[1:] else ""
            yield note("chosen-pipeline", f"{name} reads whichever iterator is fed, and got {fitting[0]}", hint, name)


def products_with_weights(index: GraphIndex) -> set[str]:
    """These tell a model from a pipeline, which may multiply too, but not by variables."""
    return index.descendants(index.with_op(traits.VARIABLES)).intersection(index.with_op(traits.PRODUCTS))


def _last_gets(model: Model) -> list[str]:
    """Those whose result goes to no further buffer, unless a model lies between."""
    index = model.index
    puts = {
        root for buffer in find_buffers(index) for use in buffer.uses if use.op in traits.PUTS for root in use.roots
    }
    # A get that other nodes only wait for takes a token, and no data.
    takers = [
        name for name in index.with_op(traits.PIPELINE_ENDS) if index.data_users(name) or not index.consumers.get(name)
    ]
    gets = {name: index.descendants([name]) for name in takers or index.with_op(traits.PIPELINE_ENDS)}
    uses_weights = products_with_weights(index)
    waited_for = index.ancestors(ref.node for name in gets for ref in index.control_inputs(name))
    last = [name for name, after in gets.items() if after & uses_weights or not (after & puts or name in waited_for)]
    return last or list(gets)[-1:]


def _of_likeliest_output(model: Model, gets: list[str]) -> list[str]:
    for output in likely_endpoints(model).outputs:
        needed = model.index.ancestors([output.node])
        if found := [name for name in gets if name in needed]:
            return found
    return gets[:1]


def _with_partners(model: Model, chosen: list[str], gets: list[str]) -> list[str]:
    """Adds the gets whose data meets that of the chosen ones. At a Merge, only one of them would run."""
    index = model.index
    stop = set(index.with_op(traits.CHORES | {"Merge"}))
    reached = index.descendants(chosen, stop)
    return [name for name in gets if index.descendants([name], stop) & reached]


def _with_its_wrapper(index: GraphIndex, get: str) -> str:
    """A get may be wrapped with what has to follow it, such as making room."""
    users = set(index.data_users(get))
    return next(
        (name for name in users if len(users) == 1 and index.ops[name] == "IdentityN" and index.control_inputs(name)),
        get,
    )


def default_step(model: Model) -> tuple[list[Ref], list[Finding]]:
    """The outputs of the last gets: of those that the likeliest output needs, if there are several."""
    if model.meta and (named := model.meta.collection_def.get(STEP_COLLECTION)):
        return [Names(model, None).tensor_or_node(name, "step") for name in named.node_list.value], []
    gets = _last_gets(model)
    if not gets:
        hint = [
            f"It has no get from a queue, a staging area or an iterator. To feed it: {flag('tfctl run', model.label)}",
            "To measure a tf.data dataset, give the file that this line of Python writes:",
            _SERIALIZE,
        ]
        raise usage(f"{model.label} has no input pipeline", hint, model.label)
    chosen = gets
    if len(gets) > 1:
        chosen = _with_partners(model, _of_likeliest_output(model, gets), gets)
    notes = []
    if others := [name for name in gets if name not in chosen]:
        message = f"the step is {listing(chosen, 3)}, and the graph also reads {listing(others, 3)}"
        notes.append(note("chosen-pipeline", message, f"To run another: {flag('--step', others[0])}", chosen[0]))
    return [ref for name in chosen for ref in model.index.outputs(_with_its_wrapper(model.index, name))], notes
