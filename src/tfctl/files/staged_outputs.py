"""Outputs of several files, such as a SavedModel or a checkpoint, in a folder that may hold other things too."""

from __future__ import annotations

import filecmp
import os
import stat
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path, PurePath

from tfctl.files import scratch
from tfctl.files.outputs import (
    Output,
    already_exists,
    descriptor_of,
    holds_data,
    keep_permissions,
    move_unless_taken,
    same_file,
    unwritable,
    writing,
)
from tfctl.files.suffixes import OutputKind
from tfctl.findings import usage


def _nearest_folder(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if os.path.lexists(folder))


def _is_real_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


class StagedOutput(Output):
    """The files are written in `folder`. On `commit` they take the place of `old_files()`, and of nothing else."""

    def __init__(self, path: str, destination: str) -> None:
        if descriptor_of(path) is not None:
            raise usage(f"{path} cannot take an output of several files", "Give -o a name in a folder.", "-o")
        super().__init__(path)
        self._destination = Path(os.path.realpath(destination))
        #: For files that are needed on the way, and are no part of the result.
        self.workspace = ""
        #: New files that the destination holds already, byte for byte.
        self._in_place: set[PurePath] = set()
        with writing(path):
            self._old = self._find_old()
            # Inside the destination if there is one, since that may be a file system of its own.
            self.workspace = scratch.temporary_name(str(_nearest_folder(self._destination)))
            self.folder = os.path.join(self.workspace, "new")
            os.makedirs(self.folder)

    def old_files(self, names: list[str]) -> list[str]:
        """What is replaced, given the names in the destination. Raises if that is not allowed.

        The paths are relative, and the file by which a reader finds the rest comes first.
        """
        raise NotImplementedError

    def _find_old(self) -> list[PurePath]:
        if not os.path.lexists(self._destination):
            return []
        names = sorted(set(os.listdir(self._destination)) - {os.path.basename(self.workspace)})
        return list(dict.fromkeys(self._replaceable(PurePath(name)) for name in self.old_files(names)))

    def _replaceable(self, name: PurePath) -> PurePath:
        """A file that lies behind a link belongs to someone else too, so only the link goes."""
        for part in (*reversed(name.parents), name):
            if (self._destination / part).is_symlink():
                return part
        if not stat.S_ISREG((self._destination / name).stat().st_mode):
            raise unwritable(self.path, f"{self._destination / name} is not a regular file")
        return name

    def _new(self) -> list[PurePath]:
        """Folders come before what they hold, and the main file last."""
        names = [path.relative_to(self.folder) for path in Path(self.folder).rglob("*")]
        return sorted(names, key=lambda name: (self.is_main_file(name), name))

    def is_main_file(self, name: PurePath) -> bool:
        raise NotImplementedError

    def replaces(self, path: str) -> bool:
        return any(same_file(path, str(self._destination / name)) for name in self._old)

    def is_taken(self) -> bool:
        return any(holds_data(str(self._destination / name)) for name in self._old)

    def prepare(self) -> None:
        with writing(self.path):
            self._old = self._find_old()  # the folder may have appeared or changed during the work
            self._in_place.clear()
            for name in self._new():
                self._prepare_one(name)

    def _prepare_one(self, name: PurePath) -> None:
        new, target = Path(self.folder, name), self._destination / name
        if new.is_file() and self._old:
            like = target if target.is_file() else self._destination / self._old[0]
            keep_permissions(str(like), str(new))
        if not os.path.lexists(target) or any(part in self._old for part in (name, *name.parents)):
            return
        if new.is_dir() and _is_real_folder(target):
            return
        if not (new.is_file() and target.is_file() and filecmp.cmp(new, target, shallow=False)):
            raise unwritable(self.path, f"{target} is in the way, and is no part of what is replaced")
        self._in_place.add(name)

    def commit(self, *, overwrite: bool) -> None:
        self.prepare()  # showing the report may have taken long
        if self.is_taken() and not overwrite:
            raise already_exists(self.path)
        # The supervisor is not told of this name: for a moment it holds the only copy of the old files.
        backup = Path(self.workspace + ".old")
        with writing(self.path), ExitStack() as undo:
            if self._destination.exists():
                self._swap(backup, undo)
            else:
                for folder in reversed(self._destination.parents):
                    _make_folder(folder, undo)
                os.rename(self.folder, self._destination)
            undo.pop_all()
        scratch.remove(str(backup))

    def _swap(self, backup: Path, undo: ExitStack) -> None:
        """The main file goes first and comes back last, so no reader ever finds a mixture."""
        new_names = self._new()
        _make_folder(backup, undo)
        for number, name in enumerate(self._old):
            _move(self._destination / name, backup / f"{number}-{name.name[:200]}", undo)
        for name in new_names:
            new, target = Path(self.folder, name), self._destination / name
            if new.is_dir():
                _make_folder(target, undo)
            elif name not in self._in_place:
                move_unless_taken(str(new), str(target))
                undo.callback(os.rename, target, new)
        for name in self._old:
            for folder in name.parents[:-1]:
                if folder not in new_names:
                    with suppress(OSError):  # it still holds something
                        os.rmdir(self._destination / folder)

    def discard(self) -> None:
        scratch.remove(self.workspace)


def _make_folder(path: Path, undo: ExitStack) -> None:
    if not path.is_dir():
        os.mkdir(path)
        undo.callback(os.rmdir, path)


def _move(source: Path, target: Path, undo: ExitStack) -> None:
    os.rename(source, target)
    undo.callback(os.rename, target, source)


def check_folder_name(path: str, kind: OutputKind) -> None:
    """A name that is plainly a folder's may have any suffix."""
    if os.path.exists(path) and not os.path.isdir(path):
        raise unwritable(path, "it is a file, and the output is a folder")
    if not os.path.isdir(path):
        kind.check_name(path)


class FolderOutput(StagedOutput):
    """A folder of one kind. `own_files` lists what belongs to an old one: nothing, if it is of another kind.

    In the subfolder `shared`, a new file replaces its namesake, and the others stay.
    """

    def __init__(self, path: str, kind: OutputKind, own_files: Callable[[str], list[str]], shared: str) -> None:
        self._own_files, self._shared = own_files, shared
        if descriptor_of(path) is None:
            check_folder_name(path, kind)
            with writing(path):
                os.stat(os.path.dirname(os.path.realpath(path)))
        super().__init__(path, path)

    def old_files(self, names: list[str]) -> list[str]:
        if not names:
            return []
        if not (own := self._own_files(self.real_path)):
            raise usage(f"{self.path} holds other files, and no model to replace", "Name a new folder.", self.path)
        extras = [str(name) for name in self._new() if name.parts[0] == self._shared] if self.workspace else []
        return own + [name for name in extras if (self._destination / name).is_file()]

    def is_main_file(self, name: PurePath) -> bool:
        return len(name.parts) == 1 and Path(self.folder, name).is_file()
