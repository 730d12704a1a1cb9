"""How what comes around two graphs differs: their signatures and assets."""

from __future__ import annotations

import filecmp
import os
from collections.abc import Iterator

from tfctl.files.inputs import reading
from tfctl.graphs.analysis.differences import (
    NO_DIFFERENCES,
    Changed,
    Differences,
    Gap,
    changed_by,
    compare_lists,
    with_changes,
)
from tfctl.graphs.analysis.shapes import describe
from tfctl.graphs.formats.companions import asset_names, assets_folder
from tfctl.graphs.formats.model import Model, Signature

#: How a main op is listed among the signatures. TF2 stores it under this name.
_MAIN_OP = "__saved_model_init_op"


def are_saved_models(a: Model, b: Model) -> bool:
    return a.format == b.format == "saved_model" and "-" not in (a.label, b.label)


def _signature(a: Signature, b: Signature) -> Iterator[Gap]:
    for side, before, after in (("input", a.inputs, b.inputs), ("output", a.outputs, b.outputs)):
        for key in sorted({*before, *after}):
            old, new = ([describe(specs[key])] if key in specs else [] for specs in (before, after))
            yield from compare_lists(f"{side} {key}", old, new)
    if a.method != b.method:
        yield Gap(f"method: {a.method or 'none'} -> {b.method or 'none'}")


def compare_signatures(a: Model, b: Model) -> Differences:
    if not a.format == b.format == "saved_model":
        return NO_DIFFERENCES
    changed = changed_by(_MAIN_OP, compare_lists("main op", a.main_op(), b.main_op()))
    for name, signature in a.signatures.items():
        if name in b.signatures:
            changed += changed_by(name, _signature(signature, b.signatures[name]))
    return with_changes(a.signatures, b.signatures, changed)


def _asset_files(model: Model) -> dict[str, str]:
    """By name, the files in the model's assets folder, and any other that it names."""
    root = assets_folder(model)
    names = {os.path.relpath(os.path.join(folder, name), root) for folder, _, files in os.walk(root) for name in files}
    names.update(map(os.path.normpath, asset_names(model).values()))
    return {name: path for name in sorted(names) if os.path.isfile(path := os.path.join(root, name))}


def _asset(name: str, paths: tuple[str, str], models: tuple[Model, Model]) -> Iterator[Gap]:
    with reading(paths[0]):
        if not filecmp.cmp(*paths, shallow=False):
            yield Gap(f"its content differs ({os.path.getsize(paths[0]):,} -> {os.path.getsize(paths[1]):,} bytes)")
    before, after = ([node for node, each in asset_names(model).items() if each == name] for model in models)
    yield from compare_lists("fed to", sorted(before), sorted(after))


def compare_assets(a: Model, b: Model) -> Differences:
    if not are_saved_models(a, b):
        return NO_DIFFERENCES
    before, after = _asset_files(a), _asset_files(b)
    changed: list[Changed] = []
    for name in before:
        if name in after:
            changed += changed_by(name, _asset(name, (before[name], after[name]), (a, b)))
    return with_changes(before, after, changed)
