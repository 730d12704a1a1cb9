"""The one recipe for freezing. A graph is made of one model for `convert`, and of one or two for `import`."""

from __future__ import annotations

import re
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from functools import partial

from tfctl.converting.parts import Part, inlined_nodes
from tfctl.execution.permissions import permit
from tfctl.execution.state.setup import restores_nothing
from tfctl.execution.state.variables import read_variables
from tfctl.files.npy import Array
from tfctl.graphs.analysis.resources import set_up_by, table_initializers
from tfctl.graphs.formats.companions import assets
from tfctl.graphs.formats.model import Model
from tfctl.graphs.ir.editor import Editor
from tfctl.graphs.passes.bake_assets import bake_assets, name_tables
from tfctl.graphs.passes.change import Change, Pass, run_passes
from tfctl.graphs.passes.fold_reshapes import fold_reshapes
from tfctl.graphs.passes.freeze import freeze
from tfctl.graphs.passes.inline import inlined
from tfctl.graphs.passes.pruning.drop_unread_writes import drop_unread_writes
from tfctl.graphs.passes.pruning.inlined_calls import bypass_identities, drop_idle_waits
from tfctl.process.context import Context
from tfctl.runtime.graph import CONTROL, Ref

#: What TensorFlow calls the node that it puts before each result of a function.
_RESULT_IDENTITY = re.compile(r"Identity(_\d+)?")


def fillers_of(model: Model, needed: set[str]) -> list[Ref]:
    """The nodes that have to run once before those that are `needed` can."""
    names = [*table_initializers(model.index, needed), *set_up_by(model.index, needed, model.main_op())]
    return [Ref(name, CONTROL) for name in dict.fromkeys(names)]


def flattened(model: Model, outputs: list[Ref], points: list[Ref]) -> Model:
    needed = model.index.needed_by(outputs, points)
    return inlined(model, needed | model.index.needed_by(fillers_of(model, needed)), keeps_paired=True)


def tidying(parts: Iterable[Part], ends: Container[str]) -> Pass:
    """The pass that takes out the inlined nodes which only hand on a value once the variables are constants."""
    removable, calls = set[str](), set[str]()
    for part in parts:
        model, ops = part.model, part.model.index.ops
        for name, new_name in part.new_names.items():
            if model.is_inner(name) and new_name not in ends:
                is_result = ops[name] == "Identity" and _RESULT_IDENTITY.fullmatch(model.origin(name).node)
                if is_result or model.is_glue(name) or ops[name] == "ReadVariableOp":
                    removable.add(new_name)
            if ops[name] == "IdentityN" and model.is_glue(name):
                calls.add(new_name)
    return partial(bypass_identities, removable=removable, calls=calls)


def _read_values(types: Mapping[str, str], *, parts: Sequence[Part], context: Context) -> list[Array]:
    """Each part is restored alone, so two may have variables and checkpoint keys of the same names."""
    values: dict[str, Array] = {}
    for part in parts:
        if own := part.own(types):
            read = read_variables(
                {old: types[new] for old, new in own.items()},
                model=part.model,
                checkpoint=part.checkpoint,
                init=part.init,
                permit=partial(permit, context=context, keeps_values=True),
            )
            values.update(zip(own.values(), read, strict=True))
    return [values[name] for name in types]


def keep_assets(editor: Editor, parts: Sequence[Part]) -> list[Change]:
    """Each asset's path becomes a constant, and each table gets a name. A graph that is only cut needs that too."""
    paths = {part.new_names[name]: path for part in parts for name, path in assets(part.model).items()}
    return run_passes(editor, [partial(bake_assets, paths=paths), name_tables])


def freeze_parts(
    editor: Editor,
    parts: Sequence[Part],
    *,
    outputs: Sequence[Ref],
    others: Sequence[str],
    context: Context,
    is_inlined: Callable[[str], bool] | None = None,
) -> list[Change]:
    """`others` are further nodes that stay, such as inputs and initialisers."""
    ends = {*(ref.node for ref in outputs), *others}
    passes: list[Pass] = [
        partial(drop_unread_writes, outputs=outputs),
        partial(drop_idle_waits, outputs=outputs, is_inlined=is_inlined or inlined_nodes(parts).__contains__),
        partial(
            freeze, outputs=outputs, others=others, read_values=partial(_read_values, parts=parts, context=context)
        ),
        tidying(parts, ends),
        partial(fold_reshapes, ends=ends),
    ]
    changes = keep_assets(editor, parts) + run_passes(editor, passes)
    frozen_nodes = {change.node for change in changes if change.code == "frozen"}
    for part in parts:
        if part.checkpoint and not part.own(frozen_nodes):
            raise restores_nothing(part.model)
    return changes
