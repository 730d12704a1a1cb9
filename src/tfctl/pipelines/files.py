"""The data files of a graph's own pipeline: which they are, whether they exist, and reading others instead."""

from __future__ import annotations

import fnmatch
import glob
import os
import re
from collections.abc import Collection, Sequence

from tfctl.findings import bad_file, usage
from tfctl.graphs.analysis.file_lists import FileList, FileName, file_lists
from tfctl.graphs.ir.editor import Editor
from tfctl.graphs.ir.index import GraphIndex
from tfctl.graphs.passes.for_runs.replace_files import replace_files
from tfctl.notation import listing


def _describe(found: FileList) -> str:
    names = listing((name.text for name in found.names), 2)
    return f"{found.holder.label} ({names})" if names else found.holder.label


def point_at(editor: Editor, nodes: Collection[str], files: Sequence[str]) -> None:
    """Have the top-level `nodes`, with all that they need, read `files` in place of those that the graph names."""
    lists = file_lists(editor.graph, editor.graph.ancestors(nodes))
    if not lists:
        raise usage("--files: this pipeline reads no data file", "Leave out --files.", "--files")
    distinct = {tuple(found.names) or found.holder: found for found in lists}
    if len(distinct) > 1:
        described = listing(map(_describe, distinct.values()), 3)
        message = f"--files: this pipeline reads {len(distinct)} separate lists of files, in {described}"
        hint = "Leave out --files, and put the files, or links to them, where the graph looks for them."
        raise usage(message, hint, "--files")
    replace_files(editor, lists=lists, files=files)


def _names(index: GraphIndex, nodes: Collection[str]) -> list[FileName]:
    return list(dict.fromkeys(name for found in file_lists(index, index.ancestors(nodes)) for name in found.names))


def _matches(pattern: str) -> list[str]:
    """TensorFlow's patterns differ from Python's: a backslash escapes, ^ negates, and * matches a leading dot."""
    if "\0" in pattern:
        return []
    plain = re.sub(r"\\(.)|\[\^", lambda match: glob.escape(match[1]) if match[1] else "[!", pattern)
    folders, name = os.path.split(plain)
    hidden = glob.glob(os.path.join(folders, ".*"))
    return sorted({*glob.glob(plain), *(path for path in hidden if fnmatch.fnmatchcase(os.path.basename(path), name))})


def data_files(index: GraphIndex, nodes: Collection[str]) -> list[str]:
    """The files that these nodes would read, as far as the graph says."""
    return paths_of(_names(index, nodes))


def paths_of(names: Sequence[FileName]) -> list[str]:
    paths = []
    for text, is_pattern in names:
        paths += _matches(text) if is_pattern and "://" not in text else [text]
    return list(dict.fromkeys(paths))


def require_files(index: GraphIndex, nodes: Collection[str], graph_path: str) -> None:
    """One pattern that matches is enough, as it is for TensorFlow."""
    names = _names(index, nodes)
    patterns = [text for text, is_pattern in names if is_pattern]
    missing = [text for text, is_pattern in names if not (is_pattern or "://" in text or os.path.exists(text))]
    hint = "Say where the data is now: --files PATH"
    if missing:
        verb = "does" if len(missing) == 1 else "do"
        raise bad_file(
            "not-found", f"{graph_path} reads {listing(missing, 3)}, which {verb} not exist", hint, missing[0]
        )
    if patterns and not any("://" in pattern or _matches(pattern) for pattern in patterns):
        message = f"{graph_path} reads the files that match {listing(patterns, 3)}, and there is none"
        raise bad_file("not-found", message, hint, patterns[0])
