"""--salvage: leaving out the records that the steps or the model cannot take."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from tfctl.findings import Finding, TfctlError, warning
from tfctl.notation import count
from tfctl.staging.items.source import Item, ItemSource, with_items


def only_sound(
    source: ItemSource, misfit: Callable[[Sequence[Item]], TfctlError | None], findings: list[Finding]
) -> ItemSource:
    """Each batch is tried first, so its steps run twice. `findings` is told what was left out."""

    def items() -> Iterator[Item]:
        lost, first = 0, None
        for item in source.items():
            if misfit([item]):
                faults = [misfit([item.part([position])]) for position in range(len(item.numbers))]
                lost, first = lost + sum(map(bool, faults)), first or next(filter(None, faults), None)
                item = item.part([position for position, fault in enumerate(faults) if not fault])
            if len(item.numbers):
                yield item
        if first:
            example = first.findings[0]
            message = f"{count(lost, 'record was', 'records were')} left out. The first is {example.message}"
            findings.append(
                warning("bad-record", message, "read-records --verify lists those that are damaged.", example.where)
            )

    return with_items(source, items)
