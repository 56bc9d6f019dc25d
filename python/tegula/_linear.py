"""The linear layer."""

from typing import Any, cast

import torch
from torch import Tensor
from torch.nn import functional as F

from tegula import _native
from tegula._activation import activate
from tegula._operator import native, needs_gradients, plain_pytorch, refuse
from tegula._packed_weight import PackedWeight, from_panels

# Up to here a product waits for memory, and a matrix unit gains nothing.
MEMORY_BOUND_ROWS = 4
# Up to here casting a weight takes longer than multiplying by it.
_ROWS_NOT_WORTH_A_CAST = 8


def _plain_linear(x: Tensor, weight: Tensor, bias: Tensor | None, activation: str | None) -> Tensor:
    if weight.dtype == x.dtype and (bias is None or bias.dtype == x.dtype):
        return activate(F.linear(x, weight, bias), activation)
    return activate(F.linear(x.float(), weight.float(), None if bias is None else bias.float()), activation).to(x.dtype)


_linear = native("linear")(_plain_linear)


def _fake_packed(x: Tensor, _panels: Tensor, out_features: int, *_: object) -> Tensor:
    return x.new_empty(*x.shape[:-1], out_features)


@native("linear_packed", fake=_fake_packed)
def _linear_packed(
    x: Tensor, panels: Tensor, out_features: int, in_features: int, bias: Tensor | None, activation: str | None
) -> Tensor:
    return _plain_linear(x, from_panels(panels, out_features, in_features), bias, activation)


def _autocast(argument: Any) -> Any:
    if isinstance(argument, Tensor) and argument.is_floating_point() and argument.dtype != torch.float64:
        device = argument.device.type
        if device != "meta" and torch.is_autocast_enabled(device):
            return argument.to(torch.get_autocast_dtype(device))
    return argument


def _needs_cast(x: Tensor, weight: Tensor | PackedWeight) -> bool:
    """PyTorch casts a weight once for a whole autocast region. We would do so at every call."""
    if not isinstance(x, Tensor) or not isinstance(weight, (Tensor, PackedWeight)) or weight.dtype == x.dtype:
        return False
    return not x.is_cpu or needs_gradients(x, weight) or x.shape[:-1].numel() > _ROWS_NOT_WORTH_A_CAST


def _suits_matrix_unit(x: Tensor, weight: Tensor) -> bool:
    return (
        isinstance(x, Tensor)
        and _native.has_matrix_unit(x.dtype)
        and isinstance(weight, Tensor)
        and weight.dtype == x.dtype
        and x.shape[:-1].numel() > MEMORY_BOUND_ROWS
    )


def linear(
    x: Tensor, weight: Tensor | PackedWeight, bias: Tensor | None = None, *, activation: str | None = None
) -> Tensor:
    """Returns activation(x @ weight.T + bias) for x [..., K], weight [N, K] and bias [N], in x's type.

    activation is None, "relu", "silu", "gelu" or "gelu_tanh". The weight may have any strides, or come from
    `pack_weight`. Under autocast the arguments are cast as for `torch.nn.functional.linear`, except that up to 8 rows
    are multiplied by the weight as it is, which is both faster and more exact.
    """
    cast_weight = False
    if torch._C._is_any_autocast_enabled():
        x, bias = _autocast(x), _autocast(bias)
        cast_weight = _needs_cast(x, weight)

    if isinstance(weight, PackedWeight):
        if len(weight._shape) != 2:
            refuse("linear", "weight", "[N, K]", list(weight._shape))
        if weight._in_panels and not cast_weight:
            return _linear_packed(x, weight._data, weight._shape[0], weight._shape[1], bias, activation)
        weight = from_panels(weight._data, *weight._shape) if weight._in_panels else weight._data
    if cast_weight:
        weight = cast(Tensor, _autocast(weight))

    if _suits_matrix_unit(x, weight):
        if torch.compiler.is_compiling():
            return _plain_linear(x, weight, bias, activation)
        with plain_pytorch():
            return _linear(x, weight, bias, activation)
    return _linear(x, weight, bias, activation)
