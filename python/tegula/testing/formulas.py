"""Makes the records of elementwise formulas, which differ only in their domain, their reference and their accuracy."""

import inspect
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor

import tegula
from tegula.testing.inputs import Arguments, Draw
from tegula.testing.record import Benchmark, Invalid, Record, spoil

ROUNDOFF = 2.0**-24
EDGES = (-math.inf, -3.0, -2.5, -1.0, -0.0, 0.0, 1.0, 2.0, math.inf, math.nan)
_SHAPES: list[list[tuple[int, ...]]] = [[(5, 35)], [(1,)], [(0, 8)], [(2, 3, 17), (3, 1)], [(4, 1), (9,)]]
# Every check runs on these in the quick tests, and on the rest in the slow ones.
_DELEGATES = ("erfcx", "logaddexp2")


@dataclass(frozen=True)
class Domain:
    """Of one operand."""

    usual: tuple[float, float]
    """An interval in which the function is smooth, for samples and benchmarks."""
    magnitudes: tuple[float, float] = (1e-30, 1e30)
    """As far as PyTorch's doubles can be trusted."""
    is_signed: bool = True
    is_whole: bool = False
    edges: Sequence[float] = EDGES

    def draw(self, draw: Draw, *shape: int) -> Tensor:
        values = draw.uniform(*shape, low=self.usual[0], high=self.usual[1])
        return values.round() if self.is_whole else values

    def sweep(self, count: int, generator: torch.Generator) -> Tensor:
        """Half of them even in the logarithm, and half even near zero."""
        low, high = map(math.log, self.magnitudes)
        wide = torch.empty(count // 2, dtype=torch.float64).uniform_(low, high, generator=generator).exp()
        near = torch.rand(count // 2, generator=generator) * min(2 * max(map(abs, self.usual)), self.magnitudes[1])
        values = torch.cat([wide.float(), near.clamp_min(self.magnitudes[0])])
        if self.is_signed:
            values *= torch.randint(2, values.shape, generator=generator) * 2 - 1
        values = values[torch.randperm(len(values), generator=generator)]
        return values.round() if self.is_whole else values


@dataclass(frozen=True)
class Formula:
    path: str
    summary: str
    reference: Callable[..., Tensor]
    """It takes the operands in the function's order."""
    domains: Sequence[Domain]
    envelope: Callable[..., Tensor] | None = None
    """The size that its error is relative to, where that is more than the result's: near a zero, for example."""
    orders: Sequence[int] = ()
    """For a first parameter that is a plain integer."""
    has_derivatives: bool = True

    @property
    def name(self) -> str:
        return self.path.rpartition(".")[2]

    def scale(self, *operands: Any) -> Tensor:
        """What errors are measured against. The operands are float64."""
        size = self.reference(*operands).abs()
        return size if self.envelope is None else torch.fmax(size, self.envelope(*operands).abs())

    def _arguments(self, *operands: Any) -> Arguments:
        return dict(zip(inspect.signature(attrgetter(self.path)(tegula)).parameters, operands, strict=False))

    def _usual(self, draw: Draw, *shapes: Sequence[int]) -> Arguments:
        tensors = (domain.draw(draw, *shapes[place % len(shapes)]) for place, domain in enumerate(self.domains))
        return self._arguments(*self.orders[:1], *tensors)

    def _samples(self, draw: Draw) -> Iterator[Arguments]:
        for shapes in _SHAPES:
            yield self._usual(draw, *shapes)
        if self.name in _DELEGATES:
            yield from (self._usual(draw, shape) for shape in [(3, 7001), (2, 2, 2, 2, 2, 2, 2), (3, 0)])
        edges = torch.tensor([*itertools.product(*(domain.edges for domain in self.domains))]).T
        generator = torch.Generator().manual_seed(0)
        for order in [[each] for each in self.orders] or [[]]:
            sweeps = [
                torch.cat([each.sweep(600, generator), ends]) for each, ends in zip(self.domains, edges, strict=True)
            ]
            yield self._arguments(*order, *map(draw.cast, sweeps))

    def _invalid(self, draw: Draw) -> Iterator[Invalid]:
        valid = self._usual(draw, (3, 4))
        if self.orders:
            yield from spoil(valid, n=[-1, 1.5])
        elif len(valid) == 2:
            yield from spoil(valid, **{list(valid)[1]: [draw.normal(3), draw.normal(2, 4)]})

    def _benchmarks(self) -> Iterator[Benchmark]:
        arguments = self._usual(Draw(), (1 << 20,))
        yield Benchmark("fp32 2^20", arguments, operations=1 << 20, pytorch=lambda: self.reference(*arguments.values()))

    def record(self, family: str) -> Record:
        def reference(**arguments: Any) -> Tensor:
            return self.reference(*arguments.values())

        def midway_error(arguments: Arguments) -> Tensor:
            exact = (each.double() if isinstance(each, Tensor) else each for each in arguments.values())
            return 16 * ROUNDOFF * self.scale(*exact).nan_to_num(0.0, posinf=0.0) * (self.envelope is not None)

        def result_types(arguments: Arguments) -> tuple[torch.dtype]:
            types = {each.dtype for each in arguments.values() if isinstance(each, Tensor)}
            return (types.pop() if len(types) == 1 else torch.float32,)

        reference.__module__ = family
        return Record(
            self.path,
            self.summary,
            reference,
            self._samples,
            self._invalid,
            self._benchmarks,
            midway_error=midway_error,
            result_types=result_types,
            first_tensor="input",
            promotes=True,
            has_derivatives=self.has_derivatives,
            is_variant=self.name not in _DELEGATES,
        )
