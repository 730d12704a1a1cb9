"""The cure for a channels-first graph, for most of whose ops TensorFlow's plain CPU kernels will not do."""

from __future__ import annotations

import os
import re

from tfctl.execution.plan import Plan
from tfctl.findings import TfctlError
from tfctl.graphs.ir import traits
from tfctl.notation import listing
from tfctl.runtime import dtypes, protos, registry
from tfctl.runtime.capi import TensorFlowError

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
