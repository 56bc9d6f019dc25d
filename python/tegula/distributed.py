"""Layers whose weights are spread over the ranks of a process group of torch.distributed.

Every rank of the group must make the call. If one is given a bad argument, all raise, and the group stays usable.
If one dies, the others raise within the group's time-out.
"""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from tegula._collectives import Agreement, as_rows, count_pieces, refuse_transforms, sum_over_ranks
from tegula._experts import fused_moe
from tegula._linear import linear
from tegula._operator import autocast_operand, needs_gradients, refuse
from tegula._packed_weight import PackedWeight
from tegula._routing import moe_combine
from tegula._value_checks import check_indices

__all__ = ["expert_parallel_moe", "row_parallel_linear"]


def row_parallel_linear(
    x: Tensor, weight: Tensor | PackedWeight, bias: Tensor | None = None, *, group: "dist.ProcessGroup | None" = None
) -> Tensor:
    """Returns the sum over the ranks of `linear(x, weight)`, plus bias, on every rank.

    Each rank has its own input features of x [..., K] and weight [N, K], and the same bias [N], which counts once.
    Many rows go in pieces, and each piece's all-reduce overlaps the next one's product. The ranks' terms are rounded
    to x's type. Gradients are those of one loss that every rank computes alike from the result.
    """
    with Agreement("row_parallel_linear", group, x) as agreement:
        refuse_transforms(agreement.operator)
        rows = as_rows(agreement.operator, "x", x)
        outline = linear(rows[:0], weight, bias)
        shape = [*x.shape[:-1], outline.shape[1]]
        agreement.facts = {"the result's shape": shape, "the type of x": outline.dtype}
    out = sum_over_ranks(agreement, (linear(piece, weight) for piece in rows.tensor_split(count_pieces(len(rows)))))
    return (out if bias is None else (out + bias).to(out.dtype)).view(shape)


def expert_parallel_moe(
    x: Tensor,
    w1: Tensor | PackedWeight,
    w2: Tensor | PackedWeight,
    topk_weights: Tensor,
    topk_ids: Tensor,
    *,
    replicated: bool = False,
    group: "dist.ProcessGroup | None" = None,
) -> Tensor:
    """`fused_moe`, where rank r holds only the E experts from r * E on. Ids count the experts of all the ranks.

    Each rank brings its own tokens, any number of them. A token travels once to each rank that has any of its experts.
    If every rank has the same tokens and choices, `replicated` lets one all-reduce do instead. The ranks' terms are
    added in fp32. It has no gradients, and raises if they are needed.
    """
    name = "expert_parallel_moe"
    with Agreement(name, group, x) as agreement:
        if needs_gradients(x, w1, w2, topk_weights):
            raise RuntimeError(f"tegula.{name} has no gradients. Call it under torch.no_grad()")
        rows = autocast_operand(as_rows(name, "x", x))
        weights, ids = as_rows(name, "topk_weights", topk_weights), as_rows(name, "topk_ids", topk_ids)
        for argument, choices in (("topk_weights", topk_weights), ("topk_ids", topk_ids)):
            if choices.shape != (wanted := (*x.shape[:-1], weights.shape[1])):
                refuse(name, argument, f"of shape {list(wanted)}", list(choices.shape))
        fused_moe(rows[:0], w1, w2, weights[:0], ids[:0])
        experts = w1.shape[0]
        check_indices(name, "topk_ids", ids, 0, agreement.size * experts)
        agreement.facts = {
            "replicated": bool(replicated),
            "the shape of x" if replicated else "the width of x": list(x.shape) if replicated else x.shape[-1],
            "the type of x": rows.dtype,
            "the number of experts in w1": experts,
            "the width of topk_ids": ids.shape[1],
        }

    def own_share(rows: Tensor, weights: Tensor, ids: Tensor) -> Tensor:
        first, total = agreement.rank * experts, agreement.size * experts
        return fused_moe(rows, w1, w2, weights, ids, first_expert=first, num_experts=total, out_dtype=torch.float32)

    if replicated:
        out = sum_over_ranks(agreement, [own_share(rows, weights, ids)])
    else:
        trip = _RoundTrip(agreement, ids.long() // max(experts, 1))
        out = trip.back(own_share(*trip.out(rows, weights.float(), ids.int())))
    return out.to(rows.dtype).view(x.shape)


class _RoundTrip:
    """Takes tokens to other ranks, and brings back the sum of what those make of them."""

    def __init__(self, agreement: Agreement, destinations: Tensor) -> None:
        """destinations [T, k] holds ranks. A token goes once to each that it names."""
        goes = destinations.new_zeros(agreement.size, len(destinations)).scatter_(0, destinations.T, 1)
        self._tokens = goes.nonzero()[:, 1]
        self._rows = (goes.flatten().cumsum(0).view_as(goes) * goes - 1).T
        self._group = agreement.group
        leaving = goes.sum(1)
        arriving = torch.empty_like(leaving)
        agreement.wait()
        dist.all_to_all_single(arriving, leaving, group=self._group)
        self._leaving, self._arriving = leaving.tolist(), arriving.tolist()

    def _send(self, rows: Tensor, leaving: list[int], arriving: list[int]) -> tuple[Tensor, Any]:
        received = rows.new_empty(sum(arriving), rows.shape[1])
        return received, dist.all_to_all_single(received, rows, arriving, leaving, self._group, async_op=True)

    def out(self, *tensors: Tensor) -> list[Tensor]:
        sent = [self._send(each.index_select(0, self._tokens), self._leaving, self._arriving) for each in tensors]
        for _, exchange in sent:
            exchange.wait()
        return [received for received, _ in sent]

    def back(self, results: Tensor) -> Tensor:
        received, exchange = self._send(results, self._arriving, self._leaving)
        exchange.wait()
        return moe_combine(received, received.new_ones(self._rows.shape), self._rows)
