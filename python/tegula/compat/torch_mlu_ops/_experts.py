"""A whole layer of experts, from the router's logits on."""

import contextlib

import torch
import torch.distributed as dist
from torch import Tensor

from tegula import _experts
from tegula._collectives import Agreement, as_rows, sum_over_ranks
from tegula._operator import needs_gradients, refuse
from tegula._routing import moe_combine, moe_expand, moe_sort, moe_topk
from tegula.compat.torch_mlu_ops._activations import active, per_token_smooth_quantize
from tegula.compat.torch_mlu_ops._arguments import expect_floats, expect_shape
from tegula.compat.torch_mlu_ops._groups import group_gemm, smooth_quant_group_gemm

_NAME = "fused_moe"


def _project(
    x: Tensor, counts: Tensor, weight: Tensor, bias: Tensor | None, smooth: Tensor | None, scale: Tensor | None
) -> Tensor:
    if smooth is None or scale is None:
        return group_gemm(x, weight, counts, bias=bias)
    codes, x_scale = per_token_smooth_quantize(x, smooth, token_count=counts)
    return smooth_quant_group_gemm(codes, weight, counts, None, None, None, None, x_scale, scale, x.dtype, bias=bias)


def _check_layer(x: Tensor, w1: Tensor, w2: Tensor, gated: bool, start: int, all_experts: int) -> None:
    if w2.dim() != 3 or w2.shape[1] != x.shape[1]:
        refuse(_NAME, "w2", f"[E, {x.shape[1]}, inner]", list(w2.shape))
    experts, width, inner = w2.shape
    expect_shape(_NAME, "w1", w1, (experts, inner * (2 if gated else 1), width))
    if not 0 <= start <= all_experts - experts:
        refuse(_NAME, "start_expert_id", f"such that {experts} experts lie among the router's {all_experts}", start)


def fused_moe(
    input: Tensor,
    router_logit: Tensor,
    w1: Tensor,
    w2: Tensor,
    bias1: Tensor | None,
    bias2: Tensor | None,
    residual: Tensor | None,
    input_smooth: Tensor | None,
    act_smooth: Tensor | None,
    w1_scale: Tensor | None,
    w2_scale: Tensor | None,
    topk: int,
    renormalize: bool,
    gated: bool,
    act_mode: str,
    start_expert_id: int = 0,
    block_n: int = 0,
    cncl_comm: "dist.ProcessGroup | int | None" = 0,
) -> Tensor:
    """Routes input [..., H] by the softmax of router_logit, and returns residual + the experts' weighted results.

    w1 [E, inner * (1 + gated), H] and w2 [E, H, inner] are the experts from start_expert_id on; the others add nothing.
    Biases, smoothing factors and scales have a row for each of those E. The last two, all four or none, go with int8
    weights. If cncl_comm is a process group, its ranks' results are summed before the residual joins. block_n is a hint
    that changes nothing.
    """
    if isinstance(cncl_comm, int) and cncl_comm != 0:
        refuse(_NAME, "cncl_comm", "0 or a process group", cncl_comm)
    agreement = None if cncl_comm is None or isinstance(cncl_comm, int) else Agreement(_NAME, cncl_comm, input)
    with agreement or contextlib.nullcontext():
        x, logits = as_rows(_NAME, "input", input), as_rows(_NAME, "router_logit", router_logit)
        if len(logits) != len(x):
            refuse(_NAME, "router_logit", f"a row for each of {len(x)} tokens", list(router_logit.shape))
        expect_floats(_NAME, "residual", residual, input.shape)
        _check_layer(x, w1, w2, gated, start_expert_id, logits.shape[1])
        expect_floats(_NAME, "bias1", bias1, w1.shape[:2])
        expect_floats(_NAME, "bias2", bias2, w2.shape[:2])
        quantisation = dict(input_smooth=input_smooth, act_smooth=act_smooth, w1_scale=w1_scale, w2_scale=w2_scale)
        for name, value in quantisation.items():
            if (value is None) == (w1.dtype == torch.int8):
                refuse(_NAME, name, "given just if w1 is int8", f"{type(value).__name__} with {w1.dtype}")
        if agreement:
            if needs_gradients(input, router_logit, w1, w2, bias1, bias2, *quantisation.values()):
                raise RuntimeError(f"tegula.{_NAME} has no gradients across ranks. Call it under torch.no_grad()")
            agreement.facts = {"the shape of input": list(input.shape), "the type of input": input.dtype}

        weights, ids = moe_topk(logits, topk, renormalize=bool(renormalize))
        if gated and act_mode == "silu" and all(each is None for each in (bias1, bias2, w1_scale)):
            out = _experts.fused_moe(x, w1, w2, weights, ids, first_expert=start_expert_id, num_experts=logits.shape[1])
        else:
            experts, ids = len(w1), ids - start_expert_id
            is_local = (ids >= 0) & (ids < experts)
            tokens, rows, offs = moe_sort(ids.where(is_local, experts), experts + 1)
            counts = offs.diff(prepend=offs.new_zeros(1))[:-1]
            hidden = _project(moe_expand(x, tokens[: int(counts.sum())]), counts, w1, bias1, input_smooth, w1_scale)
            results = _project(active(hidden, act_mode, gated), counts, w2, bias2, act_smooth, w2_scale)
            out = moe_combine(results, weights, rows.where(is_local, -1))

    out = (sum_over_ranks(agreement, [out]) if agreement else out).view(input.shape)
    return out if residual is None else (out + residual).to(out.dtype)
