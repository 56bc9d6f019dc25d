"""Sparse vectors, products with 2:4 sparse weights, and the two fragments of sparse convolution."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from tegula._fakes import unknown_size
from tegula._operator import native
from tegula._value_checks import check_values
from tegula.compat.ops_multimodal_fusion._arguments import follows_autocast
from tegula.geometry import _fragments


def _check_sorted(name: str, argument: str, indices: Tensor, *, may_repeat: bool = False) -> None:
    steps = F.pad(indices.long(), (1, 0), value=0 if may_repeat else -1).diff()
    requirement = "sorted and not negative" if may_repeat else "sorted, unique and not negative"
    check_values(name, argument, requirement, indices, steps >= (0 if may_repeat else 1))


def _gather_or_zero(source: Tensor, places: Tensor, is_found: Tensor) -> Tensor:
    return torch.cat([source, source.new_zeros(1)])[places.long().where(is_found, len(source))]


def _find(stored: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
    """Where each key would go among the sorted indices, and whether it is there."""
    places = torch.searchsorted(stored.long().contiguous(), keys.long().contiguous())
    return places, F.pad(stored, (0, 1), value=-1)[places] == keys


def _fake_intersection(indices_a: Tensor, values_a: Tensor, *_: Tensor) -> list[Tensor]:
    shared = unknown_size(values_a)
    return [indices_a.new_empty(shared), values_a.new_empty(shared)]


@native("sparse_binary_intersect", fake=_fake_intersection)
def sparse_binary_intersect(indices_a: Tensor, values_a: Tensor, indices_b: Tensor, values_b: Tensor) -> list[Tensor]:
    """Returns [the indices that both vectors have, the products of their values]. Indices are sorted and unique."""
    _check_sorted("sparse_binary_intersect", "indices_a", indices_a)
    _check_sorted("sparse_binary_intersect", "indices_b", indices_b)
    places, is_shared = _find(indices_b, indices_a)
    products = values_a[is_shared].float() * values_b[places[is_shared]].float()
    return [indices_a[is_shared], products.to(values_a.dtype)]


@native("sparse_mask_intersection")
def sparse_mask_intersection(source: Tensor, mask_indices: Tensor) -> Tensor:
    """Returns source[mask_indices], with 0 for an index that is negative or past the end."""
    return _gather_or_zero(source, mask_indices, (mask_indices >= 0) & (mask_indices.long() < source.shape[0]))


@native("sparse_mask_projection", fake=lambda _indices, values, mask: values.new_empty(mask.shape))
def sparse_mask_projection(sparse_indices: Tensor, sparse_values: Tensor, mask_indices: Tensor) -> Tensor:
    """Returns the value stored at each of mask_indices, or 0. Both are sorted, and sparse_indices are unique."""
    _check_sorted("sparse_mask_projection", "sparse_indices", sparse_indices)
    _check_sorted("sparse_mask_projection", "mask_indices", mask_indices, may_repeat=True)
    return _gather_or_zero(sparse_values, *_find(sparse_indices, mask_indices))


def _fake_product(x: Tensor, w_compressed: Tensor, *_: object) -> Tensor:
    return x.new_empty((*x.shape[:-1], w_compressed.shape[0]))


@follows_autocast
@native("semi_structured_linear", fake=_fake_product)
def semi_structured_linear(
    x: Tensor, w_compressed: Tensor, metadata: Tensor, bias: Tensor | None, m: int, k: int
) -> Tensor:
    """Returns x @ W.T + bias for x [..., k], where W [m, k] keeps two weights of every four in a row.

    w_compressed [m, k / 2] holds those in the order of their columns. Each byte of metadata [m, k / 4] has two of its
    low four bits set, for the columns that are kept.
    """
    bits = metadata[..., None].long() >> torch.arange(4, device=x.device) & 1
    is_pattern = (bits.sum(-1) == 2) & (metadata < 16)
    check_values("semi_structured_linear", "metadata", "bytes with two of the low four bits set", metadata, is_pattern)
    pairs = w_compressed.float().reshape(m, k // 4, 2)
    weight = pairs.gather(2, (bits.cumsum(2) - 1).clamp(0, 1)).where(bits == 1, 0).reshape(m, k)
    return F.linear(x.float(), weight, None if bias is None else bias.float()).to(x.dtype)


def get_indice_pairs_subm_lookup(
    coords: Tensor,
    spatial_shape: Sequence[int],
    ksize: Sequence[int],
    dilation: Sequence[int],
    sorted_enc: Tensor,
    sorted_row: Tensor,
) -> Tensor:
    """Returns int32 [N, K]: for each of coords [N, D] and each offset of the kernel, the row of that neighbour, or -1.

    sorted_enc holds the sorted row-major keys of the coordinates, and sorted_row the rows that they come from.
    """
    return _fragments.get_indice_pairs_subm_lookup(coords, spatial_shape, ksize, dilation, sorted_enc, sorted_row)


@follows_autocast
def indice_conv(gathered: Tensor, filters: Tensor, k_idx: Tensor, s_idx: Tensor, P: int) -> Tensor:
    """Returns [P, Cout], whose row s_idx[p] is gathered[p] @ filters[k_idx[p]]. s_idx must not repeat."""
    return _fragments.gathered_indice_conv(gathered, filters, k_idx, s_idx, P)
