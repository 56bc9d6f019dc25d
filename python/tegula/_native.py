"""Loads the shared libraries, and reaches what is not an operator through their C interface."""

import contextlib
import ctypes
import importlib.resources
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch


@dataclass(frozen=True)
class BuildInfo:
    target: str
    build_id: str
    compiler: str
    libraries: dict[str, list[str]]
    """The operators that each library holds."""
    ascend_operators: dict[str, list[str]]
    """Those with Ascend kernels, for the architectures 2201 and 3510."""
    ascend_kernels: str
    """What those of the target were built for: "device" or "simulator". Empty unless the target is a chip."""


def installed_file(name: str, package: str = "tegula") -> Path:
    """An editable install keeps what the build makes apart from the Python sources."""
    return Path(str(importlib.resources.files(package) / "lib" / "build.json")).parents[1] / name


def build_info(package: str = "tegula") -> BuildInfo:
    return BuildInfo(**json.loads(installed_file("lib/build.json", package).read_bytes()))


def load_library(name: str, package: str = "tegula") -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(installed_file(f"lib/{name}", package)))
    except OSError as error:
        # Each library needs a symbol named after its build id, so a stale one fails before any of its code runs.
        # It may be one that this library depends on.
        if stale := re.search(r"(libtegula_\w+\.so)\W.*tegula_build_", str(error)):
            message = f"tegula: {stale[1]} comes from another build than libtegula.so; reinstall {package}"
            raise ImportError(message) from None
        raise ImportError(f"{package} cannot load {name}: {error}") from None


def load_operators(package: str) -> None:
    """Adds a package's operators to torch.ops.tegula."""
    for folder in build_info(package).libraries:
        refused_schema = load_library(f"libtegula_{folder}.so", package).tegula_refused_schema
        refused_schema.restype = ctypes.c_char_p
        if schema := refused_schema().decode(errors="replace"):
            name = re.split(r"\W", schema)[0]
            if hasattr(torch.ops.tegula, name):
                raise ImportError(f"{package} defines {name}, which torch.ops.tegula already has")
            raise ImportError(f"{package} has a schema that PyTorch cannot read, in {folder}/op.cpp: {schema}")


def c_function(name: str, result: Any, *arguments: Any) -> Any:
    function = getattr(_core, name)
    function.restype, function.argtypes = result, arguments
    return function


if build_info().ascend_kernels == "device":
    importlib.import_module("torch_npu")  # The operators' libraries need its own.

_core = load_library("libtegula.so")
load_library("libtegula_torch.so")
load_operators("tegula")

_supported_isas = c_function("tegula_supported_isas", ctypes.c_char_p)
_active_isa = c_function("tegula_active_isa", ctypes.c_char_p)
_select_isa = c_function("tegula_select_isa", ctypes.c_char_p, ctypes.c_char_p)
_panel_width = c_function("tegula_panel_width", ctypes.c_int64)
_has_matrix_unit = c_function("tegula_has_matrix_unit", ctypes.c_bool, ctypes.c_bool)
_has_vnni = c_function("tegula_has_vnni", ctypes.c_bool)
_set_poisoning = c_function("tegula_set_poisoning", ctypes.c_bool, ctypes.c_bool)
_scratch_peak = c_function("tegula_scratch_peak", ctypes.c_int64)
_reset_scratch_peak = c_function("tegula_reset_scratch_peak", None)
_fma_probe = c_function("tegula_fma_probe", ctypes.c_int64, ctypes.c_int64)
_read_probe = c_function("tegula_read_probe", ctypes.c_float, ctypes.c_void_p, ctypes.c_int64)

# Held as plain values, because torch.compile cannot trace a call through ctypes.
_matrix_unit_dtypes = [dtype for dtype in (torch.bfloat16, torch.float16) if _has_matrix_unit(dtype == torch.float16)]
_active_name = ""
_active_panel_width = 0


def _select(name: str | None) -> None:
    """Makes an instruction set active; None stands for TEGULA_ISA, or else the fastest."""
    global _active_name, _active_panel_width
    refusal = _select_isa(None if name is None else name.encode())
    if refusal:
        raise ValueError(refusal.decode(errors="replace"))
    _active_name, _active_panel_width = _active_isa().decode(), _panel_width()


_select(None)


def instruction_sets() -> list[str]:
    """The instruction sets that this CPU runs, slowest first."""
    return str(_supported_isas().decode()).split(", ")


def active_instruction_set() -> str:
    return _active_name


def has_bf16_instructions() -> bool:
    return _active_name == "avx512_bf16"


def has_vnni() -> bool:
    """Whether int8 products use the dot product of bytes that some CPUs add to the active instruction set."""
    return bool(_has_vnni())


@contextlib.contextmanager
def use_instruction_set(name: str) -> Iterator[None]:
    """Switches the whole process, so no other thread may be inside an operator. No product goes to a matrix unit."""
    global _matrix_unit_dtypes
    previous, previous_dtypes = active_instruction_set(), _matrix_unit_dtypes
    _select(name)
    _matrix_unit_dtypes = []
    try:
        yield
    finally:
        _matrix_unit_dtypes = previous_dtypes
        _select(previous)


def panel_width() -> int:
    """How many output features one panel of a packed weight holds."""
    return _active_panel_width


def has_matrix_unit(dtype: torch.dtype = torch.bfloat16) -> bool:
    """Whether PyTorch multiplies this type on a matrix unit (AMX) that our kernels do not drive."""
    return dtype in _matrix_unit_dtypes


@contextlib.contextmanager
def poisoned_memory() -> Iterator[None]:
    """Fills outputs and scratch memory with NaN, which exposes whatever a kernel fails to write."""
    previous = _set_poisoning(True)
    try:
        yield
    finally:
        _set_poisoning(previous)


def scratch_peak_bytes() -> int:
    """The most scratch memory that any thread has held since the last reset."""
    return int(_scratch_peak())


def reset_scratch_peak() -> None:
    _reset_scratch_peak()


def run_fma_probe(iterations: int) -> int:
    """Runs a loop of fp32 multiply-adds in registers on every thread, and returns the operations done."""
    return int(_fma_probe(iterations))


def run_read_probe(tensor: torch.Tensor) -> None:
    """Reads a tensor once, on every thread."""
    if tensor.dtype != torch.float32 or not tensor.is_cpu or not tensor.is_contiguous():
        raise ValueError("the read probe needs a contiguous float32 tensor on the CPU")
    _read_probe(tensor.data_ptr(), tensor.numel())
