"""What a MetaGraphDef's collections say of its pipeline."""

from __future__ import annotations

from typing import TypeVar

from google.protobuf.message import DecodeError, Message

from tfctl.findings import bad_file
from tfctl.graphs.formats.model import Model
from tfctl.runtime import protos
from tfctl.runtime.graph import Ref

M = TypeVar("M", bound=Message)


def _entries(model: Model, name: str, kind: type[M]) -> list[M]:
    if model.meta is None or name not in model.meta.collection_def:
        return []
    try:
        return [kind.FromString(data) for data in model.meta.collection_def[name].bytes_list.value]
    except DecodeError:
        raise bad_file("corrupt", f"the collection {name} of {model.path} is damaged", "", model.path) from None


def queue_runners(model: Model) -> dict[str, list[str]]:
    """For each queue's node, the node that each of its threads repeats."""
    runners: dict[str, list[str]] = {}
    for runner in _entries(model, "queue_runners", protos.QueueRunnerDef):
        nodes = [Ref.parse(name).node for name in runner.enqueue_op_name]
        runners.setdefault(Ref.parse(runner.queue_name).node, []).extend(n for n in nodes if n in model.index.nodes)
    return runners


def initializers(model: Model, collection: str) -> dict[str, str]:
    """For each variable of the collection, the node that gives it its first value."""
    entries = _entries(model, collection, protos.VariableDef)
    pairs = ((Ref.parse(each.variable_name).node, Ref.parse(each.initializer_name).node) for each in entries)
    return {variable: node for variable, node in pairs if node in model.index.nodes}
