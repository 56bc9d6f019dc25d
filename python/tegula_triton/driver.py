"""Triton's view of the CPU. Only its becoming the active driver makes one."""

import os
from typing import Any

from triton.backends import driver

from tegula_triton.loader import load


class CpuDriver(driver.DriverBase):
    def __init__(self) -> None:
        super().__init__()
        self._device = load("_device")
        self.utils = self._device.Utilities()
        self.launcher_cls = self._device.launcher

    @classmethod
    def is_active(cls) -> bool:
        """Triton refuses to choose between two drivers, so this one gives way to any other."""
        from triton.backends import backends

        if requested := os.environ.get("TRITON_DEFAULT_BACKEND"):
            return requested == "cpu"
        return not any(each.driver.is_active() for each in backends.values() if each.driver is not cls)

    def get_current_target(self) -> Any:
        return self._device.target()

    def get_current_device(self) -> Any:
        """Triton keeps kernels by this, so it must not be a GPU's number."""
        return self._device.key()

    def set_current_device(self, device: Any) -> None:
        """There is one."""

    def get_current_stream(self, device: Any = None) -> int:
        return 0

    def get_active_torch_device(self) -> Any:
        return self._device.TORCH_DEVICE

    def get_device_interface(self) -> Any:
        return self._device.Interface

    def get_benchmarker(self) -> Any:
        return self._device.benchmark

    def get_empty_cache_for_benchmark(self) -> Any:
        return self._device.cache_filler()

    def clear_cache(self, cache: Any) -> None:
        cache.zero_()

    def map_python_to_cpp_type(self, ty: str) -> str:
        return str(self._device.cpp_type(ty))


# If another release asked for one more method, `import triton` would fail for everyone.
CpuDriver.__abstractmethods__ = frozenset()
