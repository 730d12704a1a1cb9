"""Which tensor of one graph stands for which of the other."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import replace

from tfctl.execution.obstacles import unfed
from tfctl.findings import Exit, Finding, TfctlError, note, usage, warning
from tfctl.graphs.analysis.calls import callee
from tfctl.graphs.analysis.composites import Composite, composite_inputs
from tfctl.graphs.analysis.endpoints import likely_endpoints, require_signature
from tfctl.graphs.formats.model import NO_SIGNATURE, Model
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.walk import walk
from tfctl.graphs.names import Names, Side
from tfctl.graphs.passes.pruning.inlined_calls import prune_inlined_calls
from tfctl.notation import Assignment, Value, listing
from tfctl.runtime.graph import CONTROL, Ref

#: One input or output: the tensor that it is in each graph, if any.
Pair = tuple[Ref | None, Ref | None]
_ROLES = {Side.INPUT: "feed", Side.OUTPUT: "fetch"}


def name_of(pair: Pair) -> str:
    return str(pair[0] or pair[1])


class _Graph:
    """One of the two, and the ways to find a tensor in it."""

    def __init__(self, model: Model, signature: str | None) -> None:
        self._file = model
        self._signature = chosen = model.signature(signature) if model.signatures else None
        self.names = Names(model, chosen)
        specs = {Side.INPUT: (chosen or NO_SIGNATURE).inputs, Side.OUTPUT: (chosen or NO_SIGNATURE).outputs}
        self.keys = {end: {key: Ref.parse(spec.name) for key, spec in specs[end].items()} for end in Side}

    @property
    def model(self) -> Model:
        return self.names.model

    def _present(self, ref: Ref | None) -> Ref | None:
        return ref if ref and ref.index != CONTROL and self.model.index.has(ref) else None

    def _is_call(self, name: str) -> bool:
        graph = self._file.index
        return name in graph.nodes and callee(graph, graph.nodes[name]) is not None

    def by_key(self, key: str, end: Side) -> Ref | None:
        return self._present(self.keys[end].get(key))

    def typed(self, name: str, end: Side) -> Ref | None:
        if name in self.keys[end]:
            return self.by_key(name, end)
        found = self.names.find(name, _ROLES[end], end)
        if isinstance(found, Finding):
            raise TfctlError(Exit.USAGE, replace(found, message=f"{self._file.label}: {found.message}"))
        return self._present(found)

    def same_name(self, ref: Ref) -> Ref | None:
        """The other graph's tensor. A frozen or cut copy keeps names, with a call's path in those of inner nodes."""
        if self._signature and self._is_call(ref.node):  # a call of that number may be another signature, or the saver
            calls = self._file.index.ancestors(output.node for output in self.keys[Side.OUTPUT].values())
            return self._present(ref) if ref.node in calls else None
        if ref.node not in self.model.index.nodes and self._is_call(ref.node.partition("/")[0]):
            self.names.find(str(ref), "tensor", Side.OUTPUT)  # inlines
        return self._present(ref)

    def named_after(self, key: str, end: Side) -> Ref | None:
        """Without a signature, a node stands for the other graph's key."""
        ref = Ref(key, 0)
        is_input = self._file.index.ops.get(key) in traits.INPUTS
        return self._present(ref) if not self._signature and is_input == (end is Side.INPUT) else None

    def by_tail(self, name: str) -> Ref | None:
        """Another tool's flat copy has the inner nodes at its top level, under a path of its own."""
        tail = Ref.parse(name)
        fitting = [node for node in self._file.index.nodes if node.endswith("/" + tail.node)]
        return self._present(Ref(fitting[0], tail.index)) if len(fitting) == 1 else None

    def under_other_prefix(self, ref: Ref, op: str) -> Ref | None:
        """A copy that was imported with a prefix has each name behind that."""
        names = self._file.index.by_op.get(op, ())
        fitting = [name for name in names if name.endswith("/" + ref.node) or ref.node.endswith("/" + name)]
        return self._present(Ref(fitting[0], ref.index)) if len(fitting) == 1 else None

    def outputs(self) -> list[Ref]:
        require_signature(self._file)
        own = [ref for ref in dict.fromkeys(self.keys[Side.OUTPUT].values()) if self._present(ref)]
        return own or likely_endpoints(self._file).outputs

    def is_copy_of(self, ref: Ref, others: Container[Ref | None]) -> bool:
        """Whether an output only gives one of `others` a second name."""
        index = self.model.index

        def copied(each: Ref) -> list[Ref]:
            return index.data_inputs(each.node) if index.ops.get(each.node) == "Identity" else []

        return any(each in others for each in walk([ref], copied))

    def composites(self) -> list[Composite]:
        chosen = [name for name, signature in self._file.signatures.items() if signature is self._signature]
        return composite_inputs(self._file, chosen[0]) if chosen else []


class Pairing:
    """Pairs by signature key, then by tensor name. `inputs` and `outputs` are keyed by their names in the report."""

    def __init__(
        self, models: Sequence[Model], signature: str | None, feeds: Sequence[Assignment], fetches: Sequence[str]
    ) -> None:
        if signature and not any(model.signatures for model in models):
            models[0].signature(signature)  # raises
        self._graphs = [_Graph(model, signature) for model in models]
        self.findings: list[Finding] = []
        #: In words, each output or input that only one graph has.
        self.unpaired: list[str] = []
        self.outputs: dict[str, Pair] = {}
        for pair in [self._typed(name, Side.OUTPUT) for name in fetches] or self._default_outputs():
            is_taken = self.outputs.get(name_of(pair), pair) != pair  # two keys for one tensor, but only in the first
            self.outputs[f"{pair[0]} and {pair[1]}" if is_taken else name_of(pair)] = pair
        self.inputs: dict[str, Pair] = {}
        #: The VALUE of each input that the user feeds.
        self.given: dict[str, Value] = {}
        for name, text in feeds:
            pair = self._typed(name, Side.INPUT)
            self.inputs[name_of(pair)], self.given[name_of(pair)] = pair, text
        self._pair_other_inputs()
        #: The ragged and sparse inputs, with their parts named as in `inputs`.
        self.composites: list[Composite] = []
        for composite in [*self._composites(0), *self._composites(1)]:
            if all(set(composite.parts).isdisjoint(earlier.parts) for earlier in self.composites):
                self.composites.append(composite)

    @property
    def models(self) -> list[Model]:
        """With calls inlined where a name needs that."""
        return [graph.model for graph in self._graphs]

    def key_of(self, name: str) -> str | None:
        end, pairs = (Side.OUTPUT, self.outputs) if name in self.outputs else (Side.INPUT, self.inputs)
        tensors = zip(self._graphs, pairs[name], strict=True)
        return next((key for graph, ref in tensors for key, own in graph.keys[end].items() if own == ref), None)

    def label(self, name: str) -> str:
        """What a user calls an input or an output."""
        return self.key_of(name) or name

    def tensors(self, pairs: Mapping[str, Pair], side: int) -> dict[str, Ref]:
        return {name: ref for name, pair in pairs.items() if (ref := pair[side])}

    def _completed(self, found: Sequence[Ref | None], name: str, end: Side) -> Pair:
        """Where only one graph knows a key or an inner name, the tensor of the other that it stands for."""
        refs = list(found)
        for side, (graph, other) in enumerate(zip(self._graphs, reversed(self._graphs), strict=True)):
            if found[side] is None and (known := found[1 - side]):
                refs[side] = graph.same_name(known)
                if name in other.keys[end]:
                    refs[side] = refs[side] or graph.named_after(name, end)
                elif other.model.is_inner(known.node):
                    refs[side] = refs[side] or graph.by_tail(name)
                refs[side] = refs[side] or graph.under_other_prefix(known, other.model.index.ops[known.node])
        return refs[0], refs[1]

    def _by_key(self, key: str, end: Side) -> Pair:
        return self._completed([graph.by_key(key, end) for graph in self._graphs], key, end)

    def _typed(self, name: str, end: Side) -> Pair:
        """A fetch must be in both graphs, and a feed in one."""
        pair = self._by_key(name, end)
        if None in pair:
            found = [ref or graph.typed(name, end) for ref, graph in zip(pair, self._graphs, strict=True)]
            pair = self._completed(found, name, end)
        for graph, ref in zip(self._graphs, pair, strict=True):
            if ref is None and (end is Side.OUTPUT or pair == (None, None)):
                graph.names.tensor(name, _ROLES[end], end)
                graph.names.check()
        return pair

    def _common_keys(self, end: Side) -> list[Pair]:
        """The tensors of a key that both graphs have stand for no other key."""
        first, second = (graph.keys[end] for graph in self._graphs)
        pairs = {key: pair for key in first | second if None not in (pair := self._by_key(key, end))}
        shared = {key for key in pairs if key in first and key in second}
        taken = {tensor for key in shared for tensor in enumerate(pairs[key])}
        return [pair for key, pair in pairs.items() if key in shared or taken.isdisjoint(enumerate(pair))]

    def _common_names(self, refs: Iterable[Ref]) -> list[Pair]:
        return [(ref, ref) for ref in refs if all(graph.same_name(ref) for graph in self._graphs)]

    def _by_prefix(self, first: Sequence[Ref], second: Sequence[Ref]) -> list[Pair]:
        ops = self.models[0].index.ops
        pairs = [(ref, self._graphs[1].under_other_prefix(ref, ops[ref.node])) for ref in first]
        return [pair for pair in pairs if pair[1] in second]

    def _left_over(self, pairs: Sequence[Pair]) -> list[list[Ref]]:
        """For each graph, its outputs that are in none of the pairs."""
        found = []
        for side, graph in enumerate(self._graphs):
            paired = {ref for pair in pairs if (ref := pair[side])}
            # Without a signature, the unused results of a node such as TopK only look like outputs.
            nodes = set() if graph.keys[Side.OUTPUT] else {ref.node for ref in paired}
            found.append(
                [ref for ref in graph.outputs() if ref.node not in nodes and not graph.is_copy_of(ref, paired)]
            )
        return found

    def _default_outputs(self) -> list[Pair]:
        pairs = self._common_keys(Side.OUTPUT)
        have_keys = all(graph.keys[Side.OUTPUT] for graph in self._graphs)
        if not (pairs and have_keys):  # a signature's outputs may have been cut away
            pairs += dict.fromkeys(self._common_names(ref for refs in self._left_over(pairs) for ref in refs))
            pairs += self._by_prefix(*self._left_over(pairs))
        first, second = self._left_over(pairs)
        if len(first) == len(second) == 1 and not (pairs and have_keys):
            message = f"each graph has one output left, so {first[0]} is compared with {second[0]}"
            self.findings.append(note("paired-output", message, "", str(first[0])))
            return [*pairs, (first[0], second[0])]
        if not pairs:
            gives = [
                f"{m.label} gives {listing(refs) or 'nothing'}."
                for m, refs in zip(self.models, (first, second), strict=True)
            ]
            hint = [" ".join(gives), "Name tensors that both have with --fetch."]
            raise usage("the graphs have no output in common", hint, "", "no-common-output")
        if not have_keys:  # keys are compared with the signatures
            for side, graph, refs in zip("AB", self._graphs, (first, second), strict=True):
                keys = {ref: key for key, ref in graph.keys[Side.OUTPUT].items()}
                self.unpaired += [f"only {side} has the output {keys.get(ref, ref)}" for ref in refs]
        return pairs

    def _lacking(self, side: int) -> list[Ref]:
        model, fed = self.models[side], set(self.tensors(self.inputs, side).values())
        wanted = list(self.tensors(self.outputs, side).values())
        if any(model.is_inner(ref.node) for ref in fed):
            prune_inlined_calls(model, wanted, fed)
        return unfed(model.index, model.index.needed_by(wanted, fed), fed)

    def _add_inputs(self, pairs: Iterable[Pair]) -> None:
        for pair in pairs:
            self.inputs.setdefault(name_of(pair), pair)

    def _pair_other_inputs(self) -> None:
        self._add_inputs(self._common_keys(Side.INPUT))
        for side in (1, 0):  # a cut point of one graph is fed in the other too
            self._add_inputs(self._common_names(self._lacking(side)))
        self._add_inputs(self._by_prefix(self._lacking(0), self._lacking(1)))
        first, second = self._lacking(0), self._lacking(1)
        if len(first) == len(second) == 1:  # the one input left was renamed
            self._add_inputs([(first[0], second[0])])
            return
        if self._pair_with_fed([*first, *self._fed_alone(0)], [*second, *self._fed_alone(1)]):
            return
        self._add_inputs([*((ref, None) for ref in first), *((None, ref) for ref in second)])
        for letter, refs in zip("AB", (first, second), strict=True):
            self.unpaired += [f"only {letter} needs the input {ref}" for ref in refs]
        for ref in (*first, *second):
            message = f"only one graph has the input {ref}, so it gets a random value"
            self.findings.append(warning("unpaired-input", message, "Give it one with --feed.", str(ref)))
        self._warn_of_separate_random_values()

    def _fed_alone(self, side: int) -> list[Ref]:
        """The placeholders that the user feeds in this graph only."""
        ops, pairs = self.models[side].index.ops, (self.inputs[name] for name in self.given)
        refs = [ref for pair in pairs if None in pair and (ref := pair[side])]
        return [ref for ref in refs if ops[ref.node] in traits.PLACEHOLDERS]

    def _pair_with_fed(self, first: Sequence[Ref], second: Sequence[Ref]) -> bool:
        """The one input left was renamed, and is fed under either name, or alike under both."""
        if len(first) != 1 or len(second) != 1:
            return False
        (a,), (b,) = first, second
        names = [name for name in self.given if self.inputs[name] in ((a, None), (None, b))]
        texts = {self.given[name] for name in names}
        if len(texts) != 1 or self.models[0].index.type_of(a) != self.models[1].index.type_of(b):
            return False
        for name in names:
            del self.inputs[name], self.given[name]
        self.inputs[str(a)], self.given[str(a)] = (a, b), texts.pop()
        return True

    def _warn_of_separate_random_values(self) -> None:
        first, second = (
            [ref for ref in self._fed_alone(side) if self.given[str(ref)].fill == "random"] for side in (0, 1)
        )
        if first and second:
            message = f"{listing(first)} in A and {listing(second)} in B are not paired, so their random values differ"
            hint = "Feed the inputs that belong together from one .npy file."
            self.findings.append(warning("unpaired-input", message, hint, str(first[0])))

    def _composites(self, side: int) -> Iterable[Composite]:
        """A part that no output needs becomes an input too, since the rest are made to agree with it."""
        for composite in self._graphs[side].composites():
            names = {str(ref): name for name, ref in self.tensors(self.inputs, side).items()}
            if any(part in names for part in composite.parts):
                missing = [Ref.parse(part) for part in composite.parts if part not in names]
                self._add_inputs((None, ref) if side else (ref, None) for ref in missing)
                yield replace(composite, parts=tuple(names.get(part, part) for part in composite.parts))
