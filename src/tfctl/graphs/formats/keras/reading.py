"""What a Keras file holds: .h5, .keras, an unpacked .keras, or weights alone. Neither Keras nor TensorFlow starts."""

from __future__ import annotations

import io
import json
import os
import re
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import h5py

from tfctl.files.inputs import note_read, reading
from tfctl.findings import TfctlError, bad_file
from tfctl.notation import MIB, show_size
from tfctl.process.isolation import isolated

#: Keras does not compress, so only a small archive or a hostile one grows this much.
_MOST_GROWTH, _ANY_ARCHIVE = 20, 256 * MIB
_MOST_JSON_BYTES = 256 * MIB
_CPU_SECONDS, _BYTES_A_SECOND = 3, 5 * MIB
#: Groups that hold the state of training, or a vocabulary.
_NOT_WEIGHTS = re.compile(
    r"optimizer(_weights)?|_?(compiled?_)?metrics|(discretization|text_vectorization|(string|integer)_lookup)(_\d+)?"
)
_WEIGHTS = "model.weights.h5"
#: JSON, as Keras wrote it.
Config = dict[str, Any]


@dataclass(frozen=True)
class Weight:
    #: The groups that it is in, and its own name.
    path: tuple[str, ...]
    elements: int
    bytes: int


@dataclass(frozen=True, kw_only=True)
class KerasFile:
    path: str
    #: Whether it is one HDF5 file. Otherwise it is the newer format, with its config beside its weights.
    is_hdf5: bool = True
    version: str = ""
    #: None for weights alone.
    config: Config | None = None
    #: How the model in an HDF5 file was compiled.
    training: Config | None = None
    weights: list[Weight] = field(default_factory=list)
    #: The names of layers, by the path of their group.
    names: dict[tuple[str, ...], str] = field(default_factory=dict)
    #: In words, each part that is not plain data in this file.
    foreign: list[str] = field(default_factory=list)

    @property
    def is_keras_3(self) -> bool:
        return self.version.startswith("3")


def _text(value: object) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _members(group: Any, path: tuple[str, ...] = (), above: tuple[object, ...] = ()) -> Iterator[Any]:
    """Each one's path, and itself. It is None for a link to elsewhere, which is not followed."""
    for name in group:
        member = group[name] if isinstance(group.get(name, getlink=True), h5py.HardLink) else None
        own = (*path, *name.split("\\"))  # as Keras on Windows joins them
        yield own, member
        if isinstance(member, h5py.Group):
            if member.id in above:
                raise ValueError("a group holds itself")
            yield from _members(member, own, (*above, member.id))


def _check_whole(model: Any) -> None:
    """A save that fails leaves a sound HDF5 file, with the later layers or weights missing."""
    for name in map(_text, model.attrs["layer_names"]):
        layer = model[name] if isinstance(model.get(name, getlink=True), h5py.HardLink) else None
        listed = [_text(each) for each in layer.attrs.get("weight_names", ())] if layer is not None else []
        if layer is None or any(layer.get(each, getlink=True) is None for each in listed):
            raise ValueError(f"the weights of {name} were never saved")


def _from_hdf5(path: str, source: str | io.BytesIO) -> KerasFile:
    weights, names, foreign = [], {}, []
    with h5py.File(source, "r", locking=False) as file:
        for parts, member in _members(file):
            is_data = isinstance(member, h5py.Dataset)
            if member is None or (is_data and (member.external or member.is_virtual)):
                foreign.append(f"{'/'.join(parts)} takes its data from elsewhere")
            elif is_data and member.dtype.kind not in "OS" and not any(map(_NOT_WEIGHTS.fullmatch, parts)):
                weights.append(Weight(parts, int(member.size or 0), int(member.nbytes)))
            elif "layer_names" in member.attrs:
                _check_whole(member)
            elif "weight_names" in member.attrs:
                names[parts] = parts[-1]
            elif parts[-1] == "vars" and "name" in member.attrs:
                names[parts[:-1]] = _text(member.attrs["name"])
        config, training = (
            json.loads(_text(file.attrs.get(key, "null"))) for key in ("model_config", "training_config")
        )
        if not (config or names or any("vars" in each.path for each in weights) or foreign):
            raise bad_file("wrong-format", f"{path} is an HDF5 file with no Keras model or weights in it", "", path)
        version = _text(file.attrs.get("keras_version", ""))
    return KerasFile(
        path=path, version=version, config=config, training=training, weights=weights, names=names, foreign=foreign
    )


def _from_parts(path: str, sizes: dict[str, int], read: Callable[[str], bytes]) -> KerasFile:
    if max(size for name, size in sizes.items() if name.endswith(".json")) > _MOST_JSON_BYTES:
        raise bad_file(
            "too-large", f"the config in {path} is over the limit of {show_size(_MOST_JSON_BYTES)}", "", path
        )
    metadata = json.loads(read("metadata.json")) if "metadata.json" in sizes else {}
    if "model.weights.npz" in sizes:
        found = KerasFile(path=path, foreign=["its weights are in an .npz file, which Keras may unpickle"])
    else:
        found = _from_hdf5(path, io.BytesIO(read(_WEIGHTS)))
    return replace(
        found, is_hdf5=False, version=metadata.get("keras_version", "3"), config=json.loads(read("config.json"))
    )


def _from_archive(path: str) -> KerasFile:
    with zipfile.ZipFile(path) as archive:
        sizes = {each.filename: each.file_size for each in archive.infolist()}
        if "config.json" not in sizes:
            raise bad_file("wrong-format", f"{path} is a zip archive with no config.json of a Keras model", "", path)
        limit = max(_ANY_ARCHIVE, _MOST_GROWTH * os.path.getsize(path))
        if (size := sum(each.file_size for each in archive.infolist())) > limit:
            message = f"{path} would expand to {show_size(size)}, over the limit of {show_size(limit)} for its size"
            raise bad_file("too-large", message, "If it is sound, unpack it and name the folder.", path)
        for name in sizes:
            if name.startswith("assets/"):
                archive.read(name)  # for its checksum, which Keras does not always reach
        return _from_parts(path, sizes, archive.read)


def _read(path: str) -> KerasFile:
    try:
        if os.path.isdir(path):
            sizes = {each.name: each.stat().st_size for each in Path(path).iterdir() if each.is_file()}
            found = _from_parts(path, sizes, lambda name: Path(path, name).read_bytes())
            assets = [Path(path, "assets"), *Path(path, "assets").rglob("*")]
            found.foreign.extend(f"{each} is a link" for each in assets if each.is_symlink())
        else:
            found = _from_archive(path) if _is_zip(path) else _from_hdf5(path, path)
        if not all(isinstance(each, dict | None) for each in (found.config, found.training)):
            raise ValueError("its config is no JSON object")
        return replace(found, version=str(found.version))
    except TfctlError:
        raise
    except Exception as problem:  # h5py, zipfile and json raise a dozen kinds between them
        is_cut = "truncated file" in str(problem) or "not a zip file" in str(problem)
        message = f"{path} is cut short" if is_cut else f"{path} is damaged: {str(problem)[:200]}"
        raise bad_file("truncated" if is_cut else "corrupt", message, "Copy or download it again.", path) from None


def _is_zip(path: str) -> bool:
    with open(path, "rb") as file:
        return file.read(2) == b"PK"


def files_of(path: str) -> list[str]:
    return [str(each) for each in Path(path).rglob("*") if each.is_file()] if os.path.isdir(path) else [path]


def read_keras_file(path: str) -> KerasFile:
    files = files_of(path)
    for each in files:
        note_read(each)
    with reading(path):
        size = sum(map(os.path.getsize, files))
    return isolated(partial(_read, path), path, _CPU_SECONDS + size // _BYTES_A_SECOND)
