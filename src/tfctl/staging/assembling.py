"""Adding a model, and the steps before it, to a pipeline. `eval` does it as `stage` does."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from tfctl.execution.feeds.unused import refuse_unused_feeds
from tfctl.execution.permissions import permit
from tfctl.graphs.analysis.shapes import Specs
from tfctl.graphs.formats.model import Model
from tfctl.process.context import Context
from tfctl.records.steps.step import Step
from tfctl.runtime.graph import Ref
from tfctl.staging.items.batches import Batches
from tfctl.staging.items.salvaging import only_sound
from tfctl.staging.options import StagedModel
from tfctl.staging.outputs.scoring import Scorer, class_count, scored_output
from tfctl.staging.setup import StageSetup
from tfctl.staging.splice import Splice


def scorer_for(model: Model, fetches: Sequence[tuple[Ref, str | None]], are_chosen: bool) -> Callable[[], Scorer]:
    """Of fetches that the user has chosen, the first is scored."""
    specs, names = Specs(model), [key or str(ref) for ref, key in fetches]
    number = 0 if are_chosen else scored_output(names, [specs[ref] for ref, _ in fetches])
    return partial(Scorer, names[number], number, class_count(model, fetches[number][0], names[number]))


def with_model(
    setup: StageSetup, model: Model, asked: StagedModel, label: str, likely_feed: str, context: Context
) -> StageSetup:
    splice = Splice(model, asked, setup.place, label, likely_feed)
    refuse_unused_feeds(splice.plan)
    permit(splice.plan, context, deny_ops=asked.deny_ops)
    new_scorer = scorer_for(splice.plan.model, splice.fetches, bool(asked.fetches)) if asked.accuracy else None
    return replace(setup, splice=splice, new_scorer=new_scorer)


def with_steps(
    setup: StageSetup, batches: Batches, steps: Sequence[Step], keeps_all: bool, context: Context
) -> StageSetup:
    """Picture files are decoded for an input of numbers, with or without steps. `keeps_all` means every field."""
    splice = setup.splice
    inputs = splice.inputs if splice else []
    to_decode = [part for part, target in inputs if batches.field(part).is_image and target.dtype != "string"]
    if not (steps or to_decode):
        return setup

    from tfctl.converting.as_step import with_graphs
    from tfctl.execution.feeds.field_steps import FieldSteps
    from tfctl.staging.items.mapped import Mapped, mapped_field

    fed = [part for part, _ in inputs]
    field = mapped_field(batches, to_decode or fed)
    how = FieldSteps(
        steps=with_graphs(steps, context, splice.options.deny_ops if splice else ()),
        has_files=field.is_image,
        seed=setup.workers.seed,
        channels_last=bool(splice and splice.options.channels_last),
        target=next((target for part, target in inputs if batches.field(part) == field), None),
    )
    if splice is None:
        used = [name for name, each in batches.fields.items() if keeps_all or each == field or name.endswith("label")]
    else:
        used = [*fed, *filter(None, [splice.label])]
        splice.turned = [part for part in fed if batches.field(part) == field]
    return replace(setup, source=Mapped(batches, field, how, used))


def salvaged(setup: StageSetup, context: Context) -> StageSetup:
    splice, source = setup.splice, setup.source
    if not (splice or source.stages):
        return setup
    misfit = partial(source.misfit, parts=splice.parsed_from if splice else {}, casts=splice.casts if splice else [])
    return replace(setup, source=only_sound(source, misfit, context.findings))
