"""Writing to a paged cache of keys and values, and moving its blocks."""

import torch
from torch import Tensor

from tegula._operator import native, refuse
from tegula._quant_matmul import dynamic_quant


def _nothing(*_: object) -> None:
    return None


@native("write_paged_cache", fake=_nothing)
def _write(
    k: Tensor,
    v: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    slot_mapping: Tensor,
    k_scale: Tensor | None,
    v_scale: Tensor | None,
) -> None:
    block_size = k_cache.shape[2]
    if len(outside := slot_mapping[slot_mapping >= len(k_cache) * block_size]):
        room = f"below the {len(k_cache) * block_size} slots of the cache"
        refuse("write_paged_cache", "slot_mapping", room, int(outside[0]))
    slots, tokens = slot_mapping.sort(stable=True)
    is_last = slots != torch.cat([slots[1:], slots.new_full([min(len(slots), 1)], -1)])
    slots, tokens = slots[is_last & (slots >= 0)], tokens[is_last & (slots >= 0)]
    place = (slots // max(block_size, 1), slice(None), slots % max(block_size, 1))
    for rows, cache, scales in ((k[tokens], k_cache, k_scale), (v[tokens], v_cache, v_scale)):
        if scales is None:
            cache[place] = rows.to(cache.dtype)
        else:
            cache[place], scales[place] = dynamic_quant.__wrapped__(rows)  # type: ignore[attr-defined]


def write_paged_cache(
    k: Tensor,
    v: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    slot_mapping: Tensor,
    *,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
) -> None:
    """Stores k and v [T, H, D] in caches [blocks, H, block_size, D], in place.

    Token t goes to row slot % block_size of block slot // block_size, for slot = slot_mapping[t]. Slots below 0 are
    skipped, and of equal ones the last counts. An int8 cache needs float32 scales [blocks, H, block_size], which are
    written too: each head of each token is quantised as by `dynamic_quant`.
    """
    _write(k, v, k_cache, v_cache, slot_mapping, k_scale, v_scale)


@native("copy_blocks", fake=_nothing)
def copy_blocks(dst: Tensor, src: Tensor, block_mapping: Tensor) -> None:
    """Copies src[s] to dst[d], in place, for each pair (s, d) of block_mapping [n, 2].

    Both hold floats or int8, and have blocks of one shape. dst may be src: every source is read before any destination
    is written, so [[a, b], [b, a]] swaps two blocks. No block may be a destination twice.
    """
    sources, destinations = block_mapping.unbind(1)
    for role, blocks, count in (("sources", sources, len(src)), ("destinations", destinations, len(dst))):
        if len(outside := blocks[(blocks < 0) | (blocks >= count)]):
            refuse("copy_blocks", "block_mapping", f"{role} from 0 to below {count}", int(outside[0]))
    if len(destinations.unique()) < len(destinations):
        refuse("copy_blocks", "block_mapping", "free of repeated destinations", destinations.tolist())
    dst[destinations] = src[sources]
