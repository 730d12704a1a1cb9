"""`tfctl checkpoint`: list, read, verify, export, or write a changed copy."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from tfctl.checkpoints.averages import SUFFIX, moving_averages
from tfctl.checkpoints.dropping import Kept, choose_drops
from tfctl.checkpoints.index import Checkpoint, Entry, open_checkpoint
from tfctl.checkpoints.locating import unused_prefix
from tfctl.checkpoints.object_graph import RECORD_KEY, object_of
from tfctl.checkpoints.options import CheckpointOptions
from tfctl.checkpoints.renaming import check_renames
from tfctl.checkpoints.slices import Selection, parse_slice, whole
from tfctl.files.outputs import FileOutput
from tfctl.files.suffixes import ARRAYS
from tfctl.findings import Exit, Finding, TfctlError, as_warnings, bad_file, usage
from tfctl.notation import flag, listing
from tfctl.process.context import Context
from tfctl.runtime import dtypes
from tfctl.runtime.tensor_report import TensorReport, report_tensor


@dataclass(frozen=True)
class CheckpointReport:
    format: str
    prefix: str
    tensors: list[Entry]
    findings: list[Finding]
    value: TensorReport | None = None
    verified: bool = False
    #: Of a copy: the keys that it lacks, and those that it has although --drop matches them.
    dropped: list[str] = field(default_factory=list)
    kept: list[Kept] = field(default_factory=list)


def checkpoint(request: CheckpointOptions, context: Context) -> CheckpointReport:
    """Only the index is read, and neither NumPy nor TensorFlow is loaded, unless a value is needed."""
    saved = open_checkpoint(request.path)
    context.findings += saved.findings
    report = _verify(saved) if request.verify else _list(saved)
    if request.writes_copy and request.output:
        return _write_copy(saved, request, request.output, context)
    output = context.files.file(request.output, ARRAYS)
    if request.tensor is not None:
        return replace(report, value=_read_tensor(saved, request.tensor, request.slice, output))
    if output:
        _export_all(saved, output)
    return report


def _report(saved: Checkpoint, findings: list[Finding]) -> CheckpointReport:
    entries = list(saved.tensors.values())
    return CheckpointReport(format=saved.format, prefix=saved.prefix, tensors=entries, findings=findings)


def _list(saved: Checkpoint) -> CheckpointReport:
    return _report(saved, as_warnings(saved.shard_faults() + saved.coverage_faults()))


def _verify(saved: Checkpoint) -> CheckpointReport:
    from tfctl.checkpoints.values import verify

    report = _report(saved, [])
    if faults := verify(saved):
        raise TfctlError(Exit.BAD_FILE, *faults, report=report)
    return replace(report, verified=True)


def _read_tensor(saved: Checkpoint, name: str, spec: str | None, output: FileOutput | None) -> TensorReport:
    entry = saved.entry(name)
    selection = Selection(whole(entry.shape)) if spec is None else parse_slice(spec, entry.shape)
    from tfctl.checkpoints.values import Reader
    from tfctl.files.npy import save_arrays

    with Reader(saved) as reader:
        value = reader.read(entry, selection.box)[selection.then]
    if output:
        save_arrays(output, [entry.name], [value])
    return report_tensor(entry.name, entry.dtype, value)


def _export_all(saved: Checkpoint, output: FileOutput) -> None:
    from tfctl.checkpoints.values import Reader
    from tfctl.files.npy import save_arrays

    if output.suffix != ".npz":
        hint = "End the name in .npz, or choose one with --tensor."
        raise usage(f"-o {output.path}: all the tensors go in an .npz file", hint, "-o")
    if opaque := [name for name, entry in saved.tensors.items() if entry.dtype in dtypes.OPAQUE]:
        drops = " ".join(flag("--drop", f"{object_of(name)}*") for name in opaque[:10])
        advice = [
            "Write a copy without them, and export that:",
            f"{flag('tfctl checkpoint', saved.prefix)} {drops} -o {unused_prefix('plain')}",
        ]
        raise bad_file("not-exported", f"NumPy cannot hold the variant tensors {listing(opaque)}", advice, opaque[0])
    with Reader(saved) as reader:
        save_arrays(output, list(saved.tensors), map(reader.read, saved.tensors.values()))


def _write_copy(saved: Checkpoint, request: CheckpointOptions, prefix: str, context: Context) -> CheckpointReport:
    from tfctl.checkpoints.rewriting import CheckpointOutput, Edits, plan_partitions, read_record, rewrite

    output = context.files.writes(CheckpointOutput(prefix))
    averages = moving_averages(saved) if request.use_averages else {}
    if request.use_averages and not averages:
        message = f"{saved.prefix} has no weight with a moving average"
        raise usage(
            message,
            f"That of w would be called w{SUFFIX}, or by Keras adam/w_average.",
            "--use-averages",
            "unknown-name",
        )
    has_objects = RECORD_KEY in saved.tensors and RECORD_KEY not in request.drops
    drops = choose_drops(saved, request.drops, read_record(saved) if has_objects and request.drops else None)
    edits = Edits(
        dropped=drops.dropped | {average.name for average in averages.values()},
        renames=check_renames(request.renames, saved),
        partitions=plan_partitions(request.partitions, saved),
        replacements=averages,
    )
    if len(edits.partitions) < len(request.partitions):
        raise usage("--repartition names one tensor twice", "Give it once for each.", "--repartition")
    if any(key in edits.dropped for key in edits.partitions):
        raise usage("--repartition names a tensor that is dropped", "Leave it out of one.", "--repartition")
    rewrite(saved, edits, output)
    return replace(
        _list(open_checkpoint(output.prefix)), prefix=output.path, dropped=sorted(edits.dropped), kept=drops.kept
    )
