"""Softmax attention, on dense tensors or on a paged cache."""

import math
from typing import Any

import torch
from torch import Tensor

from tegula._attention_plain import Scoring, empty_results, plain_flash_attention, plain_paged_attention
from tegula._operator import autocast_operand, native, refuse


def _fake(q: Tensor, _k: Tensor, v: Tensor, *_: object) -> tuple[Tensor, Tensor]:
    return empty_results(q, v.shape[-1])


@native("flash_attention", fake=_fake)
def attend_dense(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    causal: bool,
    softmax_scale: float | None,
    window_left: int,
    window_right: int,
    softcap: float,
    alibi_slopes: Tensor | None,
    attn_mask: Tensor | None,
    cu_seqlens_q: Tensor | None,
    cu_seqlens_k: Tensor | None,
) -> tuple[Tensor, Tensor]:
    scoring = Scoring(causal, softmax_scale, window_left, window_right, softcap)
    return plain_flash_attention(q, k, v, scoring, alibi_slopes, attn_mask, cu_seqlens_q, cu_seqlens_k)


@native("paged_attention", fake=_fake)
def _attend_paged(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    block_tables: Tensor,
    context_lens: Tensor,
    k_scale: Tensor | None,
    v_scale: Tensor | None,
    causal: bool,
    softmax_scale: float | None,
    window_left: int,
    window_right: int,
    softcap: float,
    alibi_slopes: Tensor | None,
    cu_seqlens_q: Tensor | None,
) -> tuple[Tensor, Tensor]:
    scoring = Scoring(causal, softmax_scale, window_left, window_right, softcap)
    caches, scales = (k_cache, v_cache), (k_scale, v_scale)
    return plain_paged_attention(q, caches, scales, block_tables, context_lens, scoring, alibi_slopes, cu_seqlens_q)


def _window(name: str, window_size: Any) -> tuple[Any, Any]:
    is_pair = isinstance(window_size, tuple | list) and len(window_size) == 2
    if not (
        is_pair and isinstance(window_size[0], int | torch.SymInt) and isinstance(window_size[1], int | torch.SymInt)
    ):
        refuse(name, "window_size", "a pair of integers", repr(window_size))
    return window_size[0], window_size[1]


def flash_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    causal: bool = False,
    softmax_scale: float | None = None,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    attn_mask: Tensor | None = None,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k: Tensor | None = None,
    return_lse: bool = False,
) -> Any:
    """Returns softmax(q k' * softmax_scale) v without forming the scores, in q's layout and type.

    Args:
        q: [B, Sq, H, D], or [T, H, D] with offsets. Its last token lies at the last key.
        k: [B, Sk, Hkv, D] or [Tk, Hkv, D]. Hkv divides H, and neighbouring query heads share a key head.
        v: Like k, with any width.
        causal: Hides the keys after a query's place.
        softmax_scale: D ** -0.5 by default.
        window_size: How many keys a query sees before and after its own place; -1 for all.
        softcap: Unless 0, a score x becomes softcap * tanh(x / softcap), before the slopes and the mask.
        alibi_slopes: [H] or [B, H]. Each score loses the slope times the distance from the query's place to the key.
        attn_mask: Broadcasts to [B, H, Sq, Sk]. Floats are added to the scores, and False hides a key. Packed
            sequences each take their top left corner of it.
        cu_seqlens_q: [B + 1] offsets of packed sequences.
        cu_seqlens_k: The same for k and v.
        return_lse: Also returns the scores' log-sum-exp, in fp32 [B, H, Sq] or [H, T].

    A query that sees no key gives 0, and an lse of -inf.
    """
    if torch._C._is_any_autocast_enabled():
        q, k, v = map(autocast_operand, (q, k, v))
    left, right = _window("flash_attention", window_size)
    results = attend_dense(
        q, k, v, causal, softmax_scale, left, right, softcap, alibi_slopes, attn_mask, cu_seqlens_q, cu_seqlens_k
    )
    return results if return_lse else results[0]


def paged_attention(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    block_tables: Tensor,
    context_lens: Tensor,
    *,
    softmax_scale: float | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    causal: bool = True,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    cu_seqlens_q: Tensor | None = None,
    return_lse: bool = False,
) -> Any:
    """Attention of each sequence's newest tokens to its context, which `write_paged_cache` has stored.

    Args:
        q: [B, Sq, H, D], or [T, H, D] with cu_seqlens_q, which lets one call mix prompts and single tokens.
        k_cache: [blocks, Hkv, block_size, D], of floats or int8.
        v_cache: Like k_cache, with any width.
        block_tables: [B, most blocks]: each sequence's blocks in order. Only those that a query sees are read.
        context_lens: [B], counting the new tokens too.
        k_scale: [blocks, Hkv, block_size], for an int8 k_cache.
        v_scale: The same for v_cache.

    The other arguments, and the results, are those of `flash_attention`.
    """
    if torch._C._is_any_autocast_enabled():
        q = autocast_operand(q)
    scoring = (causal, softmax_scale, *_window("paged_attention", window_size), softcap)
    results = _attend_paged(
        q, k_cache, v_cache, block_tables, context_lens, k_scale, v_scale, *scoring, alibi_slopes, cu_seqlens_q
    )
    return results if return_lse else results[0]


@native("merge_attention")
def merge_attention(out_a: Tensor, lse_a: Tensor, out_b: Tensor, lse_b: Tensor) -> tuple[Tensor, Tensor]:
    """Joins the attention of the same queries to two sets of keys, each as `return_lse` gives it.

    Returns the output, in out_a's type, and the fp32 lse. A row whose lse is -inf is not used, whatever it holds.
    """
    lses = torch.stack([lse_a.float(), lse_b.float()])
    is_empty = lses == -math.inf
    is_blind = is_empty.all(0)
    lses = lses.masked_fill(is_blind, 0)
    outs = torch.stack([out_a.float(), out_b.float()]).masked_fill(is_empty.mT[..., None], 0)
    out = (lses.softmax(0).mT[..., None] * outs).sum(0)
    return out.to(out_a.dtype).contiguous(), lses.logsumexp(0).masked_fill(is_blind, -math.inf).contiguous()
