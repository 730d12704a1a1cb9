"""Going back from the outputs through the tensors that were not finite, by when each first was not."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from tfctl.execution.blame.flow import Flow, Site
from tfctl.graphs.ir import traits
from tfctl.graphs.ir.walk import walk
from tfctl.runtime.dtypes import COMPLEX_PARTS

FLOATS = {"float16", "bfloat16", "float32", "float64", *COMPLEX_PARTS}
NEVER = math.inf


def is_risky(flow: Flow, site: Site) -> bool:
    """Whether its node works element by element, and can give a NaN or an infinity for finite ones."""
    return site.op in traits.RISKY_ARITHMETIC and site not in flow.fed


class Times(NamedTuple):
    """When a tensor first held a NaN or an infinity."""

    #: One that a risky node made from finite elements, and one that it only carried over from its inputs. For any
    #: other node the two cannot be told apart, and `made` stands for both.
    made: float
    carried: float
    #: A NaN, as opposed to an infinity.
    nan: float

    @property
    def first(self) -> float:
        return min(self.made, self.carried)


@dataclass(frozen=True)
class Trail:
    #: Those on the way to the outputs, the likeliest first.
    origins: list[Site]
    #: The first tensor on that way with a NaN, as opposed to an infinity.
    first_nan: Site | None


class Timeline:
    """The times of each watched tensor in one try."""

    def __init__(self, flow: Flow, times: Mapping[Site, Times]) -> None:
        self._flow, self._times = flow, times
        # A tensor of whole numbers or strings hands on no NaN.
        self._stops = {*times, *(site for site in flow.sites if not site.is_handle and site.dtype not in FLOATS)}

    def _nearest_spoilt(self, sites: Iterable[Site]) -> list[Site]:
        nearest = self._flow.nearest(sites, self._stops)
        return [site for site in nearest if site in self._times and self._times[site].first < NEVER]

    def _causes(self, site: Site) -> list[Site]:
        """A node that is not risky is taken to carry, if one of its inputs was not finite before it."""
        times = self._times[site]
        since = times.carried if is_risky(self._flow, site) else times.made
        if since == NEVER:
            return []
        return [cause for cause in self._nearest_spoilt(self._flow.sources(site)) if self._times[cause].first <= since]

    def _is_origin(self, site: Site) -> bool:
        if is_risky(self._flow, site):
            return self._times[site].made < NEVER
        return not self._causes(site)

    def _is_likely_a_mask(self, site: Site) -> bool:
        return site.op == "Const" and self._times[site].nan == NEVER

    def trail_from(self, outputs: Iterable[Site]) -> Trail:
        spoilt = list(walk(self._nearest_spoilt(outputs), self._causes))
        origins = set(filter(self._is_origin, spoilt))
        if spoilt and not origins:
            origins = {min(spoilt, key=lambda site: self._times[site].first)}
        producers_first = [site for site in self._flow.sites if site in origins]
        with_nan = [site for site in spoilt if self._times[site].nan < NEVER]
        return Trail(
            origins=sorted(producers_first, key=self._is_likely_a_mask),
            first_nan=min(with_nan, key=lambda site: self._times[site].nan, default=None),
        )
