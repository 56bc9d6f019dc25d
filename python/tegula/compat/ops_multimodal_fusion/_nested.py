"""Batches of sequences of different lengths, held end to end in plain tensors."""

import torch
from torch import Tensor

from tegula._fakes import fake_like_first, unknown_size
from tegula._operator import has_values, native, refuse
from tegula._sequences import sequence_bounds
from tegula._value_checks import check_between, check_values
from tegula.compat.ops_multimodal_fusion._arguments import follows_autocast


def _lengths(name: str, values: Tensor, offsets: Tensor) -> Tensor:
    if has_values(offsets):
        sequence_bounds(name, offsets, 1, len(values), "offsets")
    else:
        rows = values.shape[0]
        are_valid = torch.cat([offsets[:1] == 0, offsets.diff() >= 0, offsets[-1:] == rows])
        check_values(
            name, "offsets", "non-decreasing from 0 to {0}", torch.cat([offsets, offsets[-1:]]), are_valid, rows
        )
    return offsets.diff()


def _segment_of_each_row(values: Tensor, offsets: Tensor) -> Tensor:
    return torch.bucketize(torch.arange(len(values), device=values.device), offsets[1:].contiguous(), right=True)


def _fake_padded(values: Tensor, offsets: Tensor, max_L: int, *_: float) -> Tensor:
    return values.new_empty(offsets.shape[0] - 1, max_L, values.shape[1])


@native("nested_add_pad", fake=_fake_padded)
def nested_add_pad(values: Tensor, offsets: Tensor, max_L: int, padding_value: float = 0.0) -> Tensor:
    """Returns [B, max_L, D]: each segment of values [T, D], then padding. offsets [B + 1] rise from 0 to T."""
    lengths = _lengths("nested_add_pad", values, offsets)
    if has_values(lengths) and (lengths > max_L).any():
        refuse("nested_add_pad", "max_L", f"at least {int(lengths.max())}, the length of a segment", max_L)
    check_values("nested_add_pad", "offsets", "at most max_L = {0} apart", lengths, lengths <= max_L, max_L)
    if values.is_floating_point():  # Left to new_full, a value beyond the type's range raises.
        padding = torch.full((), padding_value, dtype=torch.float64, device="cpu").to(values.dtype).to(values.device)
    else:
        padding = values.new_full((), padding_value)
    segments = _segment_of_each_row(values, offsets)
    places = torch.arange(len(values), device=values.device) - offsets[segments]
    return padding.repeat(len(lengths), max_L, values.shape[1]).index_put((segments, places), values)


@native("nested_remove_pad", fake=lambda padded, _: padded.new_empty(unknown_size(padded), padded.shape[2]))
def nested_remove_pad(padded: Tensor, lengths: Tensor) -> Tensor:
    """Returns [sum(lengths), D]: the first lengths[b] rows of each padded[b], for padded [B, L, D]."""
    check_between("nested_remove_pad", "lengths", lengths, 0, padded.shape[1])
    return padded[torch.arange(padded.shape[1], device=padded.device) < lengths[:, None]]


@native("nested_binary_op", fake=fake_like_first)
def nested_binary_op(values: Tensor, offsets: Tensor, dense: Tensor, op_mode: int) -> Tensor:
    """Returns the rows of each segment b of values [T, D] plus (op_mode 0) or times (1) dense[b], for [B, 1, D]."""
    _lengths("nested_binary_op", values, offsets)
    rows, others = values.float(), dense.float()[_segment_of_each_row(values, offsets), 0]
    return (rows * others if op_mode else rows + others).to(values.dtype).contiguous()


@follows_autocast
@native("nested_bmm", fake=lambda a_values, *_: a_values.new_empty(unknown_size(a_values)))
def nested_bmm(a_values: Tensor, b_values: Tensor, sizes: Tensor) -> Tensor:
    """Multiplies pairs of matrices, whose M, K and N are the rows of sizes [B, 3].

    The operands and the result are vectors, which hold row-major matrices end to end.
    """
    check_between("nested_bmm", "sizes", sizes, 0, 2**31 - 1)
    shapes: list[list[int]] = sizes.tolist()

    def matrices(name: str, values: Tensor, sides: list[list[int]]) -> list[Tensor]:
        counts = [rows * cols for rows, cols in sides]
        if sum(counts) != len(values):
            refuse("nested_bmm", "sizes", f"those of the {len(values)} elements of {name}", f"{sum(counts)} in all")
        return [part.view(side) for part, side in zip(values.float().split(counts), sides, strict=False)]

    left = matrices("a_values", a_values, [shape[:2] for shape in shapes])
    right = matrices("b_values", b_values, [shape[1:] for shape in shapes])
    products = [(a @ b).flatten().to(a_values.dtype) for a, b in zip(left, right, strict=True)]
    return torch.cat([a_values[:0], *products])
