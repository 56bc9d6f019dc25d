"""The Triton back end for CPUs. It needs no call where there is no GPU; docs/triton.md has the rest."""

from tegula._compiler import CompileError
from tegula.triton._settings import LaunchError, checked, use_cpu

__all__ = ["CompileError", "LaunchError", "checked", "use_cpu"]
