"""Rotary position embedding."""

import torch
from torch import Tensor

from tegula._fakes import fake_like_first
from tegula._operator import native
from tegula._value_checks import check_below


def _rows_for_tokens(table: Tensor, positions: Tensor | None, length: int) -> Tensor:
    """Shaped to broadcast over the heads."""
    if positions is None:
        return table[..., :length, None, :].float()
    return table.index_select(0, positions.flatten()).view(*positions.shape, 1, table.shape[-1]).float()


@native("apply_rotary", fake=fake_like_first)
def apply_rotary(
    x: Tensor, cos: Tensor, sin: Tensor, *, positions: Tensor | None = None, interleaved: bool = False
) -> Tensor:
    """Rotates the first R channels of each head of x, [B, S, H, D] or packed [T, H, D], and keeps the others.

    A pair (a, b) becomes (a cos - b sin, b cos + a sin). Pair i is channels i and i + R / 2, or 2i and 2i + 1 if
    interleaved. cos and sin are tables [P, R / 2], in which positions, [B, S] or [T], name each token's row; without
    them token s takes row s. In place of positions, the tables may hold a row for each token: [B or 1, S, R / 2].
    """
    # Where this cannot check them, index_select does.
    if positions is not None:
        check_below("apply_rotary", "positions", positions, cos.shape[0])
    pairs = cos.shape[-1]
    cos, sin = (_rows_for_tokens(table, positions, x.shape[-3]) for table in (cos, sin))
    front, rest = x[..., : 2 * pairs].float(), x[..., 2 * pairs :]
    a, b = (front[..., 0::2], front[..., 1::2]) if interleaved else (front[..., :pairs], front[..., pairs:])
    turned = torch.stack([a * cos - b * sin, b * cos + a * sin], -1 if interleaved else -2)
    return torch.cat([turned.reshape(front.shape).to(x.dtype), rest], -1)
