"""TF_Session: making one, and running it."""

from __future__ import annotations

import ctypes
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from tfctl.findings import Exit, TfctlError, error
from tfctl.runtime import protos, settings
from tfctl.runtime.activity import start
from tfctl.runtime.capi import Handle, Output, OwnedBuffer, TensorFlowError, borrow, checked, decode, encode, tf
from tfctl.runtime.graph import Graph, Ref
from tfctl.runtime.tensors import Tensor

if TYPE_CHECKING:
    from tfctl.runtime.tensors import Array

T = TypeVar("T")
CONNECT_SECONDS = 6.0
_SECOND_TRY_SECONDS = 2.0


@dataclass(frozen=True)
class Device:
    name: str
    type: str
    memory_bytes: int


def plain_config() -> protos.ConfigProto:
    """For tfctl's own small graphs: CPU only, ops run in the calling thread, and no time spent optimising."""
    config = protos.ConfigProto(device_count={"GPU": 0}, inter_op_parallelism_threads=-1)
    disable_optimizers(config)
    return config


def disable_optimizers(config: protos.ConfigProto) -> None:
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = config.graph_options.optimizer_options.L0


def no_server(target: str, reason: str) -> TfctlError:
    hint = "Check the address, and that every worker of the cluster is up. tfctl never starts a server."
    return TfctlError(Exit.UNAVAILABLE, error("no-server", f"cannot reach {target}: {reason}", hint, target))


def _server_stuck(target: str) -> TfctlError:
    message = f"{target} answers, but ran no op in {CONNECT_SECONDS:g} s: all its threads for ops are blocked or busy"
    hint = [
        "Each blocked put or get of a staging area holds one, even after its client has gone.",
        "If it stays so, restart the server, with more inter_op_parallelism_threads than ops that can block.",
    ]
    return TfctlError(Exit.UNAVAILABLE, error("server-stuck", message, hint, target))


class Session:
    """A context manager. It is never closed by the garbage collector, because closing waits for blocked ops."""

    def __init__(self, graph: Graph, config: protos.ConfigProto | None = None, target: str = "") -> None:
        settings.reached(settings.Moment.CPU_ALLOCATION)
        self.graph, self.target = graph, target
        #: An item for each run that is under way. Appending and popping need no lock.
        self.runs: list[None] = []
        options = Handle(tf.NewSessionOptions(), tf.DeleteSessionOptions)
        data = (plain_config() if config is None else config).SerializeToString()
        checked(tf.SetConfig, options, data, len(data))
        tf.SetTarget(options, encode(target))
        self.pointer: int | None = checked(tf.NewSession, graph, options)

    def __enter__(self) -> Session:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        pointer, self.pointer = self.pointer, None

        def release() -> None:
            with suppress(TensorFlowError):
                checked(tf.CloseSession, pointer)
            if not self.runs:  # when one thread has failed, others may still be inside a run
                checked(tf.DeleteSession, pointer)

        if pointer:
            with suppress(TfctlError):
                self.promptly(release, 1.0)

    def abandon(self) -> None:
        """Leave the session open for the process's end to clean up, because an op may still be running in it."""
        self.pointer = None

    def promptly(self, work: Callable[[], T], seconds: float = CONNECT_SECONDS) -> T:
        """Do something that a live server answers at once. TensorFlow itself would wait for a missing one for ever."""
        if not self.target:
            return work()
        from concurrent.futures import wait

        future = start(work)
        if not wait([future], seconds).done:
            self.abandon()
            raise no_server(self.target, f"no answer in {seconds:g} s")
        return future.result()

    def run_promptly(self, ops: Callable[[], T]) -> T:
        """Run ops that take no time. If they get no answer, say whether the server is gone or only runs no op."""
        try:
            return self.promptly(ops)
        except TensorFlowError:
            raise
        except TfctlError:
            with Session(Graph(), protos.ConfigProto(), self.target) as other:
                other.devices(_SECOND_TRY_SECONDS)  # a server needs no thread for ops to answer this
            raise _server_stuck(self.target) from None

    def devices(self, seconds: float = CONNECT_SECONDS) -> list[Device]:
        listed = self.promptly(lambda: checked(tf.SessionListDevices, self.pointer), seconds)
        found = Handle(listed, tf.DeleteDeviceList)
        return [
            Device(
                decode(checked(tf.DeviceListName, found, i)),
                decode(checked(tf.DeviceListType, found, i)),
                checked(tf.DeviceListMemoryBytes, found, i),
            )
            for i in range(tf.DeviceListCount(found))
        ]

    def run(
        self, fetches: Sequence[str], feeds: Mapping[str, object] | None = None, targets: Sequence[str] = ()
    ) -> list[Array]:
        feeds = feeds or {}
        return Call(self, fetches, list(feeds), targets)(*feeds.values())


class Call:
    """One combination of feeds, fetches and targets, looked up once. Threads may share it."""

    def __init__(
        self,
        session: Session,
        fetches: Sequence[str],
        feeds: Sequence[str] = (),
        targets: Sequence[str] = (),
        options: protos.RunOptions | None = None,
    ) -> None:
        graph = session.graph
        self._session = session
        self._feed_types = [graph.dtype(Ref.parse(name)) for name in feeds]
        self._feeds = (Output * len(feeds))(*(graph.output(Ref.parse(name)) for name in feeds))
        self._fetches = (Output * len(fetches))(*(graph.output(Ref.parse(name)) for name in fetches))
        self._targets = (ctypes.c_void_p * len(targets))(*map(graph.operation, targets))
        self._options = b"" if options is None else options.SerializeToString()

    def prepare(self, values: Sequence[object]) -> list[Tensor]:
        pairs = zip(values, self._feed_types, strict=True)
        return [value if isinstance(value, Tensor) else Tensor.from_array(value, dtype) for value, dtype in pairs]

    def _run(self, values: Sequence[object], options: bytes, metadata: OwnedBuffer | None) -> list[Tensor]:
        tensors = self.prepare(values)
        inputs = (ctypes.c_void_p * len(tensors))(*(tensor.pointer for tensor in tensors))
        outputs: Any = (ctypes.c_void_p * len(self._fetches))()
        self._session.runs.append(None)
        try:
            if not (session := self._session.pointer):
                raise TfctlError(Exit.FAILED, error("run-failed", "the session is closed"))
            checked(
                tf.SessionRun, session, borrow(options) if options else None,
                self._feeds, inputs, len(inputs), self._fetches, outputs, len(outputs),
                self._targets, len(self._targets), metadata,
            )  # fmt: skip
        finally:
            self._session.runs.pop()
        return [Tensor(pointer) for pointer in outputs]

    def compile(self) -> None:
        """Do the optimising that a first run would do, and run no node. It needs a feed, and a local session.

        TensorFlow checks the dtypes of the feeds after it has compiled a run, and before it starts one.
        """
        assert self._feed_types
        values = [Tensor.from_array([], "int8" if dtype == "bool" else "bool") for dtype in self._feed_types]
        with suppress(TensorFlowError):
            self._run(values, self._options, None)

    def tensors(self, *values: object) -> list[Tensor]:
        return self._run(values, self._options, None)

    def __call__(self, *values: object) -> list[Array]:
        return [tensor.array() for tensor in self._run(values, self._options, None)]

    def traced(self, *values: object, gpu_kernels: bool = False) -> tuple[list[Tensor], protos.RunMetadata]:
        """Run once, and also return where and for how long each node ran.

        On a GPU that is only how long its launch took. `gpu_kernels` asks for the GPU's own times as well.
        """
        options, metadata = protos.RunOptions.FromString(self._options), OwnedBuffer()
        options.trace_level = options.HARDWARE_TRACE if gpu_kernels else options.SOFTWARE_TRACE
        tensors = self._run(values, options.SerializeToString(), metadata)
        return tensors, protos.RunMetadata.FromString(metadata.read())


def placed_on(metadata: protos.RunMetadata, node: str = "") -> str:
    """The device that really ran `node` in a traced run; without one, the device that ran the most nodes."""
    ran = Counter[str]()
    for device in metadata.step_stats.dev_stats:
        for stats in device.node_stats:
            is_internal = stats.node_name.startswith("_") or "/_" in stats.node_name
            if stats.node_name == node or not (node or is_internal):
                ran[device.device] += 1
    return ran.most_common(1)[0][0] if ran else ""
