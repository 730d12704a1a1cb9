"""Reading a model's variables, for freezing."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

from tfctl.checkpoints.averages import moving_averages, unused_averages
from tfctl.execution.plan import Plan, make_plan
from tfctl.execution.runner import Runner
from tfctl.execution.state.restore import restored_keys
from tfctl.files.npy import Array
from tfctl.findings import bad_file, usage
from tfctl.graphs.formats.model import Model
from tfctl.graphs.passes.clear_devices import clear_devices
from tfctl.notation import count, listing
from tfctl.runtime.builder import Type
from tfctl.runtime.devices import LOCAL_CPU
from tfctl.runtime.graph import Ref
from tfctl.runtime.session import plain_config


def _noting_averages(plan: Plan, names: Collection[str]) -> Plan:
    restore = plan.setup.restore
    if restore is None or not moving_averages(restore.checkpoint):
        return plan
    notes = unused_averages(
        restore.checkpoint, restored_keys(plan.model, restore, names), plan.model.flag("checkpoint")
    )
    restore = replace(restore, findings=[*restore.findings, *notes])
    return replace(plan, setup=replace(plan.setup, restore=restore))


def read_variables(
    types: Mapping[str, str],
    *,
    model: Model,
    checkpoint: str | None,
    init: Sequence[str],
    permit: Callable[[Plan], None],
) -> list[Array]:
    """The variables with these names and dtypes, as they are once the model is restored and initialised.

    `permit` gets the plan before anything runs.
    """
    plan = make_plan(model, {}, [Ref(name, 0) for name in types], None, checkpoint, init)
    if plan.setup.restore is None and not plan.setup_nodes >= types.keys():
        message = f"there is no checkpoint for the {count(len(types), 'variable')} to freeze: {listing(types)}"
        hint = (
            f"Name one with {model.flag('checkpoint')}, "
            f"or name an initialiser with {model.flag('init')} to freeze their initial values."
        )
        if model.format in ("graphdef", "events"):
            raise usage(message, hint)
        raise bad_file("not-found", message, hint, model.label)
    plan = _noting_averages(plan, types)
    permit(plan)
    clear_devices(plan.editor)

    def value_of(name: str) -> Ref:
        if model.index.ops[name] != "VarHandleOp":
            return Ref(name, 0)
        return Ref(plan.editor.add("ReadVariableOp", "tfctl/read", [Ref(name, 0)], dtype=Type(types[name])), 0)

    with Runner(replace(plan, fetches=list(map(value_of, types))), LOCAL_CPU, plain_config()) as runner:
        return runner.run()
