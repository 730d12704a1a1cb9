"""The kind of a tf.data stage, which is the plainest op that does its job. A stage and its iterator have one kind."""

from __future__ import annotations

import re
from functools import cache

from tfctl.runtime import protos

#: What an iterator's name has besides its kind, as in ParallelMapV2, FiniteRepeat, FromTensor or Zip[0].
_ITERATOR_VARIANT = re.compile(
    r"^(Experimental|Legacy|Parallel|Finite|Forever|Empty|Memory|File|From)+|Dataset|V\d$|\[\d+\]"
)


@cache
def _kind_named(name: str) -> str:
    return _ITERATOR_VARIANT.sub("", name) + "Dataset"


def kind_of_iterator(node: protos.ModelProto.Node) -> str:
    """An iterator is no op. TensorFlow lists their names nowhere, so only the name itself can tell."""
    return _kind_named(node.name)
