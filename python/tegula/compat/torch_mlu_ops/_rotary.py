"""The rotary embedding, with tables of full width and a start for each sequence."""

import torch
from torch import Tensor

from tegula import _rotary
from tegula._operator import refuse
from tegula.compat.torch_mlu_ops._arguments import deliver, expect_floats, expect_shape

_NAME = "apply_rotary"


def _locate_tokens(input: Tensor, cu_seqlens: Tensor | None) -> tuple[int, Tensor, Tensor]:
    """The number of sequences, then each token's sequence and its place there."""
    if cu_seqlens is None:
        batch, length = (torch.arange(size, device=input.device) for size in input.shape[:2])
        sequences, places = torch.meshgrid(batch, length, indexing="ij")
        return len(batch), sequences, places
    if cu_seqlens.dim() != 1 or cu_seqlens.dtype not in (torch.int32, torch.int64) or not len(cu_seqlens):
        refuse(_NAME, "cu_seqlens", "integers [B + 1]", f"{cu_seqlens.dtype} {list(cu_seqlens.shape)}")
    lengths = cu_seqlens.diff()
    if cu_seqlens[0] != 0 or cu_seqlens[-1] != len(input) or (lengths < 0).any():
        refuse(_NAME, "cu_seqlens", f"non-decreasing from 0 to {len(input)}", cu_seqlens.tolist())
    sequences = torch.repeat_interleave(lengths.long())
    return len(lengths), sequences, torch.arange(len(input), device=input.device) - cu_seqlens[sequences]


def apply_rotary(
    input: Tensor,
    sin_cache: Tensor,
    cos_cache: Tensor,
    position_ids: Tensor | None,
    cu_seqlens: Tensor | None,
    interleaved: bool,
    discrete: bool,
    dynamic_ntk: bool,
    max_seqlen: int,
    output: Tensor | None = None,
    is_inverse: bool = False,
) -> Tensor:
    """Rotates input, [B, S, H, D] or [T, H, D] with cu_seqlens, in place unless output is given. Returns the result.

    The tables are [P, R], or [B, P, R] with dynamic_ntk. They hold each angle twice, and only the first copy is read.
    position_ids has a position for each token if discrete, and otherwise each sequence's start, or is None for 0.
    max_seqlen is a hint that changes nothing.
    """
    if input.dim() != (4 if cu_seqlens is None else 3):
        refuse(_NAME, "input", "[B, S, H, D], or [T, H, D] with cu_seqlens", list(input.shape))
    batch, sequences, positions = _locate_tokens(input, cu_seqlens)
    leading = (batch,) if dynamic_ntk else ()
    if cos_cache.dim() < 2 or cos_cache.shape[:-2] != leading or cos_cache.shape[-1] % 2:
        layout = f"[{batch}, P, R]" if dynamic_ntk else "[P, R]"
        refuse(_NAME, "cos_cache", f"{layout} with an even R", list(cos_cache.shape))
    expect_floats(_NAME, "sin_cache", sin_cache, cos_cache.shape)

    if position_ids is not None:
        if position_ids.dtype not in (torch.int32, torch.int64):
            refuse(_NAME, "position_ids", "int32 or int64", position_ids.dtype)
        expect_shape(_NAME, "position_ids", position_ids, positions.shape if discrete else (batch,))
        positions = position_ids if discrete else positions + position_ids[sequences]
    elif discrete:
        refuse(_NAME, "position_ids", "given if discrete", None)

    rows, width = cos_cache.shape[-2:]
    once = slice(0, width, 2) if interleaved else slice(width // 2)
    cos, sin = cos_cache[..., once], sin_cache[..., once]
    if dynamic_ntk or is_inverse:
        if len(outside := positions[(positions < 0) | (positions >= rows)]):
            refuse(_NAME, "positions", f"in [0, {rows})", int(outside[0]))
        index = (sequences, positions) if dynamic_ntk else (positions,)
        cos, sin = cos[index], -sin[index] if is_inverse else sin[index]
        result = _rotary.apply_rotary(input, cos, sin, interleaved=bool(interleaved))
    else:
        result = _rotary.apply_rotary(input, cos, sin, positions=positions, interleaved=bool(interleaved))
    return deliver(_NAME, "output", input if output is None else output, result)
