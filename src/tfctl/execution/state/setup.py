"""What has to run before a graph's outputs can: restoring its variables, then its initialisers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from tfctl.checkpoints.index import open_checkpoint
from tfctl.execution.state.restore import Restore, plan_restore
from tfctl.findings import TfctlError, usage, warning
from tfctl.graphs.analysis.resources import Use, table_initializers, variable_uses
from tfctl.graphs.formats.companions import assets, missing_checkpoint, own_checkpoint
from tfctl.graphs.formats.model import Model
from tfctl.graphs.ir import traits
from tfctl.notation import flag, listing

_SAVED = traits.VARIABLES | traits.MUTABLE_TABLES
_USES_STATE = traits.VARIABLES | traits.TABLES | traits.VARIABLE_READS | traits.VARIABLE_WRITES


@dataclass(frozen=True)
class Setup:
    restore: Restore | None = None
    #: Whether the user named its checkpoint, which is otherwise the model's own.
    is_named: bool = False
    #: Nodes that stand for an asset's path, and that path.
    assets: dict[str, str] = field(default_factory=dict)
    #: The model's own initialisers, which run together; then the user's, which run one by one.
    initializers: list[str] = field(default_factory=list)
    user_init: list[str] = field(default_factory=list)
    #: What tfctl runs unasked between those two, one by one.
    preparations: list[str] = field(default_factory=list)

    @property
    def steps(self) -> list[list[str]]:
        """The nodes of each run, once the variables are restored."""
        singly = [[name] for name in (*self.preparations, *self.user_init)]
        return [self.initializers, *singly] if self.initializers else singly

    @property
    def own_roots(self) -> list[str]:
        """What runs without the user asking for it."""
        return [*(self.restore.roots if self.restore else ()), *self.initializers, *self.preparations]

    @property
    def roots(self) -> list[str]:
        return [*self.own_roots, *self.user_init]


def _initializers(model: Model, needed: set[str]) -> list[str]:
    """A SavedModel's loader always runs its main op. A .meta file's is for a graph with state."""
    if model.format != "saved_model" and not model.index.ops_needed_by(needed) & _USES_STATE:
        return []
    return model.main_op() or table_initializers(model.index, needed)


def restores_nothing(model: Model) -> TfctlError:
    name = model.flag("checkpoint")
    message = f"{name} would restore nothing, since what is asked of {model.label} needs no variable"
    return usage(message, f"If it is frozen, its weights are constants. Use the original, or leave out {name}.", name)


def _assigns_fresh_value(use: Use) -> bool:
    """One that comes from no variable, input or checkpoint. Any other, such as a training step's, may well be meant."""
    if use.op not in traits.ASSIGNMENTS:
        return False
    behind = use.scope.ancestors(ref.node for ref in use.scope.data_inputs(use.node)[1:])
    stateful = traits.VARIABLES | traits.VARIABLE_READS | traits.PLACEHOLDERS | traits.RESTORES
    return not any(use.scope.ops.get(name) in stateful for name in behind)


def _given_initial_values(model: Model, restore: Restore, roots: Sequence[str], needed: set[str]) -> dict[str, bool]:
    """The needed variables that these nodes start afresh, and whether each was restored."""
    index = model.index
    running = index.ancestors(roots)
    restored = restore.variables.keys() | (index.ancestors([restore.saver.restore_op]) if restore.saver else set())
    return {
        name: name in restored
        for name, uses in (variable_uses(index) if roots else {}).items()
        if name in needed
        if f"{name}/Assign" in running or any(_assigns_fresh_value(use) for use in uses if running & set(use.roots))
    }


def _mind_wiping(model: Model, restore: Restore, own: Sequence[str], init: Sequence[str], needed: set[str]) -> Restore:
    """The user's --init is refused. What the model's own main op does, every loader does."""
    prefix, started = restore.checkpoint.prefix, _given_initial_values(model, restore, init, needed)
    if wiped := [name for name in started if started[name]]:
        name = model.flag("init")
        message = f"{name} would give {listing(wiped, 3)} initial values in place of those in {prefix}"
        others = " ".join(flag(name, f"{variable}/Assign") for variable in started if not started[variable])
        raise usage(message, f"Initialise only the rest: {others}" if others else f"Leave out {name}.", name)
    if wiped := [
        name for name, is_restored in _given_initial_values(model, restore, own, needed).items() if is_restored
    ]:
        message = f"the main op of {model.label} gives {listing(wiped, 3)} initial values in place of the saved ones"
        hint = "Every loader does that. Export it again with main_op=tf.compat.v1.tables_initializer()."
        return replace(restore, findings=[*restore.findings, warning("uninitialized", message, hint, wiped[0])])
    return restore


def plan_setup(
    model: Model,
    needed: set[str],
    checkpoint: str | None = None,
    init: Sequence[str] = (),
    preparations: Sequence[str] = (),
) -> Setup:
    """The setup for running the nodes in `needed`."""
    index = model.index
    wanted, initialized = needed, index.ancestors([*init, *preparations])
    needed = needed | initialized
    initializers = [name for name in _initializers(model, needed) if name not in initialized]
    initialized |= index.ancestors(initializers)
    needed |= initialized
    source = None if checkpoint is None else open_checkpoint(checkpoint)
    if source is None and needed.intersection(index.with_op(_SAVED)):
        source = own_checkpoint(model)
        unset = (needed - initialized).intersection(index.with_op(traits.VARIABLES))
        if source is None and unset and (failure := missing_checkpoint(model)):
            raise failure
    restore = None if source is None else plan_restore(model, source, needed, initialized, checkpoint is None)
    if checkpoint is not None and not (restore and restore.roots):
        raise restores_nothing(model)
    if restore and (init or initializers):
        restore = _mind_wiping(model, restore, initializers, init, wanted)
    return Setup(
        restore=restore,
        is_named=checkpoint is not None,
        assets=assets(model),
        initializers=initializers,
        user_init=list(init),
        preparations=list(preparations),
    )
