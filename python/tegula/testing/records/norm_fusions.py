"""Records of the layer norm, and of the norms that also add a residual or quantise."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from tegula.testing.inputs import Arguments, Draw, in_float64
from tegula.testing.record import Benchmark, Invalid, Record, spoil
from tegula.testing.records import norm
from tegula.testing.records.quantisation import dynamic_quant

SHAPES = [(5, 70), (1,), (2, 3, 15), (4, 64), (2, 1031), (131, 129), (0, 8), (3, 0)]


def add_rms_norm(x: Tensor, residual: Tensor, **options: Any) -> tuple[Tensor, Tensor]:
    return norm.rms_norm(x + residual, **options), x + residual


def layer_norm(x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5) -> Tensor:
    normed = norm.rms_norm(x - x.mean(-1, keepdim=True), weight, eps)
    return normed if bias is None else normed + bias


def _smoothed(
    normalise: Callable[..., Tensor], x: Tensor, residual: Tensor | float = 0, smooth: Tensor | float = 1, **rest: Any
) -> Tensor:
    return normalise(x + residual, **rest) * smooth


def _quantised(normalise: Callable[..., Tensor], call: Arguments) -> tuple[Tensor, ...]:
    results = dynamic_quant(_smoothed(normalise, **call))
    return (*results, call["x"] + call["residual"]) if "residual" in call else results


def rms_norm_quant(**call: Any) -> tuple[Tensor, ...]:
    return _quantised(norm.rms_norm, call)


def layer_norm_quant(**call: Any) -> tuple[Tensor, ...]:
    return _quantised(layer_norm, call)


def _call(draw: Draw, shape: tuple[int, ...], *names: str) -> Arguments:
    return {name: draw.normal(*shape if name in ("x", "residual") else shape[-1:]) for name in ("x", *names)}


def add_samples(draw: Draw) -> Iterator[Arguments]:
    for shape in SHAPES:
        yield _call(draw, shape, "residual", "weight")
    yield _call(draw, (3, 47), "residual") | dict(eps=0.5)
    yield _call(draw, (3, 47), "residual", "weight") | dict(weight_offset=1.0)
    yield dict(x=draw.normal(3, 47, scale=1e4), residual=draw.normal(3, 47))


def layer_samples(draw: Draw) -> Iterator[Arguments]:
    for shape in SHAPES:
        yield _call(draw, shape, "weight", "bias")
    yield _call(draw, (3, 47), "weight") | dict(eps=0.5)
    yield _call(draw, (3, 47), "bias")
    yield dict(x=draw.normal(3, 47, scale=1e4))
    yield dict(x=draw.uniform(3, 333, low=990, high=1010))
    yield dict(x=draw.cast(torch.full((3, 47), 0.7)))


def _clear_of_ties(draw: Draw, normalise: Callable[..., Tensor], call: Arguments) -> Arguments:
    """Redraws each row in which fp32's error could decide a code, since codes are compared exactly."""
    x = call["x"]
    while x.numel():
        exact = _smoothed(normalise, **in_float64(call))
        quotients = 127 * exact / exact.abs().amax(-1, keepdim=True)
        is_near = ((quotients % 1 - 0.5).abs() < 2e-4).any(-1)
        if not is_near.any():
            break
        x[is_near] = draw.normal(*x.shape).to(x.dtype)[is_near]
    return call


def _quant_samples(draw: Draw, normalise: Callable[..., Tensor], *affine: str, **option: float) -> Iterator[Arguments]:
    calls = [_call(draw, shape, *affine, "residual", "smooth") for shape in SHAPES]
    calls += [_call(draw, (3, 47)), _call(draw, (3, 160), "smooth"), _call(draw, (3, 47), *affine) | option]
    for call in calls:
        yield _clear_of_ties(draw, normalise, call)
    special = _call(draw, (4, 40))
    special["x"][0], special["x"][1, 39], special["x"][2, 3] = 0, torch.nan, torch.inf
    yield _clear_of_ties(draw, normalise, special)


def _invalid(draw: Draw, *names: str) -> Iterator[Invalid]:
    valid = _call(draw, (3, 8), *names)
    yield from spoil(valid, x=[draw.normal()], eps=[-1.0, float("nan")])
    yield from spoil(valid, **{name: [draw.normal(7), draw.normal(1, 8), draw.normal(3, 7)] for name in names})
    if "bias" not in names:
        yield from spoil(valid | dict(weight=None), weight_offset=[1.0])


def add_invalid(draw: Draw) -> Iterator[Invalid]:
    yield from _invalid(draw, "residual", "weight")
    yield from spoil(dict(x=draw.normal(3, 8)), residual=[None])


def add_benchmarks() -> Iterator[Benchmark]:
    def case(types: str, rows: int) -> Benchmark:
        call = _call(Draw(types), (rows, 4096), "residual", "weight")
        x, residual, weight = call.values()

        def pytorch() -> tuple[Tensor, Tensor]:
            total = x + residual
            return F.rms_norm(total, (4096,), weight, 1e-6), total

        return Benchmark(f"{types} {rows}x4096", call, 5 * x.numel(), pytorch)

    yield case("bf16", 1024)
    yield case("bf16", 1)


def layer_benchmarks() -> Iterator[Benchmark]:
    def case(types: str, rows: int, width: int) -> Benchmark:
        call = _call(Draw(types), (rows, width), "weight", "bias")
        x, weight, bias = call.values()
        label = f"{types} {rows}x{width}"
        return Benchmark(label, call, 7 * x.numel(), lambda: F.layer_norm(x, (width,), weight, bias))

    yield case("fp32", 1024, 4096)
    yield case("bf16", 1024, 4096)
    yield case("bf16", 4096, 768)


def _quant_benchmarks(normalise: Callable[..., Tensor], *affine: str) -> Iterator[Benchmark]:
    call = _call(Draw("bf16"), (1024, 4096), "residual", "smooth", *affine)
    x, residual, smooth, *parameters = call.values()

    def pytorch() -> tuple[Tensor, ...]:
        total = x + residual
        smoothed = normalise(total, (4096,), *parameters, eps=1e-6) * smooth
        scales = smoothed.abs().amax(-1).float() / 127
        return (smoothed / scales[:, None]).round().to(torch.int8), scales, total

    yield Benchmark("bf16 1024x4096", call | dict(eps=1e-6), 9 * x.numel(), pytorch)


def _quant_types(call: Arguments) -> tuple[torch.dtype, ...]:
    return torch.int8, torch.float32, call["x"].dtype


ADD_RMS_NORM = Record(
    "add_rms_norm",
    "Adds a residual, and gives the sum's RMS norm and the sum",
    add_rms_norm,
    add_samples,
    add_invalid,
    add_benchmarks,
    terms=norm.width,
)
LAYER_NORM = Record(
    "layer_norm",
    "Layer norm over the last axis",
    layer_norm,
    layer_samples,
    lambda draw: _invalid(draw, "weight", "bias"),
    layer_benchmarks,
    terms=norm.width,
)
RMS_NORM_QUANT = Record(
    "rms_norm_quant",
    "RMS norm to int8 rows, with a residual and smoothing",
    rms_norm_quant,
    lambda draw: _quant_samples(draw, norm.rms_norm, "weight", weight_offset=1.0),
    lambda draw: _invalid(draw, "weight", "residual", "smooth"),
    lambda: _quant_benchmarks(F.rms_norm, "weight"),
    terms=norm.width,
    result_types=_quant_types,
)
LAYER_NORM_QUANT = Record(
    "layer_norm_quant",
    "Layer norm to int8 rows, with a residual and smoothing",
    layer_norm_quant,
    lambda draw: _quant_samples(draw, layer_norm, "weight", "bias", eps=0.5),
    lambda draw: _invalid(draw, "weight", "bias", "residual", "smooth"),
    lambda: _quant_benchmarks(F.layer_norm, "weight", "bias"),
    terms=norm.width,
    result_types=_quant_types,
)
