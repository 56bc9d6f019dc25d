"""The two steps of sparse convolution that ops-multimodal-fusion has as operators, with its signatures."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from tegula._operator import has_values, native, refuse
from tegula._value_checks import check_below
from tegula.geometry._arguments import check_different
from tegula.geometry._sites_plain import check_inside, keys_of, look_up, shifts_of


def _fake_lookup(coords: Tensor, _shape: Sequence[int], ksize: Sequence[int], *_: object) -> Tensor:
    return coords.new_empty(coords.shape[0], math.prod(ksize), dtype=torch.int32)


@native("get_indice_pairs_subm_lookup", fake=_fake_lookup)
def get_indice_pairs_subm_lookup(
    coords: Tensor,
    spatial_shape: Sequence[int],
    ksize: Sequence[int],
    dilation: Sequence[int],
    sorted_enc: Tensor,
    sorted_row: Tensor,
) -> Tensor:
    """For coords [N, D] and each offset, the row at coord + (offset - (ksize - 1) // 2) * dilation, or -1.

    The result is int32 [N, K]. `sorted_enc` holds the voxels' row-major places in the grid, sorted, and `sorted_row`
    their rows. Of equal places, the first counts.
    """
    name = "get_indice_pairs_subm_lookup"
    check_inside(name, "coords", coords, spatial_shape)
    check_below(name, "sorted_row", sorted_row, 2**31)
    if has_values(sorted_enc) and ((sorted_enc < 0).any() or (sorted_enc.diff() < 0).any()):
        refuse(name, "sorted_enc", "sorted and not negative", "other keys")
    padding = [(taps - 1) // 2 * gap for taps, gap in zip(ksize, dilation, strict=True)]
    reached = keys_of(coords.long()[:, None] + shifts_of(ksize, dilation, padding, coords.device), spatial_shape)
    return look_up(reached, sorted_enc.long(), sorted_row).int()


@native(
    "gathered_indice_conv", fake=lambda gathered, filters, *_: gathered.new_empty(gathered.shape[0], filters.shape[2])
)
def gathered_indice_conv(gathered: Tensor, filters: Tensor, k_idx: Tensor, s_idx: Tensor, P: int) -> Tensor:
    """Row s_idx[p] of the result [P, Cout] is gathered[p] @ filters[k_idx[p]], for [P, Cin] and [K, Cin, Cout].

    `s_idx` must not repeat.
    """
    name = "gathered_indice_conv"
    check_below(name, "k_idx", k_idx, filters.shape[0])
    check_below(name, "s_idx", s_idx, P)
    check_different(name, "s_idx", s_idx)
    out = gathered.new_zeros(P, filters.shape[2], dtype=torch.float32)
    for offset, weights in enumerate(filters.float()):
        own = k_idx == offset
        out = out.index_add(0, s_idx[own], (gathered[own].float() @ weights).float())
    return out.to(gathered.dtype)
