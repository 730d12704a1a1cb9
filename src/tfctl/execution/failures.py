"""Saying why a run failed, where tfctl can do better than TensorFlow's message."""

from __future__ import annotations

import math
import re

from tfctl.execution.channels_first import explain_channels_first
from tfctl.execution.plan import Plan
from tfctl.execution.state.missing_setup import not_set_up
from tfctl.findings import Exit, TfctlError, error
from tfctl.graphs.passes.for_runs.guard_paths import stopped_by_guard
from tfctl.notation import listing, show_shape, show_size
from tfctl.runtime import dtypes
from tfctl.runtime.capi import Code, TensorFlowError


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
    if refusal := stopped_by_guard(problem, plan.model.path):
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
