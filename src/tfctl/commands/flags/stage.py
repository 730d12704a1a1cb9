"""The groups of flags that only `stage` has."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from tfctl.commands.flags.area import AreaFlags
from tfctl.commands.flags.choices import Take, choice
from tfctl.commands.flags.layout import LayoutFlags
from tfctl.commands.flags.shared import Checkpoint, DenyOp, GraphFlags, Init, Signature, feeds_from, names_from, refuse
from tfctl.commands.job import Job
from tfctl.commands.parsing import check_duration, option, switch
from tfctl.findings import usage

if TYPE_CHECKING:
    from tfctl.staging.options import GeneratedItems, ModelBehind, RecordItems
    from tfctl.staging.report import Workers

_ITEMS = "What is put"
_WORKERS = "Producers and consumers"
_MODEL = "A model behind the area"
MAX_WORKERS = 256
MAX_JITTER = 10


@dataclass
class ItemFlags:
    items: Annotated[
        int | None,
        option("--items", "N", "Items to generate, each filled with its key. Default: 100.", _ITEMS, min=0, max=10**12),
    ] = None
    keys: Annotated[
        str | None,
        option("--keys", "ORDER", "ascending (default), descending, shuffled, or a list such as 3,1,2.", _ITEMS),
    ] = None
    seed: Annotated[
        int | None, option("--seed", "N", "The seed for shuffled keys and --jitter. Default: 0.", _ITEMS)
    ] = None
    records: Annotated[
        list[str] | None,
        option("--records", "FILE", "Put batches of this file's TFRecords or fixed-length records.", _ITEMS),
    ] = None
    batch_size: Annotated[
        int | None, option("--batch-size", "N", "Records in an item. Default: 1.", _ITEMS, min=1, max=2**31)
    ] = None
    skip: Annotated[
        int | None, option("--skip", "N", "Pass over the first N records of all the files.", _ITEMS, min=0)
    ] = None
    limit: Annotated[int | None, option("--limit", "N", "Read at most N records.", _ITEMS, min=0)] = None
    labels: Annotated[
        str | None,
        option(
            "--labels",
            "FILE",
            "Join as the field 'label': IDX, NPY, text or CSV of integers, or a byte for each record.",
            _ITEMS,
        ),
    ] = None
    salvage: Annotated[bool, switch("--salvage", "Use what is sound of a damaged or ill-fitting file.", _ITEMS)] = False

    def request(self, area: AreaFlags, layout: LayoutFlags, more_files: list[str]) -> "GeneratedItems | RecordItems":
        from tfctl.staging.items.keys import Keys
        from tfctl.staging.options import GeneratedItems, RecordItems

        if not self.records:
            layout_given = vars(layout) | {"encoding": layout.encoding != "auto"}
            refuse(
                "without --records",
                batch_size=self.batch_size,
                skip=self.skip,
                limit=self.limit,
                labels=self.labels,
                salvage=self.salvage,
                **layout_given,
            )
            return GeneratedItems(
                tensors=area.tensors(), keys=Keys(self.keys or "ascending", self.items, self.seed or 0)
            )
        other_keys = self.keys not in (None, "ascending")
        refuse("with --records, whose batches are keyed by position", keys=other_keys, tensor=area.tensor)
        batch_size = self.batch_size or 1
        limits = [self.limit, None if self.items is None else self.items * batch_size]
        return RecordItems(
            files=[*self.records, *more_files],
            layout=layout.request(),
            batch_size=batch_size,
            skip=self.skip or 0,
            limit=min((limit for limit in limits if limit is not None), default=None),
            labels=self.labels,
            salvage=self.salvage,
        )


@dataclass
class WorkerFlags:
    producers: Annotated[
        int | None, option("--producers", "N", "Threads that put. Default: 1.", _WORKERS, min=1, max=MAX_WORKERS)
    ] = None
    consumers: Annotated[
        int | None, option("--consumers", "N", "Threads that take. Default: 1.", _WORKERS, min=1, max=MAX_WORKERS)
    ] = None
    produce_ms: Annotated[float | None, option("--produce-ms", "MS", "A producer's time per item.", _WORKERS)] = None
    consume_ms: Annotated[float | None, option("--consume-ms", "MS", "A consumer's time per item.", _WORKERS)] = None
    jitter: Annotated[
        float | None,
        option("--jitter", "CV", "Vary both times: log-normal, with a deviation of CV times the mean.", _WORKERS),
    ] = None
    take: Annotated[
        str | None,
        choice(
            "--take",
            Take,
            "smallest|in-order",
            "Take the smallest key present (default), or wait for each key in turn.",
            _WORKERS,
        ),
    ] = None
    fill_first: Annotated[bool, switch("--fill-first", "Put everything before taking anything.", _WORKERS)] = False

    @property
    def has_delay(self) -> bool:
        return bool(self.produce_ms or self.consume_ms)

    def request(self, seed: int) -> "Workers":
        from tfctl.staging.report import Workers

        check_duration(self.produce_ms, "--produce-ms", may_be_zero=True)
        check_duration(self.consume_ms, "--consume-ms", may_be_zero=True)
        if self.jitter is not None and not 0 <= self.jitter <= MAX_JITTER:
            hint = "It is the standard deviation divided by the mean, as in --jitter 0.5."
            raise usage(f"--jitter must be from 0 to {MAX_JITTER}, not {self.jitter:g}", hint, "--jitter")
        take = Take.parse(self.take, "--take") if self.take else Take.SMALLEST
        return Workers(
            producers=self.producers or 1,
            consumers=self.consumers or 1,
            produce_seconds=(self.produce_ms or 0) / 1000,
            consume_seconds=(self.consume_ms or 0) / 1000,
            jitter=self.jitter or 0.0,
            seed=seed,
            in_order=take is Take.IN_ORDER,
            fill_first=self.fill_first,
        )


@dataclass
class ModelFlags:
    graph: Annotated[str | None, option("--graph", "GRAPH", "The model to run on each item taken.", _MODEL)] = None
    feed: Annotated[
        list[str] | None,
        option(
            "--feed", "NAME=record[.FIELD]", "The input that takes the items; or NAME=VALUE, as in tfctl run.", _MODEL
        ),
    ] = None
    normalize: Annotated[
        str | None,
        option(
            "--normalize",
            "MEAN,STD",
            "Feed float inputs (v - MEAN) / STD. For each channel: 124:116:104,58:57:57.",
            _MODEL,
        ),
    ] = None
    channels_last: Annotated[bool, switch("--channels-last", "Turn CxHxW records into HxWxC.", _MODEL)] = False
    cast: Annotated[bool, switch("--cast", "Cast records to the input's dtype even where a value changes.", _MODEL)] = (
        False
    )
    fetch: Annotated[
        list[str] | None, option("--fetch", "TENSOR", "What to compute. Default: the likely outputs.", _MODEL)
    ] = None
    accuracy: Annotated[
        bool, switch("--accuracy", "Compare the model's classes or scores with the field 'label'.", _MODEL)
    ] = False
    signature: Signature = None
    checkpoint: Checkpoint = None
    init: Init = None
    deny_op: DenyOp = None

    def request(self, job: Job, loading: GraphFlags) -> "ModelBehind | None":
        if self.graph is None:
            return None
        from tfctl.execution.feeds.normalization import Normalization
        from tfctl.execution.resolving import ModelRequest
        from tfctl.staging.options import ModelBehind

        request = ModelRequest(
            feeds=feeds_from(job, self.feed),
            fetches=self.fetch or (),
            init=self.init or (),
            signature=self.signature,
            checkpoint=self.checkpoint,
        )
        return ModelBehind(
            path=self.graph,
            loading=loading.options(),
            request=request,
            normalize=None if self.normalize is None else Normalization.parse(self.normalize),
            channels_last=self.channels_last,
            cast=self.cast,
            deny_ops=names_from(self.deny_op),
            accuracy=self.accuracy,
        )
