"""Checks on a graph. Each is a small function from one scope to problems; the lists at the end name them all."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from tfctl.findings import Finding, Severity
from tfctl.graphs.ir.index import GraphIndex, Scope, attribute, mentioned_functions
from tfctl.graphs.passes.cut import colocated_with
from tfctl.notation import count, flag, listing, nearest
from tfctl.runtime import constants, dtypes, protos, registry
from tfctl.runtime.graph import CONTROL, Ref

PYTHON_OPS = frozenset({"PyFunc", "PyFuncStateless", "EagerPyFunc"})
NODE_NAME = re.compile(r"[A-Za-z0-9.][A-Za-z0-9_.\-/>]*")


@dataclass(frozen=True)
class Subject:
    """A graph, and how it is being imported."""

    index: GraphIndex
    #: The DataType that stands in for each mapped key; 0 for a control input.
    mapped: Mapping[Ref, int] = field(default_factory=dict)
    validate_colocation: bool = True
    outputs: Callable[[], Sequence[Ref]] = tuple
    #: The graph's file, for hints that can be pasted.
    path: str = "GRAPH"
    #: The nodes that set the model up, which the outputs need without being connected to them.
    init: Sequence[str] = ()

    def command(self, verb: str) -> str:
        return flag(f"tfctl {verb}", self.path)

    @property
    def fix(self) -> str:
        return f"Mend it with: {self.command('convert')} --fix -o fixed.pb"

    @cached_property
    def needed_ops(self) -> set[str]:
        roots = [*(ref.node for ref in self.outputs()), *self.init]
        return self.index.ops_needed_by(self.index.ancestors(roots, self.mapped))


@dataclass(frozen=True)
class Fault:
    """One node's share of a problem. Faults with the same code and message are reported together."""

    code: str
    severity: Severity
    message: str
    hint: str
    node: str


Check = Callable[[Subject, Scope], Iterator[Fault]]


def duplicate_names(subject: Subject, scope: Scope) -> Iterator[Fault]:
    if len(scope.nodes) < len(scope.node_list):
        for name, times in Counter(node.name for node in scope.node_list).items():
            if times > 1:
                hint = "Rename all but one. Importing twice under one prefix leaves such names."
                yield Fault("duplicate-name", "error", "a name is used by more than one node", hint, name)


def invalid_names(subject: Subject, scope: Scope) -> Iterator[Fault]:
    for name in () if scope.function else scope.nodes:
        if not NODE_NAME.fullmatch(name):
            hint = "A name starts with a letter, digit or dot, and goes on with those or _ - / >."
            yield Fault("invalid-name", "error", "a node's name is not valid", hint, name)


def unknown_ops(subject: Subject, scope: Scope) -> Iterator[Fault]:
    for op, names in scope.by_op.items():
        if scope.definition(op) is not None:
            continue
        outputs = listing(subject.outputs(), 3)
        if op in subject.needed_ops:
            hint = f"The outputs ({outputs}) need it.\n"
        elif outputs:
            cut = flag("--outputs", ",".join(map(str, subject.outputs()[:3])))
            hint = f"The outputs do not need it, so cut it out: {subject.command('convert')} {cut} -o cut.pb\n"
        else:
            hint = ""
        close = nearest(op, registry.op_names(), 1) if len(scope.by_op) < 500 else []
        hint += "For a custom op, add --op-library FILE.so; a newer op needs a newer TensorFlow."
        hint += f" The nearest known op is {close[0]}." if close else ""
        for name in names:
            yield Fault(
                "unknown-op", "error", f"the op '{op}' is not registered in TensorFlow {registry.version()}", hint, name
            )


def absent_functions(subject: Subject, scope: Scope) -> Iterator[Fault]:
    for op, names in scope.by_op.items():
        if (definition := scope.definition(op)) and any("func" in attr.type for attr in definition.attr):
            for name in names:
                for called in mentioned_functions(scope.nodes[name]):
                    if called and scope.definition(called) is None:
                        message = f"the function '{called}' is called but is not in the graph's library"
                        yield Fault("unknown-op", "warning", message, "Export the graph again, with its library.", name)


def unknown_attributes_of(node: protos.NodeDef, known: Collection[str]) -> list[str]:
    return [key for key in node.attr if key not in known and not key.startswith("_")]


def unknown_attributes(subject: Subject, scope: Scope) -> Iterator[Fault]:
    producer = subject.index.graph_def.versions.producer
    for op, names in scope.by_op.items():
        if definition := registry.op_def(op):
            known = {attr.name for attr in definition.attr}
            for name in names:
                for key in unknown_attributes_of(scope.nodes[name], known):
                    message = f"{op} has no attribute '{key}' here, so TensorFlow ignores it"
                    hint = (
                        f"The graph's producer version is {producer}; this TensorFlow's is "
                        f"{registry.graph_version()}.\n{subject.fix}"
                    )
                    yield Fault("unknown-attr", "warning", message, hint, name)


def missing_attributes(subject: Subject, scope: Scope) -> Iterator[Fault]:
    for op, names in scope.by_op.items():
        definition = registry.op_def(op)
        for key in [attr.name for attr in definition.attr if not attr.HasField("default_value")] if definition else ():
            for name in names:
                if key not in scope.nodes[name].attr:
                    yield Fault(
                        "missing-attr",
                        "error",
                        f"{op} lacks its attribute '{key}'",
                        "Add it, or export the graph again.",
                        name,
                    )


def dangling_inputs(subject: Subject, scope: Scope) -> Iterator[Fault]:
    hints: dict[Ref, str] = {}
    for name, refs in scope.inputs.items():
        for position, ref in enumerate(refs):
            if scope.has(ref) or (not scope.function and ref in subject.mapped):
                continue
            if ref not in hints:
                hints[ref] = _mend_dangling(scope, ref, name, position, suggest=len(hints) < 5)
            reason = "is not in the graph"
            if ref.node in scope.nodes:
                reason = f"does not exist: {ref.node} has {count(len(scope.output_types(ref.node) or ()), 'output')}"
            yield Fault("dangling-input", "error", f"the input '{ref}' {reason}", hints[ref], name)


def _mend_dangling(scope: Scope, ref: Ref, consumer: str, position: int, suggest: bool) -> str:
    close = nearest(ref.node, scope.nodes, 1) if suggest and ref.node not in scope.nodes else []
    hint = f"The nearest node is {close[0]}.\n" if close else ""
    if scope.function:
        return hint + "A function's inputs cannot be mapped; export the graph again."
    new = "new_" + re.sub(r"\W", "_", ref.node, flags=re.ASCII) + (f"_{ref.index}" if ref.index > 0 else "")
    if ref.index == CONTROL:
        return f"{hint}Supply it in tfctl import: {flag('--input-map', f'{ref}=^{new}')}"
    dtype = dtypes.name(scope.input_type(consumer, position) or 1)
    return f"{hint}Supply it in tfctl import: {flag('--input-map', f'{ref}={new}')} --placeholder {new}:{dtype}"


def edge_types(subject: Subject, scope: Scope) -> Iterator[Fault]:
    for name, op in scope.ops.items():
        wanted, refs = scope.input_types(name), scope.data_inputs(name)
        if wanted is None or 0 in wanted:
            continue
        if len(wanted) != len(refs):
            if not scope.function:  # in a body, one input may stand for a whole list
                message = f"{op} takes {count(len(wanted), 'input')} but is given {len(refs)}"
                yield Fault("input-count", "error", message, "Export the graph again.", name)
            continue
        for ref, want in zip(refs, wanted, strict=True):
            mapped = not scope.function and ref in subject.mapped
            got = subject.mapped[ref] if mapped else scope.type_of(ref)
            if got and dtypes.name(got) != dtypes.name(want) and not mapped:  # a mapping is blamed on its own
                message = f"{op} wants {dtypes.name(want)} but {ref} is {dtypes.name(got)}"
                yield Fault(
                    "dtype-mismatch", "error", message, "Put a Cast between them, or correct the dtype attribute.", name
                )
            elif got and dtypes.is_ref(want) and not dtypes.is_ref(got):
                source = "a mapped tensor" if mapped else f"a {scope.ops.get(ref.node, 'function argument')}"
                hint = "Map a tensor further on." if mapped else f"Freezing leaves such ops behind. {subject.fix}"
                yield Fault("ref-mismatch", "error", f"{op} needs a variable but gets {source}", hint, name)


def cycles(subject: Subject, scope: Scope) -> Iterator[Fault]:
    cut = () if scope.function else subject.mapped
    order = scope.sorted_without(cut) if cut and len(scope.order) < len(scope.nodes) else scope.order
    if len(order) == len(scope.nodes):
        return
    stuck = scope.nodes.keys() - order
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
            for member in loop:
                yield Fault(
                    "cycle", "error", message, "Only a while loop may cycle. Break it with --input-map.", member
                )


def stale_colocation(subject: Subject, scope: Scope) -> Iterator[Fault]:
    for name, node in scope.nodes.items() if subject.validate_colocation and not scope.function else ():
        for partner in colocated_with(node):
            if partner not in scope.nodes:
                hint = f"{subject.fix}\nOr import with --no-validate-colocation."
                yield Fault(
                    "stale-colocation", "error", f"colocation with '{partner}', which is not in the graph", hint, name
                )


def pins(scope: Scope) -> dict[str, list[str]]:
    names: dict[str, list[str]] = defaultdict(list)
    for name, node in scope.nodes.items():
        if device := node.device:
            names[device].append(name)
    return names


def device_pins(subject: Subject, scope: Scope) -> Iterator[Fault]:
    for device, names in pins(scope).items():
        from tfctl.runtime.devices import DeviceName, exists_here

        if not exists_here(device):
            what = "is not on this machine" if DeviceName.parse(device) else "is not a device name"
            for name in names:
                yield Fault(
                    "device-pin",
                    "warning",
                    f"pinned to '{device}', which {what}",
                    f"To run it here, add --clear-devices.\n{subject.fix}",
                    name,
                )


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
            message = (
                f"the op {op} was removed in graph version {definition.deprecation.version}; the producer is "
                f"{wants.producer}"
            )
            for name in names:
                yield Fault("version", "error", message, definition.deprecation.explanation, name)


def python_ops(subject: Subject, scope: Scope) -> Iterator[Fault]:
    for name in scope.with_op(PYTHON_OPS):
        message = f"{scope.ops[name]} calls Python code that is not in the file, so it cannot run"
        yield Fault("python-op", "warning", message, "Feed its output, or cut there with tfctl convert --inputs.", name)


def bad_constants(subject: Subject, scope: Scope) -> Iterator[Fault]:
    for name in scope.by_op.get("Const", ()):
        value = attribute(scope.nodes[name], "value").tensor
        dtype = dtypes.name(value.dtype)
        expected = constants.elements(value.tensor_shape) * dtypes.size(dtype)
        # Reading the content copies it, so only the size of a large constant's message is looked at.
        actual = (
            len(value.tensor_content)
            if expected < 2**26
            else 0
            if value.ByteSize() < 4096
            else min(expected, value.ByteSize())
        )
        if actual not in (0, expected) and dtype not in ("string", *dtypes.OPAQUE):
            message = "a constant's content does not fit its shape, so it fails when run"
            yield Fault("corrupt", "warning", message, "Export the graph again.", name)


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
    versions, duplicate_names, invalid_names, missing_attributes, dangling_inputs, edge_types, cycles, stale_colocation,
)  # fmt: skip


def group(faults: Sequence[tuple[Fault, str]], most: int = 50) -> list[Finding]:
    """One finding for each distinct problem, from faults paired with their nodes' labels."""
    nodes: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    first: dict[tuple[str, str], Fault] = {}
    for fault, label in faults:
        first.setdefault((fault.code, fault.message), fault)
        nodes[fault.code, fault.message][label] = None
    findings, totals, shown = [], Counter(code for code, _ in first), Counter[str]()
    for key, fault in first.items():
        names = [name for name in nodes[key] if name]
        shown[fault.code] += 1
        if shown[fault.code] <= most:
            at = (
                ""
                if not names
                else f" (node {names[0]})"
                if len(names) == 1
                else f" ({len(names):,} nodes: {listing(names, 3)})"
            )
            findings.append(Finding(fault.code, fault.severity, fault.message + at, fault.hint, ", ".join(names[:100])))
        elif shown[fault.code] == most + 1:
            findings.append(Finding(fault.code, fault.severity, f"and {totals[fault.code] - most:,} more of this kind"))
    return findings
