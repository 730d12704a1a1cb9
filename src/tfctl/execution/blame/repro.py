"""`--repro DIR`: one node as a graph of its own, with the inputs that it really had."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path, PurePath

import numpy as np

from tfctl.execution.blame.flow import Flow, Site
from tfctl.execution.blame.taps import Snapshot
from tfctl.files.npy import Array, storable
from tfctl.files.outputs import descriptor_of, writing
from tfctl.files.staged_outputs import StagedOutput, check_folder_name
from tfctl.files.suffixes import REPRO
from tfctl.findings import Finding, error, usage
from tfctl.graphs.ir.editor import Editor
from tfctl.notation import flag
from tfctl.runtime import dtypes, protos
from tfctl.runtime.builder import Dims, Type
from tfctl.runtime.graph import Ref

_OWN_FILE = re.compile(r"repro(_[ab])?(\.pbtxt|_input_\d+\.npy)")


@dataclass(frozen=True)
class Repro:
    folder: str
    #: The `tfctl run` line for each graph in it.
    commands: list[str]


def _as_identity(site: Site, snapshot: Snapshot) -> tuple[protos.NodeDef, list[tuple[str, Array]]]:
    """A feed or a weight computes nothing, so its value is the input."""
    node = protos.NodeDef(op="Identity")
    node.attr["T"].type = dtypes.code(site.dtype)
    return node, [(site.dtype, snapshot.output)]


def _on_its_own(site: Site, snapshot: Snapshot) -> tuple[protos.NodeDef, list[tuple[str, Array]]]:
    node = protos.NodeDef(op=site.op)
    for key, value in site.node.attr.items():
        if not key.startswith("_") or key == "_XlaMustCompile":  # the others tie it to the rest of its graph
            node.attr[key].CopyFrom(value)
    return node, [(source.dtype, snapshot.inputs[position]) for position, source in enumerate(site.inputs)]


class ReproFolder(StagedOutput):
    """It replaces an earlier repro in the folder, and nothing else."""

    def __init__(self, path: str) -> None:
        if descriptor_of(path) is not None:
            raise usage(f"--repro writes a folder, which {path} is not", "", "--repro")
        check_folder_name(path, REPRO)
        super().__init__(path, path)
        self._commands: list[str] = []
        self.findings: list[Finding] = []

    def old_files(self, names: list[str]) -> list[str]:
        return [name for name in names if _OWN_FILE.fullmatch(name)]

    def is_main_file(self, name: PurePath) -> bool:
        return name.suffix == ".pbtxt"

    def add(self, flow: Flow, site: Site, snapshot: Snapshot, stem: str = "repro", flags: str = "") -> None:
        is_value = site in flow.fed or site.op == "Const" or site.reads_variable
        if not is_value and any(source.is_handle for source in site.inputs):
            message = f"there is no repro, since {site.label} ({site.op}) takes a resource or a variant"
            self.findings.append(error("not-exported", message, "No file can hold one.", site.label))
            return
        node, inputs = _as_identity(site, snapshot) if is_value else _on_its_own(site, snapshot)
        editor = Editor.on_copy(flow.graph, keep=())
        for function in flow.graph.functions_reached_from([node]):
            editor.graph_def.library.function.append(flow.graph.functions[function])
        name = editor.unique_name(site.ref.node)
        words, placeholders = [flag("tfctl run", os.path.join(self.path, f"{stem}.pbtxt"))], []
        with writing(self.path):
            for number, (dtype, array) in enumerate(inputs):
                placeholder = editor.add("Placeholder", f"input_{number}", dtype=Type(dtype), shape=Dims(array.shape))
                file = f"{stem}_input_{number}.npy"
                np.save(Path(self.folder, file), storable(array), allow_pickle=False)
                words.append(flag("--feed", f"{placeholder}=@{os.path.join(self.path, file)}"))
                placeholders.append(Ref(placeholder, 0))
            editor.insert(node, name, placeholders)
            Path(self.folder, f"{stem}.pbtxt").write_text(str(editor.graph_def), encoding="utf-8")
        words.append(flag("--fetch", Ref(name, 0 if is_value else site.ref.index)))
        self._commands.append(" ".join([*words, flags]).rstrip())
        self.complete = True

    @property
    def result(self) -> Repro | None:
        return Repro(folder=self.path, commands=self._commands) if self._commands else None
