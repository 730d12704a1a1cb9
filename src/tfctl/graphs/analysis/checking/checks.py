"""Checks on a graph. Each is a small function from one scope to faults; the lists at the end name them all."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator

from tfctl.graphs.analysis.checking.faults import MOST_SUGGESTIONS, Check, Fault, Subject
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.attributes import attribute, colocated_with, mentioned_functions, unknown_attributes_of
from tfctl.graphs.ir.index import Scope
from tfctl.graphs.ir.packages import Package, package_of
from tfctl.notation import MIB, NODE_NAME, count, flag, listing, nearest
from tfctl.runtime import constants, dtypes, protos, registry
from tfctl.runtime.graph import CONTROL, Ref

_LARGE_CONSTANT_BYTES = 64 * MIB
#: A message smaller than this is taken to list a few values, of which the last fills the rest of the shape.
_MOST_LISTED_BYTES = 4096
#: What --fix can rewrite to take a constant in place of a variable's handle.
_CAN_TAKE_VALUE = {
    *traits.PASS_THROUGH,
    *traits.CALLING,
    *traits.VARIABLE_READS,
    *traits.INITIALIZED_TESTS,
    *traits.RESOURCE_UPDATES,
    "IdentityN",
}


def duplicate_names(subject: Subject, scope: Scope) -> Iterator[Fault]:
    if len(scope.nodes) == len(scope.node_list):
        return
    hint = "Rename all but one. Importing twice under one prefix leaves such names."
    for name, times in Counter(node.name for node in scope.node_list).items():
        if times > 1:
            yield Fault("duplicate-name", "error", "a name is used by more than one node", hint, scope.label(name))


def invalid_names(subject: Subject, scope: Scope) -> Iterator[Fault]:
    if scope.function:
        return
    hint = "A name starts with a letter, digit or dot, and goes on with those or _ - / >."
    for name in scope.nodes:
        if not NODE_NAME.fullmatch(name):
            yield Fault("invalid-name", "error", "a node's name is not valid", hint, name)


def _from_package(package: Package) -> str:
    if package.distribution is None:
        return f"It comes from {package.title}, which only TensorFlow 1 has. Export the model without it."
    return (
        f"It comes from {package.title}. Install a release of {package.distribution} that was built for "
        f"TensorFlow {registry.version()}, and name its shared library with --op-library."
    )


def _without_unknown_op(subject: Subject, op: str, suggest: bool) -> list[str]:
    hint, outputs = [], subject.wanted
    if op in subject.needed_ops:
        hint.append(f"The outputs ({listing(outputs, 3)}) need it.")
    elif outputs:
        hint.append(f"The outputs do not need it, so cut it out: {subject.cut_command('--outputs', outputs[:3])}")
    if package := package_of(op):
        return [_from_package(package), *hint]
    advice = "For a custom op, name its shared library with --op-library; a newer op needs a newer TensorFlow."
    if suggest and (close := nearest(op, registry.op_names(), 1)):
        advice += f" The nearest known op is {close[0]}."
    return [*hint, advice]


def unknown_ops(subject: Subject, scope: Scope) -> Iterator[Fault]:
    hints = subject.unknown_op_hints
    for op, names in scope.by_op.items():
        if scope.definition(op) is None:
            message = f"the op '{op}' is not registered in TensorFlow {registry.version()}"
            if op not in hints:
                hints[op] = _without_unknown_op(subject, op, suggest=len(hints) < MOST_SUGGESTIONS)
            for name in names:
                yield Fault("unknown-op", "error", message, hints[op], scope.label(name))


def absent_functions(subject: Subject, scope: Scope) -> Iterator[Fault]:
    hint = "Export the graph again, with its library."
    for op, names in scope.by_op.items():
        definition = scope.definition(op)
        if definition is None or not any(attr.type in ("func", "list(func)") for attr in definition.attr):
            continue
        for name in names:
            for called in mentioned_functions(scope.nodes[name]):
                if called and scope.definition(called) is None:
                    message = f"the function '{called}' is called but is not in the graph's library"
                    yield Fault("unknown-op", "warning", message, hint, scope.label(name))


def unknown_attributes(subject: Subject, scope: Scope) -> Iterator[Fault]:
    producer = subject.index.graph_def.versions.producer
    hint = [
        f"The graph's producer version is {producer}; this TensorFlow's is {registry.graph_version()}.",
        subject.fix,
    ]
    for op, names in scope.by_op.items():
        if definition := registry.op_def(op):
            known = {attr.name for attr in definition.attr}
            for name in names:
                for key in unknown_attributes_of(scope.nodes[name], known):
                    message = f"{op} has no attribute '{key}' here, so TensorFlow ignores it"
                    yield Fault("unknown-attr", "warning", message, hint, scope.label(name))


def missing_attributes(subject: Subject, scope: Scope) -> Iterator[Fault]:
    hint = "Add it, or export the graph again."
    for op, names in scope.by_op.items():
        if definition := registry.op_def(op):
            required = [attr.name for attr in definition.attr if not attr.HasField("default_value")]
            for key in required:
                for name in names:
                    if key not in scope.nodes[name].attr:
                        message = f"{op} lacks its attribute '{key}'"
                        yield Fault("missing-attr", "error", message, hint, scope.label(name))


def _replacing(ref: Ref, dtype: int) -> str:
    """The flags that put a new node in place of an input."""
    new = "new_" + re.sub(r"\W", "_", ref.node, flags=re.ASCII)
    if ref.index == CONTROL:
        return flag("--input-map", f"{ref}=^{new}")
    if ref.index:
        new += f"_{ref.index}"
    return f"{flag('--input-map', f'{ref}={new}')} --placeholder {new}:{dtypes.name(dtype) if dtype else 'float32'}"


def _mend_dangling(scope: Scope, ref: Ref, dtype: int, suggest: bool) -> list[str]:
    hint = []
    if suggest and ref.node not in scope.nodes and (close := nearest(ref.node, scope.nodes, 1)):
        hint.append(f"The nearest node is {close[0]}.")
    if scope.function:
        return [*hint, "A function's inputs cannot be mapped; export the graph again."]
    return [*hint, f"Supply it in tfctl import: {_replacing(ref, dtype)}"]


def dangling_inputs(subject: Subject, scope: Scope) -> Iterator[Fault]:
    hints: dict[Ref, list[str]] = {}
    mapped = subject.mapped_in(scope)
    for name, refs in scope.inputs.items():
        dangling = [(position, ref) for position, ref in enumerate(refs) if not scope.has(ref) and ref not in mapped]
        types = dict(enumerate(scope.input_types(name) or ())) if dangling else {}
        for position, ref in dangling:
            if ref not in hints:
                suggest = len(hints) < MOST_SUGGESTIONS
                hints[ref] = _mend_dangling(scope, ref, types.get(position, 0), suggest)
            reason = "is not in the graph"
            if ref.node in scope.nodes:
                reason = f"does not exist: {ref.node} has {count(len(scope.outputs(ref.node)), 'output')}"
            yield Fault("dangling-input", "error", f"the input '{ref}' {reason}", hints[ref], scope.label(name))


def _not_a_handle(subject: Subject, scope: Scope, name: str, ref: Ref) -> Fault:
    """No Cast makes a handle. The message names no tensor, so that all of a kind are reported together."""
    op, source = scope.ops[name], scope.ops.get(ref.node, "function argument")
    hint = "No Cast makes a handle. Export the graph again, or freeze the original with tfctl convert --freeze."
    if source == "Const" and not scope.function and (op in _CAN_TAKE_VALUE or op in subject.index.functions):
        hint = f"Freezing leaves such ops behind. {subject.fix}"
    message = f"{op} wants a resource, such as a variable's handle, but gets a value from a {source}"
    return Fault("dtype-mismatch", "error", message, hint, scope.label(name))


def _edge_type(subject: Subject, scope: Scope, name: str, ref: Ref, want: int) -> Iterator[Fault]:
    op, label, mapped = scope.ops[name], scope.label(name), subject.mapped_in(scope)
    got = mapped[ref] if ref in mapped else scope.type_of(ref)
    if not got:
        return
    differs = dtypes.name(got) != dtypes.name(want) and ref not in mapped  # a mapping is blamed on its own
    if differs and dtypes.name(want) == "resource":
        yield _not_a_handle(subject, scope, name, ref)
    elif differs:
        message = f"{op} wants {dtypes.name(want)} but {ref} is {dtypes.name(got)}"
        hint = "Put a Cast between them, or correct the dtype attribute."
        yield Fault("dtype-mismatch", "error", message, hint, label)
    elif dtypes.is_ref(want) and not dtypes.is_ref(got):
        if ref in mapped:
            source, hint = "mapped tensor", "Map a tensor further on."
        else:
            source = scope.ops.get(ref.node, "function argument")
            hint = f"Freezing leaves such ops behind. {subject.fix}"
        yield Fault("ref-mismatch", "error", f"{op} needs a variable but gets a {source}", hint, label)


def edge_types(subject: Subject, scope: Scope) -> Iterator[Fault]:
    for name, op in scope.ops.items():
        wanted, refs = scope.input_types(name), scope.data_inputs(name)
        if wanted is None or 0 in wanted:
            continue
        if len(wanted) == len(refs):
            for ref, want in zip(refs, wanted, strict=True):
                yield from _edge_type(subject, scope, name, ref, want)
        elif not scope.function:  # in a body, one argument may stand for a whole list
            message = f"{op} takes {count(len(wanted), 'input')} but is given {len(refs)}"
            hint = subject.fix if op == "Const" else "Export the graph again."
            yield Fault("input-count", "error", message, hint, name)


def input_order(subject: Subject, scope: Scope) -> Iterator[Fault]:
    for name in scope.with_early_control_input():
        message = "a control input comes before a data input"
        yield Fault("import-rejected", "error", message, subject.fix, scope.label(name))


def _break_cycle(scope: Scope, loop: list[str]) -> str:
    if scope.function:
        return "Export the graph again."
    ref = next(ref for ref in scope.inputs[loop[0]] if ref.node == loop[-1])
    return f"Break it in tfctl import: {_replacing(ref, scope.type_of(ref))}"


def cycles(subject: Subject, scope: Scope) -> Iterator[Fault]:
    if len(scope.order) == len(scope.nodes):
        return
    cut = subject.mapped_in(scope)
    stuck = scope.nodes.keys() - scope.sorted_without(cut)
    visited: dict[str, str] = {}
    for start in (name for name in scope.nodes if name in stuck):
        path, name = [], start
        while name not in visited:  # every stuck node has a stuck input, so walking back must close a loop
            visited[name] = start
            path.append(name)
            name = next(ref.node for ref in scope.inputs[name] if ref.node in stuck and ref not in cut)
        if visited[name] == start:
            loop = path[path.index(name) :][::-1]
            message = f"there is a cycle of {count(len(loop), 'node')} through {loop[0]}"
            hint = ["Only a while loop may cycle.", _break_cycle(scope, loop)]
            for member in loop:
                yield Fault("cycle", "error", message, hint, scope.label(member))


def stale_colocation(subject: Subject, scope: Scope) -> Iterator[Fault]:
    if scope.function or not subject.validate_colocation:
        return
    hint = [subject.fix, "Or import with --no-validate-colocation."]
    for name, node in scope.nodes.items():
        for partner in colocated_with(node):
            if partner not in scope.nodes:
                message = f"colocation with '{partner}', which is not in the graph"
                yield Fault("stale-colocation", "error", message, hint, name)


def device_pins(subject: Subject, scope: Scope) -> Iterator[Fault]:
    if scope.function and scope.function.signature.name not in subject.called:  # such as an LSTM's twin for cuDNN
        return
    hint = ["To run it here, add --clear-devices.", subject.fix]
    for device, names in scope.pins().items():
        from tfctl.runtime.device_names import DeviceName
        from tfctl.runtime.devices import exists_here

        if not exists_here(device):
            what = "is not on this machine" if DeviceName.parse(device) else "is not a device name"
            for name in names:
                yield Fault("device-pin", "warning", f"pinned to '{device}', which {what}", hint, scope.label(name))


def versions(subject: Subject, scope: Scope) -> Iterator[Fault]:
    wants, have = subject.index.graph_def.versions, registry.graph_version()
    if not scope.function and (wants.min_consumer > have or have in wants.bad_consumers or wants.producer < 0):
        message = (
            f"the graph (producer {wants.producer}, min_consumer {wants.min_consumer}) refuses this TensorFlow, whose "
            f"version is {have}"
        )
        yield Fault("version", "error", message, "Install a newer TensorFlow, or export the graph with this one.", "")
    for op, names in scope.by_op.items():
        definition = registry.op_def(op)
        if definition and definition.HasField("deprecation") and wants.producer >= definition.deprecation.version:
            removed = definition.deprecation
            message = f"the op {op} was removed in graph version {removed.version}; the producer is {wants.producer}"
            for name in names:
                yield Fault("version", "error", message, removed.explanation, scope.label(name))


def python_op(scope: Scope, name: str, hint: str = "Feed its output, or export the graph without it.") -> Fault:
    message = f"{scope.ops[name]} calls Python code that is not in the file, so it cannot run"
    return Fault("python-op", "warning", message, hint, scope.label(name))


def python_ops(subject: Subject, scope: Scope) -> Iterator[Fault]:
    names = scope.with_op(traits.PYTHON)
    used = [Ref(name, edge.source_index) for name in names for edge in scope.consumers.get(name, ())]
    if scope.function or not used or any(ref.index == CONTROL for ref in used):  # then no cut removes it
        yield from (python_op(scope, name) for name in names)
        return
    hint = f"Feed its output, or cut there: {subject.cut_command('--inputs', dict.fromkeys(used))}"
    yield from (python_op(scope, name, hint) for name in names)


def _content_fits(value: protos.TensorProto) -> bool:
    dtype = dtypes.name(value.dtype)
    if dtype in ("string", *dtypes.OPAQUE):
        return True
    expected = constants.elements(value.tensor_shape) * dtypes.size(dtype)
    if expected < _LARGE_CONSTANT_BYTES:
        return len(value.tensor_content) in (0, expected)
    # Reading the content copies it, so a large constant is judged by the size of its message.
    stored = value.ByteSize()
    return stored < _MOST_LISTED_BYTES or stored >= expected


def bad_constants(subject: Subject, scope: Scope) -> Iterator[Fault]:
    message = "a constant's content does not fit its shape, so it fails when run"
    for name in scope.by_op.get("Const", ()):
        if not _content_fits(attribute(scope.nodes[name], "value").tensor):
            yield Fault("corrupt", "warning", message, "Export the graph again.", scope.label(name))


def mistyped_constants(subject: Subject, scope: Scope) -> Iterator[Fault]:
    for name in scope.by_op.get("Const", ()):
        node = scope.nodes[name]
        if "dtype" in node.attr and "value" in node.attr and node.attr["dtype"].type != node.attr["value"].tensor.dtype:
            said, held = dtypes.name(node.attr["dtype"].type), dtypes.name(node.attr["value"].tensor.dtype)
            message = f"a constant of dtype {said} holds a value of dtype {held}"
            yield Fault("corrupt", "error", message, "Export the graph again.", scope.label(name))


#: What TensorFlow's importer accepts but will hurt later.
WARNINGS: tuple[Check, ...] = (
    unknown_ops,
    absent_functions,
    unknown_attributes,
    device_pins,
    python_ops,
    bad_constants,
)
#: What it rejects in the graph itself. It does not look into function bodies.
REJECTIONS: tuple[Check, ...] = (
    versions,
    duplicate_names,
    invalid_names,
    missing_attributes,
    dangling_inputs,
    edge_types,
    input_order,
    cycles,
    stale_colocation,
    mistyped_constants,
)
#: Those of them that it must never be shown, because they can abort it.
ABORTS: tuple[Check, ...] = (mistyped_constants,)
