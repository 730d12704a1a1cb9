"""What a user's graph may do when any verb runs it. A graph is a program, and can write files and open connections."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from tfctl.files.outputs import same_file
from tfctl.findings import Exit, Finding, TfctlError, error, usage, warning
from tfctl.graphs.analysis.checking.faults import Fault, group
from tfctl.graphs.analysis.side_effects import SideEffect, describe_effects, nodes_of, side_effects
from tfctl.graphs.formats.companions import is_own_file, own_files_of, reads_outside
from tfctl.graphs.ir import io_ops, traits
from tfctl.graphs.ir.index import GraphIndex, Scope
from tfctl.graphs.ir.packages import package_of
from tfctl.graphs.passes.for_runs.disarm import can_disarm, disarm, redirect_caches
from tfctl.graphs.passes.for_runs.guard_paths import guard_paths, path_inputs, writes_input
from tfctl.notation import did_you_mean
from tfctl.process.context import Context
from tfctl.runtime import dtypes, registry
from tfctl.runtime.graph import CONTROL, Ref

if TYPE_CHECKING:
    from tfctl.execution.plan import Plan

#: What a node may be asked to run for, other than a file.
_OTHER_WORK = (
    traits.VARIABLE_WRITES | traits.PUTS | {op for op, role in traits.HANDLE_ROLES.items() if role is traits.Role.FILL}
)
#: What follows the prefix in the name of a checkpoint's or a cache's file.
_AFTER_PREFIX = re.compile(r"\.(index|data-\d{5}-of-\d{5})$")


def all_uses(index: GraphIndex, ops: Sequence[str]) -> list[tuple[Scope, str]]:
    """The nodes with these ops in the graph and its functions, whether they would run or not."""
    return [(scope, name) for op in ops for scope in index.scopes for name in scope.by_op.get(op, ())]


def denied_ops(index: GraphIndex, ops: Sequence[str], uses: Collection[tuple[Scope, str]], hint: str) -> list[Finding]:
    """An error for the `uses` of each op of --deny-op. A misspelt name would guard nothing, so it is refused."""
    for op in ops:
        if not (registry.op_def(op) or package_of(op) or index.has_op({op})):
            hint = did_you_mean(op, registry.op_names())
            raise usage(f"--deny-op: no op is called '{op}'", hint, op, "unknown-name")
    faults = [
        Fault("denied-op", "error", f"the graph uses the denied op {scope.ops[name]}", hint, scope.label(name))
        for scope, name in uses
    ]
    return group(faults)


def _refusal(message: str, effects: Sequence[SideEffect]) -> TfctlError:
    hint = "Nothing has run. If you trust the graph, add: --trust"
    return TfctlError(Exit.NO, error("side-effect", message, hint, nodes_of(effects)))


def _effects(plan: Plan) -> list[SideEffect]:
    """Of the graph that runs. Its savers' prefixes are fed, and stand for the checkpoint."""
    graph, restore = plan.editor.graph, plan.setup.restore
    prefixes = {Ref.parse(saver.prefix).node: restore.checkpoint.prefix for saver in plan.savers} if restore else {}
    return side_effects(graph, graph.nodes, prefixes, plan.feeds.values())


def _restores_checkpoint(plan: Plan, effect: SideEffect) -> bool:
    restore = plan.setup.restore
    return restore is not None and effect.op in traits.RESTORES and effect.path == restore.checkpoint.prefix


def _is_only_a_writer(graph: GraphIndex, asked: Ref, writes: Sequence[SideEffect], fed: Collection[Ref]) -> bool:
    """Whether a node or tensor is asked for in order to write: a writer, a group of them, or a saver's result."""
    needed = graph.needed_by([asked], fed)
    running = set(graph.may_run(needed, {effect.op for effect in writes}))
    own = [effect for effect in writes if effect.site in running]
    if asked.index != CONTROL:
        return graph.type_of(asked) == dtypes.code("string") and any(effect.op in traits.SAVES for effect in own)
    if any(effect.site == (graph, asked.node) for effect in own):
        return True
    return bool(own) and not graph.outputs(asked.node) and not graph.ops_needed_by(needed) & _OTHER_WORK


def _may_read_back(write: SideEffect, read: SideEffect) -> bool:
    if write.path is not None and read.path is not None:
        return same_file(write.path, read.path) or _AFTER_PREFIX.sub("", read.path) == write.path
    (scope, writer), (other_scope, reader) = write.site, read.site
    return scope is not other_scope or writer in scope.ancestors([reader])


def _refuse_needed_writes(plan: Plan, writes: Sequence[SideEffect], reads: Sequence[SideEffect]) -> None:
    """Without these, the command would not do what was asked, or would give other values."""
    path, graph = plan.model.label, plan.editor.graph
    if stuck := [effect for effect in writes if not can_disarm(effect)]:
        raise _refusal(f"{path} cannot run without what may write to {describe_effects(stuck)}", stuck)
    files = [effect for effect in writes if effect.op not in io_ops.KEEPING_DATASETS | io_ops.DEBUG_TAPS]
    if not files:
        return
    for asked in (*plan.fetches, *(Ref(name, CONTROL) for name in plan.setup.user_init)):
        if _is_only_a_writer(graph, asked, files, list(plan.feeds.values())):
            raise _refusal(f"{asked.node} is there to write, and {path} writes to {describe_effects(files)}", files)
    data = [effect for effect in writes if effect.op in io_ops.DATA_WRITERS]
    if reread := [write for write in data if any(_may_read_back(write, read) for read in reads)]:
        raise _refusal(f"{path} may read back what it writes to {describe_effects(reread)}", reread)


def _protect_inputs(plan: Plan, writes: Sequence[SideEffect], inputs: Sequence[str]) -> None:
    files = [path for path in inputs if os.path.isfile(path)]
    prefixes = [_AFTER_PREFIX.sub("", path) for path in files]
    for effect in writes:
        protected = prefixes if effect.op in io_ops.PREFIX_WRITERS else files
        if effect.path and any(same_file(path, effect.path) for path in protected):
            raise writes_input(plan.model.label, describe_effects([effect]))
    guard_paths(plan.editor, [effect for effect in writes if effect.path is None], [*files, *prefixes])


def _refuse_outside_files(plan: Plan, reads: Sequence[SideEffect]) -> None:
    model, restore = plan.model, plan.setup.restore
    if restore and not plan.setup.is_named:
        folder = os.path.realpath(os.path.dirname(model.location))
        for real in map(os.path.realpath, restore.checkpoint.files):
            if not (is_own_file(model, real) or (model.format != "saved_model" and os.path.dirname(real) == folder)):
                raise reads_outside(model.label, real)
    for effect in reads:
        if effect.path is None and not path_inputs(effect):
            raise reads_outside(model.label, describe_effects([effect]))
        if effect.path and not is_own_file(model, effect.path):
            link = f", which leads to {os.path.realpath(effect.path)}" if os.path.islink(effect.path) else ""
            raise reads_outside(model.label, describe_effects([effect]) + link)
    if reads:  # those that seem sound too: a variable that holds a path can be set in many ways
        guard_paths(plan.editor, reads, own_files_of(model))


def permit(
    plan: Plan, context: Context, *, deny_ops: Sequence[str] = (), keeps_values: bool = False, cache_folder: str = ""
) -> None:
    """Change a plan so that it does only what the user allowed, or refuse before anything runs.

    `keeps_values` is for a run whose values go into a model or a repro, which people pass on without reading.
    With a `cache_folder`, caches and snapshots keep their files there, whether the graph is trusted or not.
    """
    index, path = plan.model.index, plan.model.label
    uses = index.may_run(plan.needed | plan.setup_nodes, set(deny_ops))
    if denials := denied_ops(index, deny_ops, uses, "Nothing has run. Fetch outputs that do not need it."):
        raise TfctlError(Exit.NO, *denials)
    effects = [effect for effect in _effects(plan) if not _restores_checkpoint(plan, effect)]
    if cache_folder:
        effects = [effect for effect in effects if effect.op not in io_ops.KEEPING_DATASETS]
        redirect_caches(plan.editor, folder=cache_folder)
    reads, writes = [each for each in effects if each.reads], [each for each in effects if each.writes]
    context.files.reads(effect.path for effect in reads if effect.path)
    if plan.setup.restore:
        context.findings += plan.setup.restore.findings
    if context.trust:
        _protect_inputs(plan, writes, context.files.inputs)
        return

    connections = [effect for effect in effects if effect.connects and not (effect.writes and can_disarm(effect))]
    if unasked := [
        each for each in connections if not each.path or not any(each.path in url for url in context.typed_urls)
    ]:
        raise _refusal(f"{path} connects to {describe_effects(unasked, 'an address')}", unasked)
    _refuse_needed_writes(plan, writes, reads)
    if keeps_values:
        _refuse_outside_files(plan, reads)
    disarm(plan.editor, keeps_caches=bool(cache_folder))
    if writes:
        message = f"{path} would write to {describe_effects(writes)}"
        hint = "It ran without that, and wrote nothing. To let it write, add: --trust"
        context.findings.append(warning("side-effect", message, hint, nodes_of(writes)))
