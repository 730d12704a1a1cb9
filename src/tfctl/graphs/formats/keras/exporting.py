"""A Keras file as a model that every verb can use: the SavedModel that Keras exports from it."""

from __future__ import annotations

import os
import re
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

from tfctl.files.formats import KERAS
from tfctl.findings import Exit, TfctlError, bad_file, error, note
from tfctl.graphs.formats.keras.reading import KerasFile, files_of, read_keras_file
from tfctl.graphs.formats.keras.vetting import Outsider, outsiders, package_of
from tfctl.graphs.formats.model import Model
from tfctl.graphs.formats.opening import open_model
from tfctl.notation import flag, listing
from tfctl.process.context import Context
from tfctl.runtime import activity

WITH_ITS_CODE = "In the Python program that defines it, load the model and call model.export('folder')."


def _untrusted(file: KerasFile, found: list[Outsider]) -> TfctlError:
    message = f"loading {file.path} would use code or data that is not Keras's own: {listing(found)}"
    hint = ["If you trust whoever made the file, add: --trust"]
    if missing := listing(dict.fromkeys(each.what for each in found if each.is_missing)):
        hint.append(f"The code of {missing} is not in the file. {WITH_ITS_CODE}")
    return TfctlError(Exit.NO, error("python-op", message, hint, file.path))


def _failure(file: KerasFile, found: list[Outsider], said: str) -> TfctlError:
    if missing := [each for each in found if each.is_missing]:
        message = f"{file.path} needs custom code that is not in the file: {listing(missing)}"
        return TfctlError(Exit.NO, error("python-op", message, WITH_ITS_CODE, file.path))
    # Each layer of Keras puts a whole config before the cause.
    cause = " ".join(re.sub(r"\x1b\[\d*m", "", said).rpartition("Exception encountered: ")[2].split())
    hint = "It may be damaged, or need the Keras and the Python that wrote it."
    return bad_file("unreadable", f"Keras cannot load {file.path}: {cause[:400]}", hint, file.path)


def _run_keras(file: KerasFile, folder: str, exported: str, trust: bool) -> None:
    named = os.path.join(folder, "model.h5" if file.is_hdf5 else "model" if os.path.isdir(file.path) else "model.keras")
    os.symlink(os.path.abspath(file.path), named)  # Keras tells the format by the suffix
    script = str(Path(__file__).with_name("export_script.py"))
    settings = {"KERAS_BACKEND": "tensorflow", "KERAS_HOME": folder, "TMPDIR": folder, "CUDA_VISIBLE_DEVICES": "-1"}
    command = [sys.executable, script, package_of(file), named, exported, "trust" * trust]
    # It ends when its standard input closes, which it does even if this process is killed.
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=2, env=os.environ | settings) as child:
        if status := child.wait():
            Path(exported + ".failure").write_text(f"its process ended with status {status}")


def open_keras_model(path: str, context: Context) -> Model:
    file = read_keras_file(path)
    if file.config is None:
        hint = "Build the model in Python, call model.load_weights, and then model.export('folder')."
        raise bad_file("wrong-format", f"{path} holds only Keras weights, and no model", hint, path)
    if (found := outsiders(file)) and not context.trust:
        raise _untrusted(file, found)
    folder, started = context.files.scratch_folder(), time.monotonic()
    exported, keras = os.path.join(folder, "exported"), f"Keras {3 if file.is_keras_3 else 2}"
    activity.announce(f"loading {path} with {keras}")
    with context.waiting_for(f"Loading {path} with {keras}"):
        _run_keras(file, folder, exported, context.trust)
    if (failure := Path(exported + ".no_keras")).exists():
        message = f"{path} needs {keras}, which cannot be imported: {failure.read_text('utf-8')[:400]}"
        advice = "The file is not at fault. Install tfctl again, in a new environment."
        raise TfctlError(Exit.UNAVAILABLE, error("no-tensorflow", message, advice))
    if (failure := Path(exported + ".failure")).exists():
        raise _failure(file, found, failure.read_text("utf-8"))
    kept = flag("-o", os.path.splitext(path.rstrip("/"))[0] + "_saved_model")
    hint = f"To do that only once: {flag('tfctl convert', path)} --to saved-model {kept}" + " --trust" * bool(found)
    slow = note("keras-export", f"{keras} took {time.monotonic() - started:.0f} s to load {path}", hint, path)
    return replace(open_model(exported), label=path, exported_from=KERAS, files=files_of(path), findings=[slow])
