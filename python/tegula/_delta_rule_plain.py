"""The delta rule in plain PyTorch, chunk by chunk, for other devices and for the derivatives that no kernel gives."""

import contextlib
import itertools

import torch
from torch import Tensor
from torch.nn import functional as F

from tegula._sequences import sequence_bounds

# Rounding errors grow with the chunk when keys are alike.
_CHUNK = 32
# A gate per channel makes a chunk's decays [C, C, channels].
_CHUNK_WITH_CHANNEL_GATES = 16


def _decays(gate: Tensor) -> tuple[Tensor, Tensor]:
    """From gates [..., C, D]: the decay since the chunk began, and from token j to token i >= j, [..., C, C, D].

    Each span is summed on its own. A difference of running sums would lose digits after a strong gate.
    """
    index = torch.arange(gate.shape[-2], device=gate.device)
    age = (index[:, None] - index)[..., None]
    spans = torch.where(age > 0, gate[..., None, :], 0.0).cumsum(-3)
    return gate.cumsum(-2).exp(), torch.where(age >= 0, spans.exp(), 0.0)


def _scores(rows: Tensor, keys: Tensor, decay: Tensor) -> Tensor:
    if decay.shape[-1] == 1:
        return rows @ keys.mT * decay[..., 0]
    return (rows[..., :, None, :] * keys[..., None, :, :] * decay).sum(-1)


def _chunk(
    state: Tensor, q: Tensor, k: Tensor, v: Tensor, key_gate: Tensor, value_gate: Tensor, beta: Tensor
) -> tuple[Tensor, Tensor]:
    """Advances state [B, H, K, V] over one chunk. The others are [B, H, C, D], where gates and beta may have D = 1."""
    (key_since, key_between), (value_since, value_between) = _decays(key_gate), _decays(value_gate)

    # Value channels that differ in gate or beta each need a triangular system of their own.
    systems = max(value_gate.shape[-1], beta.shape[-1], 1)
    by_system = value_between.movedim(-1, 2)
    lower = _scores(k, k, key_between)[:, :, None] * by_system * beta.movedim(-1, 2)[..., None]
    visible = _scores(q, k, key_between)[:, :, None] * by_system

    errors = beta * (v - (k * key_since) @ state * value_since)
    errors = errors.unflatten(-1, (systems, v.shape[-1] // systems)).transpose(2, 3)
    updates = torch.linalg.solve_triangular(lower, errors, upper=False, unitriangular=True)
    out = (q * key_since) @ state * value_since + (visible @ updates).transpose(2, 3).flatten(3)

    added = (k * key_between[:, :, -1]).mT @ (updates.transpose(2, 3).flatten(3) * value_between[:, :, -1])
    return out, state * key_since[:, :, -1, :, None] * value_since[:, :, -1, None] + added


def _sequences(state: Tensor, inputs: list[Tensor]) -> tuple[Tensor, Tensor]:
    if inputs[2].numel() == 0:
        return inputs[2].clone(), state.clone()
    size = _CHUNK if all(tensor.shape[-1] == 1 for tensor in inputs[3:]) else _CHUNK_WITH_CHANNEL_GATES
    outs = []
    for chunk in zip(*(tensor.split(size, 2) for tensor in inputs), strict=True):
        out, state = _chunk(state, *chunk)
        outs.append(out)
    return torch.cat(outs, 2), state


def _packed_sequences(name: str, state: Tensor, inputs: list[Tensor], cu_seqlens: Tensor) -> tuple[Tensor, Tensor]:
    ends = sequence_bounds(name, cu_seqlens, 1, inputs[0].shape[2])
    if len(ends) == 1:
        return inputs[2].clone(), state.clone()
    results = [
        _sequences(state[index : index + 1], [tensor[:, :, start:end] for tensor in inputs])
        for index, (start, end) in enumerate(itertools.pairwise(ends))
    ]
    return torch.cat([out for out, _ in results], 2), torch.cat([last for _, last in results])


def plain_delta_rule(
    name: str,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor | None,
    gk: Tensor | None,
    gv: Tensor | None,
    beta: Tensor | None,
    A_log: Tensor | None,
    dt_bias: Tensor | None,
    initial_state: Tensor | None,
    cu_seqlens: Tensor | None,
    scale: float | None,
    normalise: bool,
    beta_sigmoid_scale: float,
    state_v_first: bool,
    output_final_state: bool,
    lower_bound: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """Returns the output and the final state, both in fp32. The arguments have been checked."""
    q, k, v = q.float(), k.float(), v.float()
    heads, key_dim, value_dim = v.shape[2], k.shape[3], v.shape[3]
    if normalise:
        q, k = (x * (x.square().sum(-1, keepdim=True) + 1e-6).rsqrt() for x in (q, k))
    q = q * (max(key_dim, 1) ** -0.5 if scale is None else scale)
    q, k = (x.repeat_interleave(heads // max(x.shape[2], 1), 2) for x in (q, k))

    zeros = v.new_zeros(*v.shape[:3], 1)
    key_gate = zeros if g is None else g.float() if g.dim() == 4 else g.float()[..., None]
    if A_log is not None or lower_bound:
        biased = key_gate if dt_bias is None else key_gate + dt_bias.float().reshape(key_gate.shape[2:])
        rate = 1.0 if A_log is None else A_log.float().exp()[:, None]
        key_gate = lower_bound * (rate * biased).sigmoid() if lower_bound else -rate * F.softplus(biased)
    if gk is not None:
        key_gate = key_gate + gk.float()
    beta = zeros + 1 if beta is None else beta.float() if beta.dim() == 4 else beta.float()[..., None]
    if beta_sigmoid_scale:
        beta = beta_sigmoid_scale * beta.sigmoid()
    inputs = [x.transpose(1, 2) for x in (q, k, v, key_gate, zeros if gv is None else gv.float(), beta)]

    if initial_state is None:
        state = v.new_zeros(v.shape[0] if cu_seqlens is None else cu_seqlens.shape[0] - 1, heads, key_dim, value_dim)
    else:
        state = initial_state.float().mT if state_v_first else initial_state.float()

    with contextlib.nullcontext() if v.is_meta else torch.autocast(v.device.type, enabled=False):
        if cu_seqlens is None:
            out, state = _sequences(state, inputs)
        else:
            out, state = _packed_sequences(name, state, inputs, cu_seqlens)
    state = state if output_final_state else state[:0]
    return out.transpose(1, 2).contiguous(), (state.mT if state_v_first else state).contiguous()
