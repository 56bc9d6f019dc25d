"""Runs the CUDA kernels on CPU tensors, through the library that `make emulator` builds."""

import contextlib
import ctypes
import functools
from pathlib import Path

import pytest

import tegula  # noqa: F401 (the emulator uses the libtegula.so that is already loaded)

LIBRARY = Path(__file__).parents[2] / "build" / "tests" / "lib" / "libtegula_emulator.so"
# What one block may have. Launchers fit their blocks to it.
SHARED_BYTES = {"H100": 227 * 1024, "A100": 163 * 1024, "RTX 4090": 99 * 1024}


@functools.cache
def _library():
    if not LIBRARY.exists():
        pytest.skip("run `make emulator` first")
    return ctypes.CDLL(str(LIBRARY))


@contextlib.contextmanager
def emulated_gpu(card="H100", multiprocessors=4):
    """Few multiprocessors make small inputs take the paths of large ones. Fails if no CUDA launcher was reached."""
    _library().tegula_start_emulating(multiprocessors, SHARED_BYTES[card])
    try:
        yield
    finally:
        calls = _library().tegula_stop_emulating()
    assert calls > 0
