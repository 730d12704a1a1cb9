"""Which side of an area held the other up."""

from __future__ import annotations

from typing import NamedTuple

from tfctl.notation import count
from tfctl.staging.meter import Meter
from tfctl.staging.options import Workers
from tfctl.staging.report import FEWEST_ITEMS_TO_JUDGE

#: A side that waits for less of its time than this is not being held up.
_NOTABLE_SHARE = 0.1
#: Of the consumers' waiting, the part that leaves next to none for an empty area.
_NEARLY_ALL = 0.9


class Verdict(NamedTuple):
    bottleneck: str
    sentence: str


def key_order(meter: Meter, workers: Workers) -> Verdict | None:
    """Keys that are a little out of order do not excuse producers whom the consumers would have waited for anyway."""
    blocked, starved = meter.shares(workers)
    for_a_key = meter.key_wait_share(workers)
    if starved <= _NOTABLE_SHARE or for_a_key <= starved / 2:
        return None
    # In any order, the run would have lasted as long as the busier side worked.
    producing, consuming = meter.last_put / meter.seconds - blocked, 1 - starved
    lost = 1 - max(producing, consuming)
    sentence = (
        f"key order is the bottleneck (consumers waited {for_a_key:.0%} for their key while other items were ready); "
        "use --take smallest, or put the keys in order"
    )
    if lost > _NOTABLE_SHARE:
        return Verdict("key-order", sentence)
    if for_a_key > _NEARLY_ALL * starved and producing > consuming:
        return Verdict("key-order", sentence + "; to gain much speed, the producers must be faster too")
    return None


def judge(meter: Meter, workers: Workers) -> Verdict:
    blocked, starved = meter.shares(workers)
    if workers.fill_first:
        return Verdict("none", "the area was filled, then drained")
    if meter.unstaged < FEWEST_ITEMS_TO_JUDGE:
        taken = count(meter.unstaged, "item is", "items are")
        return Verdict("none", f"none; {taken} too few to judge by, and it takes {FEWEST_ITEMS_TO_JUDGE}")
    if verdict := key_order(meter, workers):
        return verdict
    if not meter.room or meter.peak_size < meter.room - 1:
        blocked = 0.0  # the area was never full, so producers waited only for each other's turn
    if blocked > starved + _NOTABLE_SHARE:
        return Verdict("consumer", f"consumers are the bottleneck (producers blocked {blocked:.0%})")
    # Consumers with items waiting are not starved, whatever the clocks say: they were starting, or kept off the cores.
    has_backlog = meter.peak_size >= max(4 * (workers.producers + workers.consumers), meter.unstaged / 20)
    if starved > blocked + _NOTABLE_SHARE and not has_backlog:
        return Verdict("producer", f"producers are the bottleneck (consumers starved {starved:.0%})")
    # With room to spare a slow consumer blocks nobody, and shows as a backlog.
    ends_late = meter.peak_size > 1 and meter.seconds > 0.05 and meter.last_put < 0.7 * meter.seconds
    if ends_late or (has_backlog and starved > blocked + _NOTABLE_SHARE):
        return Verdict("consumer", f"consumers are the bottleneck (a backlog of {meter.peak_size:,} built up)")
    if min(blocked, starved) > _NOTABLE_SHARE:
        return Verdict("none", "both sides wait for each other; more capacity may help")
    return Verdict("none", "neither side holds the other up")
