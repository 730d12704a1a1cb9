"""Saying why a run failed, where tfctl can do better than TensorFlow's message."""

from __future__ import annotations

import math
import os
import re

from tfctl.execution.plan import Plan
from tfctl.execution.state.missing_setup import not_set_up
from tfctl.findings import Exit, TfctlError, error
from tfctl.graphs.ir import traits
from tfctl.graphs.passes.for_runs.guard_paths import stopped_by_guard
from tfctl.notation import listing, show_shape, show_size
from tfctl.runtime import dtypes, protos, registry
from tfctl.runtime.capi import Code, TensorFlowError

_ONEDNN = "TF_ENABLE_ONEDNN_OPTS"
_WANTS_CHANNELS_LAST = re.compile(r'only (?:supports|supported for)(?: the)? ND?HWC|data_format in \["NHWC"\]')


def _is_channels_first(node: protos.NodeDef) -> bool:
    return "data_format" in node.attr and node.attr["data_format"].s.startswith(b"NC")


def _onednn_runs(node: protos.NodeDef) -> bool:
    """Whether it takes types other than float32 depends on the processor, so no promise is made for them."""
    is_float32 = "T" in node.attr and node.attr["T"].type == dtypes.code("float32")
    return is_float32 and bool(registry.kernel_devices("_MklNative" + node.op))


def explain_channels_first(plan: Plan, problem: TensorFlowError) -> TfctlError | None:
    if not _WANTS_CHANNELS_LAST.search(problem.text):
        return None
    nodes = [
        node
        for scope, running in plan.model.index.scopes_run_by(plan.needed)
        for name, node in scope.nodes.items()
        if name in running and _is_channels_first(node) and node.op not in traits.EITHER_CHANNEL_ORDER
    ]
    if not nodes:
        return None
    ops = listing(sorted({node.op for node in nodes}))
    hint = [f"The graph is channels-first, and the CPU's kernels are not ({ops}). Run it on a GPU: --device gpu"]
    if os.environ.get(_ONEDNN) != "1" and all(map(_onednn_runs, nodes)):
        hint.append(f"Or stay on the CPU, with oneDNN's kernels: export {_ONEDNN}=1")
    return TfctlError(problem.status, problem.findings[0].with_hint(hint))


def _out_of_memory(problem: TensorFlowError) -> TfctlError:
    asked = re.search(r"shape ?\[([\d,]*)\] and type (\w+)", problem.text)
    if asked is None:
        return problem
    shape = [int(size) for size in asked[1].split(",") if size]
    size = math.prod(shape) * dtypes.size(dtypes.unalias(asked[2]))
    who, what = problem.node or "a node", f"{show_size(size)} ({size:,} bytes)"
    message = f"out of memory: {who} asked for {what} for a {show_shape(shape)} tensor"
    hint = ["Use smaller inputs. tfctl run --memory shows what is in use."]
    if holders := re.findall(r"^ +([\d.]+\w*B) from (\S+)", problem.text, re.MULTILINE):
        hint.insert(0, f"The largest holders: {listing(f'{name} ({held})' for held, name in holders)}.")
    return TfctlError(Exit.FAILED, error("out-of-memory", message, hint, problem.node))


def explain(plan: Plan, problem: TensorFlowError) -> TfctlError:
    if refusal := stopped_by_guard(problem, plan.model.label):
        return refusal
    if problem.code == Code.RESOURCE_EXHAUSTED:
        return _out_of_memory(problem)
    lacks_state = re.search(r"(?i)uninitialized|not (been )?initialized|find variable", problem.text)
    if lacks_state and problem.code in (Code.FAILED_PRECONDITION, Code.NOT_FOUND):
        return not_set_up(plan, problem)
    return explain_channels_first(plan, problem) or problem


def is_unexplained(failure: TfctlError) -> bool:
    """Whether a run failed, and there is only TensorFlow's own message to show."""
    finding = failure.findings[0]
    return failure.status == Exit.FAILED and finding.code == "run-failed" and not finding.hint


def with_hint(failure: TfctlError, hint: str) -> TfctlError:
    """For the findings that have none."""
    return TfctlError(failure.status, *(each if each.hint else each.with_hint(hint) for each in failure.findings))
