import shutil

import tensorflow as tf
from oracle import save_module

from tfctl.execution.feeds.values import to_arrays
from tfctl.execution.options import ModelOptions
from tfctl.execution.resolving import resolve
from tfctl.execution.runner import Runner
from tfctl.graphs.formats.opening import open_model
from tfctl.notation import Assignment, Value
from tfctl.runtime.devices import LOCAL_CPU


def test_it_restores_once_and_runs_many_times():
    module = tf.Module()
    module.total = tf.Variable(100)
    module.serve = tf.function(lambda x: module.total.assign_add(x))
    resolved = resolve(
        open_model(save_module(module, "sm", tf.TensorSpec([], tf.int32))),
        ModelOptions(feeds=[Assignment("x", Value("2"))]),
    )
    with Runner(resolved.plan(LOCAL_CPU), LOCAL_CPU) as runner:
        shutil.rmtree("sm")
        assert [runner.run(to_arrays(resolved.feeds))[0].item() for _ in range(3)] == [102, 104, 106]
