"""The moving averages that `tf.train.ExponentialMovingAverage` and Keras's `use_ema` save beside a model's weights."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterator

from tfctl.checkpoints.index import Checkpoint, Entry
from tfctl.checkpoints.locating import unused_prefix
from tfctl.findings import Finding, note
from tfctl.notation import count, flag, listing

SUFFIX = "/ExponentialMovingAverage"
#: Keras 3 writes `adam/dense_kernel_average` for `dense/kernel`, and Keras 2 `Adam/average/dense/kernel`.
_OF_KERAS = re.compile(r".*/([^/]+)_average|(?:[^/]+/)?average/(.+)")


def _weight_of(average: Entry, checkpoint: Checkpoint) -> Entry | None:
    """An average that was made inside a scope has that scope before its weight's whole name."""
    name = (average.variable or average.name).removesuffix(SUFFIX)
    while name:
        found = [checkpoint.tensors[name]] if name in checkpoint.tensors else checkpoint.by_variable.get(name, [])
        if found:
            fits = len(found) == 1 and (found[0].dtype, found[0].shape) == (average.dtype, average.shape)
            return found[0] if fits else None
        name = name.partition("/")[2]
    return None


def _keras_averages(checkpoint: Checkpoint) -> Iterator[tuple[str, Entry]]:
    """Where two weights or two averages share a name, they cannot be paired."""
    weights, averages = defaultdict[str, list[Entry]](list), defaultdict[str, list[Entry]](list)
    for name, entries in checkpoint.by_variable.items():
        weights[name.replace("/", "_")] += entries
        if found := _OF_KERAS.fullmatch(name):
            averages[(found[1] or found[2]).replace("/", "_")] += entries
    for name, entries in averages.items():
        if len(entries) == len(weights[name]) == 1:
            weight, average = weights[name][0], entries[0]
            if (weight.dtype, weight.shape) == (average.dtype, average.shape):
                yield weight.name, average


def moving_averages(checkpoint: Checkpoint) -> dict[str, Entry]:
    """By the key of the weight."""
    averages = (entry for entry in checkpoint.tensors.values() if (entry.variable or entry.name).endswith(SUFFIX))
    found = {weight.name: average for average in averages if (weight := _weight_of(average, checkpoint))}
    return dict(_keras_averages(checkpoint)) | found


def unused_averages(checkpoint: Checkpoint, used: Collection[str], checkpoint_flag: str) -> list[Finding]:
    """A note, if the keys that are `used` take raw weights and leave their averages."""
    raw = [key for key, average in moving_averages(checkpoint).items() if key in used and average.name not in used]
    if not raw:
        return []
    names = [checkpoint.tensors[key].variable or key for key in raw]
    message = (
        f"the raw values of {count(len(names), 'variable')} were frozen, "
        f"though {checkpoint.prefix} also holds their moving averages: {listing(names, 3)}"
    )
    copy = unused_prefix("averages")
    hint = [
        "A model that is trained with averages is usually evaluated with them. To put them in the weights' place:",
        f"{flag('tfctl checkpoint', checkpoint.prefix)} --use-averages -o {copy}",
        f"Then freeze with: {checkpoint_flag} {copy}",
    ]
    return [note("averaged-weights", message, hint, ", ".join(names[:100]))]
