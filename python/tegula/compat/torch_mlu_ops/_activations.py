"""Activations, alone and before a quantiser."""

import torch
from torch import Tensor

from tegula._activation import geglu, gelu, silu, swiglu
from tegula._operator import refuse
from tegula._quant_matmul import dynamic_quant
from tegula.compat.torch_mlu_ops._arguments import expect_floats, expect_none, expect_one_of

_MODES = ("silu", "gelu", "quick_gelu", "swish")
_QUICK_GELU_SLOPE = 1.702


def _activate(operator: str, x: Tensor, mode: str, is_gated: bool, coefficient: float, form: str = "none") -> Tensor:
    slope = {"swish": coefficient, "quick_gelu": _QUICK_GELU_SLOPE}.get(mode, 1.0)
    if coefficient not in (1.0, slope):
        refuse(operator, "active_coef", "1 unless act_mode is 'swish'", coefficient)
    if is_gated and (x.dim() == 0 or x.shape[-1] % 2):
        refuse(operator, "is_gated", "False unless the last dimension is even", f"True for {list(x.shape)}")
    if mode == "none":
        expect_one_of(operator, "is_gated", is_gated, [False])
        return x
    if mode == "gelu":
        return geglu(x, approximate=form) if is_gated else gelu(x, approximate=form)
    if slope == 1:
        return swiglu(x) if is_gated else silu(x)
    gate, up = x.float().tensor_split(2, -1) if is_gated else (x.float(), None)
    activated = gate * (slope * gate).sigmoid()
    return (activated if up is None else activated * up).to(x.dtype)


def active(
    input: Tensor,
    act_mode: str,
    is_gated: bool,
    active_coef: float = 1.0,
    high_precision: bool = False,
    gelu_approximate: str = "none",
) -> Tensor:
    """Returns act(input), or if gated act(first half) * second half.

    act_mode is "silu", "gelu", "quick_gelu", or "swish", which is x * sigmoid(active_coef * x). Arithmetic is fp32
    whatever high_precision says.
    """
    expect_floats("active", "input", input, input.shape)
    expect_one_of("active", "act_mode", act_mode, _MODES)
    expect_one_of("active", "gelu_approximate", gelu_approximate, ["none", "tanh"] if act_mode == "gelu" else ["none"])
    return _activate("active", input, act_mode, is_gated, active_coef, gelu_approximate)


def per_token_smooth_quantize(
    x: Tensor,
    smooth: Tensor,
    zero: None = None,
    token_count: Tensor | None = None,
    act_mode: str = "none",
    active_coef: float = 1.0,
    is_gated: bool = False,
) -> tuple[Tensor, Tensor]:
    """Returns the int8 codes of act(x) * smooth, and each row's scale.

    smooth is [C]. With token_count [E] it is [E, C], and each of its rows serves that many consecutive rows of x.
    """
    name = "per_token_smooth_quantize"
    expect_none(name, "zero", zero)
    expect_floats(name, "x", x, x.shape)
    expect_one_of(name, "act_mode", act_mode, ("none", *_MODES))
    activated = _activate(name, x.float(), act_mode, is_gated, active_coef)
    if token_count is None:
        expect_floats(name, "smooth", smooth, activated.shape[-1:])
        return dynamic_quant(activated * smooth)

    rows = x.shape[:-1].numel()
    is_counts = token_count.dim() == 1 and token_count.dtype in (torch.int32, torch.int64)
    if not is_counts or (token_count < 0).any() or token_count.sum() != rows:
        refuse(name, "token_count", f"counts [E] that sum to {rows}", token_count.tolist())
    expect_floats(name, "smooth", smooth, (len(token_count), activated.shape[-1]))
    return dynamic_quant(activated * smooth.repeat_interleave(token_count, 0).reshape(activated.shape))
