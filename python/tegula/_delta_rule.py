"""The gated delta rule, with the signatures and layouts of flash-linear-attention."""

from typing import Any

from torch import Tensor

from tegula._delta_rule_operator import beta_sigmoid_scale, check_gate, finish_options, rule_operator
from tegula._operator import refuse

_chunk_rule = rule_operator("chunk_gated_delta_rule")
_recurrent_rule = rule_operator("fused_recurrent_gated_delta_rule")


def chunk_gated_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    cu_seqlens_cpu: Tensor | None = None,
    chunk_indices: Tensor | None = None,
    cp_context: None = None,
    **kwargs: Any,
) -> tuple[Tensor, Tensor | None]:
    """Runs the gated delta rule. For each sequence and value head, each token does this to the state S [K, V]:

        S = exp(g) * S;  u = beta * (v - S.T @ k);  S = S + outer(k, u);  out = S.T @ (scale * q)

    Args:
        q, k: [B, T, H, K].
        v: [B, T, HV, V]. H divides HV, and value head h uses key head h // (HV / H).
        g, beta: [B, T, HV]. g is the logarithm of each token's decay.
        scale: K ** -0.5 by default.
        initial_state: [N, HV, K, V], for N sequences. Zeros by default.
        use_qk_l2norm_in_kernel: First divides q and k by sqrt(sum of squares + 1e-6).
        use_beta_sigmoid_in_kernel: Takes sigmoid(beta) for beta, and twice that with allow_neg_eigval.
        state_v_first: Both states are [N, HV, V, K].
        cu_seqlens: [N + 1] integers from 0 to T, the bounds of sequences packed into a batch of one.
        cu_seqlens_cpu, chunk_indices: Hints, which are ignored. So is the keyword chunk_size.
        cp_context: Must be None.
        **kwargs: use_gate_in_kernel takes -exp(A_log) * softplus(g + dt_bias) for g; A_log and dt_bias are [HV].

    Returns:
        The output [B, T, HV, V] in q's type, and the final state in fp32 if output_final_state is set, else None.
    """
    name = "chunk_gated_delta_rule"
    if cp_context is not None:
        refuse(name, "cp_context", "None", type(cp_context).__name__)
    A_log, dt_bias = kwargs.pop("A_log", None), kwargs.pop("dt_bias", None)
    check_gate(name, kwargs.pop("use_gate_in_kernel", False), A_log, dt_bias)
    kwargs.pop("chunk_size", None)
    out, state = _chunk_rule(
        *(q, k, v, g, None, None, beta, A_log, dt_bias, initial_state, cu_seqlens, scale, use_qk_l2norm_in_kernel),
        beta_sigmoid_scale(name, use_beta_sigmoid_in_kernel, allow_neg_eigval),
        finish_options(name, state_v_first, kwargs),
        output_final_state,
    )
    return out, state if output_final_state else None


def fused_recurrent_gated_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor | None = None,
    gk: Tensor | None = None,
    gv: Tensor | None = None,
    beta: Tensor | None = None,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_gate_in_kernel: bool = False,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    **kwargs: Any,
) -> tuple[Tensor, Tensor | None]:
    """Computes what `chunk_gated_delta_rule` does, with the output in v's type, and these further options.

    Args:
        g: None for no decay.
        gk: [B, T, HV, K], logarithms of decays for the state's rows.
        gv: [B, T, HV, V], the same for its columns.
        beta: [B, T, HV] or [B, T, HV, V]. None stands for 1.
    """
    name = "fused_recurrent_gated_delta_rule"
    check_gate(name, use_gate_in_kernel, A_log, dt_bias)
    out, state = _recurrent_rule(
        *(q, k, v, g, gk, gv, beta, A_log, dt_bias, initial_state, cu_seqlens, scale, use_qk_l2norm_in_kernel),
        beta_sigmoid_scale(name, use_beta_sigmoid_in_kernel, allow_neg_eigval),
        finish_options(name, state_v_first, kwargs),
        output_final_state,
    )
    return out, state if output_final_state else None
