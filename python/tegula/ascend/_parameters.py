"""From Python values to a launcher's C++ parameters."""

import ctypes
import math
import numbers
import operator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch


class _Type(NamedTuple):
    name: str
    in_c: Any
    dtype: torch.dtype


# By the codes of tegula/ascend/launch.h.
_TYPES = {
    "?": _Type("bool", ctypes.c_bool, torch.bool),
    "b": _Type("int8_t", ctypes.c_int8, torch.int8),
    "B": _Type("uint8_t", ctypes.c_uint8, torch.uint8),
    "h": _Type("int16_t", ctypes.c_int16, torch.int16),
    "H": _Type("uint16_t", ctypes.c_uint16, torch.uint16),
    "i": _Type("int32_t", ctypes.c_int32, torch.int32),
    "I": _Type("uint32_t", ctypes.c_uint32, torch.uint32),
    "q": _Type("int64_t", ctypes.c_int64, torch.int64),
    "Q": _Type("uint64_t", ctypes.c_uint64, torch.uint64),
    "e": _Type("half", ctypes.c_int16, torch.float16),
    "E": _Type("bfloat16_t", ctypes.c_int16, torch.bfloat16),
    "f": _Type("float", ctypes.c_float, torch.float32),
    "d": _Type("double", ctypes.c_double, torch.float64),
}


def _can_point_to(pointee: torch.dtype, dtype: torch.dtype) -> bool:
    """Bytes stand for anything, and 16-bit integers for the half types, which a host may lack."""
    if pointee in (dtype, torch.int8, torch.uint8):
        return True
    is_bits = not pointee.is_floating_point and (not dtype.is_floating_point or dtype.itemsize == 2)
    return is_bits and pointee.itemsize == dtype.itemsize


@dataclass(frozen=True)
class Parameter:
    function: str
    name: str
    code: str
    is_pointer: bool

    def __str__(self) -> str:
        name = _TYPES[self.code].name if self.code in _TYPES else "void" if self.code == "v" else "auto"
        return f"{name}{'*' * self.is_pointer} {self.name}"

    def _refusal(self, requirement: str, got: object) -> str:
        return f"{self.function}: `{self}` must be {requirement}, got {got}"

    def convert(self, value: object) -> Any:
        if self.is_pointer:
            return ctypes.c_void_p(None if value is None else self._address(value))
        if self.code not in _TYPES:
            raise TypeError(f"{self.function}: Python can pass numbers and pointers, and `{self.name}` is neither")
        _, in_c, dtype = _TYPES[self.code]
        return in_c(self._float(value, dtype) if dtype.is_floating_point else self._integer(value, dtype))

    def _address(self, value: object) -> int:
        if not isinstance(value, torch.Tensor):
            raise TypeError(self._refusal("a tensor or None", type(value).__name__))
        if self.code in _TYPES and not _can_point_to(_TYPES[self.code].dtype, value.dtype):
            raise TypeError(self._refusal(f"a tensor of {_TYPES[self.code].dtype}", value.dtype))
        if not value.is_cpu or value.layout != torch.strided or value.is_nested:
            raise ValueError(
                self._refusal("a dense tensor on the CPU", f"one on {value.device} that is {value.layout}")
            )
        if not value.is_contiguous():
            raise ValueError(self._refusal("contiguous", f"sizes {tuple(value.shape)} and strides {value.stride()}"))
        if value.is_conj() or value.is_neg():
            raise ValueError(self._refusal("what its memory holds", "a conjugated or negated view"))
        return value.data_ptr()

    def _integer(self, value: Any, dtype: torch.dtype) -> int:
        if not isinstance(value, numbers.Integral):
            raise TypeError(self._refusal("an integer", type(value).__name__))
        low, high = (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
        if not low <= (number := operator.index(value)) <= high:
            raise OverflowError(self._refusal(f"from {low} to {high}", number))
        return number

    def _float(self, value: object, dtype: torch.dtype) -> float:
        if not isinstance(value, numbers.Real):
            raise TypeError(self._refusal("a number", type(value).__name__))
        requirement = f"within {torch.finfo(dtype).max:g} of zero"
        try:
            rounded = torch.tensor(float(value), dtype=torch.float64, device="cpu").to(dtype)
        except OverflowError:
            raise OverflowError(self._refusal(requirement, "a number beyond any float")) from None
        if math.isfinite(value) and not rounded.isfinite():
            raise OverflowError(self._refusal(requirement, value))
        return (rounded.view(torch.int16) if dtype.itemsize == 2 else rounded).item()

    def room_for_result(self) -> Any:
        return _TYPES[self.code].in_c() if self.code in _TYPES else ctypes.create_string_buffer(32)

    def result_in(self, room: Any) -> float | None:
        return room.value if self.code in _TYPES and self.code not in "eE" and not self.is_pointer else None
