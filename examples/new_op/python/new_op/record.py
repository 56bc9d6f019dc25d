"""What the operator computes, accepts and refuses, and how to time it."""

import math
from collections.abc import Iterator
from typing import Any

from torch import Tensor

from tegula.kit import Benchmark, Draw, Invalid, Record, spoil


def reference(x: Tensor, beta: float = 1.0) -> Tensor:
    """Its tensors are float64."""
    return x / (1 + beta * x.abs())


def samples(draw: Draw) -> Iterator[dict[str, Any]]:
    """The checks vary the types, strides and threads."""
    for shape in [(5, 35), (), (2, 3, 129), (19, 1100), (0, 8)]:
        yield dict(x=draw.normal(*shape, scale=3.0), beta=1.75)
    yield dict(x=draw.normal(7))


def invalid(draw: Draw) -> Iterator[Invalid]:
    yield from spoil(dict(x=draw.normal(3)), beta=[-1.0, 1e300, math.nan])


def benchmarks() -> Iterator[Benchmark]:
    x = Draw().normal(1024, 4096)
    yield Benchmark("fp32 1024x4096", dict(x=x, beta=1.75), 4 * x.numel(), pytorch=lambda: reference(x, 1.75))


RECORD = Record("new_op", "x / (1 + beta * |x|)", reference, samples, invalid, benchmarks, package="new_op")
