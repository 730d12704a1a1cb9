"""What `convert` is asked to do."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tfctl.graphs.loading import LoadOptions


@dataclass(frozen=True)
class ConvertRequest:
    graph: str
    loading: LoadOptions
    output: str
    to_saved_model: bool = False
    graph_only: bool = False
    #: Each is TENSOR or NAME=TENSOR.
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    #: Each is NAME=VALUE.
    settings: Sequence[str] = ()
    signature: str | None = None
    freeze: bool = False
    checkpoint: str | None = None
    init: Sequence[str] = ()
    fix: bool = False
    inline: bool = False
    keep_functions: bool = False

    @property
    def freezes(self) -> bool:
        return self.freeze or self.to_saved_model

    @property
    def flattens(self) -> bool:
        return self.inline or (self.freezes and not self.keep_functions)
