"""Inverses of I + M, for a strictly triangular M."""

import math

import torch
from torch import Tensor

from tegula._cuda import CudaKernel
from tegula._fakes import fake_like_first
from tegula._operator import native
from tegula._sequences import Chunks, sequence_bounds
from tegula._triangular import identity_like, plain_inverse
from tegula.compat.pto_kernels._conventions import ABSENT, fake_in_fp32, native_on_sequences, product, unless_absent


@native("pto_tri_inv", fake=fake_like_first, cuda=CudaKernel())
def pto_tri_inv(x: Tensor, /) -> Tensor:
    """Returns the inverse of I + the strict lower triangle of x [..., n, n], by substitution."""
    return plain_inverse(x, upper=False)


@native("pto_tri_inv_trick", fake=fake_in_fp32)
def pto_tri_inv_trick(M: Tensor, /) -> Tensor:
    """Returns (I - M)(I + M^2)(I + M^4)... in fp32, with all the powers below n.

    That is the inverse of I + M, if M [..., n, n] is zero outside one of its strict triangles.
    """
    power = M.float()
    inverse, exponent = identity_like(M) - power, 2
    while exponent < M.shape[-1]:
        power, exponent = product(power, power), 2 * exponent
        inverse = inverse + product(inverse, power)
    return inverse


@native("pto_tri_inv_ns", fake=fake_in_fp32)
def pto_tri_inv_ns(M: Tensor, num_iters: int = 0, scale_value: float = 0.0) -> Tensor:
    """Returns the inverse of I + M in fp32, by `num_iters` steps of Newton-Schulz from I / `scale_value`.

    M [..., n, n] is zero outside one of its strict triangles. By default the scale is 2n, and the steps are enough.
    """
    n, identity = M.shape[-1], identity_like(M)
    scale = scale_value or 2.0 * max(n, 1)
    rate = min(1 / scale, 2 - 1 / scale)
    inverse = identity / scale
    for _ in range(num_iters or math.ceil(math.log2((8 * n + 32) / rate))):
        inverse = inverse + product(inverse, identity - inverse - product(M, inverse))
    return inverse


@native_on_sequences("pto_tri_inv_rec_unroll", fake=fake_like_first, cuda=CudaKernel())
def pto_tri_inv_rec_unroll(
    M: Tensor, cu_seqlens: Tensor | None = ABSENT, is_bsnd_format: bool = False, is_lower: bool = False
) -> Tensor:
    """Returns the inverse of I + the strict upper (or lower) triangle of M [..., n, n], by merging diagonal blocks.

    With `is_bsnd_format`, M is [B, S, H, C] and holds a matrix for each head and chunk of C tokens. Chunks restart with
    each sequence of `cu_seqlens`. One of c < C tokens inverts its first c columns, and the others come out as zero.
    """
    if not is_bsnd_format:
        return plain_inverse(M, upper=not is_lower)
    batch, tokens, _, length = M.shape
    bounds = sequence_bounds("pto_tri_inv_rec_unroll", unless_absent(cu_seqlens), batch, tokens)
    if M.numel() == 0:
        return M.clone()
    chunks = Chunks(bounds, length, M.device)
    squares = chunks.split(M.flatten(0, 1)[..., : chunks.width]).where(chunks.is_real[:, None, None], 0)
    inverses = plain_inverse(squares.transpose(1, 2), upper=not is_lower).transpose(1, 2)
    return torch.nn.functional.pad(chunks.join(inverses), (0, length - chunks.width)).view(M.shape)
