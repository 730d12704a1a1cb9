from dataclasses import replace
from functools import partial

from tfctl.buffers.spec import BufferSpec
from tfctl.commands.job import Job
from tfctl.files.suffixes import PLOT
from tfctl.findings import usage
from tfctl.flags import flags_of
from tfctl.notation import flag
from tfctl.records.options import RecordOptions
from tfctl.staging.areas import AreaChoice
from tfctl.staging.options import StagedModel, StageOptions, Workers

LIFTS = ("overwrite", "trust", "by_position")
COMMON = "--records --preset --epochs --shuffle --batch-size --map --area --capacity --graph --feed --output"
_OF_RECORDS = ("--epochs", "--shuffle", "--map")


def _refuse_idle_flags(job: Job, options: StageOptions) -> None:
    workers = options.workers
    if options.more_files and not options.first_files:
        name = options.more_files[0]
        hint = f"Record files come after --records: {flag('--records', name)}"
        raise usage(f"stage takes no argument such as {name} without --records", hint, name)
    if options.script is not None:
        job.refuse("--items --keys --records --batch-size --sweep-capacity --output --plot --trace", "with --script")
        job.refuse([*flags_of(Workers), "--area", *_OF_RECORDS], "with --script")
        job.refuse(flags_of(RecordOptions) + flags_of(StagedModel), "with --script, which has no records and no model")
    if options.model.graph is None:
        job.refuse(flags_of(StagedModel), "without --graph")
    if options.files:
        other_keys = "" if options.keys == "ascending" else "--keys"
        job.refuse(f"{other_keys} --tensor", "with --records, whose batches are keyed by position")
    else:
        job.refuse("--accuracy", "without --records, which have the labels")
        job.refuse(["--batch-size", *_OF_RECORDS, *flags_of(RecordOptions)], "without --records")
    is_random = options.keys == "shuffled" or options.shuffle or any(step.is_random for step in options.steps)
    if not (is_random or (workers.jitter and workers.has_delay)):
        job.refuse("--seed", "without --keys shuffled, --shuffle, a random step, or --jitter on a delay")
    if not workers.in_order or workers.producers == 1:
        job.refuse("--race", "without --take in-order and several --producers, which are held back otherwise")
    if options.areas:
        job.refuse(flags_of(BufferSpec), "with --area", "Give each area its own, as in --area host,capacity=4.")
    if not workers.has_delay:
        job.refuse("--jitter", "without a delay to vary", "Add one, as with --produce-ms 2 --consume-ms 2.")
    if options.sweep:
        job.refuse("--output --trace --capacity", "with --sweep-capacity")
        if options.target:
            job.refuse("--shared-name", "with --sweep-capacity on a server, whose area keeps its first capacity")


def command(job: Job, options: StageOptions) -> object:
    """
    \b
    Examples:
      tfctl stage --records data_batch_*.bin --preset cifar10 --epochs 2 \\
          --shuffle 10000 --batch-size 128 --map random-crop:24x24 \\
          --map flip --map standardize --area host,capacity=4 \\
          --area near,capacity=2,device=gpu \\
          --graph model.pb --feed images=record.image
      tfctl stage --capacity 4 --keys shuffled --take in-order
      tfctl stage --produce-ms 2 --consume-ms 2 --jitter 1 \\
          --sweep-capacity 1,4,16

    A staging area is a buffer that producer threads fill and consumer threads empty. This shows which side holds the
    other up, and the results of a model behind it. On a deadlock, it names the cause and exits with 5.
    """
    _refuse_idle_flags(job, options)
    if options.target:
        job.link.unwind_when_stopped()  # so that the server's area is cleared
    shared = "--shared-name" in job.typed or bool(options.areas)  # on a server, other clients can then see the area
    if options.script is not None:
        from tfctl.commands.views.staging import show_script
        from tfctl.staging.scripts.interpreter import stage_script

        job.view = show_script
        return stage_script(options.script, options, job.context, shared=shared)
    if not options.areas:
        options = replace(options, areas=[AreaChoice(options.area, "--capacity" in job.typed)])
    elif options.areas[-1].device and "--device" not in job.typed:  # the model runs where its items are
        areas = [replace(area, device=area.device or options.device) for area in options.areas]
        options = replace(options, areas=areas, device=areas[-1].device)
    from tfctl.runtime import wheel

    wheel.preload("numpy", "statistics")

    from tfctl.commands.views.staging import gauge, show_pipeline
    from tfctl.display.drawing.plots import save_occupancy, save_sweep
    from tfctl.staging.stage import stage

    picture = job.context.files.file(options.plot, PLOT, evidence=True)
    plot = partial(save_sweep if options.sweep else save_occupancy, output=picture) if picture else None
    job.view = show_pipeline
    return stage(options, job.context, shared=shared, gauge=gauge, plot=plot)
