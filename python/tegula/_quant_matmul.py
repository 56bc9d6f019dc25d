"""Products of int8 activations and int8 weights, and the quantiser of activations."""

import torch
from torch import Tensor

from tegula._operator import check_float_type, native


@native("quant_matmul")
def _quant_matmul(
    a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor, bias: Tensor | None, out_dtype: torch.dtype
) -> Tensor:
    # float64 is exact for any K, autocast leaves it alone, and GPUs multiply it, as they do not integers.
    out = (a.double() @ b.double()).float() * b_scale.float() * a_scale.float()[..., None]
    return (out if bias is None else out + bias.float()).to(out_dtype)


def quant_matmul(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    bias: Tensor | None = None,
    *,
    out_dtype: torch.dtype = torch.bfloat16,
) -> Tensor:
    """Returns (a @ b) * b_scale * a_scale[..., None] + bias, for int8 a [..., K] and b [K, N] with any strides.

    a_scale has a float for each row of a, as from `dynamic_quant`; b_scale and bias are [N]. The integer sums are exact
    for any K. The rest is fp32, and is rounded once to out_dtype.
    """
    check_float_type("quant_matmul", "out_dtype", out_dtype)
    return _quant_matmul(a, b, a_scale, b_scale, bias, out_dtype)


def plain_dynamic_quant(x: Tensor) -> tuple[Tensor, Tensor]:
    x = x.float()
    peaks = x.abs().amax(-1) if x.shape[-1] else x.sum(-1)
    # A tensor, because a GPU multiplies by the reciprocal of a number.
    scales = (peaks / peaks.new_full((), 127)).where(peaks.isfinite(), torch.nan)
    scales = scales.masked_fill(scales < torch.finfo(torch.float32).tiny, 0)
    divisors = scales.detach()[..., None]
    return (x.detach() / divisors).round().where(divisors > 0, 0).to(torch.int8), scales


@native("dynamic_quant")
def dynamic_quant(x: Tensor) -> tuple[Tensor, Tensor]:
    """Quantises each row of x [..., K] to int8. Returns the codes, and float32 scales shaped x.shape[:-1].

    A scale is the row's largest magnitude over 127, so x is near codes * scales[..., None]. A row of zeros gets the
    scale 0, and one with an infinity or a NaN gets NaN; the codes of both are 0. Only the scales have a gradient.
    """
    return plain_dynamic_quant(x)
