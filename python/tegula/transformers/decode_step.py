"""Parts of a layer as one call each, for the few rows of decoding, where calls cost as much as small products."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tegula._activation import swiglu
from tegula._convolution import causal_conv1d_update
from tegula._delta_rule import fused_recurrent_gated_delta_rule
from tegula._linear import MEMORY_BOUND_ROWS
from tegula._operator import native
from tegula.transformers.linear import Linear
from tegula.transformers.replacement import STATE, fits, has_hooks, is_dispatch


def bare_weights(x: Tensor, module: nn.Module, names: tuple[str, ...]) -> list[Tensor] | None:
    """The weights of these children, if x is that small and calling them would do nothing but multiply."""
    if x.dim() == 0 or x.numel() > MEMORY_BOUND_ROWS * x.shape[-1] or torch._C._is_any_autocast_enabled():
        return None
    weights: list[Tensor] = []
    for name in names:
        child = module._modules.get(name)
        if type(child) is not nn.Linear or type(child.__dict__.get(STATE)) is not Linear:
            return None
        if has_hooks(child) or not is_dispatch(child.__dict__.get("forward")):
            return None
        # Parametrising a bias takes its name out of _parameters.
        parameters = child._parameters
        weight = parameters.get("weight")
        if weight is None or not fits(weight) or "bias" not in parameters or parameters["bias"] is not None:
            return None
        weights.append(weight)
    return weights


@native("gated_mlp_step")
def gated_mlp_step(x: Tensor, gate: Tensor, up: Tensor, down: Tensor) -> Tensor:
    return _project(swiglu(_project(x, gate), _project(x, up)), down)


def _project(x: Tensor, weight: Tensor) -> Tensor:
    return F.linear(x.float(), weight.float()).to(x.dtype)


def _fake_delta_step(x: Tensor, *rest: Tensor) -> tuple[Tensor, Tensor]:
    batch, heads, _, value_dim = rest[-1].shape
    return x.new_empty(batch * heads, value_dim), x.new_empty(batch * heads, value_dim)


@native("gated_delta_step", fake=_fake_delta_step)
def gated_delta_step(
    x: Tensor,
    qkv_weight: Tensor,
    gate_weight: Tensor,
    beta_weight: Tensor,
    decay_weight: Tensor,
    conv_weight: Tensor,
    conv_bias: Tensor | None,
    A_log: Tensor,
    dt_bias: Tensor,
    conv_state: Tensor,
    state: Tensor,
) -> tuple[Tensor, Tensor]:
    """One token [B, 1, D] of Qwen3.5's layer, with both states in place. Returns its norm's inputs, [B * HV, V]."""
    batch, heads, key_dim, value_dim = state.shape
    mixed = causal_conv1d_update(_project(x, qkv_weight)[:, 0], conv_state, conv_weight[:, 0], conv_bias, "silu")
    keys, v = mixed.tensor_split([mixed.shape[1] - heads * value_dim], 1)
    q, k = keys.reshape(batch, 2, 1, -1, key_dim).unbind(1)
    out, last = fused_recurrent_gated_delta_rule(
        q,
        k,
        v.reshape(batch, 1, heads, value_dim),
        g=_project(x, decay_weight),
        beta=_project(x, beta_weight),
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
    return out.reshape(-1, value_dim), _project(x, gate_weight).reshape(-1, value_dim)
