"""What a fork cannot take over from a caller. Where the caller's differ from the server's, the command runs cold."""

import os
import resource
import sys

import tfctl

#: The starts of the variables that Python, the loader or a loaded library may read only once.
_READ_ONCE = (
    *("TF_", "TSL_", "XLA_", "GCS_", "GRPC_", "ABSL_", "LLVM_", "OPENSSL_", "DISABLE_HOST_SEND_RECV"),
    *("CUDA_", "NVIDIA_", "NCCL_"),
    *("ONEDNN_", "DNNL_", "MKL_", "OMP_", "KMP_", "GOMP_", "INTEL_"),
    *("PYTHON", "NPY_", "NUMPY_", "PROTOCOL_BUFFERS_", "TYPER_"),
    *("LD_", "GLIBC", "MALLOC_", "LANG", "LC_ALL", "LC_CTYPE", "LOCPATH", "TZ"),
)
#: These limits bear on the loading itself. A worker sets the others.
_MEMORY_LIMITS = (resource.RLIMIT_AS, resource.RLIMIT_DATA, resource.RLIMIT_STACK)
_PRIVILEGES = (b"Uid", b"Gid", b"Groups", b"Cap", b"NoNewPrivs", b"Seccomp")


def _about_self(name: str) -> bytes:
    try:
        with open(f"/proc/self/{name}", "rb") as file:
            return file.read()
    except OSError:  # not every kernel has every file
        return b""


def _namespaces() -> list[str]:
    return sorted(os.readlink(f"/proc/self/ns/{name}") for name in os.listdir("/proc/self/ns"))


def circumstances() -> dict[str, object]:
    """Each key names its value for a person."""
    # The first entry is the folder of whatever started Python. It matters only if this tfctl was found there.
    path = sys.path if getattr(sys.flags, "safe_path", sys.flags.isolated) else sys.path[1:]
    root = os.stat("/")
    return {
        "the installation": (tfctl.__file__, sys.prefix, sys.version, path),
        "the set of Python's options": (tuple(sys.flags), sys.warnoptions, sys._xoptions),
        "a memory limit": [resource.getrlimit(limit) for limit in _MEMORY_LIMITS],
        "the CPU affinity": os.sched_getaffinity(0),
        "the scheduling policy": (os.sched_getscheduler(0), _about_self("oom_score_adj")),
        "the user or a privilege": [
            line for line in _about_self("status").split(b"\n") if line.startswith(_PRIVILEGES)
        ],
        "the container": (_namespaces(), _about_self("cgroup"), _about_self("attr/current"), root.st_dev, root.st_ino),
        **{name: value for name, value in os.environ.items() if name.startswith(_READ_ONCE)},
    }
