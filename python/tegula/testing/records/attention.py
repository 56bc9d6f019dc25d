"""Softmax attention."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from tegula.testing.inputs import Arguments, Draw
from tegula.testing.record import Benchmark, Invalid, Record, spoil


def one_sequence(q: Tensor, k: Tensor, v: Tensor, number: int, **options: Any) -> tuple[Tensor, Tensor]:
    """For [S, H, D] tensors."""
    heads, queries, keys = q.shape[1], len(q), len(k)
    k, v = (x[:, torch.arange(heads) * x.shape[1] // max(heads, 1)] for x in (k, v))
    scale = options.get("softmax_scale", 1 / math.sqrt(q.shape[-1] or 1))
    scores = torch.einsum("ihd,jhd->hij", q, k) * scale
    if cap := options.get("softcap"):
        scores = cap * torch.tanh(scores / cap)
    behind = torch.arange(keys - queries, keys)[:, None] - torch.arange(keys)
    left, right = (math.inf if size < 0 else size for size in options.get("window_size", (-1, -1)))
    visible = (behind <= left) & (-behind <= (0 if options.get("causal") else right))
    if (slopes := options.get("alibi_slopes")) is not None:
        scores = scores - (slopes[number] if slopes.dim() == 2 else slopes)[:, None, None] * behind.abs()
    if (mask := options.get("attn_mask")) is not None:
        mask = mask.reshape(*[1] * (4 - mask.dim()), *mask.shape)
        mask = mask[min(number, len(mask) - 1), :, :queries, :keys]
        visible = visible & (mask > -math.inf if mask.is_floating_point() else mask)
        scores = scores + mask if mask.is_floating_point() else scores
    scores = scores.where(visible, -math.inf)
    peaks = F.pad(scores.detach(), (0, 1), value=-1e300).amax(-1, keepdim=True)
    weights = (scores - peaks).exp()
    sees_any = weights.sum(-1) != 0
    totals = weights.sum(-1).where(sees_any, 1)
    out = torch.einsum("hij,jhd->ihd", weights / totals[..., None], v)
    return out, (peaks[..., 0] + totals.log()).where(sees_any, -math.inf)


def sequences_of(x: Tensor, offsets: Tensor | None) -> list[Tensor]:
    return list(x if offsets is None else x.split(offsets.diff().tolist()))


def attention(q: Tensor, keys: list[Tensor], values: list[Tensor], width: int, **options: Any) -> Any:
    sequences = zip(sequences_of(q, options.get("cu_seqlens_q")), keys, values, strict=True)
    results = [one_sequence(*each, number, **options) for number, each in enumerate(sequences)]
    if not results:
        out, lse = q.new_empty(*q.shape[:-1], width), q.new_empty(q.shape[:-1]).mT
    elif q.dim() == 4:
        out, lse = (torch.stack(each) for each in zip(*results, strict=True))
    else:
        out, lse = torch.cat([out for out, _ in results]), torch.cat([lse for _, lse in results], 1)
    return (out, lse) if options.get("return_lse") else out


def flash_attention(q: Tensor, k: Tensor, v: Tensor, cu_seqlens_k: Tensor | None = None, **options: Any) -> Any:
    return attention(q, sequences_of(k, cu_seqlens_k), sequences_of(v, cu_seqlens_k), v.shape[-1], **options)


def dense_call(draw: Draw, batch: int, queries: int, keys: int, heads: tuple[int, int], *widths: int) -> Arguments:
    return dict(
        q=draw.normal(batch, queries, heads[0], widths[0]),
        k=draw.normal(batch, keys, heads[1], widths[0]),
        v=draw.normal(batch, keys, heads[1], widths[-1]),
    )


def offsets(*lengths: int) -> Tensor:
    return torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32)


def packed_call(draw: Draw, queries: tuple[int, ...], keys: tuple[int, ...]) -> Arguments:
    call = {name: x[0] for name, x in dense_call(draw, 1, sum(queries), sum(keys), (4, 2), 16).items()}
    return call | dict(cu_seqlens_q=offsets(*queries), cu_seqlens_k=offsets(*keys))


def flash_samples(draw: Draw) -> Iterator[Arguments]:
    yield dense_call(draw, 2, 5, 7, (6, 2), 40, 24)
    for queries, keys in [(1, 1), (70, 70), (9, 4), (3, 450), (0, 5), (4, 0)]:
        yield dense_call(draw, 1, queries, keys, (2, 2), 32) | dict(causal=True, return_lse=True)
    yield dense_call(draw, 0, 3, 3, (2, 1), 8)
    yield dense_call(draw, 1, 18, 400, (1, 1), 7, 70)
    # Each option, with rows that go in strips and with few.
    for queries in (23, 2):
        call = dense_call(draw, 2, queries, 110, (3, 1), 16)
        mask = draw.uniform(2, 1, queries, 110) < 0.7
        mask[0, :, 0], mask[1, ..., :96] = False, False
        yield call | dict(window_size=(17, 3), softmax_scale=0.1, softcap=1.5)
        yield call | dict(causal=True, alibi_slopes=draw.uniform(*[2] * (queries == 2), 3, high=0.1))
        yield call | dict(attn_mask=draw.normal(3, queries, 110), causal=True)
        yield call | dict(attn_mask=mask, return_lse=True)
    packed = packed_call(draw, (1, 0, 20, 3, 2), (6, 2, 25, 0, 100))
    yield packed | dict(causal=True, window_size=(9, -1), return_lse=True)
    yield packed | dict(attn_mask=draw.normal(5, 1, 20, 101), alibi_slopes=draw.uniform(5, 4, high=0.1))


BAD_OPTIONS: dict[str, list[Any]] = dict(
    softmax_scale=[math.nan, 1e300], softcap=[-1.0, math.inf], window_size=[(-2, 0), (1,), 4, (1.0, 2)]
)


def flash_invalid(draw: Draw) -> Iterator[Invalid]:
    normal = draw.normal
    yield from spoil(
        dense_call(draw, 2, 3, 5, (4, 2), 8),
        q=[normal(3, 4, 8)],
        k=[normal(2, 5, 3, 8), normal(2, 5, 0, 8), normal(1, 5, 2, 8), normal(2, 5, 2, 7), normal(5, 2, 8)],
        v=[normal(2, 4, 2, 8), normal(2, 5, 1, 8), normal()],
        alibi_slopes=[normal(2), normal(3, 4)],
        attn_mask=[normal(3, 4), normal(2, 3, 5), normal(1, 2, 4, 3, 5)],
        **BAD_OPTIONS,
    )
    yield from spoil(
        packed_call(draw, (1, 3), (2, 3)),
        cu_seqlens_q=[None, offsets(1, 2), offsets(5, -1), offsets(1, 3).float(), offsets(4)[None]],
        cu_seqlens_k=[None, offsets(5), offsets(2, 4), offsets(2, 3) + 1],
        attn_mask=[normal(2, 3), normal(3, 1, 3, 3)],
    )


def flash_benchmarks() -> Iterator[Benchmark]:
    def case(types: str, queries: int, keys: int, heads: tuple[int, int], width: int) -> Benchmark:
        call = dense_call(Draw(types), 1, queries, keys, heads, width)
        q, k, v = (x.transpose(1, 2) for x in call.values())
        return Benchmark(
            f"{types} causal {queries}x{keys} H={heads[0]}/{heads[1]} D={width}",
            call | dict(causal=True),
            operations=2 * queries * (2 * keys - queries + 1) * heads[0] * width,
            pytorch=lambda: F.scaled_dot_product_attention(q, k, v, is_causal=queries > 1, enable_gqa=True).transpose(
                1, 2
            ),
        )

    for types in ("fp32", "bf16"):
        yield case(types, 2048, 2048, (16, 16), 128)
    yield case("bf16", 256, 256, (9, 3), 64)
    yield case("bf16", 1, 2048, (32, 8), 128)


def paged_attention(
    q: Tensor, k_cache: Tensor, v_cache: Tensor, block_tables: Tensor, context_lens: Tensor, **options: Any
) -> Any:
    def contexts(cache: Tensor, scale: Tensor | None) -> list[Tensor]:
        blocks = [
            table[: -(-length // cache.shape[2])] for table, length in zip(block_tables, context_lens, strict=True)
        ]

        def rows(x: Tensor, sequence: int) -> Tensor:
            return x[blocks[sequence]].transpose(1, 2).flatten(0, 1)[: context_lens[sequence]]

        return [rows(cache, n) * (1 if scale is None else rows(scale, n)[..., None]) for n in range(len(blocks))]

    keys, values = contexts(k_cache, options.get("k_scale")), contexts(v_cache, options.get("v_scale"))
    return attention(q, keys, values, v_cache.shape[-1], **{"causal": True, **options})


def paged_call(
    draw: Draw, lengths: list[int], queries: int, heads: tuple[int, int], block_size: int, *widths: int
) -> Arguments:
    """Blocks lie in no order, and tables end in ids that are not valid."""
    counts = [-(-length // block_size) for length in lengths]
    tables = torch.full((len(lengths), max([0, *counts]) + 1), -7, dtype=torch.int32)
    tables[torch.arange(tables.shape[1]) < torch.tensor(counts)[:, None]] = draw.normal(sum(counts)).argsort().int()
    return dict(
        q=draw.normal(len(lengths), queries, heads[0], widths[0]),
        k_cache=draw.normal(sum(counts) + 1, heads[1], block_size, widths[0]),
        v_cache=draw.normal(sum(counts) + 1, heads[1], block_size, widths[-1]),
        block_tables=tables,
        context_lens=torch.tensor(lengths, dtype=torch.int32),
    )


def in_int8(draw: Draw, call: Arguments) -> Arguments:
    codes = {name: draw.codes(*call[name].shape) for name in ("k_cache", "v_cache")}
    shape = call["k_cache"].shape[:3]
    return call | codes | {name: draw.uniform(*shape, low=0.005, high=0.02) for name in ("k_scale", "v_scale")}


def paged_samples(draw: Draw) -> Iterator[Arguments]:
    yield paged_call(draw, [3, 16, 75], 1, (8, 2), 16, 32)
    yield paged_call(draw, [0, 1, 100], 2, (7, 1), 5, 20, 70) | dict(return_lse=True, softmax_scale=0.3)
    yield paged_call(draw, [400], 2, (3, 1), 64, 16, 80)
    yield paged_call(draw, [], 1, (2, 2), 4, 8)
    call = paged_call(draw, [130, 9], 3, (3, 1), 1, 16)
    yield call | dict(window_size=(40, 1), causal=False, softcap=2.0, alibi_slopes=draw.uniform(2, 3, high=0.1))
    for width in (32, 9):
        call = paged_call(draw, [110, 4, 30], 8, (2, 1), 8, width)
        yield in_int8(draw, call | dict(q=call["q"].flatten(0, 1), cu_seqlens_q=offsets(1, 0, 23)))


def paged_invalid(draw: Draw) -> Iterator[Invalid]:
    valid = paged_call(draw, [3, 6], 1, (4, 2), 4, 8)
    tables, lengths, normal = valid["block_tables"], valid["context_lens"], draw.normal
    yield from spoil(
        valid,
        q=[normal(2, 4, 8)],
        k_cache=[normal(4, 3, 4, 8), normal(4, 2, 4, 7), normal(4, 2, 8)],
        v_cache=[normal(3, 2, 4, 8), normal(4, 2, 2, 8)],
        block_tables=[tables + 4, tables - 3, tables[:1], tables[0], tables.float()],
        context_lens=[lengths - 4, lengths + 7, lengths[:1], lengths.float()],
        k_scale=[normal(4, 2, 4)],
        **BAD_OPTIONS,
    )
    yield from spoil(in_int8(draw, valid), k_scale=[None], v_scale=[None, normal(4, 2)])


def paged_benchmarks() -> Iterator[Benchmark]:
    def case(batch: int, length: int, heads: tuple[int, int], is_int8: bool) -> Benchmark:
        draw = Draw("bf16")
        call = paged_call(draw, [length] * batch, 1, heads, 32, 128)
        call = in_int8(draw, call) if is_int8 else call
        tables = call["block_tables"][:, :-1]

        def gathered(side: str) -> Tensor:
            rows = call[f"{side}_cache"][tables]
            rows = rows * call[f"{side}_scale"][tables, ..., None] if is_int8 else rows
            return torch.as_tensor(rows).transpose(1, 2).flatten(2, 3)

        def pytorch() -> Tensor:
            q = call["q"].transpose(1, 2)
            return F.scaled_dot_product_attention(q, gathered("k"), gathered("v"), enable_gqa=True).transpose(1, 2)

        label = f"{'int8' if is_int8 else 'bf16'} B={batch} T={length} H={heads[0]}/{heads[1]}"
        return Benchmark(label, call, 4 * batch * length * heads[0] * 128, pytorch)

    yield case(16, 4096, (32, 8), is_int8=False)
    yield case(16, 4096, (32, 8), is_int8=True)
    yield case(1, 131072, (8, 1), is_int8=False)


def merge_attention(out_a: Tensor, lse_a: Tensor, out_b: Tensor, lse_b: Tensor) -> tuple[Tensor, Tensor]:
    lse = torch.logaddexp(lse_a, lse_b)
    a, b = (((own - lse).exp().mT[..., None] * out).nan_to_num(0.0) for out, own in ((out_a, lse_a), (out_b, lse_b)))
    return a + b, lse


def merge_call(draw: Draw, *shape: int) -> Arguments:
    lse = (*shape[:-3], shape[-2], shape[-3])
    return dict(out_a=draw.normal(*shape), lse_a=draw.normal(*lse), out_b=draw.normal(*shape), lse_b=draw.normal(*lse))


def merge_samples(draw: Draw) -> Iterator[Arguments]:
    for shape in [(2, 5, 3, 40), (70, 2, 128), (1, 3, 50, 7), (2, 0, 3, 8)]:
        yield merge_call(draw, *shape)
    call = merge_call(draw, 4, 1, 8)
    call["lse_a"][0, :2], call["lse_b"][0, 1:3], call["out_a"][0] = -math.inf, -math.inf, math.nan
    yield call


def merge_invalid(draw: Draw) -> Iterator[Invalid]:
    normal = draw.normal
    valid = merge_call(draw, 2, 5, 3, 8)
    return spoil(valid, out_a=[normal(3, 8)], lse_a=[normal(2, 5, 3)], out_b=[normal(2, 5, 3, 4)], lse_b=[normal(3, 5)])


def merge_benchmarks() -> Iterator[Benchmark]:
    call = merge_call(Draw("bf16"), 1, 2048, 16, 128)
    call |= dict(lse_a=call["lse_a"].float(), lse_b=call["lse_b"].float())
    out_a, lse_a, out_b, lse_b = call.values()

    def pytorch() -> tuple[Tensor, Tensor]:
        return out_a.lerp(out_b, (lse_b - lse_a).sigmoid().mT[..., None].bfloat16()), lse_a.logaddexp(lse_b)

    yield Benchmark("bf16 T=2048 H=16", call, 3 * out_a.numel(), pytorch)


def pto_flash_attention(q: Tensor, k: Tensor, v: Tensor, causal: bool = False, qk_preload: int = 4) -> Any:
    mask = torch.ones(q.shape[2], k.shape[2], dtype=torch.bool).tril() if causal else None
    return flash_attention(*(x.transpose(1, 2) for x in (q, k, v)), attn_mask=mask).transpose(1, 2)


def pto_call(draw: Draw, *sizes: Any) -> Arguments:
    return {name: x.transpose(1, 2).contiguous() for name, x in dense_call(draw, *sizes).items()}


def pto_samples(draw: Draw) -> Iterator[Arguments]:
    yield pto_call(draw, 2, 20, 9, (4, 2), 128) | dict(qk_preload=2)
    for queries, keys in [(20, 30), (20, 9), (0, 4)]:
        yield pto_call(draw, 1, queries, keys, (2, 1), 24) | dict(causal=True)


def pto_invalid(draw: Draw) -> Iterator[Invalid]:
    valid, normal = pto_call(draw, 1, 3, 5, (4, 2), 8) | dict(causal=True), draw.normal
    return spoil(valid, q=[normal(4, 3, 8)], k=[normal(1, 3, 5, 8)], v=[normal(1, 2, 4, 8)], qk_preload=[1, 9])


def pto_benchmarks() -> Iterator[Benchmark]:
    call = pto_call(Draw("fp16"), 1, 1024, 1024, (4, 1), 128)
    q, k, v = call.values()
    yield Benchmark(
        "fp16 1024x1024 H=4/1",
        call,
        operations=4 * 1024 * 1024 * 4 * 128,
        pytorch=lambda: F.scaled_dot_product_attention(q.float(), k.float(), v.float(), enable_gqa=True),
    )


def with_lse(call: Arguments) -> tuple[torch.dtype, ...]:
    return next(iter(call.values())).dtype, torch.float32


FLASH_ATTENTION = Record(
    "flash_attention",
    "Softmax attention, padded or packed, that never forms the scores",
    flash_attention,
    flash_samples,
    flash_invalid,
    flash_benchmarks,
    terms=lambda call: call["k"].shape[-1] + call["k"].shape[-3],
    result_types=with_lse,
)
PAGED_ATTENTION = Record(
    "paged_attention",
    "Attention of new tokens to a paged cache of floats or int8",
    paged_attention,
    paged_samples,
    paged_invalid,
    paged_benchmarks,
    terms=lambda call: call["q"].shape[-1] + max([0, *call["context_lens"].tolist()]),
    result_types=with_lse,
)
MERGE_ATTENTION = Record(
    "merge_attention",
    "Joins two partial attentions by their log-sum-exps",
    merge_attention,
    merge_samples,
    merge_invalid,
    merge_benchmarks,
    terms=lambda _: 2,
    result_types=with_lse,
)
PTO_FLASH_ATTENTION = Record(
    "compat.pto_kernels.pto_flash_attention",
    "Attention on [B, H, S, D] whose causal mask starts at the top left, in fp32",
    pto_flash_attention,
    pto_samples,
    pto_invalid,
    pto_benchmarks,
    terms=lambda call: call["k"].shape[-1] + call["k"].shape[-2],
    result_types=lambda _: (torch.float32,),
    wraps="flash_attention",
)
