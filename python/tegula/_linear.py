"""The linear layer."""

from collections.abc import Collection
from typing import cast

import torch
from torch import Tensor
from torch.nn import functional as F

from tegula import _native
from tegula._activation import activate
from tegula._autograd import Arguments, Backward, empty_like_matrices
from tegula._operator import autocast_operand, native, needs_gradients, on_pytorch, refuse
from tegula._packed_weight import PackedWeight, from_panels

# Up to here a product waits for memory, and a matrix unit gains nothing.
MEMORY_BOUND_ROWS = 4
# Up to here casting a weight takes longer than multiplying by it.
_ROWS_NOT_WORTH_A_CAST = 8
_ACTIVATIONS = ("relu", "silu", "gelu", "gelu_tanh")


def _plain_linear(x: Tensor, weight: Tensor, bias: Tensor | None, activation: str | None) -> Tensor:
    same_type = weight.dtype == x.dtype and (bias is None or bias.dtype == x.dtype)
    if same_type or (x.is_cpu and torch.is_autocast_enabled("cpu")):
        return activate(F.linear(x, weight, bias), activation)
    return activate(F.linear(x.float(), weight.float(), None if bias is None else bias.float()), activation).to(x.dtype)


def _uncopied(arguments: Arguments) -> tuple[str, ...]:
    """Operands of two types are both cast to fp32. Even so, a weight is too large to copy at each call."""
    x = arguments["x"]
    is_cast = any(each is not None and each.dtype != x.dtype for each in (arguments["weight"], arguments["bias"]))
    return ("weight",) if is_cast and x.dtype != torch.float32 else ("x", "weight")


def _unread(_arguments: Arguments, needed: Collection[str]) -> list[str]:
    """Only the weight's gradient reads x, so the input of a frozen weight is not kept."""
    return [] if "weight" in needed else ["x"]


def _backward(name: str, *differentiable: str) -> Backward:
    return Backward(
        name,
        differentiable,
        declines=lambda arguments: arguments["activation"] is not None,
        uncopied=_uncopied,
        unread=_unread,
        layouts={"weight": empty_like_matrices},
    )


_linear = native("linear", backward=_backward("linear_backward", "x", "weight", "bias"))(_plain_linear)


def _fake_packed(x: Tensor, _panels: Tensor, out_features: int, *_: object) -> Tensor:
    return x.new_empty(*x.shape[:-1], out_features)


@native("linear_packed", fake=_fake_packed, backward=_backward("linear_packed_backward", "x", "bias"))
def _linear_packed(
    x: Tensor,
    panels: Tensor,
    out_features: int,
    in_features: int,
    group_size: int,
    bias: Tensor | None,
    activation: str | None,
) -> Tensor:
    return _plain_linear(x, from_panels(panels, out_features, in_features, group_size), bias, activation)


def _keeps_type(x: Tensor, weight: Tensor) -> bool:
    """Under autocast, whether to multiply by the weight as it is."""
    return x.is_cpu and x.shape[:-1].numel() <= _ROWS_NOT_WORTH_A_CAST and not needs_gradients(x, weight)


def _pytorch_casts_for_free(x: Tensor, weight: Tensor) -> bool:
    """Autocast casts a parameter once for a whole region, and given bf16 instructions PyTorch is as fast."""
    return weight.requires_grad and x.dtype == torch.bfloat16 and _native.has_bf16_instructions()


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
    `pack_weight`. Under autocast the arguments are cast as for `torch.nn.functional.linear`, except that a packed
    weight, or any weight that meets at most 8 rows, keeps its type, which is both faster and more exact.
    When gradients are needed, the product is rounded to x's type before the activation, as in PyTorch.
    """
    if activation in _ACTIVATIONS and needs_gradients(x, weight, bias):
        # The slope needs the product. Keeping it is cheaper than computing it again, so nothing is left to fuse.
        return activate(linear(x, weight, bias), activation)

    autocast = torch._C._is_any_autocast_enabled()
    if autocast:
        x, bias = autocast_operand(x), autocast_operand(bias)

    if isinstance(weight, PackedWeight):
        if len(weight._shape) != 2:
            refuse("linear", "weight", "[N, K]", list(weight._shape))
        if weight._in_panels:
            return _linear_packed(
                x, weight._data, weight._shape[0], weight._shape[1], weight._group_size, bias, activation
            )
        weight = weight._data
    elif autocast and isinstance(x, Tensor) and isinstance(weight, Tensor) and not _keeps_type(x, weight):
        if _pytorch_casts_for_free(x, weight):
            return on_pytorch(_linear, x, weight, bias, activation)
        weight = cast(Tensor, autocast_operand(weight))

    if _suits_matrix_unit(x, weight):
        return on_pytorch(_linear, x, weight, bias, activation)
    return _linear(x, weight, bias, activation)
