"""The part of a model that some fetches need, checked and ready to run."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tfctl.checkpoints.values import add_restore, restorable, unreadable
from tfctl.findings import Exit, Finding, TfctlError, error
from tfctl.graphs.analysis import checks
from tfctl.graphs.analysis.roles import is_queue
from tfctl.graphs.analysis.shapes import Specs, describe
from tfctl.graphs.execution.setup import Setup, plan_setup
from tfctl.graphs.formats.model import Model
from tfctl.graphs.ir.index import PLACEHOLDERS, VARIABLES, GraphIndex
from tfctl.graphs.passes.cut import cut
from tfctl.notation import count, flag, listing, show_shape, show_size
from tfctl.runtime import dtypes, protos
from tfctl.runtime.builder import Builder, Type, become_constant
from tfctl.runtime.capi import Code, TensorFlowError, encode
from tfctl.runtime.devices import Place
from tfctl.runtime.graph import CONTROL, Ref, TensorSpec
from tfctl.runtime.session import Session

_PREFIX, _RESTORE_ALL = "tfctl/checkpoint_prefix", "tfctl/restore_all"


@dataclass(frozen=True)
class Runnable:
    model: Model
    graph_def: protos.GraphDef
    setup: Setup
    #: The tensor of `graph_def` that takes each feed.
    feeds: dict[Ref, Ref]
    fetches: list[Ref]
    #: The nodes that the fetches run, and those that the setup does.
    needed: set[str]
    setup_nodes: set[str]

    def set_up(self, session: Session, feeds: Mapping[str, object] | None = None, scope: str = "") -> None:
        """Restore and initialise. `scope` is the prefix under which the graph was imported, with its slash."""
        setup = self.setup
        if setup.checkpoint and (setup.saver or setup.variables):
            with restorable(setup.checkpoint) as prefix:
                for target, tensor in filter(None, (setup.saver, (_RESTORE_ALL, _PREFIX) if setup.variables else None)):
                    try:
                        session.run([], {scope + tensor: encode(prefix)}, [scope + target])
                    except TensorFlowError as problem:
                        raise unreadable(setup.checkpoint, problem) from None
        wanted = {
            scope + str(fed)
            for ref, fed in self.feeds.items()
            if self.model.index.ops.get(ref.node) in PLACEHOLDERS and ref.node in self.setup_nodes
        }
        for targets in filter(None, (setup.initializers, *([name] for name in setup.user_init))):
            session.run(
                [],
                {name: value for name, value in (feeds or {}).items() if name in wanted},
                [scope + name for name in targets],
            )

    def explain(self, problem: TensorFlowError) -> TfctlError:
        """A better error for a failure of this graph, if there is one."""
        if problem.code == Code.RESOURCE_EXHAUSTED and (
            asked := re.search(r"shape ?\[([\d,]*)\] and type (\w+)", problem.text)
        ):
            shape = [int(size) for size in asked[1].split(",") if size]
            size = math.prod(shape) * dtypes.size(dtypes.unalias(asked[2]))
            message = (
                f"out of memory: {problem.node or 'a node'} asked for {show_size(size)} ({size:,} bytes) for a "
                f"{show_shape(shape)} tensor"
            )
            holders = [
                f"{name} ({held})"
                for held, name in re.findall(r"^ +([\d.]+\w*B) from (\S+)", problem.text, re.MULTILINE)
            ]
            hint = (
                f"The largest holders: {listing(holders)}.\n" * bool(holders)
                + "Use smaller inputs. tfctl run --memory shows what is in use."
            )
            return TfctlError(Exit.FAILED, error("out-of-memory", message, hint, problem.node))
        if problem.code not in (Code.FAILED_PRECONDITION, Code.NOT_FOUND) or not re.search(
            r"(?i)uninitialized|not (been )?initialized|find variable", problem.text
        ):
            return problem
        index = self.model.index
        inits = [
            name
            for name in index.with_op({"NoOp", "MakeIterator"})
            if ("init" in name.lower() and "/" not in name) or index.ops[name] != "NoOp"
        ]
        cures = [flag("--init", name) for name in inits[:2]] or ["--init NODE"]
        cures += ["--checkpoint PATH"] * any(index.ops[name] in VARIABLES for name in self.needed)
        reason = problem.summary.partition(" This could mean")[0]
        return TfctlError(
            Exit.FAILED,
            error("uninitialized", f"the graph was not set up: {reason}", f"Add: {' or '.join(cures)}", problem.node),
        )


def _feed_flag(spec: TensorSpec, name: str, value: str) -> str:
    shape = f":{show_shape([dim or 1 for dim in spec.shape])}" if spec.shape and None in spec.shape else ""
    return flag("--feed", f"{name}={value or ('TEXT' if spec.dtype == 'string' else 'ones' + shape)}")


def unfed(index: GraphIndex, nodes: set[str], fed: Mapping[Ref, object], setup: Setup) -> list[Ref]:
    """The inputs among `nodes` that have no value: placeholders, and queues that nothing here fills."""
    filled = any("Enqueue" in op or op.endswith("Stage") for op in {index.ops[name] for name in nodes})
    given = {*setup.assets, *(Ref.parse(name).node for name in setup.saver or ())}
    missing = [
        Ref(name, 0)
        for name in index.with_op(PLACEHOLDERS)
        if name in nodes and Ref(name, 0) not in fed and name not in given
    ]
    waiting = {op for op in index.by_op if (is_queue(op) and "Iterator" not in op) or op.endswith("Peek")}
    for name in (name for name in index.with_op(waiting) if name in nodes and not filled):
        used = {
            edge.source_index
            for edge in index.consumers.get(name, ())
            if edge.node in nodes and edge.source_index != CONTROL
        }
        missing += [Ref(name, number) for number in sorted(used or {0}) if Ref(name, number) not in fed]
    return missing


def _missing_feeds(model: Model, missing: Sequence[Ref], specs: Specs, first_value: str) -> Finding:
    keys = (
        {Ref.parse(spec.name): key for key, spec in signature.inputs.items()}
        if (signature := model.signature())
        else {}
    )
    queues = [ref.node for ref in missing if model.index.ops[ref.node] not in PLACEHOLDERS]
    hint = f"Nothing fills {listing(dict.fromkeys(queues))} here, so it would wait for ever.\n" if queues else ""
    hint += "Add: " + " ".join(
        _feed_flag(specs[ref], keys.get(ref, str(ref).removesuffix(":0")), first_value * (ref == missing[0]))
        for ref in missing
    )
    message = (
        f"{count(len(missing), 'input has', 'inputs have')} no value: "
        f"{listing((describe(specs[ref]) for ref in missing), 50)}"
    )
    return error("missing-feed", message, hint, ", ".join(map(str, missing)))


def _refuse_obstacles(index: GraphIndex, needed: set[str], place: Place) -> None:
    scopes = index.scopes_run_by(needed)
    absent = [
        (
            checks.Fault(
                "device-pin",
                "error",
                f"pinned to '{device}', which is not available",
                "Add --clear-devices to run it on --device.",
                name,
            ),
            scope.label(name),
        )
        for scope, running in scopes
        for device, names in checks.pins(scope).items()
        if not place.has(device)
        for name in names
        if name in running
    ]
    if absent:
        raise TfctlError(Exit.UNAVAILABLE, *checks.group(absent))
    python = [
        (fault, scope.label(fault.node))
        for scope, running in scopes
        for fault in checks.python_ops(checks.Subject(index), scope)
        if fault.node in running
    ]
    if python and not place.target:
        raise TfctlError(Exit.FAILED, *(finding.at("error") for finding in checks.group(python)))


def _add_restores(graph_def: protos.GraphDef, index: GraphIndex, setup: Setup) -> None:
    builder = Builder(graph_def)
    prefix, assigns = builder.placeholder(_PREFIX, "string", None), []
    for name, (entry, piece) in setup.variables.items():
        inputs = [name, add_restore(builder, prefix, entry, piece)]
        if index.ops[name] == "VarHandleOp":
            assigns.append(builder.add("AssignVariableOp", "tfctl/assign", inputs, dtype=Type(entry.dtype)))
        else:
            assigns.append(builder.add("Assign", "tfctl/assign", inputs, T=Type(entry.dtype), validate_shape=False))
    builder.add("NoOp", _RESTORE_ALL, ["^" + name for name in assigns])


def bake_assets(graph_def: protos.GraphDef, assets: Mapping[str, str]) -> None:
    for node in graph_def.node if assets else ():
        if node.name in assets:
            become_constant(node, encode(assets[node.name]), "string")


def prepare(
    model: Model,
    feeds: Mapping[Ref, TensorSpec],
    fetches: Sequence[Ref],
    place: Place | None,
    checkpoint: str | None = None,
    init: Sequence[str] = (),
    sample_value: str = "",
) -> Runnable:
    """Only what is needed is kept, so an unknown op or an absent device elsewhere in the graph does no harm."""
    index = model.index
    stops = {*feeds, *(Ref(ref.node, CONTROL) for ref in feeds if len(index.output_types(ref.node) or [0]) == 1)}
    needed = index.ancestors((ref.node for ref in fetches if ref not in stops), stops)
    setup = plan_setup(model, needed, checkpoint, init)
    setup_nodes = index.ancestors(setup.roots)
    if missing := unfed(index, needed | index.ancestors([*setup.initializers, *setup.user_init]), feeds, setup):
        raise TfctlError(Exit.USAGE, _missing_feeds(model, missing, Specs(model), "" if feeds else sample_value))
    if place:
        _refuse_obstacles(index, needed, place)
    # A fed tensor that the setup needs as it is, such as a variable, stays; TensorFlow overrides it for the one run.
    points = {ref: spec for ref, spec in feeds.items() if ref.node not in setup_nodes}
    kept = [*fetches, *(ref for ref in feeds if ref not in points), *(Ref(name, CONTROL) for name in setup.roots)]
    part = cut(index, points, kept)
    bake_assets(part.graph_def, {name: path for name, path in setup.assets.items() if Ref(name, 0) not in feeds})
    if setup.variables:
        _add_restores(part.graph_def, index, setup)
    renamed = {ref: part.placeholders.get(ref, ref) for ref in feeds}
    echoes = {  # TensorFlow refuses to fetch a tensor that is fed
        ref: Ref(Builder(part.graph_def).add("Identity", "tfctl/fed", [str(renamed[ref])], T=Type(spec.dtype)), 0)
        for ref, spec in feeds.items()
        if ref in fetches
    }
    return Runnable(
        model, part.graph_def, setup, renamed, [echoes.get(ref, ref) for ref in fetches], needed, setup_nodes
    )
