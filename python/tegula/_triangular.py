"""The inverse of a unit triangular matrix."""

from typing import Literal

import torch
from torch import Tensor

from tegula._autograd import Backward
from tegula._cuda import CudaKernel
from tegula._fakes import fake_like_first
from tegula._operator import native

Method = Literal["auto", "column_sweep", "recursive", "newton_schulz", "neumann"]


def identity_like(m: Tensor) -> Tensor:
    return torch.eye(m.shape[-1], dtype=torch.float32, device=m.device).expand(m.shape)


def plain_inverse(m: Tensor, upper: bool) -> Tensor:
    # Some devices read the other triangle too, and so does the derivative.
    strict = m.float().triu(1) if upper else m.float().tril(-1)
    inverse: Tensor = torch.linalg.solve_triangular(strict, identity_like(m), upper=upper, unitriangular=True)
    return inverse.to(m.dtype).contiguous()


@native(
    "unit_tri_inv",
    fake=fake_like_first,
    backward=Backward("unit_tri_inv_backward", ("m",), uncopied=lambda _: ("m",)),
    cuda=CudaKernel(),
)
def unit_tri_inv(m: Tensor, *, upper: bool = False, method: Method = "auto") -> Tensor:
    """Returns the inverse of I + the strict lower (or upper) triangle of m [..., n, n]. The rest of m is ignored.

    "auto" is "column_sweep", which is substitution: the fastest method, and stable. "recursive" merges the inverses of
    diagonal blocks, "newton_schulz" iterates, and "neumann" sums the powers of the triangle, which fails on large
    entries of one sign. The gradient is that of the exact inverse, and plain PyTorch always uses substitution.
    On Ascend, "auto" is "recursive".
    """
    return plain_inverse(m, upper)
