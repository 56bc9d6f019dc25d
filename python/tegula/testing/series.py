"""References for the Bessel and Airy functions. In some releases, 2.10 among them, PyTorch's float64 is off by 3e-6."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, special

_TERMS = 40
_Function = Callable[[Tensor], Tensor]


def _mended(own: _Function, series: _Function, low: float, high: float) -> _Function:
    """Outside these bounds PyTorch's own function has ten digits, and within them the series has."""

    def function(x: Tensor) -> Tensor:
        if x.dtype != torch.float64:
            return own(x)
        is_within = (x >= low) & (x <= high)
        return torch.where(is_within, series(torch.where(is_within, x, high)), own(x))

    return function


def _bessel_terms(order: int, x: Tensor) -> Tensor:
    """Those of J's power series, along a new last dimension."""
    weights = [(-1) ** k / (math.factorial(k) * math.factorial(k + order)) for k in range(_TERMS)]
    return x.new_tensor(weights) * (x[..., None] / 2) ** (2 * torch.arange(_TERMS, device=x.device) + order)


def bessel_j(order: int) -> _Function:
    return _mended(getattr(special, f"bessel_j{order}"), lambda x: _bessel_terms(order, x).sum(-1), -12, 12)


def bessel_y(order: int) -> _Function:
    def series(x: Tensor) -> Tensor:
        k = torch.arange(1, _TERMS + 1, dtype=x.dtype, device=x.device)
        weights = 2 * (x[..., None] / 2).log() - k.digamma() - (k + order).digamma()
        return ((weights * _bessel_terms(order, x)).sum(-1) - 2 * order / x) / math.pi

    return _mended(getattr(special, f"bessel_y{order}"), series, 1, 12)


def _airy_series(x: Tensor) -> Tensor:
    """From Ai(0) and Ai'(0), by Ai'' = x Ai."""
    weights = [3 ** (-2 / 3) / math.gamma(2 / 3), -(3 ** (-1 / 3)) / math.gamma(1 / 3), 0.0]
    for power in range(3, 3 * _TERMS):
        weights.append(weights[power - 3] / (power * (power - 1)))
    return (x.new_tensor(weights) * x[..., None] ** torch.arange(len(weights), device=x.device)).sum(-1)


airy_ai = _mended(special.airy_ai, _airy_series, -6, -2)
