"""Finding device plugins, and what one may lack. These use the simulation even where there is a real GPU."""

import os
from pathlib import Path

import tensorflow as tf
from driving import CLASSIFIER, ENV, write

UNSET = {"TF_PLUGGABLE_DEVICE_LIBRARY_PATH": ""}


def gpus(report):
    return [each["type"] for each in report["devices"]].count("GPU")


def folder_with(plugin, path):
    folder = Path(path).absolute()
    folder.mkdir(parents=True)
    (folder / "libgpu.so.1").symlink_to(plugin)
    (folder / "old.so").mkdir()
    write(folder / "README.md", "Not a library.")
    return folder


def test_in_any_site_folder_and_once_only(simulated, plugin):
    sites = [str(folder_with(plugin, f"{name}/site-packages/tensorflow-plugins").parent) for name in "ab"]
    path = os.pathsep.join([*sites, ENV.get("PYTHONPATH", "")])
    assert gpus(simulated.spawn("devices", PYTHONPATH=path, **UNSET)) == 1


def test_beside_the_wheel(simulated, plugin):
    site = folder_with(plugin, "anywhere/tensorflow-plugins").parent
    (site / "tensorflow").symlink_to(tf.sysconfig.get_lib())
    path = os.pathsep.join([str(site), ENV.get("PYTHONPATH", "")])
    assert gpus(simulated.spawn("devices", PYTHONPATH=path, **UNSET)) == 1


def test_in_a_named_folder(simulated, plugin):
    assert gpus(simulated.cli("devices", **UNSET)) == 0
    assert gpus(simulated.cli("devices", TF_PLUGGABLE_DEVICE_LIBRARY_PATH=str(folder_with(plugin, "named")))) == 1


def test_a_broken_plugin_is_named_and_spares_the_cpu(simulated):
    broken = {"TF_PLUGGABLE_DEVICE_LIBRARY_PATH": os.path.abspath(write("broken.so", "text"))}
    assert "broken.so does not load" in simulated.cli("devices", status=6, **broken).said("no-device")
    assert simulated.cli("stage", "--items", 1, **broken)["unstaged"] == 1


def test_an_allocator_of_its_own_is_not_passed_off_as_measured(simulated):
    flags = ("--feed", "x=ones", "--device", "gpu", "--memory")
    assert "host's" in simulated.spawn("run", CLASSIFIER, *flags, SIMULATED_GPU_NO_BFC="1").said("not-measured")
