"""tfctl's end of the hook's socket. Each process of the program that loads TensorFlow connects to it."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib import resources
from multiprocessing.connection import Connection, Listener
from tempfile import TemporaryDirectory, gettempdir
from typing import Any

from tfctl.pipelines.programs.seen import SeenDataset, show_line

#: A socket's whole path has room for about 100 bytes.
_LONGEST_FOLDER = 60
_STILL_SECONDS = 1.0


@dataclass
class Process:
    connection: Connection
    datasets: dict[int, SeenDataset] = field(default_factory=dict)
    #: For the FILE:LINE of each dataset that cannot be measured, why not.
    unseen: dict[str, str] = field(default_factory=dict)
    #: While no dataset moves: the lines at which Python stages are, and the line of the main thread.
    stages_at: list[str] = field(default_factory=list)
    main_at: str = ""
    #: TensorFlow's message, if that ended it.
    failure: str = ""
    _asked: float = 0.0

    @property
    def still_seconds(self) -> float:
        return time.time() - max((each.moved for each in self.datasets.values()), default=time.time())

    def tell(self, message: object) -> None:
        with suppress(OSError):
            self.connection.send(message)

    def receive(self, topic: str, content: dict[str, Any]) -> None:
        if topic == "dataset":
            self.datasets[content["number"]] = SeenDataset(**content)
        elif topic == "look":
            self.datasets[content["dataset"]].add(content)
            if self.still_seconds < _STILL_SECONDS:
                self.stages_at, self.main_at = [], ""
            elif time.time() > self._asked + _STILL_SECONDS:
                self._asked = time.time()
                self.tell("where")
        elif topic == "unseen":
            self.unseen.setdefault(show_line(content["lines"]), content["why"])
        elif topic == "where":
            self.stages_at = list(dict.fromkeys(filter(None, map(show_line, content["stages"]))))
            self.main_at = show_line(content["main"])
        elif topic == "end":
            self.failure = content["failure"]


class Listening:
    """`heard` is called after each message, with `lock` held, and `ended` when a process is about to end."""

    def __init__(self, heard: Callable[[Process], None], ended: Callable[[Process], None] | None) -> None:
        self._heard, self._ended = heard, ended
        self.processes: list[Process] = []
        self.lock = threading.RLock()
        self._threads: list[threading.Thread] = []
        #: A fault of tfctl's own, which must not stop the program.
        self.crash: Exception | None = None

    def _follow(self, process: Process) -> None:
        process.tell(self._ended is not None)
        with process.connection, suppress(EOFError, OSError):
            while True:
                topic, content = process.connection.recv()
                try:
                    with self.lock:
                        process.receive(topic, content)
                        self._heard(process)
                    if topic == "end" and self._ended:
                        self._ended(process)
                except Exception as problem:
                    self.crash = self.crash or problem
                if topic == "end":
                    process.tell(None)
                    return

    def _accept(self, listener: Listener) -> None:
        with suppress(OSError):
            while True:
                self.processes.append(process := Process(listener.accept()))
                self._threads.append(thread := threading.Thread(target=self._follow, args=(process,), daemon=True))
                thread.start()

    @contextmanager
    def hook_folder(self) -> Iterator[str]:
        """For PYTHONPATH. Only the user can reach it."""
        parent = None if len(os.fsencode(gettempdir())) < _LONGEST_FOLDER else "/tmp"
        with (
            TemporaryDirectory(prefix="tfctl-", dir=parent) as folder,
            Listener(os.path.join(folder, "socket"), backlog=64) as listener,
        ):
            with open(os.path.join(folder, "sitecustomize.py"), "wb") as file:
                file.write(resources.files(__package__).joinpath("hook.py").read_bytes())
            threading.Thread(target=self._accept, args=(listener,), daemon=True).start()
            try:
                yield os.path.abspath(folder)
            finally:
                until = time.monotonic() + 2  # for the last messages; a process that the program left may go on
                for thread in list(self._threads):
                    thread.join(max(0.0, until - time.monotonic()))
