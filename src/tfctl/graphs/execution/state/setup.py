"""What has to run before a graph's outputs can: restoring its variables, then its initialisers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from tfctl.checkpoints.index import open_checkpoint
from tfctl.findings import bad_file
from tfctl.graphs.analysis.pipeline_parts.buffers import table_initializers
from tfctl.graphs.execution.state.restore import Restore, plan_restore
from tfctl.graphs.formats.companions import assets, own_checkpoint
from tfctl.graphs.formats.model import Model
from tfctl.graphs.ir import traits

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


def plan_setup(
    model: Model,
    needed: set[str],
    checkpoint: str | None = None,
    init: Sequence[str] = (),
    preparations: Sequence[str] = (),
) -> Setup:
    """The setup for running the nodes in `needed`."""
    index = model.index
    initialized = index.ancestors([*init, *preparations])
    needed = needed | initialized
    initializers = [name for name in _initializers(model, needed) if name not in initialized]
    initialized |= index.ancestors(initializers)
    needed |= initialized
    source = None if checkpoint is None else open_checkpoint(checkpoint)
    if source is None and needed.intersection(index.with_op(_SAVED)):
        source = own_checkpoint(model)
        unset = (needed - initialized).intersection(index.with_op(traits.VARIABLES))
        if source is None and model.format == "saved_model" and unset:
            message = f"the SavedModel {model.path} needs variables, but variables/variables.index is not beside it"
            raise bad_file("not-found", message, "Copy the whole folder, or add --checkpoint.", model.path)
    restore = None if source is None else plan_restore(model, source, needed, initialized, checkpoint is None)
    return Setup(
        restore=restore,
        is_named=checkpoint is not None,
        assets=assets(model),
        initializers=initializers,
        user_init=list(init),
        preparations=list(preparations),
    )
