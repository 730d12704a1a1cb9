from functools import partial
from typing import Annotated

from tfctl.commands.flags.choices import ExportFormat, choice
from tfctl.commands.flags.layout import LAYOUT, LayoutFlags
from tfctl.commands.flags.shared import OUTPUT, EmitGraph, Overwrite, PlaceFlags
from tfctl.commands.job import Job
from tfctl.commands.parsing import argument, option, switch
from tfctl.files.suffixes import PLOT

_WHICH = "Which records"


def _format_name(text: str) -> str:
    word = text.lower().removeprefix(".")
    name = ExportFormat.parse(word.removesuffix(".gz"), "--format").value
    return f"{name}.gz" if word.endswith(".gz") else str(name)


def command(
    job: Job,
    files: Annotated[
        list[str], argument("FILE...", "TFRecords or fixed-length records, plain or compressed; - is standard input.")
    ],
    *,
    layout: LayoutFlags,
    labels: Annotated[
        str | None,
        option(
            "--labels",
            "FILE",
            "Join as the field 'label': IDX, NPY, text or CSV of integers, or a byte for each record.",
            LAYOUT,
        ),
    ] = None,
    container: Annotated[str, option("--container", "NAME", "The reader's resource container.", LAYOUT)] = "",
    shared_name: Annotated[str, option("--shared-name", "NAME", "The reader's shared name.", LAYOUT)] = "",
    skip: Annotated[int, option("--skip", "N", "Pass over the first N records of all the files.", _WHICH, min=0)] = 0,
    limit: Annotated[int | None, option("--limit", "N", "Read at most N records.", _WHICH, min=0)] = None,
    shard: Annotated[
        str | None, option("--shard", "I/N", "Read part I, from 0, of N consecutive parts.", _WHICH)
    ] = None,
    salvage: Annotated[
        bool, switch("--salvage", "Export what is sound of a damaged or ill-fitting file.", _WHICH)
    ] = False,
    head: Annotated[int, option("--head", "N", "Records to show.", OUTPUT, min=0, max=100_000)] = 5,
    checksum: Annotated[bool, switch("--checksum", "Show the SHA-256 of the records joined.", OUTPUT)] = False,
    stats: Annotated[bool, switch("--stats", "Show range, mean, deviation and label counts.", OUTPUT)] = False,
    preview: Annotated[
        str | None, option("--preview", "FILE.png", "Draw a contact sheet of images, or a line plot.", OUTPUT)
    ] = None,
    output: Annotated[
        str | None,
        option(
            "--output -o",
            "FILE",
            "Export as .npy, .npz, .csv, .jsonl, .parquet or .tfrecord; add .gz to compress. .bin, .raw, .dat, "
            "no suffix or - gets raw bytes, or TFRecords from a TFRecord file.",
            OUTPUT,
        ),
    ] = None,
    output_format: Annotated[
        str | None,
        choice(
            "--format",
            ExportFormat,
            "NAME",
            "The format of -o, if its name does not say: csv, csv.gz, raw and so on.",
            OUTPUT,
        ),
    ] = None,
    emit_graph: EmitGraph = None,
    overwrite: Overwrite = False,
    place: PlaceFlags,
) -> object:
    """Look at, check and export TFRecords and fixed-length records.

    TFRecord files are recognised and verified. Other files are read with TensorFlow's FixedLengthRecordReader, with
    a warning when the layout does not fit.

    \b
    Examples:
      tfctl read-records train.tfrecord --stats -o train.jsonl
      tfctl read-records t10k-images-idx3-ubyte.gz --preview digits.png
      tfctl read-records data.bin --field label:uint8 --field x:float32:8 \\
          --stats -o data.npz
    """
    job.allow(overwrite=overwrite)
    from tfctl.runtime import wheel

    asked_layout = layout.request()
    if asked_layout.says_record_size or asked_layout.preset:  # TFRecords are read without TensorFlow
        wheel.preload("numpy", "hashlib", "fastcrc", "isal.isal_zlib")
    from tfctl.commands.views.records import show_records
    from tfctl.display.drawing.plots import save_preview
    from tfctl.display.progress import progress_bar
    from tfctl.records.read_records import RecordsRequest, read_records
    from tfctl.records.sources.selection import Selection

    request = RecordsRequest(
        files=files,
        layout=asked_layout,
        selection=Selection.parse(skip, limit, shard),
        labels=labels,
        salvage=salvage,
        device=place.device,
        target=place.target,
        container=container,
        shared_name=shared_name,
        head=head,
        checksum=checksum,
        stats=stats,
        output=output,
        output_format=None if output_format is None else _format_name(output_format),
        emit_graph=emit_graph,
    )
    if output is None:
        job.refuse(["--format"], "without -o", "To write to standard output, add: -o -")
    job.needs_report(["--head", "--checksum", "--stats"], [output, preview, emit_graph])
    if place.target:
        job.link.unwind_when_stopped()
    picture = job.context.files.file(preview, PLOT)
    draw = partial(save_preview, title=", ".join(files), output=picture) if picture else None
    job.view = show_records
    return read_records(request, job.context, partial(progress_bar, "records"), draw)
