from functools import partial

from tfctl.commands.job import Job
from tfctl.files.suffixes import PLOT
from tfctl.records.options import ReadOptions

LIFTS = ("overwrite",)
COMMON = "--stats --verify --head --preview --output --field"


def command(job: Job, options: ReadOptions) -> object:
    """TFRecords, tables and folders of pictures are recognised. Other files are read with TensorFlow's
    FixedLengthRecordReader, with a warning when the layout does not fit.

    \b
    Examples:
      tfctl read-records train.tfrecord --stats -o train.jsonl
      tfctl read-records pictures/ --verify -o pictures.tfrecord
      tfctl read-records test.csv --against train.csv
      tfctl read-records t10k-images-idx3-ubyte.gz --preview digits.png
      tfctl read-records data.bin --field label:uint8 --field x:float32:8 \\
          --stats -o data.npz
    """
    if options.output is None:
        job.refuse("--format", "without -o", "To write to standard output, add: -o -")
    job.needs_report("--head --checksum --stats", [options.output, options.preview, options.emit_graph])
    if options.target:
        job.link.unwind_when_stopped()
    from tfctl.runtime import wheel

    if options.records.layout.says_record_size or options.records.layout.preset:  # TFRecords need no TensorFlow
        wheel.preload("numpy", "hashlib", "fastcrc", "isal.isal_zlib")

    from tfctl.commands.views.records import show_records
    from tfctl.display.drawing.plots import save_preview
    from tfctl.display.progress import progress_bar
    from tfctl.records.read_records import read_records

    picture = job.context.files.file(options.preview, PLOT)
    draw = partial(save_preview, title=", ".join(options.files), output=picture) if picture else None
    job.view = show_records
    return read_records(options, job.context, partial(progress_bar, "records"), draw)
