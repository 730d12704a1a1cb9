"""What `watch` makes of given readings. Those of real servers are in cluster_cases.py."""

import pytest

from tfctl.buffers.spec import AREA_KINDS, BufferSpec
from tfctl.watching.samples import ANY_QUEUE, Reading
from tfctl.watching.states import StateTally


def watched(*sizes, kind="Stage"):
    """A name from flags, sampled once a second. Only `kind` ever holds items."""
    history, samples = StateTally(guessed=True), []
    for second, size in enumerate(sizes):
        readings = [
            (
                BufferSpec(capacity=3, kind=each),
                Reading(size=size, exists=size > 0) if each == kind else Reading(),
            )
            for each in (ANY_QUEUE, *reversed(AREA_KINDS))
        ]
        samples.append(history.add(readings, 100.0 + second))
    return history, samples


def test_the_kind_is_the_ordered_map_until_another_holds_items():
    history, samples = watched(0, 0, 2, 0)
    assert [(sample.kind, sample.state) for sample in samples] == [
        ("OrderedMapStage", "unseen"),
        ("OrderedMapStage", "unseen"),
        ("Stage", "holding"),
        ("Stage", "empty"),
    ]
    assert history.doubts() == [] and history.summary().starved == 0.75
    assert [finding.code for finding in watched(0, 0)[0].doubts()] == ["nothing-seen"]


def test_a_change_restarts_the_clock():
    history, samples = watched(1, 1, 1, 2, 2)
    assert [sample.unchanged_seconds for sample in samples] == [0, 1, 2, 0, 1]
    summary = history.summary()
    assert (summary.min_size, summary.max_size, summary.unchanged_seconds) == (1, 2, 1)


@pytest.mark.parametrize(
    ("sizes", "ending"),
    [
        ((3, 3, 3), "consumers are slower, or have stopped"),
        ((3, 2, 3, 3), "consumers are slower"),
        ((0, 1, 0, 0), "producers are slower"),
        ((2, 3, 3, 3, 3, 3, 3, 3), "consumers are slower, or have stopped"),
        ((1, 2, 1), "the job is moving"),
        ((1, 2, 3), "at the end, full: puts wait for the consumers"),
        ((2, 2, 2), "waiting for a key or for room"),
        ((0, 0, 0), "the name may be wrong"),
        ((5, 5), "the job's own may be larger"),
        ((3,), "puts wait for the consumers"),
    ],
)
def test_verdicts(sizes, ending):
    assert watched(*sizes)[0].summary().verdict.endswith(ending)
