"""The operators of ops/special/formulas, behind PyTorch's promotion, broadcasting and `out`."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tegula import _native
from tegula._fresh_thread import on_fresh_thread
from tegula._missing_derivative import defers_refusal, refuse_if_lost
from tegula._operator import KERNEL_TYPES, native, refuse, warn_once

Operand = Tensor | float


def _cbrt(x: Tensor) -> Tensor:
    # Through abs, the gradient at 0 would be NaN and not infinite.
    sign = torch.ones_like(x).copysign(x.detach())
    return sign * (sign * x).pow(1 / 3)


def _logit(x: Tensor, eps: Tensor) -> Tensor:
    is_low, is_high = x < eps, 1 - x < eps
    result = torch.where(is_low | is_high, eps, x).logit()
    return torch.where(is_high & ~is_low, -result, result)  # 1 - eps would round a small eps away.


def _kaiser(x: Tensor, beta: Tensor) -> Tensor:
    inner = beta.abs() * ((1 - x) * (1 + x)).sqrt()
    return torch.special.i0e(inner) / torch.special.i0e(beta) * (inner - beta.abs()).exp()  # type: ignore[no-any-return]


def _polygamma(x: Tensor, n: Tensor) -> Tensor:
    result: Tensor = (n % 2 * 2 - 1) * (n + 1).lgamma().exp() * torch.special.zeta(n + 1, x)
    return torch.where((n == 1) & x.isinf(), torch.where(x > 0, 0, math.nan), result)


_OWN_FORMS: dict[str, Callable[..., Tensor]] = {
    "cbrt": _cbrt,
    "logit": _logit,
    "kaiser": _kaiser,
    "polygamma": _polygamma,
}
_ON_PYTORCH = {
    name: _OWN_FORMS.get(name) or getattr(torch.special, name, None) or getattr(torch, name)
    for name in _native.build_info().libraries["formulas"]
}


@functools.cache
def _has_derivative(name: str, operands: int) -> bool:
    """It depends on PyTorch's release."""
    form = _ON_PYTORCH[name]
    return on_fresh_thread(lambda: form(*torch.ones(operands, device="cpu", requires_grad=True)).requires_grad)


def _on_pytorch(name: str, *operands: Tensor) -> Tensor:
    result: Tensor = _ON_PYTORCH[name](*operands)
    if defers_refusal() and _has_derivative(name, len(operands)):
        return result
    return refuse_if_lost(name, result, *operands)


def widened(x: Tensor) -> Tensor:
    """PyTorch's fp32 forms lose several digits, and not every device has doubles."""
    return x.double() if x.device.type in ("cpu", "cuda") else x.float()


def _operator(name: str) -> Callable[..., Tensor]:
    def of_one(input: Tensor) -> Tensor:
        return _on_pytorch(name, widened(input)).to(input.dtype)

    def of_two(input: Tensor, other: Tensor, dtype: torch.dtype) -> Tensor:
        return _on_pytorch(name, widened(input), widened(other)).to(dtype)

    def fake(input: Tensor, other: Tensor | None = None, dtype: torch.dtype | None = None) -> Tensor:
        return input.new_empty(input.shape, dtype=dtype)

    takes_one = len(getattr(torch.ops.tegula, name).default._schema.arguments) == 1
    plain: Callable[..., Tensor] = of_one if takes_one else of_two
    return native(name, fake=fake)(plain)


_OPERATORS = {name: _operator(name) for name in _ON_PYTORCH}


def python_number(value: Any) -> Any:
    """PyTorch takes NumPy's scalars for numbers."""
    return value.item() if isinstance(value, np.generic) else value


def _result_type(tensors: list[Tensor]) -> torch.dtype:
    inexact = [x for x in tensors if x.is_floating_point() or x.is_complex()]
    deciding = [x for x in inexact if x.dim() > 0 or x.is_complex()] or inexact
    return functools.reduce(torch.promote_types, [x.dtype for x in deciding] or [torch.get_default_dtype()])


def _as_tensor(value: Operand, dtype: torch.dtype, device: torch.device) -> Tensor:
    """It keeps a float type of its own, so that a degree or a bound is not rounded to the other operand's."""
    if not isinstance(value, Tensor):
        return torch.full((), value, dtype=torch.float64).to(device, torch.float32 if dtype in KERNEL_TYPES else dtype)
    if value.dim() == 0 and value.is_cpu:
        value = value.to(device)
    if dtype in KERNEL_TYPES:
        return value if value.dtype in KERNEL_TYPES else value.float()
    return value.to(dtype)


def _promoted(name: str, operands: dict[str, Any]) -> tuple[list[Tensor], torch.dtype]:
    tensors = [value for value in operands.values() if isinstance(value, Tensor)]
    for argument, value in operands.items():
        if not isinstance(value, Tensor) and not (tensors and isinstance(value, int | float)):
            kind = "a tensor or a number" if tensors else "a tensor"
            raise TypeError(f"tegula.{name}: {argument} must be {kind}, got {type(value).__name__}")
    dtype, device = _result_type(tensors), (tensors[0] if tensors[0].dim() > 0 else tensors[-1]).device
    return [_as_tensor(value, dtype, device) for value in operands.values()], dtype


def _broadcast(name: str, argument: str, first: Tensor, second: Tensor) -> list[Tensor]:
    if first.shape == second.shape:
        return [first, second]
    for a, b in zip(reversed(first.shape), reversed(second.shape), strict=False):
        if a != 1 and b not in (1, a):
            refuse(name, argument, f"of a shape that broadcasts with {list(first.shape)}", list(second.shape))
    return list(torch.broadcast_tensors(first, second))


def write_out(name: str, result: Tensor, out: Tensor | None) -> Tensor:
    if out is None:
        return result
    if not isinstance(out, Tensor) or out.device != result.device or not torch.can_cast(result.dtype, out.dtype):
        got = f"{out.dtype} on {out.device}" if isinstance(out, Tensor) else type(out).__name__
        refuse(name, "out", f"a tensor on {result.device} that can hold {result.dtype}", got)
    if out.numel() == 0 and out.shape != result.shape:
        out.resize_(result.shape)
    if out.shape != result.shape:
        refuse(name, "out", f"empty, or of shape {list(result.shape)}", list(out.shape))
    return out.copy_(result)


def evaluate(name: str, out: Tensor | None = None, **operands: Any) -> Tensor:
    """The operands come in the operator's order."""
    tensors, dtype = _promoted(name, {argument: python_number(value) for argument, value in operands.items()})
    if len(tensors) == 2:
        tensors = _broadcast(name, list(operands)[1], *tensors)
    if dtype not in KERNEL_TYPES:
        warn_once(f"formulas of {dtype}", f"tegula.{name} has no kernel for {dtype}, so it runs as plain PyTorch", 4)
        return write_out(name, _on_pytorch(name, *tensors), out)
    return write_out(name, _OPERATORS[name](*tensors) if len(tensors) == 1 else _OPERATORS[name](*tensors, dtype), out)
