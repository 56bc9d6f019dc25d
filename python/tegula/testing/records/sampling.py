"""The record of the sampler. Its samples supply the random numbers, so that each call has one right answer."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from tegula.testing.inputs import Arguments, Draw
from tegula.testing.record import Benchmark, Invalid, Record, spoil


def _draw(
    logits: Tensor, uniform: float, temperature: float = 1, top_k: int = 0, top_p: float = 1, min_p: float = 0
) -> int:
    if temperature == 0:
        return int(logits.argmax())
    # The distinct logits from the top, and how many tokens have each.
    negated, level_of, counts = (-logits).unique(return_inverse=True, return_counts=True)
    odds = ((negated[0] - negated) / temperature).exp()
    odds[0] = 1
    if top_k:
        odds[counts.cumsum(0) - counts >= top_k] = 0
    shares = odds * counts / (odds * counts).sum()
    odds[1:][(shares.cumsum(0)[:-1] >= top_p) | (odds[1:] < min_p)] = 0
    kept = odds[level_of].nonzero()[:, 0]
    sums = odds[level_of[kept]].cumsum(0)
    return int(kept[(sums[:-1] <= uniform * sums[-1]).sum()])


def sample(logits: Tensor, **options: Any) -> Tensor:
    def options_of(row: int) -> Arguments:
        return {name: value[row].item() if isinstance(value, Tensor) else value for name, value in options.items()}

    return torch.tensor([_draw(each, **options_of(row)) for row, each in enumerate(logits)], dtype=torch.int64)


def _call(draw: Draw, rows: int, vocabulary: int, **options: Any) -> Arguments:
    return dict(logits=draw.normal(rows, vocabulary, scale=3.0), uniform=draw.uniform(rows, high=0.99), **options)


def samples(draw: Draw) -> Iterator[Arguments]:
    for rows, vocabulary in [(6, 37), (2, 1), (3, 512), (5, 5003), (0, 8)]:
        yield _call(draw, rows, vocabulary, temperature=0.7, top_k=20, top_p=0.9, min_p=0.01)
        yield _call(draw, rows, vocabulary)
    yield _call(draw, 4, 2001, temperature=0)
    yield _call(draw, 4, 2001, min_p=0.1)
    for top_k in (1, 700, 2**40):
        yield _call(draw, 4, 2001, top_k=top_k)
    for top_p in (0.0, 0.5, 0.99):
        yield _call(draw, 4, 2001, top_p=top_p, temperature=2.0)
    masked = _call(draw, 4, 600, top_k=9, top_p=0.95)
    masked["logits"][0, :250], masked["logits"][1, 1::3], masked["logits"][2, 5::200] = (
        -torch.inf,
        -torch.inf,
        torch.inf,
    )
    yield masked
    yield _call(draw, 4, 600, top_k=9, top_p=0.6) | dict(logits=draw.normal(4, 600).round())
    yield _call(
        draw,
        6,
        300,
        temperature=draw.cast(torch.tensor([0, 0.5, 1, 2, 1, 0])),
        top_k=torch.tensor([0, 5, 0, 299, 1000, 3]),
        top_p=draw.uniform(6, low=0.5),
        min_p=draw.uniform(6, high=0.05),
    )


def invalid(draw: Draw) -> Iterator[Invalid]:
    def last_is(value: float) -> Tensor:
        return torch.tensor([1, 1, value])

    valid, shares = _call(draw, 3, 8), [-0.1, 1.1, torch.nan, "1", last_is(1.5), last_is(torch.nan), torch.ones(2)]
    with_nan, all_masked = valid["logits"].clone(), valid["logits"].clone()
    with_nan[1, 7], all_masked[2] = torch.nan, -torch.inf
    return spoil(
        valid,
        logits=[draw.normal(3), draw.normal(3, 1, 8), draw.normal(3, 0), with_nan, all_masked],
        temperature=[-1.0, torch.inf, torch.nan, None, last_is(-1.0), last_is(torch.inf), torch.ones(3, 1)],
        top_k=[-1, 2.0, True, last_is(-1), last_is(2.0), torch.tensor([1])],
        top_p=shares,
        min_p=shares,
        uniform=[last_is(-0.5), last_is(1.5), draw.uniform(4), 0.5],
        generator=[torch.Generator()],
    )


def benchmark(rows: int, top_k: int = 0, top_p: float = 1.0) -> Benchmark:
    call = _call(Draw(), rows, 151_936, temperature=0.8, top_k=top_k, top_p=top_p)

    def pytorch() -> Tensor:
        scores = call["logits"] / 0.8
        if top_k:
            scores = scores.masked_fill(scores < scores.topk(top_k).values[:, -1:], -torch.inf)
        if top_p < 1:
            ascending, order = scores.sort()
            is_out = ascending.softmax(-1).cumsum(-1) <= 1 - top_p
            scores = scores.masked_fill(is_out.scatter(1, order, is_out), -torch.inf)
        sums = scores.softmax(-1).cumsum(-1)
        return torch.searchsorted(sums, call["uniform"][:, None] * sums[:, -1:], right=True)[:, 0]

    return Benchmark(f"fp32 {rows}x151936, k {top_k}, p {top_p}", call, 4 * call["logits"].numel(), pytorch)


def benchmarks() -> Iterator[Benchmark]:
    yield benchmark(1)
    yield benchmark(1, top_k=50, top_p=0.9)
    yield benchmark(1, top_p=0.9)
    yield benchmark(16, top_p=0.9)


SAMPLE = Record(
    "sample", "Draws tokens, with temperature, top-k, top-p and min-p", sample, samples, invalid, benchmarks
)
