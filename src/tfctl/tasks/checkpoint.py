"""`tfctl checkpoint`: list, read, verify, export or repartition."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tfctl.checkpoints.index import Checkpoint, Entry, open_checkpoint
from tfctl.checkpoints.slices import Selection, parse_slice, whole
from tfctl.files.outputs import FileOutput
from tfctl.findings import Exit, Finding, TfctlError, as_warnings, no_effect, usage, warning
from tfctl.notation import listing
from tfctl.runtime import dtypes
from tfctl.runtime.tensor_report import TensorReport, report_tensor
from tfctl.tasks.context import Context


@dataclass(frozen=True)
class CheckpointRequest:
    path: str
    tensor: str | None = None
    slice: str | None = None
    verify: bool = False
    #: Each as NAME=PARTS[@AXIS]. With any, `output` is the prefix of a new checkpoint.
    partitions: Sequence[str] = ()
    output: str | None = None
    overwrite: bool = False


@dataclass(frozen=True)
class CheckpointReport:
    format: str
    prefix: str
    tensors: list[Entry]
    findings: list[Finding]
    value: TensorReport | None = None
    verified: bool = False


def checkpoint(request: CheckpointRequest, context: Context) -> CheckpointReport:
    """Only the index is read, and neither NumPy nor TensorFlow is loaded, unless a value is needed."""
    saved = open_checkpoint(request.path)
    context.findings += saved.findings
    report = _verify(saved) if request.verify else _list(saved)
    if request.partitions and request.output:
        return _repartition(saved, request.partitions, request.output, request.overwrite, context)
    output = context.files.file(request.output)
    if request.tensor is not None:
        return replace(report, value=_read_tensor(saved, request.tensor, request.slice, output))
    if output:
        return replace(report, findings=report.findings + _export_all(saved, output))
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


def _export_all(saved: Checkpoint, output: FileOutput) -> list[Finding]:
    from tfctl.checkpoints.values import Reader
    from tfctl.files.npy import save_arrays

    if output.suffix != ".npz":
        hint = "End the name in .npz, or choose one with --tensor."
        raise usage(f"-o {output.path}: all the tensors go in an .npz file", hint, "-o")
    entries = [entry for entry in saved.tensors.values() if entry.dtype not in dtypes.OPAQUE]
    with Reader(saved) as reader:
        save_arrays(output, [entry.name for entry in entries], map(reader.read, entries))
    if left_out := [name for name, entry in saved.tensors.items() if entry.dtype in dtypes.OPAQUE]:
        return [warning("not-exported", f"NumPy cannot hold variant tensors, so {listing(left_out)} is left out")]
    return []


def _repartition(
    saved: Checkpoint, partitions: Sequence[str], prefix: str, overwrite: bool, context: Context
) -> CheckpointReport:
    from tfctl.checkpoints.repartition import CheckpointOutput, parse_partitions, repartition

    output = context.files.writes(CheckpointOutput(prefix, overwrite))
    plans = parse_partitions(partitions, saved)
    if len(plans) < len(partitions):
        context.findings.append(no_effect("--repartition", "on a tensor that a later one names again"))
    repartition(saved, plans, output)
    return replace(_list(open_checkpoint(output.prefix)), prefix=output.path)
