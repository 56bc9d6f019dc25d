"""The stages in plain PyTorch, for other devices and for gradients. The arguments have been checked.

Tensors come in as [T, H, D] and leave so, in fp32. In between they are [chunks, H, C, D]. A gate for each head is a
gate with D = 1.
"""

import itertools
import math

import torch
from torch import Tensor
from torch.nn import functional as F

from tegula._operator import has_values, refuse
from tegula._sequences import Chunks, sequence_bounds
from tegula.compat.pto_kernels._conventions import product, unless_absent

# With a gate for each channel, this many tokens at a time meet each other pair by pair.
_GROUP = 16
# Positive gates that sum to more could make one factor of a decay overflow, or magnify one that has underflowed.
_MOST_GROWTH = 16.0


def _pairs(readers: Tensor, keys: Tensor, exponents: Tensor, visible: Tensor) -> Tensor:
    """The exponents are [..., rows, columns, D]. Hidden ones must not overflow, or their gradients would be NaN."""
    decays = exponents.where(visible[..., None], 0.0).exp()
    if decays.shape[-1] == 1:
        return product(readers, keys.mT) * decays[..., 0]
    return (readers[..., :, None, :] * keys[..., None, :, :] * decays).sum(-1)


def _has_pivots(sums: Tensor, mask: Tensor) -> bool:
    """Whether each decay splits safely at a token between its ends. That takes a look at the values."""
    if not has_values(sums) or sums.shape[3] == 1:
        return False
    return not mask.triu(1).any() and not (sums.diff(dim=2).relu().sum(2) > _MOST_GROWTH).any()


def _scores(readers: Tensor, keys: Tensor, sums: Tensor, mask: Tensor, *, limit_ahead: bool) -> Tensor:
    """With `limit_ahead`, decays above the diagonal are at most 1."""
    width = keys.shape[2]
    mask, place = mask[:width, :width].float(), torch.arange(width, device=mask.device)
    group, has_pivots, blocks = width if sums.shape[3] == 1 else _GROUP, _has_pivots(sums, mask), []
    for first in range(0, width, group):
        rows = slice(first, first + group)
        near = rows if has_pivots else slice(width)
        exponents = sums[:, :, rows, None] - sums[:, :, None, near]
        if limit_ahead and not has_pivots:
            exponents = exponents.clamp_max(torch.where(place[rows, None] < place, 0.0, math.inf)[..., None])
        block = _pairs(readers[:, :, rows], keys[:, :, near], exponents, mask[rows, near] != 0)
        if has_pivots:
            pivot = sums[:, :, first, None].detach()
            earlier = keys[:, :, :first] * (pivot - sums[:, :, :first]).exp()
            block = torch.cat([product(readers[:, :, rows] * (sums[:, :, rows] - pivot).exp(), earlier.mT), block], 3)
        blocks.append(F.pad(block, (0, width - block.shape[3])))
    return (torch.cat(blocks, 2) * mask).where(mask != 0, 0.0)


class PlainStages:
    """The chunks of one call, and the stages on them."""

    def __init__(
        self, name: str, like: Tensor, length: int, batch_size: int, seq_len: int, cu_seqlens: Tensor | None
    ) -> None:
        """`like` is [T, H, ...]."""
        cu_seqlens = unless_absent(cu_seqlens)
        bounds = sequence_bounds(name, cu_seqlens, batch_size, seq_len if cu_seqlens is None else len(like))
        self._name, self._length, self._heads = name, length, like.shape[1]
        self._chunks = Chunks(bounds, length, like.device)

    def _split(self, x: Tensor, *, repeat_last: bool = False) -> Tensor:
        chunks = self._chunks.split(x.float(), repeat_last=repeat_last).transpose(1, 2)
        return chunks if x.shape[1] == self._heads else chunks.repeat_interleave(self._heads // x.shape[1], 1)

    def _join(self, chunks: Tensor) -> Tensor:
        return self._chunks.join(chunks.transpose(1, 2))

    def expect_chunks(self, argument: str, count: int) -> None:
        if self._heads and count != sum(self._chunks.counts):
            refuse(self._name, argument, f"right for {sum(self._chunks.counts)} chunks", f"a count of {count}")

    def cumsum(self, gates: Tensor) -> Tensor:
        return self._chunks.join(self._chunks.split(gates.float()).cumsum(1))

    def scores(self, k: Tensor, sums: Tensor, beta: Tensor, mask: Tensor | None) -> Tensor:
        keys, width = self._split(k), self._chunks.width
        mask = keys.new_ones(width, width).tril(-1) if mask is None else mask
        readers, sums = keys * self._split(beta), self._split(sums, repeat_last=True)
        scores = _scores(readers, keys, sums, mask, limit_ahead=False)
        return F.pad(self._join(scores.where(self._chunks.is_real[:, None, None], 0.0)), (0, self._length - width))

    def wy(self, k: Tensor, v: Tensor, sums: Tensor, beta: Tensor, inverse: Tensor) -> tuple[Tensor, Tensor]:
        weights = self._split(inverse[..., : self._chunks.width]).where(self._chunks.is_real[:, None, None], 0.0)
        weights = weights * self._split(beta).mT
        w = product(weights, self._split(k) * self._split(sums).exp())
        return self._join(w), self._join(product(weights, self._split(v)))

    def states(
        self, k: Tensor, w: Tensor, u: Tensor, sums: Tensor, initial_state: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        sums, w, u = self._split(sums, repeat_last=True), self._split(w), self._split(u)
        last = sums[:, :, -1:]
        chunks = zip(w, u, (self._split(k) * (last - sums).exp()).mT, last.exp().mT, strict=True)
        if initial_state is None:
            initial_state = u.new_zeros(len(self._chunks.counts), self._heads, w.shape[3], u.shape[3])
        none = initial_state[:0].float()
        states, corrected, final = [none], [u[:0]], [none]
        for state, count in zip(initial_state.float(), self._chunks.counts, strict=True):
            for chunk_w, chunk_u, key_columns, decay in itertools.islice(chunks, count):
                values = chunk_u - product(chunk_w, state)
                states.append(state[None])
                corrected.append(values[None])
                state = decay * state + product(key_columns, values)
            final.append(state[None])
        return torch.cat(states), self._join(torch.cat(corrected)), torch.cat(final)

    def output(self, q: Tensor, k: Tensor, corrected: Tensor, states: Tensor, sums: Tensor, mask: Tensor) -> Tensor:
        if not self._heads:
            return corrected.float().clone()
        queries, sums = self._split(q), self._split(sums, repeat_last=True)
        scores = _scores(queries, self._split(k), sums, mask, limit_ahead=True)
        return self._join(product(queries * sums.exp(), states.float()) + product(scores, self._split(corrected)))
