"""The operators of pto-kernels that are no part of linear attention."""

import torch
from torch import Tensor

from tegula._activation import swiglu
from tegula._fakes import fake_like_first
from tegula._operator import native
from tegula._value_checks import check_below
from tegula.compat.pto_kernels._conventions import fake_in_fp32, product


@native("pto_abs")
def pto_abs(x: Tensor, /) -> Tensor:
    """Returns |x|."""
    return x.abs()


def pto_swiglu(x: Tensor, dim: int = -1) -> Tensor:
    """Returns silu(a) * b, where a and b are the first and second halves of x along dim."""
    try:
        return swiglu(x, dim=dim)
    except (TypeError, ValueError) as error:
        raise type(error)(str(error).replace("tegula.swiglu:", "tegula.pto_swiglu:")) from None


@native("pto_csr_gather", fake=fake_like_first)
def pto_csr_gather(values: Tensor, indices: Tensor, x: Tensor, /) -> Tensor:
    """Returns values[i] * x[indices[i]], for values [m], x [n], and int32 or int64 indices [m] in [0, n)."""
    # Where it cannot read them, index_select checks.
    check_below("pto_csr_gather", "indices", indices, x.shape[0])
    return (values.float() * x.index_select(0, indices).float()).to(values.dtype)


@native("pto_scan_ul1", fake=fake_in_fp32)
def pto_scan_ul1(x: Tensor, /) -> Tensor:
    """Returns the inclusive prefix sum of x [n], in fp32."""
    return x.float().cumsum(0)


def _fake_product(a: Tensor, b: Tensor) -> Tensor:
    return a.new_empty((*a.shape[:-1], b.shape[-1]), dtype=torch.float32)


@native("pto_simple_matmul", fake=_fake_product)
def pto_simple_matmul(a: Tensor, b: Tensor, /) -> Tensor:
    """Returns the product of a [..., M, K] and b [..., K, N], in fp32. The leading dimensions must be the same."""
    return product(a, b)


@native("pto_batch_matrix_square", fake=fake_in_fp32)
def pto_batch_matrix_square(x: Tensor, /) -> Tensor:
    """Returns the product of each matrix of x [..., n, n] with itself, in fp32."""
    x = x.float()
    return product(x, x)
