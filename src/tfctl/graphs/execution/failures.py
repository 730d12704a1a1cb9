"""Saying why a run failed, where tfctl can do better than TensorFlow's message."""

from __future__ import annotations

import math
import re

from tfctl.findings import Exit, TfctlError, error
from tfctl.graphs.execution.channels_first import explain_channels_first
from tfctl.graphs.execution.plan import Plan
from tfctl.graphs.ir import traits
from tfctl.notation import flag, listing, show_shape, show_size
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


def _not_set_up(plan: Plan, problem: TensorFlowError) -> TfctlError:
    index = plan.model.index

    def is_initializer(name: str) -> bool:
        return index.ops[name] == "MakeIterator" or ("init" in name.lower() and "/" not in name)

    initializers = [name for name in index.with_op({"NoOp", "MakeIterator"}) if is_initializer(name)]
    hint = []
    if initializers:
        hint.append("Add: " + " or ".join(flag("--init", name) for name in initializers[:2]))
    if plan.model.index.run_by(plan.needed, traits.VARIABLES):
        hint.append("--checkpoint names where the values of its variables are.")
    message = f"the graph was not set up: {problem.summary.partition(' This could mean')[0]}"
    hint = hint or ["The graph has no initialiser that tfctl knows. If you know one, name it with --init."]
    return TfctlError(Exit.FAILED, error("uninitialized", message, hint, problem.node))


def explain(plan: Plan, problem: TensorFlowError) -> TfctlError:
    if problem.code == Code.RESOURCE_EXHAUSTED:
        return _out_of_memory(problem)
    lacks_state = re.search(r"(?i)uninitialized|not (been )?initialized|find variable", problem.text)
    if lacks_state and problem.code in (Code.FAILED_PRECONDITION, Code.NOT_FOUND):
        return _not_set_up(plan, problem)
    return explain_channels_first(plan, problem) or problem
