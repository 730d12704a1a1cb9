from __future__ import annotations

from functools import partial

from tfctl.commands.job import Job
from tfctl.evaluating.options import EvalOptions
from tfctl.files.suffixes import PLOT

LIFTS = ("overwrite", "trust", "by_position")
COMMON = "--normalize --label --class-names --output --plot"


def command(job: Job, options: EvalOptions) -> object:
    """It finds the inputs and the label by itself where that is clear, and says what it chose. A classifier gets its
    accuracy, and a regressor its errors.

    \b
    Examples:
      tfctl eval model/ validation-*.tfrecord --normalize 0,255
      tfctl eval model/ photos/ --plot mistakes.png -o predictions.csv
      tfctl eval model/ houses.csv --label price
    """
    if options.target:
        job.link.unwind_when_stopped()

    from tfctl.runtime import wheel

    wheel.preload("numpy")

    from tfctl.commands.views.scores import show_evaluation
    from tfctl.display.drawing.scores import save_score
    from tfctl.display.progress import progress_bar
    from tfctl.evaluating.evaluate import evaluate

    picture, job.view = job.context.files.file(options.plot, PLOT), show_evaluation
    draw = partial(save_score, output=picture) if picture else None
    return evaluate(options, job.context, partial(progress_bar, "records"), draw)
