"""What the gated delta rule and KDA share: one schema, one backward pass, and the checks of their options."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tegula._autograd import Arguments, Backward, if_fp32
from tegula._cuda import CudaKernel
from tegula._delta_rule_plain import plain_delta_rule
from tegula._operator import native, refuse

Rule = Callable[..., tuple[Tensor, Tensor]]


def _differs_by_column(arguments: Arguments) -> bool:
    return arguments["gv"] is not None or (arguments["beta"] is not None and arguments["beta"].dim() == 4)


_BACKWARD = Backward(
    "delta_rule_backward",
    ("q", "k", "v", "g", "gk", "beta", "A_log", "dt_bias", "initial_state"),
    declines=_differs_by_column,
    uncopied=lambda arguments: if_fp32("q", "k")(arguments) if arguments["use_qk_l2norm_in_kernel"] else (),
)


def rule_operator(name: str) -> Rule:
    """Takes the arguments of `plain_delta_rule`, and gives an empty state unless the final one is wanted."""
    typed_like_q = name.startswith("chunk")

    def fake(q: Tensor, k: Tensor, v: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
        _g, _gk, _gv, _beta, _A_log, _dt_bias, _initial_state, cu_seqlens, *options = rest
        _scale, _normalise, _beta_sigmoid_scale, state_v_first, output_final_state, *_ = options
        sequences = v.shape[0] if cu_seqlens is None else cu_seqlens.shape[0] - 1
        matrix = (v.shape[3], k.shape[3]) if state_v_first else (k.shape[3], v.shape[3])
        state = v.new_empty(sequences if output_final_state else 0, v.shape[2], *matrix, dtype=torch.float32)
        return (q if typed_like_q else v).new_empty(v.shape), state

    @native(name, fake=fake, backward=_BACKWARD, cuda=CudaKernel(widest=512))
    def rule(q: Tensor, k: Tensor, v: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
        out, state = plain_delta_rule(name, q, k, v, *rest)
        return out.to((q if typed_like_q else v).dtype), state

    return rule


def beta_sigmoid_scale(name: str, use_beta_sigmoid_in_kernel: bool, allow_neg_eigval: bool) -> float:
    if allow_neg_eigval and not use_beta_sigmoid_in_kernel:
        refuse(name, "allow_neg_eigval", "False unless use_beta_sigmoid_in_kernel is set", True)
    return 2.0 if allow_neg_eigval else 1.0 if use_beta_sigmoid_in_kernel else 0.0


def check_gate(name: str, use_gate_in_kernel: bool, A_log: Tensor | None, dt_bias: Tensor | None) -> None:
    if use_gate_in_kernel and A_log is None:
        refuse(name, "A_log", "given when use_gate_in_kernel is set", None)
    if not use_gate_in_kernel and (A_log is not None or dt_bias is not None):
        refuse(name, "dt_bias" if A_log is None else "A_log", "None unless use_gate_in_kernel is set", "a tensor")


def finish_options(name: str, state_v_first: bool, options: dict[str, Any]) -> bool:
    """Refuses the keywords that are left, apart from the older name of state_v_first, whose value it returns."""
    state_v_first = options.pop("transpose_state_layout", False) or state_v_first
    for option in options:
        raise TypeError(f"tegula.{name}: {option} must be a known option, got an unknown one")
    return bool(state_v_first)
