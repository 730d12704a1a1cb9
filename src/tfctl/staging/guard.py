"""Care for an area that other processes can see. On a server it outlives the session, and so does a blocked op."""

from __future__ import annotations

import shlex
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

from tfctl.buffers.area_ops import AreaOps
from tfctl.buffers.spec import BufferSpec
from tfctl.findings import Exit, TfctlError, error, usage
from tfctl.notation import count, flag
from tfctl.runtime.session import Session

_PATIENCE_SECONDS = 1.5
_SLOWEST_BYTES_PER_SECOND = 5e6


class Guard:
    def __init__(self, area: BufferSpec, ops: AreaOps) -> None:
        self.area = area
        self.size, self.incomplete, self.clear = ops.size(), ops.incomplete(), ops.clear()

    def counts(self, session: Session) -> tuple[int, int]:
        size, incomplete = session.run([self.size, self.incomplete])
        return int(size), int(incomplete)

    def expect(self, size: int, expected: int) -> None:
        if size != expected:
            message = f"area '{self.area.shared_name}' holds {count(size, 'item')} where {expected:,} should be"
            hint = "Another client is using it, or it was made earlier with other dtypes. Choose another --shared-name."
            raise TfctlError(Exit.FAILED, error("area-in-use", message, hint, self.area.shared_name))

    @contextmanager
    def putting(self, session: Session, size: int) -> Iterator[None]:
        """Around a put that should not block. If it does, the area has older and tighter attributes: Clear frees it."""
        stuck = threading.Event()

        def rescue() -> None:
            stuck.set()
            with suppress(TfctlError):
                session.run([], targets=[self.clear])

        timer = threading.Timer(_PATIENCE_SECONDS + size / _SLOWEST_BYTES_PER_SECOND, rescue)
        timer.daemon = True
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
        if stuck.is_set():
            message = (
                f"a put blocked although area '{self.area.shared_name}' should have had room; tfctl cleared its own "
                "items"
            )
            hint = (
                "The first op ever to run on an area fixes its capacity and memory limit. Give the same ones, or a "
                "new --shared-name."
            )
            raise TfctlError(Exit.STUCK, error("conflicting-attrs", message, hint, self.area.shared_name))


def _refuse_if_in_use(session: Session, guard: Guard) -> None:
    held = sum(session.run_promptly(partial(guard.counts, session)))
    if held:
        name = guard.area.shared_name
        message = f"area '{name}' on {session.target} already holds {count(held, 'item')}"
        hint = [
            "They may be a running job's. Leave out --shared-name for a private area.",
            f"To look at it: tfctl watch {shlex.quote(session.target)} {flag('--shared-name', name)}",
        ]
        raise usage(message, hint, name, "area-in-use")


@contextmanager
def borrowed(session: Session, guards: Sequence[Guard]) -> Iterator[None]:
    """Use areas on a server: refuse any that holds items, and leave them all empty."""
    if not session.target:
        yield
        return
    for guard in guards:
        _refuse_if_in_use(session, guard)
    shared_with_others = False
    try:
        yield
    except TfctlError as failure:
        shared_with_others = failure.findings[0].code == "area-in-use"  # then the items are not ours to clear
        raise
    finally:
        if not shared_with_others:
            with suppress(TfctlError):
                session.promptly(lambda: session.run([], targets=[guard.clear for guard in guards]), 2.0)
