"""Records of the scans and the order statistics."""

import collections
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from tegula.testing.catalogue import catalogue_record, with_ties
from tegula.testing.inputs import Arguments, Draw
from tegula.testing.record import Benchmark, Invalid, spoil

LINES = [((5, 35), -1), ((3, 20, 19), 1), ((1,), 0), ((), 0), ((2100,), 0), ((37, 300), 1), ((300, 37), 0), ((0, 4), 1)]
SPECIAL = [[-math.inf, -math.inf, 0.0, -0.0, math.inf, math.inf], [1.0, math.nan, 2.0, math.nan, -math.inf, 3.0]]

Key = tuple[bool, float]


def picked(x: Tensor, dim: int, choose: Callable[[list[Key]], list[int]], count: int) -> tuple[Tensor, Tensor]:
    """The `count` elements that `choose` names in each line, from keys that sort NaN last."""
    lines = torch.atleast_1d(x).movedim(dim, -1)
    listed = lines.reshape(lines.shape[:-1].numel(), lines.shape[-1]).tolist()
    chosen = [choose([(True, 0.0) if math.isnan(value) else (False, value) for value in line]) for line in listed]
    indices = torch.tensor(chosen, dtype=torch.int64).view(*lines.shape[:-1], count)
    values, indices = lines.gather(-1, indices).movedim(-1, dim), indices.movedim(-1, dim)
    return (values, indices) if x.dim() else (values[0], indices[0])


def statistic(x: Tensor, dim: int, keepdim: bool, choose: Callable[[list[Key]], int]) -> tuple[Tensor, Tensor]:
    values, indices = picked(x, dim, lambda keys: [choose(keys)], 1)
    return (values, indices) if keepdim else (values.squeeze(dim), indices.squeeze(dim))


def running_max(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    def choose(keys: list[Key]) -> list[int]:
        best = 0
        return [best := place if key >= keys[best] else best for place, key in enumerate(keys)]

    return picked(x, dim, choose, x.shape[dim] if x.dim() else 1)


def running_product(x: Tensor, dim: int) -> Tensor:
    return torch.stack([*itertools.accumulate(x.unbind(dim), torch.mul)], dim) if x.numel() else x


def running_log_sum(x: Tensor, dim: int) -> Tensor:
    return torch.stack([*itertools.accumulate(x.unbind(dim), torch.logaddexp)], dim) if x.dim() and x.numel() else x


def kth_value(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    return statistic(x, dim, keepdim, lambda keys: sorted(range(len(keys)), key=keys.__getitem__)[k - 1])


def most_frequent(x: Tensor, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    def choose(keys: list[Key]) -> int:
        counts = collections.Counter(keys)
        return min(range(len(keys)), key=lambda place: (-counts[keys[place]], keys[place], -place))

    return statistic(x, dim, keepdim, choose)


def line_samples(draw: Draw) -> Iterator[Arguments]:
    for shape, dim in LINES:
        yield dict(x=draw.normal(*shape, scale=3.0), dim=dim)
        yield dict(x=with_ties(draw, *shape), dim=dim)
    yield dict(x=draw.cast(torch.tensor(SPECIAL)), dim=1)
    yield dict(x=draw.cast(torch.arange(-300.0, 300.0)), dim=0)


def scan_samples(draw: Draw) -> Iterator[Arguments]:
    yield from line_samples(draw)
    yield dict(x=draw.normal(3, 0), dim=1)


def side_by_side(values: Callable[..., Tensor]) -> Iterator[Arguments]:
    """Shapes that are wide enough after dim to reach the kernel."""
    for shape, dim in [((3, 20, 19), 1), ((1, 16), 0), ((300, 37), 0), ((3, 2, 2100), -3), ((0, 4), 1), ((3, 0, 2), 1)]:
        yield dict(x=values(*shape), dim=dim)


def max_samples(draw: Draw) -> Iterator[Arguments]:
    yield from side_by_side(functools.partial(with_ties, draw))
    yield dict(x=draw.cast(torch.tensor(SPECIAL).T.repeat(1, 9)), dim=0)


def product_samples(draw: Draw) -> Iterator[Arguments]:
    yield from side_by_side(functools.partial(draw.uniform, low=-1.05, high=-0.95))
    yield dict(x=draw.cast(torch.tensor(SPECIAL).T.repeat(1, 9)), dim=0)


def mode_samples(draw: Draw) -> Iterator[Arguments]:
    yield from line_samples(draw)
    yield dict(x=with_ties(draw, 3, 9, 2), dim=-2, keepdim=True)


def kth_samples(draw: Draw) -> Iterator[Arguments]:
    for number, call in enumerate(mode_samples(draw)):
        length = line_length(call)
        yield call | dict(k=(length // 2 + 1, length, 1)[number % 3])


def line_length(call: Arguments) -> int:
    return int(call["x"].shape[call["dim"]]) if call["x"].dim() else 1


def scan_invalid(draw: Draw, **others: int) -> Iterator[Invalid]:
    yield from spoil(dict(x=draw.normal(3, 4), dim=0, **others), dim=[2, -3])


def mode_invalid(draw: Draw, **others: int) -> Iterator[Invalid]:
    yield from scan_invalid(draw, **others)
    yield Invalid("dim", dict(x=draw.normal(3, 0), dim=1, **others))


def kth_invalid(draw: Draw) -> Iterator[Invalid]:
    yield from mode_invalid(draw, k=1)
    yield from spoil(dict(x=draw.normal(3, 4)), k=[0, 5])


def line_benchmarks(
    function: Callable[..., Any], dims: tuple[int, ...], change: Callable[[Tensor], Tensor] = torch.clone, **others: int
) -> Iterator[Benchmark]:
    def case(dim: int) -> Benchmark:
        x = change(Draw().normal(512, 2048))
        call = dict(x=x, dim=dim, **others)
        return Benchmark(f"fp32 512x2048 along {dim}", call, 0, lambda: function(x, dim=dim, **others))

    return map(case, dims)


def mode_on_pytorch(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """torch.mode gives any index that holds the value, so the last is looked up."""
    values = x.mode(dim, keepdim=True).values
    places = torch.arange(x.shape[dim], dtype=torch.int32).unsqueeze(1 - dim)
    return values.squeeze(dim), ((x == values) * places).amax(dim)


RECORDS = [
    catalogue_record(
        "cumprod",
        "The running product",
        running_product,
        product_samples,
        scan_invalid,
        lambda: line_benchmarks(torch.cumprod, (0,), lambda x: 1 + x / 100),
        terms=line_length,
        promotes=True,
    ),
    catalogue_record(
        "cummax",
        "The running maximum, and its index",
        running_max,
        max_samples,
        scan_invalid,
        lambda: line_benchmarks(torch.cummax, (0,)),
        promotes=True,
    ),
    catalogue_record(
        "logcumsumexp",
        "log(cumsum(exp(x)))",
        running_log_sum,
        scan_samples,
        scan_invalid,
        lambda: line_benchmarks(torch.logcumsumexp, (1, 0)),
        terms=line_length,
        promotes=True,
    ),
    catalogue_record(
        "kthvalue",
        "The k-th smallest value, and its index",
        kth_value,
        kth_samples,
        kth_invalid,
        lambda: line_benchmarks(torch.kthvalue, (1, 0), k=200),
        promotes=True,
    ),
    catalogue_record(
        "mode",
        "The most frequent value, and its index",
        most_frequent,
        mode_samples,
        mode_invalid,
        lambda: line_benchmarks(mode_on_pytorch, (1, 0), lambda x: (16 * x).round()),
        promotes=True,
    ),
]
