"""What the readings of one name add up to: its kind, how long it has not changed, and what that means for the job."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from tfctl.buffers.history import FillHistory
from tfctl.buffers.spec import ORDERED_MAP, BufferSpec
from tfctl.findings import Finding, note
from tfctl.watching.samples import Reading, Sample, State, Summary

_MEANINGS: dict[State, str] = {
    "unseen": "nothing seen yet: the name may be wrong",
    "empty": "empty: gets wait for the producers",
    "incomplete": "no whole item: gets wait for the missing tensors",
    "low": "at min_after_dequeue or below: gets wait for the producers",
    "holding": "",
    "full": "full: puts wait for the consumers",
    "closed": "closed: nothing more will be put",
}
_STARVED: tuple[State, ...] = ("empty", "incomplete", "low")
_MOSTLY = 0.75


def _state(watched: BufferSpec, reading: Reading, seen: bool) -> State:
    if not seen:
        return "unseen"
    if reading.closed:
        return "closed"
    if 0 < watched.capacity <= reading.size:
        return "full"
    if not reading.size:
        return "incomplete" if reading.incomplete else "empty"
    return "low" if reading.size <= watched.reserve else "holding"


def _meaning(watched: BufferSpec, reading: Reading, state: State, guessed: bool) -> str:
    if state == "unseen" and not guessed:
        return "not there: the job has not made it yet, or not on this device"
    if guessed and state == "full" and reading.size > watched.capacity:
        return "more than --capacity: the job's own may be larger"
    return _MEANINGS[state]


class StateTally:
    """Its memory does not grow with the number of readings."""

    def __init__(self, *, guessed: bool) -> None:
        """A name that is `guessed` comes from flags, which do not say the kind, and not from the job's graph."""
        self._guessed = guessed
        #: The kind that the job was last seen to have under the name.
        self._kind: str | None = None
        self._states = Counter[State]()
        self._unchanged_since = 0.0
        #: The samples in a row that were all like the latest.
        self._alike = 0
        self._last: tuple[BufferSpec, Reading] | None = None
        self._latest: Sample | None = None
        self._fill = FillHistory("", "", 0)

    def _pick(self, readings: Sequence[tuple[BufferSpec, Reading]]) -> tuple[BufferSpec, Reading]:
        def likelihood(pair: tuple[BufferSpec, Reading]) -> tuple[bool, ...]:
            watched, reading = pair
            return reading.holds_items, watched.kind == self._kind, reading.exists, watched.kind == ORDERED_MAP

        return max(readings, key=likelihood)

    def add(self, readings: Sequence[tuple[BufferSpec, Reading]], time: float) -> Sample:
        """The readings are those of each kind that the name may stand for. One of them becomes the sample."""
        watched, reading = self._pick(readings)
        if reading.exists:
            self._kind = watched.kind
        if (watched, reading) != self._last:
            self._unchanged_since, self._alike = time, 0
        self._alike += 1
        self._fill.add(time, reading.size)
        self._last = watched, reading
        state = _state(watched, reading, seen=self._kind is not None)
        if state != "unseen":  # then the name was right all along, and there was nothing under it to get
            self._states["empty"] += self._states.pop("unseen", 0)
        self._states[state] += 1
        self._latest = Sample(
            time=time,
            shared_name=watched.shared_name,
            container=watched.container,
            device=watched.device,
            kind=watched.kind,
            size=reading.size,
            incomplete=reading.incomplete,
            capacity=watched.capacity,
            state=state,
            meaning=_meaning(watched, reading, state, self._guessed),
            unchanged_seconds=time - self._unchanged_since,
            peak=self._fill.peak_size,
        )
        return self._latest

    def _share(self, *states: State) -> float:
        return sum(self._states[state] for state in states) / self._states.total()

    def _verdict(self, latest: Sample) -> str:
        if latest.state in ("unseen", "closed") or latest.meaning != _MEANINGS[latest.state]:
            return latest.meaning
        if self._states.total() == 1:
            return latest.meaning or "it holds items"
        # Sizes alone cannot tell a side that has stopped from one that the other always keeps up with.
        is_still = self._alike >= _MOSTLY * self._states.total()
        pace = "slower, or have stopped" if is_still else "slower"
        if self._share("full") >= _MOSTLY:
            return f"full: puts wait, so the consumers are {pace}"
        if self._share("incomplete") >= _MOSTLY:
            return _MEANINGS["incomplete"]
        if self._share(*_STARVED) >= _MOSTLY:
            level = "too low to shuffle" if self._states["low"] else "empty"
            return f"{level}: gets wait, so the producers are {pace}"
        if is_still:
            return "the size is not changing: the job is in step, idle, or waiting for a key or for room"
        if latest.meaning:
            return f"the size varied; at the end, {latest.meaning}"
        return "the size varied, so the job is moving"

    def summary(self) -> Summary:
        latest = self._latest
        assert latest is not None
        return Summary(
            shared_name=latest.shared_name,
            container=latest.container,
            device=latest.device,
            kind=latest.kind,
            min_size=self._fill.smallest_size,
            max_size=self._fill.peak_size,
            full=self._share("full"),
            starved=self._share(*_STARVED),
            unchanged_seconds=latest.unchanged_seconds,
            verdict=self._verdict(latest),
        )

    def doubts(self) -> list[Finding]:
        """A note if nothing so far shows that the job has this name on this device."""
        if self._last is None or self._kind is not None:
            return []
        watched = self._last[0]
        name = watched.shared_name
        if self._guessed:
            message = f"no queue, and no area with items, is named '{name}' on {watched.device}: the name may be wrong"
            hint = [
                "An empty area looks the same as one that the job does not have.",
                "Check --shared-name, --container and --device, or give the job's --graph.",
            ]
        else:
            message = f"there is no queue '{name}' on {watched.device}"
            hint = ["The job may not have used it yet. If the graph does not pin it, name its device with --device."]
        return [note("nothing-seen", message, hint, name)]
