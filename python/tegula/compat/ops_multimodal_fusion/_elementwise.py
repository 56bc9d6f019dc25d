"""Elementwise functions: real, complex, on lists, and on quantised storage."""

from collections.abc import Sequence

import torch
from torch import Tensor

import tegula
from tegula import _elementwise, _npu, special
from tegula._operator import KERNEL_TYPES, refuse
from tegula.compat.pto_kernels._general import pto_abs

_STORAGE_TYPES = (torch.int8, torch.uint8, torch.int32)


def _on_ascend(operator: str, *operands: Tensor) -> bool:
    """On a CPU, PyTorch's kernel for these already waits for memory."""
    if not all(isinstance(x, Tensor) and x.dtype in KERNEL_TYPES for x in operands) or torch.compiler.is_compiling():
        return False
    return _npu.is_simulating() or _npu.serves(operator, operands)


def abs(x: Tensor) -> Tensor:
    """Returns |x|."""
    return pto_abs(x) if _on_ascend("pto_abs", x) else torch.abs(x)


def exp(x: Tensor) -> Tensor:
    """Returns e^x."""
    return _elementwise.exp(x) if _on_ascend("exp", x) else torch.exp(x)


def exp2(x: Tensor) -> Tensor:
    """Returns 2^x."""
    return special.exp2(x)


def sqrt(x: Tensor) -> Tensor:
    """Returns the square root."""
    return _elementwise.sqrt(x) if _on_ascend("sqrt", x) else torch.sqrt(x)


def rsqrt(x: Tensor) -> Tensor:
    """Returns 1 / sqrt(x)."""
    return _elementwise.rsqrt(x) if _on_ascend("rsqrt", x) else torch.rsqrt(x)


def c2_cbrt(x: Tensor) -> Tensor:
    """Returns the real cube root, which has the sign of x."""
    return _elementwise.cbrt(x)


def sin(x: Tensor) -> Tensor:
    """Returns the sine."""
    return _elementwise.sin(x) if _on_ascend("sin", x) else torch.sin(x)


def sinc(x: Tensor) -> Tensor:
    """Returns sin(pi x) / (pi x), and 1 at 0."""
    return special.sinc(x)


def sigmoid(x: Tensor) -> Tensor:
    """Returns 1 / (1 + e^-x)."""
    return special.expit(x) if _on_ascend("expit", x) else torch.sigmoid(x)


def logit(x: Tensor, eps: float | None = None) -> Tensor:
    """Returns log(x / (1 - x)), after clamping x to [eps, 1 - eps] if eps is given."""
    return special.logit(x, eps)


def frexp(x: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the mantissa, and the int32 exponent of 2."""
    mantissa, exponent = torch.frexp(x)
    return mantissa, exponent


def bitwisenot(x: Tensor) -> Tensor:
    """Returns ~x."""
    return torch.bitwise_not(x)


def gelu(x: Tensor) -> Tensor:
    """Returns GELU in its tanh approximation."""
    return tegula.gelu(x, approximate="tanh")


def add(x: Tensor, y: Tensor) -> Tensor:
    """Returns x + y."""
    return _elementwise.add(x, y) if _on_ascend("add", x, y) else torch.add(x, y)


def mul(x: Tensor, y: Tensor) -> Tensor:
    """Returns x * y."""
    return _elementwise.mul(x, y) if _on_ascend("mul", x, y) else torch.mul(x, y)


def copysign(x: Tensor, y: Tensor) -> Tensor:
    """Returns |x| with the sign of y."""
    return torch.copysign(x, y)


def hypot(x: Tensor, y: Tensor) -> Tensor:
    """Returns sqrt(x^2 + y^2), with no overflow on the way."""
    return _elementwise.hypot(x, y)


def nextafter(x: Tensor, y: Tensor) -> Tensor:
    """Returns the float next to x in the direction of y."""
    return torch.nextafter(x, y)


def lcm(x: Tensor, y: Tensor) -> Tensor:
    """Returns the least common multiple."""
    dtype = torch.promote_types(x.dtype, y.dtype)
    if dtype not in (torch.int32, torch.int64):
        return torch.lcm(x, y)
    # PyTorch may divide the lowest integer by -1, which ends the process. Its multiples all wrap round to itself.
    lowest = torch.iinfo(dtype).min
    x, y = x.to(dtype), y.to(dtype)
    x_wraps, y_wraps = x == lowest, y == lowest
    multiples = torch.lcm(x.masked_fill(x_wraps, 1), y.masked_fill(y_wraps, 1))
    return multiples.masked_fill((x_wraps | y_wraps) & (multiples != 0), lowest)


def log_add_exp2(x: Tensor, y: Tensor) -> Tensor:
    """Returns log2(2^x + 2^y)."""
    return _elementwise.logaddexp2(x, y)


def logicalxor(x: Tensor, y: Tensor) -> Tensor:
    """Returns where exactly one of x and y is not zero."""
    return torch.logical_xor(x, y)


def leftshift(a: Tensor, b: int) -> Tensor:
    """Returns a << b."""
    return torch.bitwise_left_shift(a, b)


def angle(x: Tensor) -> Tensor:
    """Returns the argument of each complex number, in radians."""
    return torch.angle(x)


def complex(real: Tensor, imag: Tensor) -> Tensor:
    """Returns real + i imag."""
    return torch.complex(real, imag)


def polar(abs: Tensor, angle: Tensor) -> Tensor:
    """Returns abs * e^(i angle)."""
    return torch.polar(abs, angle)


def conjphysical(x: Tensor) -> Tensor:
    """Returns the complex conjugate, in memory of its own."""
    return torch.conj_physical(x) if x.is_complex() else x.clone()


def foreach_ceil(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Rounds each tensor up."""
    return [x.ceil() for x in tensors]


def foreach_floor(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Rounds each tensor down."""
    return [x.floor() for x in tensors]


def foreach_frac(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Returns x - trunc(x) for each tensor."""
    return [x.frac() for x in tensors]


def foreach_trunc(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Rounds each tensor towards zero."""
    return [x.trunc() for x in tensors]


def foreach_lgamma(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Returns log |gamma(x)| for each tensor."""
    return [special.gammaln(x) for x in tensors]


def _check_storage(name: str, x: Tensor, zero_point: int = 0) -> None:
    if x.dtype not in _STORAGE_TYPES:
        refuse(name, "x", "int8, uint8 or int32", x.dtype)
    limits = torch.iinfo(x.dtype)
    if not limits.min <= zero_point <= limits.max:
        refuse(name, "zero_point", f"from {limits.min} to {limits.max}", zero_point)


def int_repr(x: Tensor) -> Tensor:
    """Returns a copy of the codes x, which are int8, uint8 or int32."""
    _check_storage("int_repr", x)
    return x.clone()


def make_per_tensor_quantized(x: Tensor, scale: float, zero_point: int) -> Tensor:
    """Returns a copy of the codes x, after checking that the scale is positive and that zero_point is a code."""
    _check_storage("make_per_tensor_quantized", x, zero_point)
    if not scale > 0:
        refuse("make_per_tensor_quantized", "scale", "positive", scale)
    return x.clone()


def quantized_relu(x: Tensor, zero_point: int) -> Tensor:
    """Returns max(x, zero_point), for codes x."""
    _check_storage("quantized_relu", x, zero_point)
    return x.clamp_min(zero_point)
