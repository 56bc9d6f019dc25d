"""The record of the activation between two int8 products."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from tegula.testing.catalogue import catalogue_record, integers
from tegula.testing.inputs import Arguments, Draw, in_float64
from tegula.testing.record import Benchmark, Invalid, spoil
from tegula.testing.records.quantisation import dynamic_quant


def activated(x: Tensor, weight_scale: Tensor | None = None, act_scale: Tensor | None = None) -> Tensor:
    x = x if weight_scale is None else x * weight_scale
    x = x if act_scale is None else x * act_scale.reshape(*x.shape[:-1], 1)
    half = x.shape[-1] // 2
    return x[..., :half] * x[..., half:] * x[..., half:].sigmoid()


def swiglu_quant(**call: Tensor) -> tuple[Tensor, Tensor]:
    codes, scales = dynamic_quant(activated(**call))
    return codes, scales.flatten()


def sums_call(draw: Draw, *shape: int) -> Arguments:
    x = integers(-30000, 30000, *shape, dtype=torch.int32)
    scales = dict(weight_scale=draw.uniform(shape[-1], low=0.005, high=0.01))
    return dict(x=x) | scales | dict(act_scale=draw.uniform(x.shape[:-1].numel(), low=0.005, high=0.01))


def clear_of_ties(call: Arguments) -> Arguments:
    """Zeroes each element whose code fp32's error could decide, since codes are compared exactly."""
    exact = activated(**in_float64(call))
    if exact.numel():
        quotients = 127 * exact / exact.abs().amax(-1, keepdim=True)
        call["x"][..., : exact.shape[-1]][(quotients % 1 - 0.5).abs() < 2e-4] = 0
    return call


def samples(draw: Draw) -> Iterator[Arguments]:
    for shape in [(5, 70), (2,), (2, 3, 258), (70, 512), (0, 8), (3, 0)]:
        yield clear_of_ties(dict(x=draw.normal(*shape)))
        yield clear_of_ties(sums_call(draw, *shape))
    yield clear_of_ties(dict(x=draw.normal(3, 40), weight_scale=draw.uniform(40)))
    special = draw.normal(3, 40)
    special[0], special[1, 39], special[2, 3] = 0, torch.nan, torch.inf
    yield dict(x=special)


def invalid(draw: Draw) -> Iterator[Invalid]:
    valid = sums_call(draw, 3, 8)
    yield from spoil(
        valid, x=[draw.normal(3, 7), draw.normal()], weight_scale=[draw.normal(4)], act_scale=[draw.normal(2)]
    )


def benchmarks() -> Iterator[Benchmark]:
    call = clear_of_ties(sums_call(Draw(), 512, 4096))

    def pytorch() -> tuple[Tensor, Tensor]:
        up, gate = (call["x"] * call["weight_scale"] * call["act_scale"][:, None]).chunk(2, -1)
        gated = F.silu(gate) * up
        scales = gated.abs().amax(-1) / 127
        return (gated / scales[:, None]).round().to(torch.int8), scales

    yield Benchmark("int32 512x4096", call, 5 * call["x"].numel(), pytorch)


SWIGLU_QUANT = catalogue_record(
    "dequant_swiglu_quant",
    "Scales int32 sums, applies swiglu, and quantises to int8 rows",
    swiglu_quant,
    samples,
    invalid,
    benchmarks,
    result_types=lambda _: (torch.int8, torch.float32),
)
