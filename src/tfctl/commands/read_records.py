from typing import Annotated

from tfctl.commands.flags import OUTPUT, EmitGraph, PlaceFlags
from tfctl.commands.job import Job
from tfctl.commands.layout_flags import LAYOUT, LayoutFlags
from tfctl.commands.parsing import argument, option, switch

_WHICH = "Which records"


def command(
    job: Job,
    files: Annotated[
        list[str], argument("FILE...", "Files of fixed-length records, plain or compressed; - reads standard input.")
    ],
    *,
    layout: LayoutFlags,
    container: Annotated[str, option("--container", "NAME", "The reader's resource container.", LAYOUT)] = "",
    shared_name: Annotated[str, option("--shared-name", "NAME", "The reader's shared name.", LAYOUT)] = "",
    skip: Annotated[int, option("--skip", "N", "Pass over the first N records of all the files.", _WHICH, min=0)] = 0,
    limit: Annotated[int | None, option("--limit", "N", "Read at most N records.", _WHICH, min=0)] = None,
    shard: Annotated[
        str | None, option("--shard", "I/N", "Read part I, from 0, of N consecutive parts.", _WHICH)
    ] = None,
    head: Annotated[int, option("--head", "N", "Records to show.", OUTPUT, min=0, max=100_000)] = 5,
    checksum: Annotated[bool, switch("--checksum", "Show the SHA-256 of the records joined.", OUTPUT)] = False,
    stats: Annotated[bool, switch("--stats", "Show minimum, maximum, mean, NaNs and label counts.", OUTPUT)] = False,
    preview: Annotated[
        str | None, option("--preview", "FILE.png", "Draw a contact sheet of images, or a line plot.", OUTPUT)
    ] = None,
    output: Annotated[
        str | None,
        option(
            "--output -o",
            "FILE",
            "Export as .npy, .npz, .csv, .jsonl or .tfrecord; any other name, or -, gets raw bytes.",
            OUTPUT,
        ),
    ] = None,
    emit_graph: EmitGraph = None,
    place: PlaceFlags,
) -> object:
    """Look at, check and export fixed-length records.

    Reads them with TensorFlow's FixedLengthRecordReader, and warns when the layout does not fit the file.

    \b
    Examples:
      tfctl read-records t10k-images-idx3-ubyte.gz --preview digits.png
      tfctl read-records data.bin --field label:uint8 --field x:float32:8 \\
          --stats -o data.npz
    """
    from tfctl.display.pictures import picture_output, save_preview
    from tfctl.display.progress import progress_bar
    from tfctl.display.records import show_records
    from tfctl.records.sources.fixed_length import Dataset, Selection
    from tfctl.records.sources.reader_op import Reader
    from tfctl.tasks.read_records import read_records, reader_graph

    request, selection = layout.request(), Selection.parse(skip, limit, shard)
    job.context.files.reads(files)
    job.view = show_records
    data, picture, graph = (
        job.context.files.file(output),
        picture_output(job.context.files.file(preview)),
        job.context.files.file(emit_graph),
    )
    with Dataset(files, request, selection) as dataset:
        reader = Reader(where := place.resolve(job), container, shared_name)
        if graph:
            from tfctl.graphs.formats.write_graph_def import save_graph

            save_graph(reader_graph(dataset, where, container, shared_name), graph)
        with progress_bar("records", dataset.total) as progress:
            report = read_records(
                dataset,
                reader,
                head=head,
                checksum=checksum,
                stats=stats,
                preview=bool(picture),
                output=data,
                progress=progress,
            )
    if picture and report.sample:
        save_preview(report.sample, ", ".join(files), picture)
    return report
