"""Runs and checks Ascend kernels, written in the PTO tile instructions, on a CPU."""

from tegula._compiler import CompileError
from tegula._npu import UnsupportedError
from tegula.ascend._library import Library, load
from tegula.ascend._reports import Finding, KernelError, KernelWarning, LaunchReport, Reports
from tegula.ascend._simulate import simulate

__all__ = [
    "CompileError",
    "Finding",
    "KernelError",
    "KernelWarning",
    "LaunchReport",
    "Library",
    "Reports",
    "UnsupportedError",
    "load",
    "simulate",
]
