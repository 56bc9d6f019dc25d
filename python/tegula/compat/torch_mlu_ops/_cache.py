"""The paged cache. The values may be None, for latent attention."""

import itertools
import operator
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

import tegula
from tegula._attention_plain import checked_lengths, read_cache
from tegula._operator import check_arguments, refuse
from tegula.compat.torch_mlu_ops._arguments import expect_floats


def _write(
    k: Tensor, v: Tensor | None, caches: tuple[Tensor, Tensor | None], slots: Tensor, *scales: Tensor | None
) -> None:
    k_cache, v_cache = caches
    k_scale, v_scale = scales
    if v is None and v_cache is None:
        v, v_cache = k[..., :0], k.new_empty(*k_cache.shape[:-1], 0)
    tegula.write_paged_cache(k, v, k_cache, v_cache, slots, k_scale=k_scale, v_scale=v_scale)  # type: ignore[arg-type]


def reshape_paged_cache(
    k: Tensor, v: Tensor | None, k_cache: Tensor, v_cache: Tensor | None, slot_mapping: Tensor, direction: bool = False
) -> None:
    """Stores row t of k and v [T, H, D] in its slot, or with direction fetches it. Negative slots are skipped."""
    if not direction:
        _write(k, v, (k_cache, v_cache), slot_mapping, None, None)
        return
    if (v is None) != (v_cache is None):
        refuse("reshape_paged_cache", "v_cache", "None exactly if v is", "only one of them")
    sides = [(k, k_cache)] + ([] if v is None or v_cache is None else [(v, v_cache)])
    check_arguments("write_paged_cache", _write, (k, sides[-1][0], k_cache, sides[-1][1], slot_mapping, None, None), {})
    room, is_used = len(k_cache) * k_cache.shape[2], slot_mapping >= 0
    slots = slot_mapping[is_used]
    if (slots >= room).any():
        refuse("reshape_paged_cache", "slot_mapping", f"below the {room} slots of the cache", int(slots.max()))
    for rows, cache in sides:
        rows[is_used] = cache[slots // cache.shape[2], :, slots % cache.shape[2]].to(rows.dtype)


def quant_to_paged_cache(
    k: Tensor,
    v: Tensor | None,
    k_cache: Tensor,
    v_cache: Tensor | None,
    k_cache_quant_scale: Tensor,
    v_cache_quant_scale: Tensor | None,
    slot_mapping: Tensor,
) -> None:
    """Stores k and v in int8 caches, with a scale for each head of each token."""
    _write(k, v, (k_cache, v_cache), slot_mapping, k_cache_quant_scale, v_cache_quant_scale)


def dequant_from_paged_cache(
    key: Tensor,
    value: Tensor | None,
    key_cache: Tensor,
    value_cache: Tensor | None,
    key_cache_quant_scale: Tensor,
    value_cache_quant_scale: Tensor | None,
    context_lengths: Tensor,
    max_context_len: int,
    context_seq_offset: Tensor | None,
    block_tables: Tensor,
    quant_mode: int = 0,
    quant_bit: int = 8,
) -> None:
    """Fills packed key and value [T, H, D] with each context, from its offset on, or else one after the other.

    The scales are [H, D] in quant_mode 0, and [blocks, H, block_size] in mode 1.
    """
    name = "dequant_from_paged_cache"
    if quant_mode not in (0, 1):
        refuse(name, "quant_mode", "0 or 1", quant_mode)
    if quant_bit != 8:
        refuse(name, "quant_bit", "8", quant_bit)
    indices = [("block_tables", block_tables, 2), ("context_lengths", context_lengths, 1)]
    for argument, tensor, rank in [*indices, ("context_seq_offset", context_seq_offset, 1)]:
        if tensor is not None and (tensor.dtype not in (torch.int32, torch.int64) or tensor.dim() != rank):
            refuse(name, argument, f"int32 or int64, of rank {rank}", f"{tensor.dtype} {list(tensor.shape)}")
    lengths = checked_lengths(name, "context_lengths", context_lengths, block_tables.shape[1] * key_cache.shape[2])
    starts = [0, *itertools.accumulate(lengths)][:-1] if context_seq_offset is None else context_seq_offset.tolist()
    if not len(starts) == len(lengths) == len(block_tables):
        refuse(name, "context_lengths", "as long as block_tables and the offsets", len(lengths))

    sides = {"key": (key, key_cache, key_cache_quant_scale), "value": (value, value_cache, value_cache_quant_scale)}
    writes = []
    for side, (rows, cache, scale) in sides.items():
        if rows is None and cache is None:
            continue
        if rows is None or cache is None or cache.dtype != torch.int8 or cache.shape[1::2] != rows.shape[1:]:
            refuse(name, f"{side}_cache", f"int8 [blocks, H, block_size, D] for {side} [T, H, D]", "another")
        if scale is None or scale.shape != (cache.shape[:3] if quant_mode else cache.shape[1::2]):
            refuse(name, f"{side}_cache_quant_scale", "[blocks, H, block_size]" if quant_mode else "[H, D]", "another")
        expect_floats(name, side, rows, rows.shape)
        for start, length, table in zip(starts, lengths, block_tables, strict=True):
            if not 0 <= start <= len(rows) - length:
                refuse(
                    name, side, "long enough for every context", f"{len(rows)} rows, for {start} to {start + length}"
                )
            context = read_cache(name, cache, scale if quant_mode else None, table, range(length))
            writes.append((rows[start : start + length], (context if quant_mode else context * scale).to(rows.dtype)))
    for place, context in writes:
        place.copy_(context)


def _pairs(pairs: Sequence[tuple[int, int]], like: Tensor) -> Tensor:
    blocks = [operator.index(block) for pair in pairs for block in pair]
    return torch.tensor(blocks, dtype=torch.int64, device=like.device).view(-1, 2)


def copy_blocks(
    k_caches: Sequence[Tensor], v_caches: Sequence[Tensor] | None, block_mapping: Mapping[int, Sequence[int]]
) -> None:
    """Copies each source block to its list of destinations, within every layer's caches."""
    caches = [*k_caches, *(() if v_caches is None else v_caches)]
    pairs = [(source, each) for source, destinations in block_mapping.items() for each in destinations]
    # What one layer accepts all must, or else some would have been written.
    for cache in caches:
        check_arguments("copy_blocks", copy_blocks, (cache, cache, _pairs(pairs, cache)), {})
    for cache in sorted(caches, key=len):
        tegula.copy_blocks(cache, cache, _pairs(pairs, cache))


def swap_blocks(
    dst: Tensor, src: Tensor, block_mapping: Mapping[int, int], block_size_in_bytes: int | None = None
) -> None:
    """Copies src[s] to dst[d] for each {s: d}, one way. Both lie on one device."""
    if block_size_in_bytes not in (None, size := src.shape[1:].numel() * src.element_size()):
        refuse("swap_blocks", "block_size_in_bytes", f"None or {size}", block_size_in_bytes)
    tegula.copy_blocks(dst, src, _pairs([*block_mapping.items()], dst))
