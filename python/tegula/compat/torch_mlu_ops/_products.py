"""Matrix products, float and quantised, and the feed-forward block."""

import torch
from torch import Tensor

from tegula import _matmul
from tegula._activation import activate
from tegula._linear import linear
from tegula._operator import check_float_type, refuse
from tegula._quant_matmul import quant_matmul
from tegula.compat.torch_mlu_ops._arguments import deliver, expect_floats, expect_none, expect_one_of

_MODES = ("none", "relu", "gelu", "silu", "sigmoid")


def _activation(operator: str, act_mode: str, approximate: bool = False) -> str | None:
    expect_one_of(operator, "act_mode", act_mode, _MODES)
    return {"none": None, "gelu": "gelu_tanh" if approximate else "gelu"}.get(act_mode, act_mode)


def _activated(x: Tensor, activation: str | None) -> Tensor:
    return x.sigmoid() if activation == "sigmoid" else activate(x, activation)


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None, activation: str | None) -> Tensor:
    if activation == "sigmoid":
        return linear(x.float(), weight, bias).sigmoid().to(x.dtype)
    return linear(x, weight, bias, activation=activation)


def _blend(operator: str, x: Tensor, alpha: float, c: Tensor | None, beta: float) -> Tensor:
    """alpha * x + beta * c. As in BLAS, a beta of 0 does not read c."""
    expect_floats(operator, "c", c, x.shape)
    x = x if alpha == 1 else alpha * x
    return x if c is None or beta == 0 else x.add(c, alpha=beta)


def _oriented(operator: str, a: Tensor, b: Tensor, rank: int, trans_a: bool, trans_b: bool) -> tuple[Tensor, Tensor]:
    """As [..., M, K] and [..., K, N]."""
    for name, operand in (("a", a), ("b", b)):
        if operand.dim() != rank:
            refuse(operator, name, f"of {rank} dimensions", list(operand.shape))
    left, right = a.mT if trans_a else a, b.mT if trans_b else b
    if right.shape[:-1] != (*left.shape[:-2], left.shape[-1]):
        refuse(operator, "b", f"of a shape that fits a's {list(a.shape)}", list(b.shape))
    return left, right


def _product(operator: str, a: Tensor, b: Tensor, a_scale: float | None, b_scale: float | None) -> Tensor:
    """In fp32. An int8 operand's scale is 127 / max|x|, so it divides."""
    is_int8, factors = a.dtype == torch.int8, []
    for name, scale in (("a_scale", a_scale), ("b_scale", b_scale)):
        if scale is not None and not (scale > 0 if is_int8 else scale == 1):
            refuse(operator, name, "positive" if is_int8 else "None or 1 for float operands", scale)
        factors.append(1.0 if scale is None else 1 / float(scale))
    if not is_int8:
        return _matmul.matmul(a, b, out_dtype=torch.float32)
    scales = [
        a.new_full((n,), x, dtype=torch.float32) for n, x in zip((a.shape[-2], b.shape[-1]), factors, strict=True)
    ]
    if a.dim() == 2:
        return quant_matmul(a, b, scales[0], scales[1], out_dtype=torch.float32)
    result = a.new_empty((*a.shape[:-1], b.shape[-1]), dtype=torch.float32)
    for each, left, right in zip(result, a, b, strict=True):
        each.copy_(quant_matmul(left, right, scales[0], scales[1], out_dtype=torch.float32))
    return result


def _result_type(operator: str, dtype: torch.dtype | None, *others: Tensor | None) -> torch.dtype:
    """By default, that of the first float tensor."""
    dtype = dtype or next((x.dtype for x in others if x is not None and x.is_floating_point()), None)
    return check_float_type(operator, "dtype", dtype)


def matmul(
    a: Tensor,
    b: Tensor,
    bias: Tensor | None = None,
    c: Tensor | None = None,
    act_mode: str = "none",
    alpha: float = 1.0,
    beta: float = 0.0,
    fast_act: bool = True,
    approximate: bool = True,
    dtype: torch.dtype | None = None,
    a_scale: float | None = None,
    b_scale: float | None = None,
    trans_a: bool = False,
    trans_b: bool = True,
    tile_config: None = None,
    output: Tensor | None = None,
) -> Tensor:
    """Returns act(alpha * a @ b.T + beta * c + bias), for a [M, K] and b [N, K], both float or both int8.

    approximate chooses gelu's tanh form. fast_act is a hint that changes nothing.
    """
    expect_none("matmul", "tile_config", tile_config)
    activation, dtype = _activation("matmul", act_mode, approximate), _result_type("matmul", dtype, output, a, c)
    a, b = _oriented("matmul", a, b, 2, trans_a, trans_b)
    expect_floats("matmul", "bias", bias, b.shape[1:])
    if a.dtype == dtype and alpha == 1 and c is None and a_scale is None and b_scale is None:
        return deliver("matmul", "output", output, _linear(a, b.T, bias, activation).to(dtype))
    result = _blend("matmul", _product("matmul", a, b, a_scale, b_scale), alpha, c, beta)
    result = _activated(result if bias is None else result + bias, activation)
    return deliver("matmul", "output", output, result.to(dtype))


def batch_matmul(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 0.0,
    dtype: torch.dtype | None = None,
    a_scale: float | None = None,
    b_scale: float | None = None,
    trans_a: bool = False,
    trans_b: bool = True,
) -> Tensor:
    """Returns alpha * a @ b.mT + beta * c, for a [B, M, K] and b [B, N, K]. The options are those of `matmul`."""
    dtype = _result_type("batch_matmul", dtype, a, c)
    a, b = _oriented("batch_matmul", a, b, 3, trans_a, trans_b)
    if a.is_floating_point() and alpha == 1 and c is None and a_scale is None and b_scale is None:
        return _matmul.matmul(a, b, out_dtype=dtype)
    return _blend("batch_matmul", _product("batch_matmul", a, b, a_scale, b_scale), alpha, c, beta).to(dtype)


def smooth_quant_matmul(
    a: Tensor,
    a_scale: Tensor | None,
    b: Tensor,
    b_scale: Tensor,
    dtype: torch.dtype,
    bias: Tensor | None = None,
    c: Tensor | None = None,
    act_mode: str = "none",
    alpha: float = 1.0,
    beta: float = 1.0,
) -> Tensor:
    """Returns alpha * act((a @ b.T) * a_scale[:, None] * b_scale + bias) + beta * c, for int8 a [M, K] and b [N, K]."""
    name = "smooth_quant_matmul"
    activation, dtype = _activation(name, act_mode), _result_type(name, dtype)
    a, b = _oriented(name, a, b, 2, trans_a=False, trans_b=True)
    if a_scale is None:
        a_scale = a.new_ones(len(a), dtype=torch.float32)
    is_final = activation is None and alpha == 1 and c is None
    product = quant_matmul(a, b, a_scale, b_scale, bias, out_dtype=dtype if is_final else torch.float32)
    return _blend(name, _activated(product, activation), alpha, c, beta).to(dtype)


def weight_only_quant_matmul(
    a: Tensor,
    b: Tensor,
    scale: Tensor,
    zero: None = None,
    bias: Tensor | None = None,
    c: Tensor | None = None,
    act_mode: str = "none",
    quant_bit_size: int = 8,
    alpha: float = 1.0,
    beta: float = 1.0,
) -> Tensor:
    """Returns alpha * act(a @ (b * scale).T + bias) + beta * c, for float a [M, K] and scale [N] or [N, groups].

    b is int8 [N, K], or [N, K / 2] with two signed 4-bit codes in a byte, the first in its low half. Each call
    expands it to floats, so `tegula.linear` with a weight from `pack_weight` is much faster.
    """
    name = "weight_only_quant_matmul"
    expect_none(name, "zero", zero)
    expect_one_of(name, "quant_bit_size", quant_bit_size, (4, 8))
    expect_floats(name, "a", a, a.shape)
    activation = _activation(name, act_mode)
    if b.dtype != torch.int8 or b.dim() != 2:
        refuse(name, "b", "an int8 matrix", f"{b.dtype} {list(b.shape)}")
    codes = b if quant_bit_size == 8 else torch.stack([b << 4 >> 4, b >> 4], -1).flatten(1)
    _oriented(name, a, codes, 2, trans_a=False, trans_b=True)
    features, depth = codes.shape
    groups = scale.shape[1] if scale.dim() == 2 else 1
    if scale.dim() > 2 or scale.shape[:1] != (features,) or groups == 0 or depth % groups:
        refuse(name, "scale", f"[{features}], or [{features}, a divisor of {depth}]", list(scale.shape))
    weight = codes.reshape(features, groups, depth // groups) * scale.float().reshape(features, groups, 1)
    return _blend(name, _linear(a.float(), weight.flatten(1), bias, activation), alpha, c, beta).to(a.dtype)


def ffn(
    input: Tensor,
    up_fc_weight: Tensor,
    up_fc_bias: Tensor | None,
    down_proj_weight: Tensor,
    down_proj_bias: Tensor | None,
    gate_up_proj_weight: Tensor | None = None,
    gate_up_proj_bias: Tensor | None = None,
    act_mode: str = "none",
) -> Tensor:
    """Returns down(act(up(input))), or down(act(up(input)) * gate(input)). Llama names the two in reverse."""
    expect_floats("ffn", "input", input, input.shape)
    expect_floats("ffn", "gate_up_proj_weight", gate_up_proj_weight, up_fc_weight.shape)
    hidden = _linear(input, up_fc_weight, up_fc_bias, _activation("ffn", act_mode))
    if gate_up_proj_weight is None:
        expect_none("ffn", "gate_up_proj_bias", gate_up_proj_bias)
    else:
        hidden = hidden * linear(input, gate_up_proj_weight, gate_up_proj_bias)
    return linear(hidden, down_proj_weight, down_proj_bias)
