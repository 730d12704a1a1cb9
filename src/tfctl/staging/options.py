"""What `tfctl stage` is asked to do."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tfctl.buffers.area_ops import Area
from tfctl.graphs.loading import LoadOptions
from tfctl.staging.items.keys import ItemTensor, Keys
from tfctl.staging.report import Workers

if TYPE_CHECKING:
    from tfctl.execution.feeds.normalization import Normalization
    from tfctl.execution.resolving import ModelRequest
    from tfctl.records.layout import LayoutRequest


@dataclass(frozen=True, kw_only=True)
class Site:
    """The area, and where it is."""

    area: Area
    device: str = "cpu"
    target: str = ""
    #: On a server, whether other clients can see the area.
    shared: bool = False


@dataclass(frozen=True, kw_only=True)
class GeneratedItems:
    tensors: Sequence[ItemTensor]
    keys: Keys


@dataclass(frozen=True, kw_only=True)
class RecordItems:
    files: Sequence[str]
    layout: LayoutRequest
    batch_size: int = 1
    skip: int = 0
    #: In records.
    limit: int | None = None
    labels: str | None = None
    salvage: bool = False


@dataclass(frozen=True, kw_only=True)
class ModelBehind:
    """The model that is run on each item taken."""

    path: str
    loading: LoadOptions
    request: ModelRequest
    normalize: Normalization | None = None
    channels_last: bool = False
    cast: bool = False
    deny_ops: Sequence[str] = ()
    #: Whether to compare its classes with the labels.
    accuracy: bool = False


@dataclass(frozen=True, kw_only=True)
class PipelineRequest:
    site: Site
    items: GeneratedItems | RecordItems
    workers: Workers
    model: ModelBehind | None = None
    #: Capacities to try in turn, in place of the area's own.
    sweep: Sequence[int] = ()
    output: str | None = None
    trace: str | None = None
    emit_graph: str | None = None


@dataclass(frozen=True, kw_only=True)
class ScriptRequest:
    site: Site
    path: str
    tensors: Sequence[ItemTensor]
    emit_graph: str | None = None
