"""Records of the random samplers. A seed fixes every draw, so each is held to its definition like any other result."""

import bisect
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from tegula.testing import variates
from tegula.testing.catalogue import catalogue_record
from tegula.testing.inputs import Arguments, Draw, in_float64
from tegula.testing.record import Benchmark, Invalid, Record, spoil

SHAPES = [(5, 35), (1,), (2, 3, 110), (0, 8), (3, 0)]
SEEDS = [0, 7, -(2**63), 2**63 - 1, 2**40]
NOT_POSITIVE = [0.0, -1.0, math.nan, math.inf]
BENCHMARK_SIZE = 1 << 18
# The uniform number and each step after it are rounded to fp32.
ROUNDINGS = 8 * torch.finfo(torch.float32).eps / 2


def shaped_like(x: Tensor, values: Sequence[float]) -> Tensor:
    return torch.tensor(values, dtype=torch.float64).view(x.shape)


def uniform_like(x: Tensor, name: str, seed: int, turn: int = 0) -> Tensor:
    """A word's top bit picks 0 or 1, and its other bits give the distance from there."""
    words = [word for place in range(-(-x.numel() // 4)) for word in variates.words(name, seed, place, turn)]
    wide = shaped_like(x, words[: x.numel()])
    distances = (wide % 2**31 + 0.5) / 2**32
    return distances.where(wide < 2**31, 1 - distances)


def cauchy(x: Tensor, median: float = 0.0, sigma: float = 1.0, seed: int = 0) -> Tensor:
    return median - sigma / (math.pi * uniform_like(x, "cauchy", seed)).tan()


def exponential(x: Tensor, lambd: float = 1.0, seed: int = 0) -> Tensor:
    return -uniform_like(x, "exponential", seed).log() / lambd


def geometric(x: Tensor, p: float, seed: int = 0) -> Tensor:
    return (uniform_like(x, "geometric", seed).log() / torch.tensor(-p, dtype=x.dtype).log1p()).ceil().clamp_min(1)


def log_normal(x: Tensor, mean: float = 1.0, std: float = 2.0, seed: int = 0) -> Tensor:
    radius, angle = (uniform_like(x, "log_normal", seed, turn) for turn in (0, 1))
    return (mean + std * (-2 * radius.log()).sqrt() * (math.pi * angle).sin() * (angle - 0.5).sign()).exp()


def log_normal_error(call: Arguments) -> Tensor:
    """exp magnifies the error of its argument."""
    draws, mean = log_normal(**in_float64(call)), call.get("mean", 1.0)
    return ROUNDINGS * draws * (abs(mean) + (draws.log() - mean).abs())  # type: ignore[no-any-return]


def each(name: str, variate: Callable[..., float], seed: int, *parameters: Tensor) -> Tensor:
    listed = zip(*(tensor.flatten().tolist() for tensor in parameters), strict=True)
    draws = [variate(variates.uniforms(name, seed, place), *own) for place, own in enumerate(listed)]
    return shaped_like(parameters[0], draws)


def binomial(count: Tensor, prob: Tensor, seed: int = 0) -> Tensor:
    return each("binomial", variates.binomial, seed, count, prob)


def poisson(x: Tensor, seed: int = 0) -> Tensor:
    return each("poisson", variates.poisson, seed, x)


def gamma(alpha: Tensor, seed: int = 0) -> Tensor:
    return each("gamma", variates.log_gamma, seed, alpha).exp()


def dirichlet(alpha: Tensor, seed: int = 0) -> Tensor:
    return each("dirichlet", variates.log_gamma, seed, alpha).softmax(-1)


def multinomial(x: Tensor, num_samples: int, replacement: bool = False, seed: int = 0) -> Tensor:
    def with_replacement(row: int, weights: list[float]) -> list[int]:
        sums, places = list(itertools.accumulate(weights)), range(row * num_samples, (row + 1) * num_samples)
        return [bisect.bisect_left(sums, variates.fine_uniform(seed, place) * sums[-1]) for place in places]

    def without(row: int, weights: list[float]) -> list[int]:
        def arrival(col: int) -> float:
            return -math.log(variates.fine_uniform(seed, row * len(weights) + col)) / weights[col]

        return sorted((col for col, weight in enumerate(weights) if weight), key=arrival)[:num_samples]

    rows = enumerate(x.reshape(-1, x.shape[-1]).tolist())
    draws = list(itertools.starmap(with_replacement if replacement else without, rows))
    return torch.tensor(draws, dtype=torch.int64).view(*x.shape[:-1], num_samples)


def spread(draw: Draw, shape: tuple[int, ...], lowest: float, highest: float) -> Tensor:
    """Evenly in the logarithm, so that every method is reached."""
    return draw.cast(draw.uniform(*shape, low=math.log(lowest), high=math.log(highest)).float().exp())


def spoiled(*values: float) -> list[Tensor]:
    return [torch.tensor([1.0, value, 1.0]) for value in values]


def sampler(reference: Callable[..., Tensor], summary: str, *parts: Any, **options: Any) -> Record:
    return catalogue_record(
        reference.__name__, summary, reference, *parts, is_sampler=True, has_derivatives=False, **options
    )


def filler(
    reference: Callable[..., Tensor],
    summary: str,
    choices: list[Arguments],
    bad: dict[str, list[float]],
    **options: Any,
) -> Record:
    """For a sampler whose x gives only the shape and the type."""

    def samples(draw: Draw) -> Iterator[Arguments]:
        for shape, seed, choice in zip([*SHAPES, (4200,)], itertools.cycle(SEEDS), itertools.cycle(choices)):
            yield dict(x=draw.normal(*shape), seed=seed) | choice

    def benchmarks() -> Iterator[Benchmark]:
        x, fill = torch.empty(BENCHMARK_SIZE), getattr(Tensor, f"{reference.__name__}_")
        yield Benchmark("fp32 256k", dict(x=x) | choices[0], 0, lambda: fill(torch.empty_like(x), **choices[0]))

    def invalid(draw: Draw) -> Iterator[Invalid]:
        return spoil(dict(x=draw.normal(3)) | choices[0], **bad)

    return sampler(reference, summary, samples, invalid, benchmarks, **options)


def shaper(
    reference: Callable[..., Tensor], summary: str, name: str, peer: Callable[..., Tensor], bad: list[float]
) -> Record:
    """For a sampler with one tensor of parameters."""

    def samples(draw: Draw) -> Iterator[Arguments]:
        for shape, seed in zip(SHAPES, SEEDS, strict=True):
            yield {name: spread(draw, shape, 0.01, 1e4), "seed": seed}

    def benchmarks() -> Iterator[Benchmark]:
        x = spread(Draw(), (BENCHMARK_SIZE // 64, 64), 0.3, 100)
        yield Benchmark("fp32 256k, from 0.3 to 100", {name: x}, 0, lambda: peer(x))

    return sampler(reference, summary, samples, lambda _: spoil({}, **{name: spoiled(*bad)}), benchmarks)


def binomial_call(draw: Draw, shape: tuple[int, ...]) -> Arguments:
    return dict(count=spread(draw, shape, 0.3, 1e4).round(), prob=draw.uniform(*shape, low=-0.1, high=1.1).clamp(0, 1))


def binomial_invalid(_: Draw) -> Iterator[Invalid]:
    counts, chances = spoiled(-1, 2.5, math.nan, math.inf), [*spoiled(-0.1, 1.1, math.nan), torch.ones(2)]
    yield from spoil(dict(count=torch.ones(3), prob=torch.ones(3)), count=counts, prob=chances)


def binomial_benchmarks() -> Iterator[Benchmark]:
    call = binomial_call(Draw(), (BENCHMARK_SIZE,))
    yield Benchmark("fp32 256k, of up to 10000", call, 0, lambda: torch.binomial(*call.values()))


def multinomial_samples(draw: Draw) -> Iterator[Arguments]:
    for replacement in (False, True):
        for *shape, count in [(5, 35, 9), (1, 1), (2, 3, 20, 20), (600, 300), (0, 4, 2), (2, 3, 0)]:
            yield dict(x=draw.uniform(*shape, low=0.01), num_samples=count, replacement=replacement, seed=count)
        sparse = draw.uniform(9, low=0.01).index_fill(0, torch.tensor([0, 4, 8]), 0)
        yield dict(x=sparse, num_samples=40 if replacement else 2, replacement=replacement)


def multinomial_invalid(_: Draw) -> Iterator[Invalid]:
    weights = [*spoiled(0, -1, math.nan, math.inf), torch.tensor(1.0)]
    yield from spoil(dict(x=torch.ones(3), num_samples=3), x=weights, num_samples=[4, -1])
    yield from spoil(dict(num_samples=1, replacement=True), x=[torch.zeros(2, 3), torch.ones(2, 0)])


def multinomial_benchmarks() -> Iterator[Benchmark]:
    def case(count: int, replacement: bool) -> Benchmark:
        call = dict(x=Draw().uniform(256, 2048), num_samples=count, replacement=replacement)
        label = f"fp32 256x2048, {count} {'with' if replacement else 'without'} replacement"
        return Benchmark(label, call, 0, lambda: torch.multinomial(*call.values()))  # type: ignore[arg-type]

    yield case(64, False)
    yield case(1024, True)


RECORDS = [
    filler(
        cauchy,
        "Draws from Cauchy's distribution",
        [{}, dict(median=-3.0, sigma=0.25)],
        dict(median=[math.nan, 1e39], sigma=NOT_POSITIVE),
        midway_error=lambda call: ROUNDINGS * (abs(call.get("median", 0)) + call.get("sigma", 1)),
    ),
    filler(exponential, "Draws waiting times", [{}, dict(lambd=40.0)], dict(lambd=NOT_POSITIVE)),
    filler(
        geometric,
        "Draws numbers of trials up to a success",
        [dict(p=0.3), dict(p=1.0), dict(p=0.05)],
        dict(p=[1.5, *NOT_POSITIVE]),
    ),
    filler(
        log_normal,
        "Draws exponentials of normal numbers",
        [{}, dict(mean=-2.0, std=0.125)],
        dict(mean=[math.inf], std=NOT_POSITIVE),
        midway_error=log_normal_error,
    ),
    sampler(
        binomial,
        "Draws numbers of successes",
        lambda draw: (binomial_call(draw, shape) | dict(seed=seed) for shape, seed in zip(SHAPES, SEEDS, strict=True)),
        binomial_invalid,
        binomial_benchmarks,
    ),
    shaper(poisson, "Draws Poisson counts", "x", torch.poisson, NOT_POSITIVE[1:]),
    shaper(gamma, "Draws from gamma distributions", "alpha", torch._standard_gamma, NOT_POSITIVE),
    shaper(dirichlet, "Draws shares that sum to 1", "alpha", torch._sample_dirichlet, NOT_POSITIVE),
    sampler(multinomial, "Draws columns by weight", multinomial_samples, multinomial_invalid, multinomial_benchmarks),
]
