"""The CPU as Triton's runtime sees a device."""

import contextlib
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
import triton
from triton.backends.compiler import GPUTarget

from tegula import _npu
from tegula.triton import _ascend, _build, _launcher

TORCH_DEVICE = torch.device("cpu")
_UNLIMITED = 2**31 - 1
# Several times a core's second-level cache, which is what a kernel's tiles depend on. The last level is shared anyway.
_FILLER_BYTES_A_THREAD = 8 << 20
_TUNING_MILLISECONDS = 20
# Persistent kernels divide by these to size their grids, and further by their warps.
_REGISTERS, _PROGRAMS_A_CORE = 32, 64


def _architecture() -> str:
    simulation = _npu.simulation()
    return f"dav-{simulation.architecture}" if simulation else _build.active_instruction_set()


def target() -> Any:
    return GPUTarget("cpu", _architecture(), 1)


def launcher(source: Any, metadata: Any) -> _launcher.Launcher:
    kind = _ascend.AscendLauncher if metadata.arch in _ascend.ARCHITECTURES else _launcher.CpuLauncher
    return kind(source, metadata)


def key() -> str:
    return f"cpu:{_architecture()}"


def cpp_type(name: str) -> str:
    if name.startswith("*"):
        return "void*"
    if name.startswith(("fp", "bf", "f")):
        return "double"
    return f"{'u' if name.startswith('u') else ''}int{max(int(name[1:]), 8)}_t"


class Utilities:
    def get_device_properties(self, device: Any) -> dict[str, int]:
        cores = {"multiprocessor_count": torch.get_num_threads(), "warpSize": 1}
        return cores | {"max_shared_mem": _UNLIMITED, "max_num_regs": _REGISTERS * _PROGRAMS_A_CORE}

    def load_binary(self, name: str, library: bytes, shared: int, device: Any) -> tuple[int, int, int, int, int]:
        """The module, the function, its registers and spills, and the most threads in a block."""
        # The device does not tell, since a kernel may be compiled in one place and first launched in another.
        entry = _ascend.entry_point(library) if _ascend.is_for_ascend(library) else _build.entry_point(library)
        return _NO_MODULE, entry, _REGISTERS, 0, _UNLIMITED

    def unload_module(self, module: Any) -> None:
        """Ours stay loaded, and a GPU's is not ours to unload."""


# Whichever driver is active when a kernel dies is asked to unload its module. None would load it again at each launch.
_NO_MODULE = 0


class _Event:
    def __init__(self, enable_timing: bool = False) -> None:
        self._seconds = 0.0

    def record(self, stream: Any = None) -> None:
        self._seconds = time.perf_counter()

    def synchronize(self) -> None:
        """A launch has ended when it returns."""

    def elapsed_time(self, end: "_Event") -> float:
        return (end._seconds - self._seconds) * 1e3


class Interface:
    """What Triton uses of torch.cuda."""

    Event = _Event
    synchronize = staticmethod(torch.cpu.synchronize)
    current_device = staticmethod(torch.cpu.current_device)

    @staticmethod
    def device(_device: Any) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()


def cache_filler() -> torch.Tensor:
    return torch.empty(_FILLER_BYTES_A_THREAD * torch.get_num_threads(), dtype=torch.uint8)


def benchmark(kernel_call: Callable[[], object], *, quantiles: Sequence[float], **options: Any) -> Any:
    """For autotuning, which may try dozens of configurations that differ only for a GPU. So each gets little time."""
    if simulation := _npu.simulation():
        return [_ascend.bytes_moved(kernel_call, simulation.reports)] * len(quantiles)
    options = {"warmup": _TUNING_MILLISECONDS / 4, "rep": _TUNING_MILLISECONDS} | options
    return triton.testing.do_bench(kernel_call, quantiles=quantiles, **options)
