"""`diff --run` on two graphs that compute the same from inputs with other names."""

import os

import pytest
import tensorflow as tf
from driving import cli
from oracle import graph_file, v1


def summing(path, dtype, *names):
    with graph_file():
        tf.add_n([tf.cast(v1.placeholder(dtype, [None], name), tf.float32) for name in names], name="y")
    os.rename("model.pb", path)


def diff(*feeds, status=0):
    return cli("diff", "a.pb", "b.pb", "--run", *(f"--feed={feed}" for feed in feeds), status=status)


@pytest.mark.parametrize("feeds", [["image=random:5"], ["x=random:5"], ["image=random:5", "x=random:5"], ["x=[1,2]"]])
def test_a_feed_under_either_name_reaches_both(feeds):
    summing("a.pb", tf.float32, "image"), summing("b.pb", tf.float32, "x")
    report = diff(*feeds)
    assert [output["max_abs_diff"] for output in report["outputs"]] == [0] and report.codes == []


def test_two_different_values_stay_apart():
    summing("a.pb", tf.float32, "image"), summing("b.pb", tf.float32, "x")
    assert diff("image=[1]", "x=[4]", status=1)["outputs"][0]["max_abs_diff"] == 3


def test_a_feed_does_not_reach_an_input_of_another_type():
    summing("a.pb", tf.float32, "image"), summing("b.pb", tf.int32, "x")
    assert "x:0" in diff("image=[7.5]", status=1).said("unpaired-input")


def test_random_values_for_inputs_that_are_not_paired_get_a_warning():
    summing("a.pb", tf.float32, "left", "right"), summing("b.pb", tf.float32, "p", "q")
    feeds = [f"{name}=random:5" for name in ("left", "right", "p", "q")]
    assert "their random values differ" in diff(*feeds, status=1).said("unpaired-input")
