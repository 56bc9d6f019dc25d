"""Records of distances between rows, and of their gradients."""

import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from tegula.testing.catalogue import catalogue_record, types_of, with_ties
from tegula.testing.inputs import Arguments, Draw
from tegula.testing.record import Benchmark, Invalid, spoil

POWERS = [2.0, 1.0, 3.0, 1.5, 0.5, 0.0, math.inf]


def pair_distances(x: Tensor, p: float) -> Tensor:
    first, second = torch.triu_indices(len(x), len(x), 1)
    return ((x[first] - x[second]).abs() ** p).sum(1) ** (1 / p)


def distance_samples(draw: Draw) -> Iterator[Arguments]:
    for *shape, p in [(7, 19, 3), (2, 1, 4), (70, 35, 1.5), (5, 130, 7), (1, 4, 3), (0, 4, 3), (3, 0, 3)]:
        yield dict(x=draw.normal(*map(int, shape)), p=float(p))
    yield dict(x=draw.cast(torch.tensor([[1, 2], [1, 2], [math.inf, 0], [math.nan, 0], [3, 2]])), p=0.5)


def distance_benchmarks() -> Iterator[Benchmark]:
    x = Draw().normal(256, 128)
    yield Benchmark("fp32 256x128, p=3", dict(x=x, p=3.0), 3 * 255 * x.numel() // 2, lambda: torch.pdist(x, 3))


def gradient(grad: Tensor, x1: Tensor, x2: Tensor, p: float, cdist: Tensor) -> Tensor:
    gaps, distances = x1.unsqueeze(-2) - x2.unsqueeze(-3), cdist[..., None]
    sizes = gaps.abs() == distances if p == math.inf else (gaps.abs() / distances) ** (p - 1) * (p > 0)
    return (grad[..., None] * gaps.sign() * sizes).where((gaps != 0) & (distances != 0), 0).sum(-2)


def pair_gradient(grad: Tensor, input: Tensor, p: float, pdist_output: Tensor) -> Tensor:
    first, second = torch.triu_indices(len(input), len(input), 1)
    shares = gradient(grad[:, None, None], input[first, None], input[second, None], p, pdist_output[:, None, None])[
        :, 0
    ]
    return torch.zeros_like(input).index_add(0, first, shares).index_add(0, second, -shares)


def rows(draw: Draw, p: float, *shape: int) -> Tensor:
    """Whole numbers make differences of 0, and largest differences that every type holds exactly."""
    return with_ties(draw, *shape) if p in (0.5, math.inf) else draw.normal(*shape)


def cdist_call(draw: Draw, p: float, *sizes: int) -> Arguments:
    *batch, m, n, width = sizes
    x1, x2 = rows(draw, p, *batch, m, width), rows(draw, p, *batch, n, width)
    distances = draw.cast(torch.cdist(x1.float(), x2.float(), p))
    return dict(grad=draw.normal(*batch, m, n), x1=x1, x2=x2, p=p, cdist=distances)


def pdist_call(draw: Draw, p: float, count: int, width: int) -> Arguments:
    x = rows(draw, p, count, width)
    x[1:2] = x[:1]
    distances = draw.cast(torch.pdist(x.float(), p))
    return dict(grad=draw.normal(len(distances)), input=x, p=p, pdist_output=distances)


def cdist_samples(draw: Draw) -> Iterator[Arguments]:
    for p in POWERS:
        yield cdist_call(draw, p, 2, 5, 7, 19)
    for sizes in [(1, 1, 1), (35, 70, 130), (0, 3, 4), (3, 0, 4), (3, 2, 0)]:
        yield cdist_call(draw, 2.0, *sizes)


def pdist_samples(draw: Draw) -> Iterator[Arguments]:
    for p in POWERS:
        yield pdist_call(draw, p, 7, 19)
    for sizes in [(3, 1), (101, 5), (9, 130), (1, 4)]:
        yield pdist_call(draw, 2.0, *sizes)


def cdist_invalid(draw: Draw) -> Iterator[Invalid]:
    wrong = [draw.normal(3, 2)]
    yield from spoil(cdist_call(draw, 2.0, 2, 3, 4), grad=wrong, x1=[draw.normal(4)], x2=wrong, p=[-1.0], cdist=wrong)


def pdist_invalid(draw: Draw) -> Iterator[Invalid]:
    wrong = [draw.normal(5)]
    yield from spoil(pdist_call(draw, 2.0, 4, 3), grad=wrong, input=wrong, p=[math.nan], pdist_output=wrong)


def benchmarks(make: Callable[..., Arguments], peer: Callable[..., Tensor], *sizes: int) -> Iterator[Benchmark]:
    def case(p: float) -> Benchmark:
        call = make(Draw(), p, *sizes)
        label = f"fp32 {'x'.join(map(str, sizes))}, p={p:g}"
        return Benchmark(label, call, 3 * call["grad"].numel() * sizes[-1], lambda: peer(*call.values()))

    return map(case, (2.0, 1.0, 3.0))


RECORDS = [
    catalogue_record(
        "pdist",
        "The p-norm distances among rows",
        pair_distances,
        distance_samples,
        lambda draw: spoil(dict(x=draw.normal(3, 4), p=3.0), x=[draw.normal(3)], p=[-1.0, math.nan]),
        distance_benchmarks,
        terms=lambda call: call["x"].shape[1],
    ),
    catalogue_record(
        "cdist_backward",
        "The gradient of distances between two sets of rows",
        gradient,
        cdist_samples,
        cdist_invalid,
        lambda: benchmarks(cdist_call, torch.ops.aten._cdist_backward, 256, 256, 128),
        terms=lambda call: call["x2"].shape[-2],
        result_types=types_of("x1"),
        has_derivatives=False,
    ),
    catalogue_record(
        "pdist_backward",
        "The gradient of distances among rows",
        pair_gradient,
        pdist_samples,
        pdist_invalid,
        lambda: benchmarks(pdist_call, torch.ops.aten._pdist_backward, 256, 128),
        terms=lambda call: len(call["input"]),
        result_types=types_of("input"),
        has_derivatives=False,
    ),
]
