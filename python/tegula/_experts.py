"""A layer of routed experts as one operator."""

import itertools

import torch
from torch import Tensor
from torch.nn import functional as F

from tegula._matmul import plain_product
from tegula._operator import autocast_operand, check_float_type, native, refuse
from tegula._packed_weight import PackedWeight, from_panels
from tegula._routing import plain_combine, plain_sort
from tegula._value_checks import check_indices


def _project(x: Tensor, weight: Tensor, packing: list[int]) -> Tensor:
    return plain_product(x, (from_panels(weight, *packing) if packing else weight).T, torch.float32)


def _fake(x: Tensor, *arguments: object) -> Tensor:
    out_dtype = arguments[-1]
    return x.new_empty(x.shape, dtype=out_dtype if isinstance(out_dtype, torch.dtype) else x.dtype)


@native("fused_moe", fake=_fake)
def _fused_moe(
    x: Tensor,
    w1: Tensor,
    w2: Tensor,
    topk_weights: Tensor,
    topk_ids: Tensor,
    w1_packing: list[int],
    w2_packing: list[int],
    first_expert: int,
    num_experts: int | None,
    out_dtype: torch.dtype | None,
) -> Tensor:
    experts, count = len(w1), x.shape[:-1].numel()
    check_indices("fused_moe", "topk_ids", topk_ids, 0, experts if num_experts is None else num_experts)
    flat, weights, ids = (each.reshape(count, each.shape[-1]) for each in (x, topk_weights, topk_ids - first_expert))
    is_here = (ids >= 0) & (ids < experts)
    tokens, rows, offs = plain_sort(ids.where(is_here, experts), experts)
    ends = [0] * experts if x.is_meta else offs.tolist()

    results = [flat[:0].float()]
    for (begin, end), first, second in zip(itertools.pairwise([0, *ends]), w1.unbind(), w2.unbind(), strict=True):
        # The first always runs, so that the result depends on the weights even if no token comes here.
        if begin < end or len(results) == 1:
            gate, up = _project(flat[tokens[begin:end]], first, w1_packing).tensor_split(2, -1)
            hidden = F.silu(gate) * up
            results.append(_project(hidden.bfloat16() if x.dtype == torch.bfloat16 else hidden, second, w2_packing))
    return plain_combine(torch.cat(results), weights, rows.where(is_here, -1)).view(x.shape).to(out_dtype or x.dtype)


def with_packing(weight: Tensor | PackedWeight) -> tuple[Tensor, list[int]]:
    """The experts' memory and, if it holds panels, their N, K and group size."""
    if not isinstance(weight, PackedWeight):
        return weight, []
    return weight._data, [weight._shape[1], weight._shape[2], weight._group_size] if weight._in_panels else []


def fused_moe(
    x: Tensor,
    w1: Tensor | PackedWeight,
    w2: Tensor | PackedWeight,
    topk_weights: Tensor,
    topk_ids: Tensor,
    *,
    first_expert: int = 0,
    num_experts: int | None = None,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    """Returns for each token the weighted sum of its experts' results, w2[e] @ swiglu(w1[e] @ x).

    Sums are fp32. If x is bfloat16, so is what swiglu gives to the second product. Under autocast x is cast as for a
    product, and the weights keep their type.

    Args:
        x: [..., H].
        w1: [E, 2 I, H], the gate's rows first. It may have any strides, or come from `pack_weight`.
        w2: [E, H, I], likewise.
        topk_weights: [..., k].
        topk_ids: [..., k], int32 or int64, within [0, num_experts).
        first_expert: The id of the expert in w1[0] and w2[0].
        num_experts: How many there are in all; by default, E. Those whose weights are not here add nothing.
        out_dtype: The result's type; by default, x's.
    """
    if out_dtype is not None:
        check_float_type("fused_moe", "out_dtype", out_dtype)
    if torch._C._is_any_autocast_enabled():
        x = autocast_operand(x)
    for name, layout, weight in (("w1", "[E, 2 I, H]", w1), ("w2", "[E, H, I]", w2)):
        if isinstance(weight, PackedWeight) and len(weight._shape) != 3:
            refuse("fused_moe", name, layout, list(weight._shape))
    (first, w1_packing), (second, w2_packing) = with_packing(w1), with_packing(w2)
    return _fused_moe(
        x, first, second, topk_weights, topk_ids, w1_packing, w2_packing, first_expert, num_experts, out_dtype
    )
