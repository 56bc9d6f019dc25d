"""Routing tokens to experts, and the steps around the experts' own products."""

import torch
from torch import Tensor
from torch.nn import functional as F

from tegula._operator import native
from tegula._value_checks import check_indices


def _best_first(merits: Tensor) -> Tensor:
    return merits.sort(dim=-1, descending=True, stable=True).indices


def _best_in_groups(merits: Tensor, num_groups: int, topk_groups: int, sums_two: bool) -> Tensor:
    """The ids in the best groups, best first."""
    grouped = merits.unflatten(-1, (num_groups, -1))
    size = grouped.shape[-1]
    groups = _best_first(grouped.topk(min(1 + sums_two, size)).values.sum(-1))[..., :topk_groups].sort().values
    eligible: Tensor = (groups[..., None] * size + torch.arange(size, device=merits.device)).flatten(-2)
    return eligible.gather(-1, _best_first(merits.gather(-1, eligible)))


@native("moe_topk")
def _moe_topk(
    logits: Tensor,
    k: int,
    scoring: str,
    renormalize: bool,
    num_groups: int,
    topk_groups: int | None,
    score_bias: Tensor | None,
    route_scale: float,
) -> tuple[Tensor, Tensor]:
    logits = logits.float()
    scores = logits.softmax(-1) if scoring == "softmax" else logits.sigmoid()
    merits = (logits if score_bias is None else scores + score_bias.float()).detach()
    if k and topk_groups is not None and topk_groups < num_groups:
        ids = _best_in_groups(merits, num_groups, topk_groups, scoring == "sigmoid" and score_bias is not None)
    else:
        ids = _best_first(merits)
    weights = scores.gather(-1, ids[..., :k])
    if renormalize:
        total = weights.sum(-1, keepdim=True)
        weights = weights / total.where(total != 0, 1)
    return weights * route_scale, ids[..., :k].int()


def moe_topk(
    logits: Tensor,
    k: int,
    *,
    scoring: str = "softmax",
    renormalize: bool = False,
    num_groups: int = 1,
    topk_groups: int | None = None,
    score_bias: Tensor | None = None,
    route_scale: float = 1.0,
) -> tuple[Tensor, Tensor]:
    """Chooses k experts for each row of logits [..., E]. Returns their float32 weights and int32 ids, both [..., k].

    The best comes first, and a tie goes to the lower id. NaN beats every number, so ids are always valid and distinct.

    Args:
        logits: The router's output.
        k: How many experts each token gets.
        scoring: "softmax", over all the experts, or "sigmoid". An expert's weight is its score.
        renormalize: Divides a token's weights by their sum, unless that is 0.
        num_groups: Cuts the experts into this many equal groups of neighbours.
        topk_groups: Only this many groups are eligible; by default, all. A group ranks as its best expert does or,
            with sigmoids and a score_bias, as the sum of its best two.
        score_bias: [E]. It joins the scores for the choice, but not the weights.
        route_scale: Multiplies the weights last.
    """
    return _moe_topk(logits, k, scoring, renormalize, num_groups, topk_groups, score_bias, route_scale)


def plain_sort(topk_ids: Tensor, num_experts: int) -> tuple[Tensor, Tensor, Tensor]:
    ids, order = topk_ids.flatten().long().sort(stable=True)
    offs = torch.searchsorted(ids, torch.arange(num_experts, device=ids.device), right=True)
    return (order // max(topk_ids.shape[1], 1)).int(), order.argsort().view(topk_ids.shape).int(), offs.int()


def _fake_sort(topk_ids: Tensor, num_experts: int) -> tuple[Tensor, ...]:
    shapes = [(topk_ids.numel(),), topk_ids.shape, (num_experts,)]
    return tuple(topk_ids.new_empty(shape, dtype=torch.int32) for shape in shapes)


@native("moe_sort", fake=_fake_sort)
def moe_sort(topk_ids: Tensor, num_experts: int) -> tuple[Tensor, Tensor, Tensor]:
    """Gives each choice in topk_ids [T, k] a row, in the order of the experts and then of the tokens.

    Returns three int32 tensors: the token of each row [T * k], for `moe_expand`; the row of each choice [T, k], for
    `moe_combine`; and where each expert's rows end [num_experts], for `grouped_matmul`.
    """
    check_indices("moe_sort", "topk_ids", topk_ids, 0, num_experts)
    return plain_sort(topk_ids, num_experts)


@native("moe_expand", fake=lambda x, tokens: x.new_empty(tokens.shape[0], x.shape[1]))
def moe_expand(x: Tensor, tokens: Tensor) -> Tensor:
    """Returns x[tokens], for x [T, H] of floats or int8 and tokens [R] within [0, T)."""
    check_indices("moe_expand", "tokens", tokens, 0, x.shape[0])
    return x.index_select(0, tokens)


def plain_combine(y: Tensor, topk_weights: Tensor, rows: Tensor) -> Tensor:
    """In fp32."""
    chosen = F.pad(y.float(), (0, 0, 1, 0))[rows + 1]
    return (topk_weights.float().where(rows >= 0, 0)[..., None] * chosen).sum(1)


@native("moe_combine", fake=lambda y, _weights, rows, residual=None: y.new_empty(rows.shape[0], y.shape[1]))
def moe_combine(y: Tensor, topk_weights: Tensor, rows: Tensor, residual: Tensor | None = None) -> Tensor:
    """Returns residual + the sum over j of topk_weights[:, j, None] * y[rows[:, j]], in y's type.

    y is [R, H], topk_weights and rows are [T, k], and residual is [T, H]. A row of -1 is left out of the sum.
    """
    check_indices("moe_combine", "rows", rows, -1, y.shape[0])
    total = plain_combine(y, topk_weights, rows)
    return (total if residual is None else total + residual.float()).to(y.dtype)
