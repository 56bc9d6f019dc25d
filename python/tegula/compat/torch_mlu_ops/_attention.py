"""Attention. The arguments that only bound a length, for a device's sake, are not needed here."""

from typing import Any

import torch
from torch import Tensor

import tegula
from tegula._operator import check_float_type, refuse
from tegula.compat.torch_mlu_ops._arguments import expect_floats


def _deliver(name: str, out: Tensor | None, results: tuple[Tensor, Tensor], return_lse: bool) -> Any:
    result, lse = results
    if out is not None:
        expect_floats(name, "out", out, result.shape)
        result = out.copy_(result)
    return (result, lse) if return_lse else result


def flash_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor | None,
    cu_seq_lens_q: Tensor | None,
    cu_seq_lens_kv: Tensor | None,
    alibi_slope: Tensor | None,
    attn_bias: Tensor | None,
    max_seq_len_q: int,
    max_seq_len_kv: int,
    softmax_scale: float,
    is_causal: bool,
    window_size_left: int = -1,
    window_size_right: int = -1,
    compute_dtype: torch.dtype = torch.float32,
    return_lse: bool = False,
    block_tables: Tensor | None = None,
) -> Any:
    """Attention of a prompt, padded or packed. With block_tables, k and v are paged caches. It computes in fp32."""
    check_float_type("flash_attention", "compute_dtype", compute_dtype)
    options: dict[str, Any] = dict(
        causal=is_causal,
        softmax_scale=softmax_scale,
        window_size=(window_size_left, window_size_right),
        alibi_slopes=alibi_slope,
        cu_seqlens_q=cu_seq_lens_q,
        return_lse=True,
    )
    if block_tables is None:
        results = tegula.flash_attention(q, k, v, attn_mask=attn_bias, cu_seqlens_k=cu_seq_lens_kv, **options)
    elif attn_bias is not None:
        refuse("flash_attention", "attn_bias", "None with block_tables", "a tensor")
    elif cu_seq_lens_kv is None:
        refuse("flash_attention", "cu_seq_lens_kv", "given with block_tables", None)
    else:
        results = tegula.paged_attention(q, k, v, block_tables, cu_seq_lens_kv.diff(), **options)
    return _deliver("flash_attention", out, results, return_lse)


def _split_scale(cache: Tensor, scale: Tensor | None, heads: int) -> tuple[Tensor | None, Tensor | None]:
    """The scales for each token, and those for each channel of each query head."""
    if scale is None or scale.dim() == 3:
        return scale, None
    if scale.numel() == 1:
        return scale.reshape(()).expand(cache.shape[:3]), None
    if scale.shape != (cache.shape[1], cache.shape[3]):
        requirement = "[blocks, H, block_size], [H, D] or [1]"
        refuse("single_query_cached_kv_attn", "a cache's quant_scale", requirement, list(scale.shape))
    return scale.new_ones(()).expand(cache.shape[:3]), scale.repeat_interleave(heads // len(scale), 0)


def single_query_cached_kv_attn(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor | None,
    out: Tensor | None,
    block_tables: Tensor,
    context_lens: Tensor,
    k_cache_quant_scale: Tensor | None,
    v_cache_quant_scale: Tensor | None,
    alibi_slopes: Tensor | None,
    max_context_len: int,
    windows_size_left: int,
    windows_size_right: int,
    softmax_scale: float,
    return_lse: bool = False,
    kv_cache_quant_bit_size: int = -1,
    *,
    head_size_v: int = -1,
    cu_seq_lens_q: Tensor | None = None,
) -> Any:
    """Attention of new tokens to a paged cache. Without v_cache, values are the keys' first head_size_v channels."""
    name = "single_query_cached_kv_attn"
    if windows_size_right != -1:
        refuse(name, "windows_size_right", "-1", windows_size_right)
    if kv_cache_quant_bit_size not in (-1, 8):
        refuse(name, "kv_cache_quant_bit_size", "-1 or 8", kv_cache_quant_bit_size)
    expect_floats(name, "q", q, q.shape)
    if q.dim() < 3 or k_cache.dim() != 4 or not k_cache.shape[1] or q.shape[-2] % k_cache.shape[1]:
        refuse(name, "k_cache", "[blocks, H, block_size, D], where H divides the heads of q", list(k_cache.shape))
    k_scale, k_channels = _split_scale(k_cache, k_cache_quant_scale, q.shape[-2])
    if v_cache is not None:
        if head_size_v not in (-1, v_cache.shape[-1]):
            refuse(name, "head_size_v", "-1 or the width of v_cache", head_size_v)
        v_scale, v_channels = _split_scale(v_cache, v_cache_quant_scale, q.shape[-2])
    elif 0 < head_size_v <= k_cache.shape[-1]:
        v_cache, v_scale = k_cache[..., :head_size_v], k_scale
        v_channels = None if k_channels is None else k_channels[:, :head_size_v]
    else:
        refuse(name, "head_size_v", f"from 1 to {k_cache.shape[-1]} without v_cache", head_size_v)

    # A channel's scale is the same for every key, so it moves to the query or to the result.
    queries = q if k_channels is None and v_channels is None else q.float()
    result, lse = tegula.paged_attention(
        queries if k_channels is None else queries * k_channels,
        k_cache,
        v_cache,
        block_tables,
        context_lens,
        softmax_scale=softmax_scale,
        k_scale=k_scale,
        v_scale=v_scale,
        window_size=(windows_size_left, -1),
        alibi_slopes=alibi_slopes,
        cu_seqlens_q=cu_seq_lens_q,
        return_lse=True,
    )
    return _deliver(name, out, ((result if v_channels is None else result * v_channels).to(q.dtype), lse), return_lse)


def update_out_and_lse(out: Tensor, lse: Tensor, block_out: Tensor, block_lse: Tensor) -> None:
    """Merges a second partial attention into out and lse, in place."""
    merged, merged_lse = tegula.merge_attention(out, lse, block_out, block_lse)
    for name, tensor in (("out", out), ("lse", lse)):
        if any(size > 1 and stride == 0 for size, stride in zip(tensor.shape, tensor.stride(), strict=True)):
            refuse("update_out_and_lse", name, "writable", "an expanded tensor")
    out.copy_(merged)
    lse.copy_(merged_lse)
