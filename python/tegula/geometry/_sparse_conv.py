"""Sparse convolution: which rows each offset of a filter joins, and the products along those pairs."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from tegula._autograd import Backward
from tegula._fakes import unknown_size
from tegula._operator import autocast_operand, native, refuse
from tegula._value_checks import check_below
from tegula.geometry._arguments import check_different, per_axis
from tegula.geometry._sites_plain import check_inside, keys_of, look_up, shifts_of, sites_of

Sizes = Sequence[int]


def get_conv_output_size(
    input_size: Sizes, kernel_size: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes
) -> list[int]:
    """The spatial shape after a regular convolution. Each argument has a number for each axis."""
    if any(step < 1 for step in stride):
        refuse("get_conv_output_size", "stride", "at least 1", list(stride))
    axes = zip(input_size, kernel_size, stride, padding, dilation, strict=True)
    return [(size + 2 * pad - gap * (taps - 1) - 1) // step + 1 for size, taps, step, pad, gap in axes]


def get_deconv_output_size(
    input_size: Sizes, kernel_size: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, output_padding: Sizes
) -> list[int]:
    """The spatial shape after a transposed convolution. Each argument has a number for each axis."""
    axes = zip(input_size, kernel_size, stride, padding, dilation, output_padding, strict=True)
    return [(size - 1) * step - 2 * pad + gap * (taps - 1) + 1 + extra for size, taps, step, pad, gap, extra in axes]


def _fake_pairs(indices: Tensor, _batch_size: int, _shape: Sizes, ksize: Sizes, *options: object) -> tuple[Tensor, ...]:
    (count, width), offsets, subm = indices.shape, math.prod(ksize), options[-2]
    shapes = [(count if subm else unknown_size(indices), width), (offsets, 2, count), (offsets,)]
    return tuple(indices.new_empty(shape, dtype=torch.int32) for shape in shapes)


@native("get_indice_pairs", fake=_fake_pairs)
def _get_indice_pairs(
    indices: Tensor,
    batch_size: int,
    spatial_shape: Sizes,
    ksize: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    out_padding: Sizes,
    subm: bool,
    transpose: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    sites, grid = indices.long(), [batch_size, *spatial_shape]
    check_inside("get_indice_pairs", "indices", sites, grid)
    keys = keys_of(sites, grid)
    check_different("get_indice_pairs", "indices", keys)

    if subm:
        padding = [taps // 2 * gap for taps, gap in zip(ksize, dilation, strict=True)]
    shifts = F.pad(shifts_of(ksize, dilation, padding, sites.device), (1, 0))[:, None]
    steps = sites.new_tensor([1, *stride])
    if transpose:
        grid[1:] = get_deconv_output_size(spatial_shape, ksize, stride, padding, dilation, out_padding)
        reached = keys_of(sites * steps + shifts, grid)
    else:
        if not subm:
            grid[1:] = get_conv_output_size(spatial_shape, ksize, stride, padding, dilation)
        moved = sites - shifts
        reached = keys_of((moved // steps).where(moved % steps == 0, -1), grid)

    out_keys = keys if subm else reached[reached >= 0].unique()
    rows = look_up(reached, *out_keys.sort())
    inputs = (rows < 0).byte().argsort(dim=1, stable=True)
    outputs = rows.gather(1, inputs)
    pairs = torch.stack([inputs.where(outputs >= 0, -1), outputs], 1)
    return sites_of(out_keys, grid).int(), pairs.int(), (rows >= 0).sum(1).int()


def get_indice_pairs(
    indices: Tensor,
    batch_size: int,
    spatial_shape: Sizes,
    ksize: Sizes | int = 3,
    stride: Sizes | int = 1,
    padding: Sizes | int = 0,
    dilation: Sizes | int = 1,
    out_padding: Sizes | int = 0,
    subm: bool = False,
    transpose: bool = False,
    grid: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Finds the rows that each of a window's K offsets joins, for `indice_conv`. Offsets are row-major.

    Returns three int32 tensors: the output sites [M, 1 + D], sorted; the pairs [K, 2, N] of an input row and an output
    row, by rising input row and then -1; and how many pairs each offset has [K].

    Args:
        indices: The input sites [N, 1 + D], all different: a batch index, and 1 to 4 coordinates.
        batch_size: Above every batch index.
        spatial_shape: Above every coordinate. All batches together must have fewer than 2^63 cells.
        ksize: The window's size. This and the next four are one number, or one for each axis.
        stride: The step between windows.
        padding: At both ends.
        dilation: The step between a window's offsets.
        out_padding: Added to the output's size if it is transposed.
        subm: Submanifold: the outputs are the input sites, in their order. The window is centred, whatever `padding`.
        transpose: A transposed convolution.
        grid: Ignored. It is mmcv's working memory, and none that grows with the grid is needed here.
    """
    spatial_shape = per_axis(spatial_shape, 1)
    axes = len(spatial_shape) if isinstance(spatial_shape, list | tuple) else 0
    window = [per_axis(each, axes) for each in (ksize, stride, padding, dilation, out_padding)]
    arguments: list[Any] = [indices, batch_size, spatial_shape, *window, subm, transpose]
    return _get_indice_pairs(*arguments)


@native(
    "indice_conv",
    fake=lambda features, filters, _pairs, _counts, rows, _inverse: features.new_empty(rows, filters.shape[-1]),
    backward=Backward("indice_conv_backward", ("features", "filters")),
)
def _indice_conv(
    features: Tensor,
    filters: Tensor,
    indice_pairs: Tensor,
    indice_pair_num: Tensor,
    num_activate_out: int,
    inverse: bool,
) -> Tensor:
    check_below("indice_conv", "indice_pair_num", indice_pair_num, indice_pairs.shape[2] + 1)
    inputs = features.float()
    out = inputs.new_zeros(num_activate_out, filters.shape[-1])
    for weights, pairs, count in zip(
        filters.float().flatten(0, -3), indice_pairs, indice_pair_num.tolist(), strict=True
    ):
        sources, targets = pairs[:, :count].flip(0) if inverse else pairs[:, :count]
        check_below("indice_conv", "indice_pairs", sources, len(features))
        check_below("indice_conv", "indice_pairs", targets, num_activate_out)
        out = out.index_add(0, targets, (inputs.index_select(0, sources) @ weights).float())
    return out.to(features.dtype)


def indice_conv(
    features: Tensor,
    filters: Tensor,
    indice_pairs: Tensor,
    indice_pair_num: Tensor,
    num_activate_out: int,
    inverse: bool = False,
    subm: bool = False,
) -> Tensor:
    """For each pair (i, o) of each offset k, adds features[i] @ filters[k] to row o of the result.

    Args:
        features: [N, Cin].
        filters: [*ksize, Cin, Cout].
        indice_pairs: [K, 2, P], from `get_indice_pairs`.
        indice_pair_num: [K], likewise.
        num_activate_out: The rows of the result, which is [num_activate_out, Cout].
        inverse: Exchanges i and o, which leads from a convolution's output sites back to its input sites.
        subm: Ignored, since the pairs say it all.
    """
    operands = autocast_operand(features), autocast_operand(filters)
    return _indice_conv(*operands, indice_pairs, indice_pair_num, num_activate_out, inverse)
