"""Records of the delta rules' separate stages, in the layouts of pto-kernels."""

import itertools
from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from tegula.testing.inputs import Arguments, Draw
from tegula.testing.record import Benchmark, Invalid, Record, spoil


def spans(batch_size: int, seq_len: int, cu_seqlens: Tensor | None, length: int) -> list[slice]:
    packed = cu_seqlens is not None and cu_seqlens.numel() > 1
    ends = cu_seqlens.tolist() if packed and cu_seqlens is not None else [b * seq_len for b in range(batch_size + 1)]
    return [slice(at, min(at + length, end)) for at0, end in itertools.pairwise(ends) for at in range(at0, end, length)]


def cumsum(g: Tensor, batch_size: int, seq_len: int, cu_seqlens: Tensor | None = None, chunk_size: int = 128) -> Tensor:
    return torch.cat([g[:0], *(g[rows].cumsum(0) for rows in spans(batch_size, seq_len, cu_seqlens, chunk_size))])


def cumsum_samples(channels: tuple[int, ...], draw: Draw) -> Iterator[Arguments]:
    for batch, tokens, heads in [(2, 131, 3), (1, 1, 1), (1, 3, 2100), (0, 4, 2), (2, 0, 2), (1, 4, 0)]:
        yield dict(g=draw.normal(batch * tokens, heads, *channels), batch_size=batch, seq_len=tokens)
    g = draw.normal(53, 17, *channels)
    yield dict(g=g, batch_size=1, seq_len=53, cu_seqlens=torch.tensor([7]), chunk_size=1)
    yield dict(g=g, batch_size=5, seq_len=0, cu_seqlens=torch.tensor([0, 0, 1, 18, 53, 53]).int(), chunk_size=16)


def cumsum_invalid(channels: tuple[int, ...], draw: Draw) -> Iterator[Invalid]:
    valid = dict(g=draw.normal(9, 2, *channels), batch_size=3, seq_len=3)
    yield from spoil(valid, g=[draw.normal(9)], batch_size=[0, -3, 2, None], seq_len=[0, 9], chunk_size=[0, -1])
    bad_ends = [[0, 6, 4, 9], [1, 2, 3, 9], [0, 1, 2, 10], [[0, 1, 2, 9]], [0.0, 1.0, 2.0, 9.0]]
    packed = valid | dict(cu_seqlens=torch.tensor([0, 1, 2, 9]))
    yield from spoil(packed, batch_size=[1], cu_seqlens=list(map(torch.tensor, bad_ends)))


def cumsum_benchmarks(channels: tuple[int, ...]) -> Iterator[Benchmark]:
    g = Draw("fp16" if channels else "fp32").normal(2048, 16, *channels)

    def pytorch() -> Tensor:
        return g.view(-1, 128, *g.shape[1:]).cumsum(1, dtype=torch.float32).flatten(0, 1)

    yield Benchmark("T=2048 H=16", dict(g=g, batch_size=1, seq_len=2048), g.numel(), pytorch)


GDN_CUMSUM, KDA_CUMSUM = (
    Record(
        f"compat.pto_kernels.{name}",
        "Running sums of the gates in each chunk",
        cumsum,
        partial(cumsum_samples, (5,) * per_channel),
        partial(cumsum_invalid, (5,) * per_channel),
        partial(cumsum_benchmarks, (128,) * per_channel),
        terms=lambda call: call.get("chunk_size", 128),
        result_types=lambda _: (torch.float32,),
    )
    for per_channel, name in enumerate(["pto_gdn_chunk_cumsum", "pto_kda_gate_cumsum"])
)
