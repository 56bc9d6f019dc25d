"""Gradients that pass through quantised experts, which are never unpacked for them."""

import itertools
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from tegula._routing import plain_sort


def _project(x: Tensor, panels: Tensor, packing: list[int]) -> Tensor:
    result: Tensor = torch.ops.tegula.linear_packed(x, panels, *packing, None, None)
    return result


def _project_back(d_out: Tensor, x: Tensor, panels: Tensor, packing: list[int]) -> Tensor:
    d_x: Tensor = torch.ops.tegula.linear_packed_backward(d_out, x, panels, *packing, None, None, 1)[0]
    return d_x


# An operator, since torch.compile cannot trace a loop over each expert's tokens.
@torch.library.custom_op("tegula_models::frozen_experts_backward", mutates_args=())
def _backward(
    d_out: Tensor,
    x: Tensor,
    topk_weights: Tensor,
    ids: Tensor,
    w1: Tensor,
    w2: Tensor,
    w1_packing: list[int],
    w2_packing: list[int],
) -> tuple[Tensor, Tensor]:
    """Computes each expert's first product again, in fp32."""
    flat, d_flat = (each.reshape(-1, each.shape[-1]).float() for each in (x, d_out))
    tokens, rows, ends = plain_sort(ids.reshape(len(flat), ids.shape[-1]), len(w1))
    choices, weights = rows.flatten().argsort(), topk_weights.float().flatten()
    d_x, d_weights = flat.new_zeros(flat.shape), torch.zeros_like(weights)
    for expert, (begin, end) in enumerate(itertools.pairwise([0, *ends.tolist()])):
        if begin == end:
            continue
        here, chosen = tokens[begin:end], choices[begin:end]
        gate, up = _project(inputs := flat[here], w1[expert], w1_packing).tensor_split(2, -1)
        activated = F.silu(gate)
        d_hidden = _project_back(d_flat[here], hidden := activated * up, w2[expert], w2_packing)
        d_weights[chosen] = (d_hidden * hidden).sum(-1)
        d_hidden *= weights[chosen, None]
        d_both = torch.cat([torch.ops.aten.silu_backward(d_hidden * up, gate), d_hidden * activated], -1)
        d_x.index_add_(0, here, _project_back(d_both, inputs, w1[expert], w1_packing))
    return d_x.view(x.shape).to(x.dtype), d_weights.view(topk_weights.shape).to(topk_weights.dtype)


@_backward.register_fake
def _fake(_d_out: Tensor, x: Tensor, topk_weights: Tensor, *_: object) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape), topk_weights.new_empty(topk_weights.shape)


class ThroughFrozenExperts(torch.autograd.Function):
    """Joins a result of `fused_moe`, computed without gradients, to the x and topk_weights that gave it."""

    @staticmethod
    def forward(ctx: Any, out: Tensor, *arguments: Any) -> Tensor:
        """The arguments are those of `_backward`, from x on."""
        *tensors, ctx.w1_packing, ctx.w2_packing = arguments
        ctx.save_for_backward(*tensors)
        return out.clone()  # Autograd forbids in-place changes to an input that is returned as it is.

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        return None, *_backward(d_out, *ctx.saved_tensors, ctx.w1_packing, ctx.w2_packing), *[None] * 5
