"""The devices at hand, and turning --device and --target into a place to run."""

from __future__ import annotations

import ctypes
import os
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache

from tfctl.findings import Exit, Finding, TfctlError, error, note, usage
from tfctl.notation import MIB, listing
from tfctl.runtime import protos, registry, settings, wheel
from tfctl.runtime.capi import TensorFlowError, checked, tf
from tfctl.runtime.device_names import DeviceName, parse_device
from tfctl.runtime.graph import Graph
from tfctl.runtime.session import Device, Session, no_server, plain_config
from tfctl.runtime.settings import GpuOptions

MAX_CPUS = 64


@cache
def count_gpus() -> int:
    """Another process looks, because looking fixes the limits of this one's allocators, the CPU's too."""
    import subprocess

    program = (
        "import sys; sys.path[:] = sys.argv[1:]; from tfctl.runtime.devices import local_devices; "
        "print('GPUs:', sum(device.type == 'GPU' for device in local_devices()))"
    )
    done = subprocess.run([sys.executable, "-c", program, *sys.path], stdin=subprocess.DEVNULL, capture_output=True)
    found = re.search(rb"^GPUs: (\d+)", done.stdout, re.MULTILINE)
    return int(found[1]) if found else 0  # if it failed, so will this process when it looks, and it says why


def _configure_gpus(config: protos.ConfigProto, gpu: GpuOptions) -> None:
    options = config.gpu_options
    options.allow_growth = True  # or listing a GPU would claim all its memory
    options.experimental.disallow_retry_on_allocation_failure = gpu.no_retry
    options.experimental.timestamped_allocator = gpu.timestamped
    if gpu.timestamped:  # TensorFlow refuses the timestamped allocator unless kernels are tracked
        options.experimental.kernel_tracker_max_pending = 4
    if gpu.limit_mib:
        for _ in range(count_gpus()):  # TensorFlow refuses a list that leaves one out
            options.experimental.virtual_devices.add(memory_limit_mb=[gpu.limit_mib])


@dataclass(frozen=True)
class Place:
    """Where work runs: a device that is known to exist, here or on the cluster at `target`."""

    device: str
    target: str = ""
    others: tuple[str, ...] = ()
    gpu: GpuOptions = field(default_factory=GpuOptions)

    @property
    def parts(self) -> DeviceName:
        return DeviceName.parse(self.device) or DeviceName()

    @property
    def is_gpu(self) -> bool:
        return self.parts.type == "GPU"

    @property
    def host(self) -> str:
        """The first CPU of the same process, for ops that have no other kernel."""
        return self.device.rpartition("/")[0] + "/device:CPU:0"

    @property
    def portable_host(self) -> str:
        return Place(self.host, self.target).portable

    @property
    def portable(self) -> str:
        """The device as it is written into a saved graph: without the local job's name."""
        return self.device if self.target else "/" + self.device.rpartition("/")[2]

    def config(self, *, private: bool = True) -> protos.ConfigProto:
        """A plain configuration that reaches this device. A server forgets a private session's state when it ends."""
        config = plain_config()
        config.allow_soft_placement = True  # ops with no kernel on the device stay on the CPU
        if self.is_gpu:
            _configure_gpus(config, self.gpu)
        if self.target:
            config.ClearField("device_count")
            config.ClearField("inter_op_parallelism_threads")
            config.isolate_session_state = private
        elif self.parts.type == "CPU":
            config.device_count["CPU"] = int(self.parts.index) + 1
        else:
            del config.device_count["GPU"]
        return config

    def has(self, pin: str) -> bool:
        name = DeviceName.parse(pin)
        return name is not None and any(name.overlaps(DeviceName.parse(each)) for each in (self.device, *self.others))


LOCAL_CPU = Place("/job:localhost/replica:0/task:0/device:CPU:0")


def _load_plugin(path: str) -> None:
    try:
        checked(tf.LoadPluggableDeviceLibrary, os.fsencode(path))
    except TensorFlowError as problem:
        message = f"the device plugin {path} does not load: {problem.summary}"
        hint = f"It must be built for TensorFlow {registry.version()}. Without it, --device cpu still works."
        raise TfctlError(Exit.UNAVAILABLE, error("no-device", message, hint, path)) from None


@cache
def local_devices() -> list[Device]:
    wheel.load_cuda()
    for plugin in wheel.plugins():
        _load_plugin(plugin)
    config = protos.ConfigProto(inter_op_parallelism_threads=-1)
    _configure_gpus(config, settings.gpu_options())
    with Session(Graph(), config) as session:
        return session.devices()


def exists_here(pin: str) -> bool:
    name = DeviceName.parse(pin)
    if name is None or LOCAL_CPU.has(pin):
        return name is not None
    return name.type not in ("", "CPU") and any(name.overlaps(DeviceName.parse(d.name)) for d in local_devices())


def why_no_gpu() -> tuple[str, str]:
    """The likeliest reason, and its advice."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return "CUDA_VISIBLE_DEVICES hides every GPU", "Unset CUDA_VISIBLE_DEVICES."
    if "GPU" not in registry.kernel_devices("MatMul"):
        return "this TensorFlow was built without GPU support", "On Linux: pip install 'tensorflow[and-cuda]'"
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return "no NVIDIA driver is installed", "A GPU needs NVIDIA's driver, and: pip install 'tensorflow[and-cuda]'"
    if code := driver.cuInit(0):
        return f"the NVIDIA driver finds no usable GPU (CUDA error {code})", "Check nvidia-smi."
    if not wheel.cuda_libraries():
        return "the CUDA libraries are not installed", "Run: pip install 'tensorflow[and-cuda]'"
    return "TensorFlow did not accept the GPU", "Run tfctl devices --verbose for TensorFlow's own reason."


def remote_devices(target: str) -> list[Device]:
    import socket

    match = re.fullmatch(r"grpc://(?:\[([0-9a-fA-F:.]+)\]|([\w.-]+)):([0-9]{1,5})/?", target, re.ASCII)
    if not match or not 0 < int(match[3]) < 65536:
        raise usage(f"'{target}' is not a TensorFlow server's address", "Write it as grpc://HOST:PORT.", target)
    with Session(Graph(), protos.ConfigProto(), target.rstrip("/")) as session:
        try:
            address = (match[1] or match[2], int(match[3]))
            session.promptly(lambda: socket.create_connection(address).close(), 2.5)
            return session.devices()
        except (OSError, UnicodeError) as problem:
            raise no_server(target, getattr(problem, "strerror", None) or str(problem)) from None
        except TensorFlowError as problem:
            raise no_server(target, f"it is not a working TensorFlow server ({problem.summary[:200]})") from None


def will_be_gpu(device: str) -> bool:
    """Whether `resolve` can only give a GPU of this machine. It may be asked before TensorFlow is loaded."""
    kind = parse_device(device).type
    return kind == "GPU" or (kind == "AUTO" and count_gpus() > 0)


def keeps_limit(place: Place) -> bool:
    """Whether this machine's GPU took its memory limit. A plugin's need not."""
    size = next(device.memory_bytes for device in local_devices() if device.name == place.device)
    return size == place.gpu.limit_mib * MIB


def resolve(device: str = "cpu", target: str = "", gpu: GpuOptions | None = None) -> Place:
    """Find the device, or say why it is absent. There is no silent fallback."""
    wanted, gpu = parse_device(device), gpu or GpuOptions()
    if target:
        names = [each.name for each in remote_devices(target)]  # the server's own come first
    elif wanted.type in ("CPU", ""):
        if int(wanted.index or 0) >= MAX_CPUS:
            raise usage(f"--device: at most {MAX_CPUS} logical CPUs can be made", "", "--device")
        names = [LOCAL_CPU.device.removesuffix("0") + str(index) for index in range(int(wanted.index or 0) + 1)]
    else:
        settings.set_gpu_options(gpu)
        names = [each.name for each in local_devices()]
    return Place(choose_device(device, names, target), target.rstrip("/"), tuple(names), gpu)


def resolve_all(devices: Sequence[str], target: str) -> list[Place]:
    """`all` is every GPU, or with none the first CPU of each worker."""
    if "all" not in devices:
        return list({place.device: place for place in (resolve(each, target) for each in devices or ["cpu"])}.values())
    names = [each.name for each in (remote_devices(target) if target else local_devices())]
    chosen = [name for name in names if ":GPU:" in name] or [name for name in names if name.endswith(":CPU:0")]
    return resolve_all(
        [*(name for name in chosen if "/job:ps/" not in name), *(each for each in devices if each != "all")], target
    )


def choose_device(device: str, names: Sequence[str], target: str) -> str:
    wanted = parse_device(device)
    choices = [DeviceName(type="GPU"), DeviceName(type="CPU")] if wanted.type == "AUTO" else [wanted]
    for choice in choices:
        if found := [name for name in names if choice.overlaps(DeviceName.parse(name))]:
            return found[0]
    reason, hint = f"{target or 'this machine'} has {listing(names, 8)}", ["Name one of those."]
    if not target and wanted.type == "GPU" and not any("GPU" in name for name in names):
        reason, advice = why_no_gpu()
        hint = [advice, "Or use --device cpu."]
    raise TfctlError(Exit.UNAVAILABLE, error("no-device", f"there is no device '{device}': {reason}", hint, device))


@dataclass(frozen=True)
class DevicesReport:
    tensorflow: str
    devices: list[Device]
    findings: list[Finding]


def list_devices(target: str = "") -> DevicesReport:
    devices = remote_devices(target) if target else local_devices()
    findings = []
    if not target and not any(device.type == "GPU" for device in devices):
        reason, advice = why_no_gpu()
        findings.append(note("no-device", f"there is no GPU: {reason}", advice))
    return DevicesReport(tensorflow=registry.version(), devices=devices, findings=findings)
