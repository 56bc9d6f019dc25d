"""What a user can switch."""

import contextlib
import importlib
import os
import threading
from collections.abc import Iterator


class LaunchError(RuntimeError):
    """A program failed an assertion or, in the checked mode, reached outside the tensors of its launch."""


class _State(threading.local):
    is_checked = os.environ.get("TEGULA_TRITON_CHECK", "0") not in ("", "0")


state = _State()


@contextlib.contextmanager
def checked(on: bool = True) -> Iterator[None]:
    """Makes this thread's kernels raise LaunchError in place of an access outside the tensors that they are given."""
    previous, state.is_checked = state.is_checked, bool(on)
    try:
        yield
    finally:
        state.is_checked = previous


@contextlib.contextmanager
def use_cpu() -> Iterator[None]:
    """Makes Triton run the whole process's kernels on the CPU, even where there is a GPU."""
    drivers = importlib.import_module("triton.runtime").driver
    previous = drivers._active
    drivers.set_active(importlib.import_module("tegula_triton.driver").CpuDriver())
    try:
        yield
    finally:
        drivers.set_active(previous)
