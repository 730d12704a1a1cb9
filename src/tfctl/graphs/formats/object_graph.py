"""The record of Python objects in a TF2 SavedModel: which variable each handle is, and which functions were saved.

It is read from the model as its file has it, where the calls still stand. A damaged record gives fewer answers.
"""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

from tfctl.checkpoints.object_graph import VALUE_SUFFIX
from tfctl.findings import Finding, note
from tfctl.graphs.formats.model import Model
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.attributes import attribute, passed_functions
from tfctl.notation import count, flag, listing, show_shape
from tfctl.runtime import constants, dtypes, protos
from tfctl.runtime.graph import Ref

#: What TensorFlow and Keras attach to an object for their own use.
_INTERNAL = {
    "keras_api",
    "call_and_return_all_conditional_losses",
    "_default_save_signature",
    "activity_regularizer_fn",
}
_FUNCTIONS = ("function", "bare_concrete_function")
_MOST_FUNCTIONS = 20
#: Attributes nest far less deeply, and the paths of a longer chain would take quadratic space.
_DEEPEST = 200


@dataclass(frozen=True)
class SavedVariable:
    name: str
    #: Its key in the model's own checkpoint.
    key: str


def _objects(model: Model) -> protos.SavedObjectGraph | None:
    return model.meta.object_graph_def if model.meta and model.meta.object_graph_def.nodes else None


def _paths(objects: protos.SavedObjectGraph) -> dict[int, tuple[tuple[int, str], ...]]:
    """The shortest way from the root to each object, as TensorFlow finds it. A step is an owner and its attribute."""
    paths: dict[int, tuple[tuple[int, str], ...]] = {0: ()}
    queue = [0]
    for owner in queue:  # the list grows as it is read
        if len(paths[owner]) >= _DEEPEST:
            continue
        for child in objects.nodes[owner].children:
            if child.node_id not in paths and 0 <= child.node_id < len(objects.nodes):
                paths[child.node_id] = (*paths[owner], (owner, child.local_name))
                queue.append(child.node_id)
    return paths


def saved_variables(model: Model) -> dict[int, SavedVariable]:
    """By the object's number. An optimiser's slots, which no attribute leads to, are left out."""
    if (objects := _objects(model)) is None:
        return {}
    variables = {}
    for number, path in _paths(objects).items():
        if objects.nodes[number].HasField("variable"):
            key = "/".join(name.replace(".", "..").replace("/", ".S") for _, name in path) + VALUE_SUFFIX
            variables[number] = SavedVariable(name=objects.nodes[number].variable.name, key=key)
    return variables


def captured_variables(model: Model) -> dict[str, int]:
    """The handles that the signatures and the init op pass to their functions, and the number of each one's object."""
    if (objects := _objects(model)) is None:
        return {}
    index, captured = model.original.index, {}
    for call in index.with_op(traits.CALLS):
        for function in passed_functions(index.nodes[call]):
            if function.name not in objects.concrete_functions:
                continue
            bound = objects.concrete_functions[function.name].bound_inputs
            for ref, number in zip(reversed(index.data_inputs(call)), reversed(bound), strict=False):  # they come last
                is_variable = 0 <= number < len(objects.nodes) and objects.nodes[number].HasField("variable")
                if is_variable and index.ops.get(ref.node) == "VarHandleOp":
                    captured[ref.node] = number
    return captured


def shard_slices(model: Model) -> dict[str, str]:
    """The shape-and-slice string of each handle that is one shard of a ShardedVariable.

    Such a variable is one object. Its handles are in the graph in the order of their rows.
    """
    objects, captured, index = _objects(model), captured_variables(model), model.original.index
    handles = defaultdict[int, list[str]](list)
    for name in filter(captured.__contains__, index.nodes):
        handles[captured[name]].append(name)
    slices = {}
    for number, names in handles.items():
        whole = constants.read_shape(objects.nodes[number].variable.shape) if objects and len(names) > 1 else None
        rows = [(constants.read_shape(attribute(index.nodes[name], "shape").shape) or [0])[0] or 0 for name in names]
        if whole and sum(rows) == whole[0]:
            for name, size, end in zip(names, rows, accumulate(rows), strict=True):
                slices[name] = " ".join([*map(str, whole), f"{end - size},{size}" + ":-" * (len(whole) - 1)])
    return slices


def _folder(model: Model) -> str:
    return (os.path.dirname(model.label) or ".") if model.format == "saved_model" else model.label


def unrestored_variables(model: Model) -> list[Finding]:
    """A note if the restore op fills other handles than the signatures read, as Keras 3 makes it do."""
    if model.meta is None or not (captured := captured_variables(model)):
        return []
    restored = model.original.index.ancestors([Ref.parse(model.meta.saver_def.restore_op_name).node])
    if not (unfilled := sorted(captured.keys() - restored)):
        return []
    message = (
        f"TensorFlow Serving will fail on {_folder(model)}: its restore op never fills "
        f"{count(len(unfilled), 'variable')} that it reads ({listing(unfilled, 2)})"
    )
    hint = [
        "tfctl finds the values through the object graph, as tf.saved_model.load does.",
        "Write a Keras 3 model with model.export(FOLDER), not with tf.saved_model.save.",
    ]
    return [note("uninitialized", message, hint, model.label)]


def _tensors(value: protos.StructuredValue) -> Iterator[str]:
    """Each tensor among a function's nested arguments."""
    if value.HasField("tensor_spec_value"):
        spec = value.tensor_spec_value
        described = f"{dtypes.name(spec.dtype)} {show_shape(constants.read_shape(spec.shape))}"
        yield f"{spec.name}: {described}" if spec.name else described
    if value.HasField("type_spec_value"):
        yield value.type_spec_value.type_spec_class_name or "a composite tensor"
    by_key = (item for _, item in sorted(value.dict_value.fields.items()))
    by_field = (pair.value for pair in value.named_tuple_value.values)
    for item in (*value.tuple_value.values, *value.list_value.values, *by_key, *by_field):
        yield from _tensors(item)


def _traces(objects: protos.SavedObjectGraph, saved: protos.SavedObject) -> list[str]:
    """The arguments that a function was traced for, each time."""
    names = [*saved.function.concrete_functions, saved.bare_concrete_function.concrete_function_name]
    traces = (objects.concrete_functions[name] for name in names if name in objects.concrete_functions)
    return list(dict.fromkeys(", ".join(_tensors(trace.canonicalized_input_signature)) for trace in traces))


def _expression(objects: protos.SavedObjectGraph, path: tuple[tuple[int, str], ...]) -> str:
    """How Python reaches an object of the loaded model `m`."""
    text = "m"
    for owner, name in path:
        kind = objects.nodes[owner].user_object.identifier
        if kind == "trackable_dict_wrapper":
            text += f"[{name!r}]"
        elif kind in ("trackable_list_wrapper", "trackable_tuple_wrapper") and name.isdecimal():
            text += f"[{name}]"
        else:
            text = f"{text}.{name}" if name.isidentifier() else f"getattr({text}, {name!r})"
    return text


def _is_users_function(objects: protos.SavedObjectGraph, number: int, path: tuple[tuple[int, str], ...]) -> bool:
    """Not a table's initialiser, nor one trace of another function."""
    if not path or objects.nodes[number].WhichOneof("kind") not in _FUNCTIONS:
        return False
    return all(objects.nodes[owner].HasField("user_object") and name not in _INTERNAL for owner, name in path)


def missing_signature(model: Model) -> list[Finding]:
    """A note, with the saved functions, if a TF2 SavedModel has no signature. Its graph then calls none of them."""
    if model.signatures or (objects := _objects(model)) is None:
        return []
    names, described, exportable = [], [], []
    for number, path in _paths(objects).items():
        if _is_users_function(objects, number, path):
            saved, expression = objects.nodes[number], _expression(objects, path)
            name, traces = ".".join(name for _, name in path), _traces(objects, saved)
            names.append(name)
            described += [f"  {name}({arguments})" for arguments in traces] or [f"  {name}, which was never traced"]
            if traces:
                exportable.append(expression + (".concrete_functions[0]" if saved.HasField("function") else ""))
    if len(described) > _MOST_FUNCTIONS:
        described[_MOST_FUNCTIONS:] = [f"  and {len(described) - _MOST_FUNCTIONS:,} more"]
    message = f"{_folder(model)} has no signature, so its graph computes nothing"
    hint = ["Its saved functions:", *described] if names else ["It has no saved function either."]
    if names:
        message += f"; only Python can call {listing(names)}"
    if exportable:
        hint += [
            "Save it again with one as its signature:",
            f"  m = tf.saved_model.load({_folder(model)!r})",
            f"  tf.saved_model.save(m, 'with_signature', signatures={exportable[0]})",
        ]
    else:
        hint.append("Save it again from its source, with tf.saved_model.save(..., signatures=...) or model.export.")
    return [note("no-signature", message, hint, model.label)]


def optimizer_slots(model: Model) -> list[Finding]:
    """A note if it holds the state of a Keras 2 optimiser, which Python's loader hands to a class that is gone."""
    if (objects := _objects(model)) is None or not any(each.slot_variables for each in objects.nodes):
        return []
    message = f"beside Keras 3, tf.saved_model.load fails on {_folder(model)} with \"no attribute 'add_slot'\""
    hint = f"A copy without the optimiser loads: {flag('tfctl convert', _folder(model))} --to saved-model -o FOLDER"
    return [note("version", message, hint, model.label)]


def object_notes(model: Model) -> list[Finding]:
    """What to know of a TF2 SavedModel before using it. Its checkpoint is not opened."""
    return missing_signature(model) + unrestored_variables(model) + optimizer_slots(model)
