"""Moving elements by index."""

import torch
from torch import Tensor

from tegula._operator import native
from tegula._value_checks import check_between
from tegula.compat.ops_multimodal_fusion._arguments import long_indices


def index_copy(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """Returns x with the slices at `index` along dim replaced by those of source."""
    return torch.index_copy(x, dim, long_indices(index), source)


def index_reduce(x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, include_self: bool = True) -> Tensor:
    """Returns x with the slices of source folded into those at `index`, by "prod", "mean", "amax" or "amin"."""
    return torch.index_reduce(x, dim, index, source, reduce, include_self=include_self)


def put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    """Returns x with source written, or added, at these indices of its flattened form."""
    return torch.put(x, long_indices(index), source, accumulate)


def take(x: Tensor, index: Tensor) -> Tensor:
    """Returns the elements at these indices of the flattened x."""
    return torch.take(x, long_indices(index))


def searchsorted(sorted_sequence: Tensor, values: Tensor, out_int32: bool = False, right: bool = False) -> Tensor:
    """Returns where each value would go in the last dimension of sorted_sequence."""
    return torch.searchsorted(sorted_sequence, values, out_int32=out_int32, right=right)


def tril_indices(row: int, col: int, offset: int = 0, out_int32: bool = False) -> Tensor:
    """Returns the rows and columns [2, N] of a lower triangle, on the default device."""
    return torch.tril_indices(row, col, offset, dtype=torch.int32 if out_int32 else torch.int64)


def triu_indices(row: int, col: int, offset: int = 0, out_int32: bool = False) -> Tensor:
    """Returns the rows and columns [2, N] of an upper triangle, on the default device."""
    return torch.triu_indices(row, col, offset, dtype=torch.int32 if out_int32 else torch.int64)


def _fake_permutation(pivots: Tensor, perm_size: int) -> Tensor:
    return pivots.new_empty((*pivots.shape[:-1], perm_size), dtype=torch.int64)


@native("unpack_pivots", fake=_fake_permutation)
def unpack_pivots(pivots: Tensor, perm_size: int) -> Tensor:
    """Returns the int64 permutations [..., perm_size] of LAPACK's pivots [..., k], which count from 1.

    From the identity, entries i and pivots[..., i] - 1 are swapped for each i in turn.
    """
    check_between("unpack_pivots", "pivots", pivots, 1, perm_size)
    order = torch.arange(perm_size, device=pivots.device).repeat(*pivots.shape[:-1], 1)
    for step in range(pivots.shape[-1]):
        other, own = pivots[..., step, None].long() - 1, order[..., step, None].clone()
        order[..., step, None] = order.gather(-1, other)
        order.scatter_(-1, other, own)
    return order


@native("fft_conj_symmetry")
def fft_conj_symmetry(input: Tensor, dim: int, out_size: int) -> Tensor:
    """Widens a one-sided complex64 spectrum along dim to out_size bins. Each new bin k is conj(input[out_size - k])."""
    mirrored = input.narrow(dim, 1, out_size - input.shape[dim]).flip(dim).conj_physical()
    return torch.cat([input, mirrored], dim).contiguous()
