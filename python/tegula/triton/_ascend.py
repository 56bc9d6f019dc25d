"""Kernels for Ascend, on the simulator: their build, their launch, and their cost for autotuning."""

import ctypes
import functools
import math
import struct
from collections.abc import Callable, Sequence
from typing import Any

import torch
from triton.runtime.errors import OutOfResources

from tegula import _native, _npu
from tegula._cache import cache_folder, digest, writable, write_at_once
from tegula.ascend import _programs
from tegula.ascend._simulator import Region
from tegula.triton import _library
from tegula.triton._launcher import Launcher

# Triton's name for each architecture, with a chip of it and the bytes of UB that are not the vendor's library's.
ARCHITECTURES = {"dav-2201": ("ascend910b", 184 << 10), "dav-3510": ("ascend950", 248 << 10)}
# triton::Grid, of src/npu/triton/launch.h.
_GRID = struct.Struct("3qQq")


def translate(ttir: str, architecture: str) -> _library.AscendKernel:
    available = ARCHITECTURES[architecture][1]
    kernel = _library.translate_for_ascend(ttir, available)
    if kernel.ub_bytes > available:
        raise OutOfResources(kernel.ub_bytes, available, f"bytes of UB for {kernel.name} on {architecture}")
    return kernel


def binary_of(source: str, architecture: str) -> bytes:
    """What Triton keeps of a kernel. The simulator builds and caches the source when it is loaded."""
    return f"{architecture}\n{source}".encode()


def is_for_ascend(binary: bytes) -> bool:
    return binary.startswith(tuple(name.encode() for name in ARCHITECTURES))


@functools.cache
def entry_point(binary: bytes) -> int:
    """The file stays in the cache, since the checker's findings name its lines."""
    architecture, _, source = binary.partition(b"\n")
    path = writable(cache_folder() / "triton" / "ascend") / f"{digest(source)}.cpp"
    write_at_once(path, source)
    chip, _ = ARCHITECTURES[architecture.decode()]
    return _programs.launcher_in(_programs.build(path.absolute(), chip, [_native.installed_file("kernels")]))


class AscendLauncher(Launcher):
    def __init__(self, source: Any, metadata: Any) -> None:
        super().__init__(source, metadata)
        self._architecture = metadata.arch
        self._parts, self._slot_bytes = metadata.tegula["parts"], metadata.tegula["workspace_bytes"]

    def _run(self, entry: int, grid: tuple[int, int, int], arguments: Sequence[Any]) -> None:
        simulation = _npu.simulation()
        if simulation is None or f"dav-{simulation.architecture}" != self._architecture:
            raise RuntimeError(
                f"kernel {self._name} is for {self._architecture}, and runs only where that is simulated"
            )
        words, cores = self._pack(arguments), min(math.prod(grid) * self._parts, 2 * simulation.cube_cores)
        if cores == 0:
            return
        regions = [
            Region(f"`{each.name.decode()}`", each.begin, each.end - each.begin) for each in self._tensors(arguments)
        ]
        # With products, a block is two vector cores and a cube core.
        blocks = -(-cores // 2) if self._slot_bytes else cores
        workspace = torch.empty(2 * blocks * self._slot_bytes, dtype=torch.uint8, device="cpu")
        regions += [Region("the workspace", workspace.data_ptr(), workspace.nbytes)] * bool(self._slot_bytes)
        packed = ctypes.create_string_buffer(_GRID.pack(*grid, workspace.data_ptr(), self._slot_bytes) + words)
        simulation.launch(entry, blocks, ctypes.addressof(packed), regions)


def bytes_moved(kernel_call: Callable[[], object], reports: Sequence[Any]) -> float:
    """A simulator's time says nothing about a chip's."""
    earlier = len(reports)
    kernel_call()
    return float(sum(report.bytes_loaded + report.bytes_stored for report in reports[earlier:]))
