"""Choosing experts, and the steps around their products."""

import sys

from torch import Tensor
from torch.nn import functional as F

from tegula._operator import refuse
from tegula._routing import moe_combine, moe_expand, moe_sort, moe_topk
from tegula._value_checks import check_indices
from tegula.compat.torch_mlu_ops._activations import active
from tegula.compat.torch_mlu_ops._arguments import (
    deliver,
    expect_floats,
    expect_integer_vector,
    expect_none,
    expect_one_of,
    expect_shape,
)


def _topk(
    scoring: str,
    logits: Tensor,
    topk: int,
    normalize: bool,
    num_expert_group: int,
    topk_group: int,
    mask: None,
    normed_by: str,
    route_scale: float,
    score_bias: Tensor | None,
) -> tuple[Tensor, Tensor]:
    name = f"moe_{scoring}_topk"
    expect_none(name, "mask", mask)
    expect_one_of(name, "normed_by", normed_by, ["topk_logit", "softmax_logit"])
    if num_expert_group <= 1 and topk_group > 1:
        refuse(name, "topk_group", "at most 1 without groups", topk_group)
    weights, ids = moe_topk(
        logits,
        topk,
        scoring=scoring,
        renormalize=normalize and normed_by == "topk_logit",
        num_groups=max(num_expert_group, 1),
        topk_groups=topk_group if num_expert_group > 1 else None,
        score_bias=score_bias,
        route_scale=route_scale,
    )
    if normalize and normed_by == "softmax_logit" and scoring == "sigmoid":  # A softmax sums to 1 already.
        weights = weights / logits.float().sigmoid().sum(-1, keepdim=True)
    return weights, ids


def moe_softmax_topk(
    input: Tensor,
    topk: int,
    normalize: bool = False,
    num_expert_group: int = -1,
    topk_group: int = 0,
    mask: None = None,
    normed_by: str = "topk_logit",
    route_scale: float = 1.0,
    *,
    score_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Returns the float32 weights and the int32 ids of the best experts, by a softmax over input [..., E].

    normalize divides by the sum of the chosen scores, or with normed_by="softmax_logit" by that of all.
    """
    return _topk(
        "softmax", input, topk, normalize, num_expert_group, topk_group, mask, normed_by, route_scale, score_bias
    )


def moe_sigmoid_topk(
    input: Tensor,
    topk: int,
    normalize: bool = False,
    num_expert_group: int = -1,
    topk_group: int = 0,
    mask: None = None,
    normed_by: str = "topk_logit",
    route_scale: float = 1.0,
    *,
    score_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """As `moe_softmax_topk`, with sigmoids. Given score_bias, a group ranks as the sum of its best two."""
    return _topk(
        "sigmoid", input, topk, normalize, num_expert_group, topk_group, mask, normed_by, route_scale, score_bias
    )


def moe_gen_idx(expert_id: Tensor, expert_num: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Sorts the choices in expert_id [T, topk] by expert.

    Returns the token of each row, the row of each choice, the experts' counts [E], and their running sums [E + 1].
    """
    tokens, rows, offs = moe_sort(expert_id, expert_num)
    sums = F.pad(offs, (1, 0))
    return tokens, rows.flatten(), sums.diff(), sums


def _local_rows(operator: str, sums: Tensor | None, start: int, size: int, total: int) -> range:
    """Which of all the sorted rows belong to this rank's experts."""
    if sums is None:
        if start != 0:
            refuse(operator, "start_expert_id", "0 without cusum_token_count", start)
        return range(total)
    expect_integer_vector(operator, "cusum_token_count", sums)
    if not len(sums) or sums[0] != 0 or (sums.diff() < 0).any():
        refuse(operator, "cusum_token_count", "non-decreasing from 0", sums.tolist())
    experts = len(sums) - 1
    if not 0 <= start < experts:
        refuse(operator, "start_expert_id", f"within [0, {experts})", start)
    if not 1 <= size <= experts - start:
        refuse(operator, "expert_size", f"from 1 to {experts - start}", size)
    if int(sums[start + size]) > total:
        refuse(operator, "cusum_token_count", f"at most {total}", int(sums[start + size]))
    return range(int(sums[start]), int(sums[start + size]))


def moe_expand_input(
    input: Tensor,
    gather_idx: Tensor,
    cusum_token_count: Tensor | None = None,
    start_expert_id: int = 0,
    expert_size: int = 0,
) -> Tensor:
    """Returns input[gather_idx]. With cusum_token_count, the given experts' rows come first, and the rest are zero."""
    expect_integer_vector("moe_expand_input", "gather_idx", gather_idx)
    local = _local_rows("moe_expand_input", cusum_token_count, start_expert_id, expert_size, len(gather_idx))
    rows = moe_expand(input, gather_idx[local.start : local.stop])
    return rows if len(rows) == len(gather_idx) else F.pad(rows, (0, 0, 0, len(gather_idx) - len(rows)))


def moe_active(
    input: Tensor,
    act_mode: str,
    is_gated: bool,
    output: Tensor | None = None,
    bias: Tensor | None = None,
    cusum_token_count: Tensor | None = None,
    start_expert_id: int = 0,
    expert_size: int = 0,
) -> Tensor:
    """`active`, after adding to each row its expert's row of bias [E, C]. The given experts' rows come first.

    output may be a part of input.
    """
    name = "moe_active"
    expect_floats(name, "input", input, input.shape)
    count = input.shape[:-1].numel()
    # The input may hold the local rows alone, so their numbers among all the rows have no limit.
    local = _local_rows(name, cusum_token_count, start_expert_id, expert_size, sys.maxsize)
    if cusum_token_count is not None and len(local) > count:
        refuse(name, "cusum_token_count", f"of at most {count} rows for the given experts", len(local))
    biased = input
    if bias is not None:
        if cusum_token_count is None:
            refuse(name, "cusum_token_count", "given with a bias", None)
        expect_floats(name, "bias", bias, (len(cusum_token_count) - 1, *input.shape[-1:]))
        experts = slice(start_expert_id, start_expert_id + expert_size)
        terms = bias[experts].float().repeat_interleave(cusum_token_count.diff()[experts], 0)
        biased = input + F.pad(terms, (0, 0, 0, count - len(local))).view(input.shape)
    return deliver(name, "output", output, active(biased, act_mode, is_gated).to(input.dtype))


def moe_combine_result(
    input: Tensor,
    reduce_weight: Tensor,
    gather_ids: Tensor,
    residual: Tensor | None = None,
    cusum_token_count: Tensor | None = None,
    start_expert_id: int = 0,
    expert_size: int = 0,
    bias: None = None,
) -> Tensor:
    """Returns residual[t] + the sum over j of reduce_weight[t, j] * input[gather_ids[t * topk + j]].

    With cusum_token_count, input starts with the given experts' rows, and those of the others count as zero.
    """
    name = "moe_combine_result"
    expect_none(name, "bias", bias)
    expect_integer_vector(name, "gather_ids", gather_ids)
    expect_shape(name, "gather_ids", gather_ids, [reduce_weight.numel()])
    total = len(input if cusum_token_count is None else gather_ids)
    check_indices(name, "gather_ids", gather_ids, 0, total)
    local = _local_rows(name, cusum_token_count, start_expert_id, expert_size, total)
    rows = (gather_ids - local.start).where((gather_ids >= local.start) & (gather_ids < local.stop), -1)
    return moe_combine(input, reduce_weight, rows.reshape(reduce_weight.shape), residual)
