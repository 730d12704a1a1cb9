import numpy as np
import pytest
import tensorflow as tf
from driving import CLASSIFIER, TRAINED, cli, text
from oracle import save_slices


def whole(prefix, **tensors):
    return save_slices(prefix, [(name, "", value) for name, value in tensors.items()])


def test_added_removed_reshaped_and_changed():
    whole("a", same=[1.0], gone=[1], grown=[1.0, 2.0], moved=[1.0, 2.0, np.nan], words=["x", "y"], narrowed=[1.0])
    whole("b", same=[1.0], new=[1], grown=[1.0], moved=[1.0, 2.5, np.nan], words=["x", "z"], narrowed=np.float16([1]))
    variables = cli("diff", "a", "b.index", status=1)["variables"]
    assert (variables["added"], variables["removed"]) == (["new"], ["gone"])
    assert {each["name"]: (each["differences"], each["max_abs_diff"]) for each in variables["changed"]} == {
        "grown": (["shape: 2 -> 1"], None),
        "moved": (["value: differs by up to 0.5 in 1 of 3 elements"], 0.5),
        "narrowed": (["dtype: float32 -> float16"], None),
        "words": (["value: 1 of 2 strings differ"], None),
    }
    assert "The largest difference is 0.5, in moved." in text("diff", "a", "b")[1]


def test_slices_do_not_count():
    whole("a", w=[1.0, 2.0, 3.0])
    save_slices("b", [("w", "3 0,1", [1.0]), ("w", "3 1,2", [2.0, 3.0])])
    cli("diff", "a", "b")


def test_a_change_late_in_a_large_tensor():
    values = np.zeros(2**21 + 5, "float32")
    whole("a", w=values)
    values[[7, -1]] = 1, 3
    whole("b", w=values)
    (changed,) = cli("diff", "a", "b", status=1)["variables"]["changed"]
    assert changed["max_abs_diff"] == 3 and "in 2 of" in changed["differences"][0]


def test_folders_of_tf2_checkpoints():
    state = tf.train.Checkpoint(kernel=tf.Variable([1.0], name="dense/kernel"))
    state.save("a/ckpt")
    state.kernel.assign([3.0])
    state.save("b/ckpt")
    changed = cli("diff", "a", "b", status=1)["variables"]["changed"]
    assert {each["variable"]: each["max_abs_diff"] for each in changed} == {"dense/kernel": 2, "save_counter": 1}


def test_a_model_stands_for_its_checkpoint():
    cli("diff", TRAINED, TRAINED / "model.meta")


@pytest.mark.parametrize("arguments", [(TRAINED, CLASSIFIER), (TRAINED / "model", TRAINED / "model", "--run")])
def test_what_cannot_be_compared(arguments):
    assert "is a checkpoint" in cli("diff", *arguments, status=3).said("wrong-format")


def test_variables_that_are_stored_twice_in_any_order():
    for prefix, order in (("a", 1), ("b", -1)):
        first, second = ([tf.Variable(1.0, name="kernel"), tf.Variable(2.0, name="bias")] for _ in range(2))
        tf.train.Checkpoint(variables=first, again=second[::order]).write(prefix)
    cli("diff", "a", "b")
