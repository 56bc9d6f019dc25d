"""Other projects' functions, with their names and signatures, on Tegula's kernels. Each loads on first use."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tegula.compat import ops_multimodal_fusion, pto_kernels, torch_mlu_ops

__all__ = ["ops_multimodal_fusion", "pto_kernels", "torch_mlu_ops"]


def __getattr__(name: str) -> ModuleType:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")
