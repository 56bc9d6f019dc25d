"""Attention in plain PyTorch, for other devices and for gradients. It takes some queries at a time."""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from tegula._matmul import plain_product
from tegula._operator import refuse
from tegula._sequences import sequence_bounds

_QUERIES_AT_ONCE = 1024


class Scoring(NamedTuple):
    """The options that both attentions have, in the order of their schemas."""

    causal: bool
    softmax_scale: float | None
    window_left: int
    window_right: int
    softcap: float


def _scores(q: Tensor, k: Tensor, first_place: int, scoring: Scoring, slopes: Tensor | None) -> Tensor:
    """[B, H, queries, keys], for q [B, H, queries, D] and k [B, Hkv, keys, D]."""
    scale = max(q.shape[-1], 1) ** -0.5 if scoring.softmax_scale is None else scoring.softmax_scale
    scores = _by_group(q, k.mT) * scale
    if scoring.softcap:
        scores = scoring.softcap * (scores / scoring.softcap).tanh()
    places = torch.arange(first_place, first_place + q.shape[2], device=q.device)
    ahead = torch.arange(k.shape[2], device=q.device) - places[:, None]
    if slopes is not None:
        scores = scores - slopes.float()[..., None, None] * ahead.abs()
    if (right := 0 if scoring.causal else scoring.window_right) >= 0:
        scores = scores.masked_fill(ahead > right, -math.inf)
    return scores.masked_fill(-ahead > scoring.window_left, -math.inf) if scoring.window_left >= 0 else scores


def _by_group(left: Tensor, right: Tensor) -> Tensor:
    """Multiplies each head by its key head's matrix, which is not copied."""
    batch, heads, rows, depth = left.shape
    grouped = left.reshape(batch, right.shape[1], heads // max(right.shape[1], 1) * rows, depth)
    return plain_product(grouped, right, torch.float32).view(batch, heads, rows, right.shape[-1])


def _attend(
    q: Tensor, k: Tensor, v: Tensor, scoring: Scoring, slopes: Tensor | None, mask: Tensor | None
) -> tuple[Tensor, Tensor]:
    """For [B, S, H, D] tensors."""
    queries, keys = q.shape[1], k.shape[1]
    if scoring.window_left >= 0 and (unseen := keys - queries - scoring.window_left) > 0:
        mask = None if mask is None else mask.expand(*mask.shape[:-1], keys)[..., unseen:]
        k, v, keys = k[:, unseen:], v[:, unseen:], keys - unseen
    k, v = k.transpose(1, 2).float(), v.transpose(1, 2).float()
    outs, lses = [], []
    for first in range(0, max(queries, 1), _QUERIES_AT_ONCE):
        rows = slice(first, first + _QUERIES_AT_ONCE)
        scores = _scores(q[:, rows].transpose(1, 2).float(), k, first + keys - queries, scoring, slopes)
        if mask is not None:
            part = mask.expand(*scores.shape[:2], queries, keys)[:, :, rows]
            hidden = ~part if part.dtype == torch.bool else part == -math.inf
            scores = (scores if part.dtype == torch.bool else scores + part.float()).masked_fill(hidden, -math.inf)
        is_blind = (scores == -math.inf).all(-1, keepdim=True)
        scores = scores.masked_fill(is_blind, 0)
        outs.append(_by_group(scores.softmax(-1), v).masked_fill(is_blind, 0).transpose(1, 2))
        lses.append(scores.logsumexp(-1).masked_fill(is_blind[..., 0], -math.inf))
    return torch.cat(outs, 1).to(q.dtype).contiguous(), torch.cat(lses, -1).contiguous()


def _each_sequence(
    name: str,
    q: Tensor,
    value_width: int,
    cu_seqlens_q: Tensor | None,
    attend: Callable[[int, Tensor], tuple[Tensor, Tensor]],
) -> tuple[Tensor, Tensor]:
    """Joins attend(number, queries [1, S, H, D]) over the sequences of a padded or packed q."""
    if cu_seqlens_q is None:
        sequences, axes = list(q[:, None]), (0, 0)
    else:
        bounds = sequence_bounds(name, cu_seqlens_q, 1, len(q), "cu_seqlens_q")
        sequences, axes = [q[None, begin:end] for begin, end in itertools.pairwise(bounds)], (1, 2)
    if not sequences:
        return empty_results(q, value_width)
    outs, lses = zip(*itertools.starmap(attend, enumerate(sequences)), strict=True)
    out, lse = torch.cat(outs, axes[0]), torch.cat(lses, axes[1])
    return (out, lse) if cu_seqlens_q is None else (out[0], lse[0])


def _slopes_of(slopes: Tensor | None, sequence: int) -> Tensor | None:
    return slopes if slopes is None or slopes.dim() == 1 else slopes[sequence]


def empty_results(q: Tensor, value_width: int) -> tuple[Tensor, Tensor]:
    lse_shape = (*q.shape[:-3], q.shape[-2], q.shape[-3])
    return q.new_empty(*q.shape[:-1], value_width), q.new_empty(lse_shape, dtype=torch.float32)


def plain_flash_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    scoring: Scoring,
    slopes: Tensor | None,
    mask: Tensor | None,
    cu_seqlens_q: Tensor | None,
    cu_seqlens_k: Tensor | None,
) -> tuple[Tensor, Tensor]:
    if cu_seqlens_k is None:
        return _attend(q, k, v, scoring, slopes, mask)
    bounds = sequence_bounds("flash_attention", cu_seqlens_k, 1, len(k), "cu_seqlens_k")

    def attend(number: int, queries: Tensor) -> tuple[Tensor, Tensor]:
        keys, own_mask = slice(bounds[number], bounds[number + 1]), None
        if mask is not None:
            masks, sizes = mask[(None,) * (4 - mask.dim())], (queries.shape[1], keys.stop - keys.start)
            if any(room != 1 and room < size for room, size in zip(masks.shape[2:], sizes, strict=True)):
                refuse("flash_attention", "attn_mask", f"large enough for {sizes[0]} x {sizes[1]}", list(mask.shape))
            own_mask = masks[number % len(masks), :, : sizes[0], : sizes[1]]
        return _attend(queries, k[None, keys], v[None, keys], scoring, _slopes_of(slopes, number), own_mask)

    return _each_sequence("flash_attention", q, v.shape[-1], cu_seqlens_q, attend)


def read_cache(name: str, cache: Tensor, scale: Tensor | None, table: Tensor, tokens: range) -> Tensor:
    """These tokens of one sequence, as fp32 [T, H, D]."""
    places = torch.arange(tokens.start, tokens.stop, device=cache.device)
    blocks, rows = table[places // max(cache.shape[2], 1)], places % max(cache.shape[2], 1)
    if len(outside := blocks[(blocks < 0) | (blocks >= len(cache))]):
        refuse(name, "block_tables", f"block ids from 0 to below {len(cache)}", int(outside[0]))
    values = cache[blocks, :, rows].float()
    return values if scale is None else values * scale[blocks, :, rows, None].float()


def checked_lengths(name: str, argument: str, context_lens: Tensor, room: int) -> list[int]:
    lengths: list[int] = context_lens.tolist()
    if not all(0 <= length <= room for length in lengths):
        refuse(name, argument, f"from 0 to the {room} tokens that a block table holds", lengths)
    return lengths


def plain_paged_attention(
    q: Tensor,
    caches: tuple[Tensor, Tensor],
    scales: tuple[Tensor | None, Tensor | None],
    block_tables: Tensor,
    context_lens: Tensor,
    scoring: Scoring,
    slopes: Tensor | None,
    cu_seqlens_q: Tensor | None,
) -> tuple[Tensor, Tensor]:
    name = "paged_attention"
    lengths = checked_lengths(name, "context_lens", context_lens, block_tables.shape[1] * caches[0].shape[2])

    def attend(number: int, queries: Tensor) -> tuple[Tensor, Tensor]:
        end = lengths[number] if queries.numel() else 0
        begin = 0 if scoring.window_left < 0 else max(end - queries.shape[1] - scoring.window_left, 0)
        k, v = (
            read_cache(name, *side, block_tables[number], range(begin, end))
            for side in zip(caches, scales, strict=True)
        )
        return _attend(queries, k[None], v[None], scoring, _slopes_of(slopes, number), None)

    return _each_sequence(name, q, caches[1].shape[-1], cu_seqlens_q, attend)
