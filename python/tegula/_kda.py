"""Kimi delta attention (KDA), with the signatures and layouts of flash-linear-attention."""

import itertools
import math
import numbers
from typing import Any

import torch
from torch import Tensor

from tegula._delta_rule_operator import beta_sigmoid_scale, check_gate, finish_options, rule_operator
from tegula._operator import check_arguments, refuse
from tegula._sequences import sequence_bounds

_chunk_rule = rule_operator("chunk_kda")
_recurrent_rule = rule_operator("fused_recurrent_kda")


def _gate_bound(
    name: str, use_gate_in_kernel: bool, A_log: Tensor | None, dt_bias: Tensor | None, lower_bound: float | None
) -> float:
    """Checks the gate's options. The operator takes a bound of 0 for none."""
    if lower_bound is not None and not (isinstance(lower_bound, numbers.Real) and -math.inf < lower_bound < 0):
        refuse(name, "lower_bound", "a negative number", repr(lower_bound))
    if use_gate_in_kernel and lower_bound is not None:
        return float(lower_bound)
    check_gate(name, use_gate_in_kernel, A_log, dt_bias)
    return 0.0


def _with_intermediate_states(chunk_size: int, *arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
    """Calls the operator once for each chunk. Returns the output, the final states, and each chunk's incoming state."""
    if not isinstance(chunk_size, int) or chunk_size < 1:
        refuse("chunk_kda", "chunk_size", "a positive integer", repr(chunk_size))
    if not torch.compiler.is_compiling():
        check_arguments("chunk_kda", _chunk_rule, arguments, {})
    q, k, v, g, _gk, _gv, beta, A_log, dt_bias, initial_state, cu_seqlens, *options = arguments

    def advance(begin: int, end: int, state: Tensor | None) -> tuple[Tensor, Tensor]:
        *vectors, strength = (x[:, begin:end] for x in (q, k, v, g, beta))
        return _chunk_rule(*vectors, None, None, strength, A_log, dt_bias, state, None, *options)

    # No tokens give an empty output, and a state of zeros in the right layout.
    no_output, zeros = advance(0, 0, None)
    outputs, incoming, finals = [no_output], [zeros[:, None][:, :0]], [zeros[:0]]
    for index, (begin, end) in enumerate(itertools.pairwise(sequence_bounds("chunk_kda", cu_seqlens, 1, v.shape[1]))):
        own = slice(None) if cu_seqlens is None else slice(index, index + 1)
        state = zeros if initial_state is None else initial_state[own].float()
        for first in range(begin, end, chunk_size):
            incoming.append(state[:, None])
            out, state = advance(first, min(first + chunk_size, end), state)
            outputs.append(out)
        finals.append(state)
    states = torch.cat([state.to(k.dtype) for state in incoming], 1)
    return torch.cat(outputs, 1), torch.cat(finals).contiguous(), states.contiguous()


def chunk_kda(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_gate_in_kernel: bool = False,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    safe_gate: bool = False,
    lower_bound: float | None = None,
    disable_recompute: bool = False,
    return_intermediate_states: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    cu_seqlens_cpu: Tensor | None = None,
    cp_context: None = None,
    **kwargs: Any,
) -> tuple[Tensor, Tensor | None] | tuple[Tensor, Tensor | None, Tensor]:
    """Runs `chunk_gated_delta_rule` with a gate for each key channel, that is, for each row of the state.

    The result is exact for any gate, however strong. These arguments differ from that function's:

    Args:
        g: [B, T, HV, K], the logarithm of each token's decays.
        use_gate_in_kernel: Takes -exp(A_log) * softplus(g + dt_bias) for g, with the keywords A_log [HV] and,
            optionally, dt_bias [HV * K].
        lower_bound: With use_gate_in_kernel, takes lower_bound * sigmoid(exp(A_log) * (g + dt_bias)) instead. It must
            be negative. A_log may then be left out, and counts as 0.
        safe_gate: Promises that the gates are bounded, which is not needed here. With use_gate_in_kernel it requires
            lower_bound.
        disable_recompute: A hint, which is ignored.
        return_intermediate_states: Adds a third result in k's type, [B, chunks, HV, K, V]: the state before each chunk.
            Chunks restart with each sequence, and are as long as the keyword chunk_size says, 64 by default.
    """
    name = "chunk_kda"
    if cp_context is not None:
        refuse(name, "cp_context", "None", type(cp_context).__name__)
    if safe_gate and use_gate_in_kernel and lower_bound is None:
        refuse(name, "lower_bound", "given when safe_gate and use_gate_in_kernel are set", None)
    A_log, dt_bias, chunk_size = kwargs.pop("A_log", None), kwargs.pop("dt_bias", None), kwargs.pop("chunk_size", 64)
    arguments = (
        *(q, k, v, g, None, None, beta, A_log, dt_bias, initial_state, cu_seqlens, scale, use_qk_l2norm_in_kernel),
        beta_sigmoid_scale(name, use_beta_sigmoid_in_kernel, allow_neg_eigval),
        finish_options(name, state_v_first, kwargs),
        output_final_state or return_intermediate_states,
        _gate_bound(name, use_gate_in_kernel, A_log, dt_bias, lower_bound),
    )
    if return_intermediate_states:
        out, state, incoming = _with_intermediate_states(chunk_size, *arguments)
        return out, state if output_final_state else None, incoming
    out, state = _chunk_rule(*arguments)
    return out, state if output_final_state else None


def fused_recurrent_kda(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_gate_in_kernel: bool = False,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    lower_bound: float | None = None,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    **kwargs: Any,
) -> tuple[Tensor, Tensor | None]:
    """Computes what `chunk_kda` does, with the output in v's type. beta may also be [B, T, HV, V]."""
    name = "fused_recurrent_kda"
    out, state = _recurrent_rule(
        *(q, k, v, g, None, None, beta, A_log, dt_bias, initial_state, cu_seqlens, scale, use_qk_l2norm_in_kernel),
        beta_sigmoid_scale(name, use_beta_sigmoid_in_kernel, allow_neg_eigval),
        finish_options(name, state_v_first, kwargs),
        output_final_state,
        _gate_bound(name, use_gate_in_kernel, A_log, dt_bias, lower_bound),
    )
    return out, state if output_final_state else None
