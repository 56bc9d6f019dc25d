"""Parts of a layer as one call each, for the few rows of decoding, where calls cost as much as small products."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from tegula._activation import swiglu
from tegula._convolution import causal_conv1d_update
from tegula._delta_rule import fused_recurrent_gated_delta_rule
from tegula._fakes import fake_like_first
from tegula._linear import MEMORY_BOUND_ROWS, _linear_packed, linear
from tegula._norm import rms_norm_gated
from tegula._operator import native, needs_gradients
from tegula.transformers.linear import Linear
from tegula.transformers.quantised_parameter import QuantisedParameter
from tegula.transformers.replacement import STATE, Replacement, has_hooks, is_dispatch


def is_bare(module: Any, kind: type[Replacement], *, biased: bool = False) -> bool:
    """Whether calling the module would run this replacement and nothing else. Only if `biased` may it have a bias."""
    replacement = module.__dict__.get(STATE)
    return (
        type(replacement) is kind
        and replacement.own_forward is type(module).forward
        and is_dispatch(module.__dict__.get("forward"))
        and not has_hooks(module)
        and replacement.obstacle(module) is None
        and (biased or module._parameters.get("bias") is None)
    )


def bare_weights(
    x: Tensor, module: nn.Module, names: tuple[str, ...], *, biased: bool = False
) -> tuple[list[Tensor], list[int]] | None:
    """The weights of these children, if they are bare linear layers, x is a few CPU rows, and no gradient is needed.

    A quantised weight is given as its panels. The second list, the packing, has N, K and the group size of each such.
    """
    if x.is_cuda or x.dim() == 0 or x.numel() > MEMORY_BOUND_ROWS * x.shape[-1] or torch._C._is_any_autocast_enabled():
        return None
    if torch.is_grad_enabled() and needs_gradients(x, *module.parameters()):
        return None
    weights: list[Tensor] = []
    packing: list[int] = []
    for name in names:
        child: Any = module._modules.get(name)
        if child is None or not is_bare(child, Linear, biased=biased):
            return None
        weight = child._parameters["weight"]
        if type(weight) is QuantisedParameter:
            packing += (*weight.packed._shape, weight.packed._group_size)
            weight = weight.packed._data
        weights.append(weight)
    return weights, packing


def projections(packing: Sequence[int], *weights: Tensor) -> list[Callable[..., Tensor]]:
    """A function of x and an optional bias for each weight."""
    numbers = iter(packing)

    def by(weight: Tensor) -> Callable[..., Tensor]:
        if weight.is_floating_point():
            return lambda x, bias=None: linear(x, weight, bias)
        n, k, group_size = next(numbers), next(numbers), next(numbers)
        return lambda x, bias=None: _linear_packed(x, weight, n, k, group_size, bias, None)

    return [by(weight) for weight in weights]


@native("gated_mlp_step", composite=True)
def gated_mlp_step(x: Tensor, gate: Tensor, up: Tensor, down: Tensor, packing: Sequence[int] = ()) -> Tensor:
    to_gate, to_up, to_down = projections(packing, gate, up, down)
    return to_down(swiglu(to_gate(x), to_up(x)))


@native("gated_delta_step", fake=fake_like_first, composite=True)
def gated_delta_step(
    x: Tensor,
    qkv_weight: Tensor,
    gate_weight: Tensor,
    beta_weight: Tensor,
    decay_weight: Tensor,
    out_weight: Tensor,
    conv_weight: Tensor,
    conv_bias: Tensor | None,
    A_log: Tensor,
    dt_bias: Tensor,
    norm_weight: Tensor,
    conv_state: Tensor,
    state: Tensor,
    eps: float,
    packing: Sequence[int] = (),
) -> Tensor:
    """One token [B, 1, D] of Qwen3.5's layer, with both states in place."""
    batch, heads, key_dim, value_dim = state.shape
    to_qkv, to_gate, to_beta, to_decay, to_out = projections(
        packing, qkv_weight, gate_weight, beta_weight, decay_weight, out_weight
    )
    mixed = causal_conv1d_update(to_qkv(x)[:, 0], conv_state, conv_weight[:, 0], conv_bias, "silu")
    keys, v = mixed.tensor_split([mixed.shape[1] - heads * value_dim], 1)
    q, k = keys.reshape(batch, 2, 1, -1, key_dim).unbind(1)
    out, last = fused_recurrent_gated_delta_rule(
        q,
        k,
        v.reshape(batch, 1, heads, value_dim),
        g=to_decay(x),
        beta=to_beta(x),
        initial_state=state.clone(),
        output_final_state=True,
        use_qk_l2norm_in_kernel=True,
        use_gate_in_kernel=True,
        A_log=A_log,
        dt_bias=dt_bias,
        use_beta_sigmoid_in_kernel=True,
    )
    assert last is not None
    state.copy_(last)
    normed = rms_norm_gated(out, to_gate(x).view_as(out), norm_weight, eps=eps)
    return to_out(normed.flatten(2))
