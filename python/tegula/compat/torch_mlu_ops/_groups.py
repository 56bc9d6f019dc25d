"""Products in groups, whose sizes are given as counts."""

import itertools

import torch
from torch import Tensor
from torch.nn import functional as F

from tegula._matmul import grouped_matmul
from tegula._operator import check_float_type, refuse
from tegula._quant_matmul import quant_matmul
from tegula._routing import moe_expand
from tegula._value_checks import check_indices
from tegula.compat.torch_mlu_ops._arguments import (
    deliver,
    expect_floats,
    expect_integer_vector,
    expect_none,
    expect_shape,
)


def _gathered(operator: str, a: Tensor, expand_idx: Tensor | None) -> Tensor:
    if a.dim() != 2:
        refuse(operator, "a", "a matrix", list(a.shape))
    if expand_idx is None:
        return a
    expect_integer_vector(operator, "expand_idx", expand_idx)
    check_indices(operator, "expand_idx", expand_idx, 0, len(a))
    return moe_expand(a, expand_idx)


def _check_counts(operator: str, name: str, counts: Tensor, b: Tensor, total: int) -> None:
    expect_integer_vector(operator, name, counts)
    if b.dim() == 3:
        expect_shape(operator, name, counts, b.shape[:1])
    sizes = counts.tolist()
    if min(sizes, default=0) < 0 or sum(sizes) > total:
        refuse(operator, name, f"counts that sum to at most {total}", sizes)


def _finish(
    operator: str,
    product: Tensor,
    counts: Tensor,
    c: Tensor | None,
    alpha: Tensor | None,
    beta: Tensor | None,
    bias: Tensor | None,
) -> Tensor:
    """alpha * product + beta * c + bias, with each group's own. As in BLAS, a beta of 0 does not read c."""
    expect_floats(operator, "c", c, product.shape)
    expect_floats(operator, "alpha", alpha, counts.shape)
    expect_floats(operator, "beta", beta, counts.shape)
    expect_floats(operator, "bias", bias, (len(counts), product.shape[-1]))

    def spread(rows: Tensor) -> Tensor:
        if product.dim() == 3:
            return rows.float()[:, None]
        repeated = rows.float().repeat_interleave(counts, 0)
        return F.pad(repeated, (0, 0, 0, len(product) - len(repeated)))

    if alpha is not None:
        product = product * spread(alpha[:, None])
    if c is not None:
        if beta is None:
            refuse(operator, "beta", "given with c", None)
        factors = spread(beta[:, None])
        product = product + factors * c.where(factors != 0, 0)
    return product if bias is None else product + spread(bias)


def group_gemm(
    a: Tensor,
    b: Tensor,
    group_list: Tensor,
    expand_idx: Tensor | None = None,
    c: Tensor | None = None,
    alpha: Tensor | None = None,
    beta: Tensor | None = None,
    max_in_group_list: int = 0,
    bias: Tensor | None = None,
    d: Tensor | None = None,
    trans_a: bool = False,
    trans_b: bool = True,
) -> Tensor:
    """Returns alpha[e] * a_e @ b[e].T + beta[e] * c_e + bias[e] for each group, in d if that is given.

    b is [E, N, K], and group_list [E] counts the rows of a, after expand_idx has gathered them. Rows that no group has
    are zero. If b is [N, K], the groups cut K, and the result is [E, M, N]. max_in_group_list is a hint that changes
    nothing.
    """
    name = "group_gemm"
    expect_floats(name, "a", a, a.shape)
    left = _gathered(name, a, expand_idx)
    left = left.T if trans_a else left
    if b.dim() not in (2, 3) or b.shape[-1 if trans_b else -2] != left.shape[1]:
        refuse(name, "b", f"of 2 or 3 dimensions, with a depth of {left.shape[1]}", list(b.shape))
    _check_counts(name, "group_list", group_list, b, left.shape[0 if b.dim() == 3 else 1])
    is_final = all(each is None for each in (c, alpha, bias))
    product = grouped_matmul(left if is_final else left.float(), b.mT if trans_b else b, group_list.cumsum(0))
    return deliver(name, "d", d, _finish(name, product, group_list, c, alpha, beta, bias).to(a.dtype))


def smooth_quant_group_gemm(
    a: Tensor,
    b: Tensor,
    m_list: Tensor,
    expand_idx: Tensor | None,
    c: Tensor | None,
    alpha: Tensor | None,
    beta: Tensor | None,
    a_scale: Tensor,
    b_scale: Tensor,
    dtype: torch.dtype,
    max_m: int = 0,
    bias: Tensor | None = None,
    quant_flag: None = None,
) -> Tensor:
    """`group_gemm` for int8 a and b [E, N, K], whose products are scaled first.

    a_scale has a factor for each row of the result. b_scale is [E, N], or [groups, E, N] for equal parts of K.
    """
    name = "smooth_quant_group_gemm"
    expect_none(name, "quant_flag", quant_flag)
    check_float_type(name, "out_dtype", dtype)
    if a.dtype != torch.int8:
        refuse(name, "a", "int8", a.dtype)
    a = _gathered(name, a, expand_idx)
    depth = a.shape[1]
    if b.dtype != torch.int8 or b.dim() != 3 or b.shape[2] != depth:
        refuse(name, "b", f"int8 [E, N, {depth}]", f"{b.dtype} {list(b.shape)}")
    _check_counts(name, "m_list", m_list, b, len(a))
    expect_floats(name, "a_scale", a_scale, a.shape[:1])
    scales = b_scale if b_scale.dim() == 3 else b_scale[None]
    if scales.shape[1:] != b.shape[:2] or not len(scales) or depth % len(scales):
        refuse(name, "b_scale", f"{list(b.shape[:2])}, or that for each equal part of K", list(b_scale.shape))

    product = a.new_zeros(len(a), b.shape[1], dtype=torch.float32)
    for left, right, scale in zip(a.tensor_split(len(scales), 1), b.tensor_split(len(scales), 2), scales, strict=True):
        for expert, (begin, end) in enumerate(itertools.pairwise([0, *m_list.cumsum(0).tolist()])):
            if begin < end:
                rows = slice(begin, end)
                product[rows] += quant_matmul(
                    left[rows], right[expert].T, a_scale[rows], scale[expert], out_dtype=torch.float32
                )
    return _finish(name, product, m_list, c, alpha, beta, bias).to(dtype)
