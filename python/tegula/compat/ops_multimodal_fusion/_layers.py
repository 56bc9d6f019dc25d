"""Norms, fused steps of language models, recurrent cells, products and losses."""

import torch
import torch.nn.functional as F
from torch import Tensor

import tegula
from tegula._operator import native, refuse
from tegula._quant_matmul import plain_dynamic_quant
from tegula.compat.ops_multimodal_fusion._arguments import long_indices

_REDUCTIONS = ("none", "mean", "sum")


def layer_norm(x: Tensor, gamma: Tensor, beta: Tensor, eps: float = 1e-6) -> Tensor:
    """Returns the layer norm over the last dimension. The default eps is a tenth of PyTorch's."""
    return tegula.layer_norm(x, gamma, beta, eps=eps)


def weight_norm(v: Tensor, g: Tensor, dim: int = 0) -> Tensor:
    """Returns g * v / |v|, with one norm and one g for each index along dim, or for the whole tensor if dim is -1."""
    if not -v.dim() <= dim < v.dim() and dim != -1:
        refuse("weight_norm", "dim", f"from {-v.dim()} to {v.dim() - 1}", dim)
    if g.numel() != (count := 1 if dim == -1 else v.shape[dim]):
        refuse("weight_norm", "g", f"of {count} elements", list(g.shape))
    if not v.is_floating_point():
        refuse("weight_norm", "v", "of a float type", v.dtype)
    # PyTorch's kernel takes only one type, and its other route promotes the result.
    common = torch.promote_types(v.dtype, g.dtype)
    if dim != -1:
        dim %= v.dim()
    gains = g.reshape([count if axis == dim else 1 for axis in range(v.dim())])
    return torch._weight_norm(v.to(common), gains.to(common), dim).to(v.dtype)


def rms_norm_gated(hidden_states: Tensor, gate: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> Tensor:
    """Returns rms_norm(hidden_states) * gamma * silu(gate)."""
    return tegula.rms_norm_gated(hidden_states, gate, gamma, eps=epsilon)


def swi_glu(x: Tensor) -> Tensor:
    """Returns silu(first half) * second half of the last dimension."""
    return tegula.swiglu(x)


def dynamic_quant(x: Tensor, symmetric: bool = True) -> tuple[Tensor, Tensor]:
    """Returns int8 codes, and a flat fp32 scale for each row: its largest magnitude over 127."""
    if not symmetric:
        refuse("dynamic_quant", "symmetric", "True, since no offset is returned to decode the other kind", symmetric)
    codes, scales = tegula.dynamic_quant(x)
    return codes, scales.reshape(-1)


@native("dequant_swiglu_quant")
def dequant_swiglu_quant(
    x: Tensor, weight_scale: Tensor | None = None, act_scale: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Scales x [..., 2 H], takes silu(second half) * first half, and quantises that as `dynamic_quant` does.

    The halves are the reverse of `swi_glu`'s. weight_scale [2 H] is for the columns, and an int32 x needs it.
    act_scale has one element for each row.
    """
    scaled = x.float() if weight_scale is None else x.float() * weight_scale.float()
    if act_scale is not None:
        scaled = scaled * act_scale.float().reshape(*x.shape[:-1], 1)
    up, gate = scaled.tensor_split(2, -1)
    codes, scales = plain_dynamic_quant(F.silu(gate) * up)
    return codes.contiguous(), scales.reshape(-1)


def gru_cell(
    input: Tensor,
    hx: Tensor,
    weight_ih: Tensor,
    weight_hh: Tensor,
    bias_ih: Tensor | None = None,
    bias_hh: Tensor | None = None,
) -> Tensor:
    """Returns the state after one step of a GRU, with the gates in PyTorch's order."""
    return torch.gru_cell(input, hx, weight_ih, weight_hh, bias_ih, bias_hh)


def lstm_cell(
    input: Tensor,
    hx: Tensor,
    cx: Tensor,
    weight_ih: Tensor,
    weight_hh: Tensor,
    bias_ih: Tensor | None = None,
    bias_hh: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Returns (hy, cy) after one step of an LSTM, with the gates in PyTorch's order."""
    return torch.lstm_cell(input, (hx, cx), weight_ih, weight_hh, bias_ih, bias_hh)


def addmv(x: Tensor, mat: Tensor, vec: Tensor, beta: float = 1.0, alpha: float = 1.0) -> Tensor:
    """Returns beta * x + alpha * (mat @ vec)."""
    return torch.addmv(x, mat, vec, beta=beta, alpha=alpha)


def matrix_exp_util(input: Tensor, coefficients: Tensor) -> Tensor:
    """Returns out[n] = the sum over t of coefficients[n, t] * input[t]."""
    if input.dim() == 0 or coefficients.dim() != 2 or coefficients.shape[1] != input.shape[0]:
        refuse("matrix_exp_util", "coefficients", f"[N, T] for input {list(input.shape)}", list(coefficients.shape))
    is_inexact = input.is_floating_point() or input.is_complex()
    dtype = input.dtype if is_inexact or not coefficients.is_floating_point() else coefficients.dtype
    result: Tensor = torch.tensordot(coefficients.to(dtype), input.to(dtype), 1)
    return result


def _reduction(name: str, reduction: int) -> str:
    if reduction not in (0, 1, 2):
        refuse(name, "reduction", "0 for none, 1 for the mean or 2 for the sum", reduction)
    return _REDUCTIONS[reduction]


def _at_least_fp32(scores: Tensor) -> Tensor:
    """On a CPU, PyTorch has no margin loss for the half types."""
    return scores.float() if scores.dtype in (torch.bfloat16, torch.float16) else scores


def multi_margin_loss(
    input: Tensor, target: Tensor, p: int = 1, margin: float = 1.0, weight: Tensor | None = None, reduction: int = 1
) -> Tensor:
    """Returns the hinge loss of scores [N, C] for classes [N]. reduction is 0 for none, 1 for the mean, 2 the sum."""
    scores, how = _at_least_fp32(input), _reduction("multi_margin_loss", reduction)
    weight = None if weight is None else weight.to(scores.dtype)
    return F.multi_margin_loss(scores, long_indices(target), p, margin, weight, reduction=how).to(input.dtype)


def multilabel_margin_loss(input: Tensor, target: Tensor, reduction: int = 1) -> Tensor:
    """Returns the hinge loss of scores [N, C] for lists of classes [N, C], which end at the first -1."""
    how = _reduction("multilabel_margin_loss", reduction)
    return F.multilabel_margin_loss(_at_least_fp32(input), long_indices(target), reduction=how).to(input.dtype)
