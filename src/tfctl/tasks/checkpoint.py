"""`tfctl checkpoint`: list, read, verify, export or repartition."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from tfctl.checkpoints.index import Checkpoint, Entry, open_checkpoint
from tfctl.checkpoints.slices import Selection, parse_slice, whole
from tfctl.files.outputs import FileOutput
from tfctl.findings import Exit, Finding, TfctlError, as_warnings, usage, warning
from tfctl.notation import listing
from tfctl.runtime import dtypes
from tfctl.runtime.tensor_report import TensorReport, report_tensor

if TYPE_CHECKING:
    from tfctl.checkpoints.repartition import CheckpointOutput


@dataclass(frozen=True)
class CheckpointReport:
    format: str
    prefix: str
    tensors: list[Entry]
    findings: list[Finding]
    value: TensorReport | None = None
    verified: bool = False


def list_checkpoint(checkpoint: Checkpoint, verify: bool = False) -> CheckpointReport:
    entries = list(checkpoint.tensors.values())
    report = CheckpointReport(checkpoint.format, checkpoint.prefix, entries, [])
    if not verify:
        faults = checkpoint.shard_faults() + [fault for entry in entries for fault in entry.coverage_faults()]
        return replace(report, findings=as_warnings(faults))
    from tfctl.checkpoints import values as reading

    if faults := reading.verify(checkpoint):
        raise TfctlError(Exit.BAD_FILE, *faults, report=report)
    return replace(report, verified=True)


def read_tensor(
    checkpoint: Checkpoint, listed: CheckpointReport, name: str, spec: str | None, output: FileOutput | None
) -> CheckpointReport:
    entry = checkpoint.entry(name)
    selection = Selection(whole(entry.shape)) if spec is None else parse_slice(spec, entry.shape)
    from tfctl.checkpoints.values import Reader
    from tfctl.files.npy import save_arrays

    with Reader(checkpoint) as reader:
        value = reader.read(entry, selection.box)[selection.then]
    if output:
        save_arrays(output, [entry.name], [value])
    return replace(listed, value=report_tensor(entry.name, entry.dtype, value))


def export_all(checkpoint: Checkpoint, listed: CheckpointReport, output: FileOutput) -> CheckpointReport:
    from tfctl.checkpoints.values import Reader
    from tfctl.files.npy import save_arrays

    if output.suffix != ".npz":
        raise usage(
            f"-o {output.path}: all the tensors go in an .npz file",
            "End the name in .npz, or choose one with --tensor.",
            "-o",
        )
    entries = [entry for entry in checkpoint.tensors.values() if entry.dtype not in dtypes.OPAQUE]
    with Reader(checkpoint) as reader:
        save_arrays(output, [entry.name for entry in entries], map(reader.read, entries))
    left_out = [name for name, entry in checkpoint.tensors.items() if entry.dtype in dtypes.OPAQUE]
    findings = (
        [warning("not-exported", f"NumPy cannot hold variant tensors, so {listing(left_out)} is left out")]
        if left_out
        else []
    )
    return replace(listed, findings=listed.findings + findings)


def write_repartitioned(
    checkpoint: Checkpoint, partitions: Sequence[str], output: CheckpointOutput
) -> CheckpointReport:
    from tfctl.checkpoints.repartition import parse_partitions, repartition

    repartition(checkpoint, parse_partitions(partitions, checkpoint), output)
    return replace(list_checkpoint(open_checkpoint(output.prefix)), prefix=output.path)
