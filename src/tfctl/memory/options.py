"""The flags of `tfctl alloc`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tfctl.flags import (
    Size,
    argument,
    option,
    switch,
)

_ATTRIBUTES = "How each request is made (AllocationAttributes)"


@dataclass(frozen=True, kw_only=True)
class AllocOptions:
    log: str | None = argument("[LOG]", "A file from tfctl run --log-allocations; - reads standard input.", None)
    sizes: Sequence[Size] = option(
        "--size", "SIZE", "A request to make, in place of LOG. All are held at once.", default=()
    )
    limit_bytes: Size | None = option("--limit", "SIZE", "The allocator's limit, rounded up to a MiB. Default: 1GiB.")
    find_limit: bool = switch("--find-limit", "Find the smallest limit under which everything fits.")
    no_retry: bool = switch(
        "--no-retry-on-failure", "Fail at once, instead of waiting 10 s for a release.", _ATTRIBUTES
    )
    will_be_logged: bool = switch("--will-be-logged", "Keep the requests out of TensorFlow's memory log.", _ATTRIBUTES)
    freed_by: int | None = option(
        "--freed-by", "N", "Pass a freed_by_func that returns N.", _ATTRIBUTES, least=0, most=2**64 - 1
    )
