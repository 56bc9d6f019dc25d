"""Normalisations over the last dimension."""

import torch
from torch import Tensor
from torch.nn import functional as F

from tegula._autograd import Backward, if_fp32
from tegula._cuda import CudaKernel
from tegula._operator import native
from tegula._quant_matmul import plain_dynamic_quant


def _normalised(x: Tensor, weight: Tensor | None, eps: float, weight_offset: float) -> Tensor:
    x = x.float()
    x = x * (x.square().mean(-1, keepdim=True) + eps).rsqrt()
    return x if weight is None else x * (weight.float() + weight_offset)


@native("rms_norm", backward=Backward("rms_norm_backward", ("x", "weight"), uncopied=if_fp32("x")), cuda=CudaKernel())
def rms_norm(x: Tensor, weight: Tensor | None = None, *, eps: float = 1e-6, weight_offset: float = 0.0) -> Tensor:
    """Returns x / sqrt(mean(x^2) + eps) * (weight_offset + weight), for x [..., D] and weight [D].

    Without a weight nothing is scaled, and weight_offset must be 0.
    """
    return _normalised(x, weight, eps, weight_offset).to(x.dtype)


@native(
    "rms_norm_gated",
    backward=Backward("rms_norm_gated_backward", ("x", "gate", "weight"), uncopied=if_fp32("x")),
    cuda=CudaKernel(),
)
def rms_norm_gated(
    x: Tensor, gate: Tensor, weight: Tensor | None = None, *, eps: float = 1e-6, activation: str = "silu"
) -> Tensor:
    """Returns rms_norm(x, weight) * activation(gate), rounded once. gate is shaped like x.

    activation is "silu" or "sigmoid".
    """
    gating = gate.float().sigmoid() if activation == "sigmoid" else F.silu(gate.float())
    return (_normalised(x, weight, eps, 0.0) * gating).to(x.dtype)


def _layer_normalised(x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float) -> Tensor:
    x = x.float()
    # The second mean is the rounding error of the first, which matters when that is large.
    x = x - x.mean(-1, keepdim=True)
    x = _normalised(x - x.mean(-1, keepdim=True), weight, eps, 0.0)
    return x if bias is None else x + bias.float()


def _with_residual(x: Tensor, residual: Tensor | None) -> Tensor:
    return x if residual is None else x.float() + residual.float()


@native("add_rms_norm")
def add_rms_norm(
    x: Tensor, residual: Tensor, weight: Tensor | None = None, *, eps: float = 1e-6, weight_offset: float = 0.0
) -> tuple[Tensor, Tensor]:
    """Returns rms_norm(x + residual) and x + residual, both in x's type. The norm sees the sum before it is rounded."""
    total = _with_residual(x, residual)
    return _normalised(total, weight, eps, weight_offset).to(x.dtype), total.to(x.dtype)


@native("layer_norm")
def layer_norm(x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None, *, eps: float = 1e-5) -> Tensor:
    """Returns (x - mean) / sqrt(variance + eps) * weight + bias, for x [..., D] and weight and bias [D].

    A mean far larger than the spread costs no accuracy.
    """
    return _layer_normalised(x, weight, bias, eps).to(x.dtype)


def _quantised(normed: Tensor, smooth: Tensor | None) -> list[Tensor]:
    return [*plain_dynamic_quant(normed if smooth is None else normed * smooth.float())]


def _fake_quantised(x: Tensor, residual: Tensor | None) -> list[Tensor]:
    results = [x.new_empty(x.shape, dtype=torch.int8), x.new_empty(x.shape[:-1], dtype=torch.float32)]
    return results if residual is None else [*results, x.new_empty(x.shape)]


@native("rms_norm_quant", fake=lambda x, _weight, residual, *_: _fake_quantised(x, residual))
def _rms_norm_quant(
    x: Tensor, weight: Tensor | None, residual: Tensor | None, smooth: Tensor | None, eps: float, weight_offset: float
) -> list[Tensor]:
    total = _with_residual(x, residual)
    results = _quantised(_normalised(total, weight, eps, weight_offset), smooth)
    return results if residual is None else [*results, total.to(x.dtype)]


@native("layer_norm_quant", fake=lambda x, _weight, _bias, residual, *_: _fake_quantised(x, residual))
def _layer_norm_quant(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, residual: Tensor | None, smooth: Tensor | None, eps: float
) -> list[Tensor]:
    total = _with_residual(x, residual)
    results = _quantised(_layer_normalised(total, weight, bias, eps), smooth)
    return results if residual is None else [*results, total.to(x.dtype)]


def rms_norm_quant(
    x: Tensor,
    weight: Tensor | None = None,
    *,
    residual: Tensor | None = None,
    smooth: Tensor | None = None,
    eps: float = 1e-6,
    weight_offset: float = 0.0,
) -> tuple[Tensor, ...]:
    """Returns dynamic_quant(rms_norm(x + residual) * smooth), with no rounding in between: int8 codes and scales.

    smooth is [D]. With a residual, x + residual follows as a third result, in x's type.
    """
    return tuple(_rms_norm_quant(x, weight, residual, smooth, eps, weight_offset))


def layer_norm_quant(
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    residual: Tensor | None = None,
    smooth: Tensor | None = None,
    eps: float = 1e-5,
) -> tuple[Tensor, ...]:
    """Returns dynamic_quant(layer_norm(x + residual) * smooth), with no rounding in between: int8 codes and scales.

    smooth is [D]. With a residual, x + residual follows as a third result, in x's type.
    """
    return tuple(_layer_norm_quant(x, weight, bias, residual, smooth, eps))
