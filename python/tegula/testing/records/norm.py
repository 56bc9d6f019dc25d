"""Records of the RMS norms."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from tegula.testing.inputs import Arguments, Draw, in_float64
from tegula.testing.record import BackwardKernel, Benchmark, Invalid, Record, spoil

SHAPES = [(5, 70), (1,), (3, 1), (2, 3, 15), (4, 16), (2, 2, 3, 33), (2, 4099), (301, 129), (0, 8), (3, 0)]
# On a GPU, these move in packets, and a row falls to part of a warp, to a block, and to several blocks.
SHAPES += [(37, 64), (3, 1544), (2, 32776)]


def rms_norm(x: Tensor, weight: Tensor | None = None, eps: float = 1e-6, weight_offset: float = 0.0) -> Tensor:
    normed = x / (x.square().mean(-1, keepdim=True) + eps).sqrt()
    return normed if weight is None else normed * (weight_offset + weight)


def rms_norm_gated(
    x: Tensor, gate: Tensor, weight: Tensor | None = None, eps: float = 1e-6, activation: str = "silu"
) -> Tensor:
    return rms_norm(x, weight, eps) * (gate if activation == "silu" else 1) * gate.sigmoid()


def shared_samples(draw: Draw) -> Iterator[Arguments]:
    for shape in SHAPES:
        yield dict(x=draw.normal(*shape), weight=draw.normal(shape[-1]))
    yield dict(x=draw.normal(7, 47))
    yield dict(x=draw.normal(3, 47), weight=draw.normal(47), eps=0.5)
    yield dict(x=draw.normal(3, 47), eps=0.0)
    yield dict(x=draw.normal(3, 47, scale=1e4))  # Squares overflow fp16.
    yield dict(x=draw.normal(3, 47, scale=1e-4))  # eps outweighs them.
    yield dict(x=draw.normal(3, 47, scale=0.0))


def samples(draw: Draw) -> Iterator[Arguments]:
    yield from shared_samples(draw)
    # In a half type, 1 + weight would lose most of so small a weight.
    yield dict(x=draw.normal(5, 70), weight=draw.normal(70, scale=0.01), weight_offset=1.0)
    yield dict(x=draw.normal(5, 70), weight=draw.normal(70), weight_offset=-0.25)


def gated_samples(draw: Draw) -> Iterator[Arguments]:
    for sample in shared_samples(draw):
        yield sample | dict(gate=draw.normal(*sample["x"].shape, scale=3.0))
    yield dict(x=draw.normal(5, 70), gate=draw.normal(5, 70, scale=100.0))
    for shape in [(5, 70), (3, 128)]:
        yield dict(
            x=draw.normal(*shape),
            gate=draw.normal(*shape, scale=5.0),
            weight=draw.normal(shape[1]),
            activation="sigmoid",
        )


def shared_invalid(draw: Draw, **more: Tensor) -> Iterator[Invalid]:
    return spoil(
        dict(x=draw.normal(3, 8), weight=draw.normal(8), **more),
        x=[draw.normal()],
        weight=[draw.normal(7), draw.normal(1), draw.normal(1, 8)],
        eps=[-1.0, float("nan")],
    )


def invalid(draw: Draw) -> Iterator[Invalid]:
    yield from shared_invalid(draw)
    yield from spoil(dict(x=draw.normal(3, 8)), weight_offset=[1.0])


def gated_invalid(draw: Draw) -> Iterator[Invalid]:
    yield from shared_invalid(draw, gate=draw.normal(3, 8))
    yield from spoil(dict(x=draw.normal(3, 8)), gate=[draw.normal(3, 7), draw.normal(8), draw.normal(1, 8), None])
    yield from spoil(dict(x=draw.normal(3, 8), gate=draw.normal(3, 8)), activation=["relu", 1])


def benchmark(draw: Draw, rows: int, width: int) -> Benchmark:
    x, weight = draw.normal(rows, width), draw.normal(width)
    return Benchmark(
        f"{draw.types} {rows}x{width}",
        dict(x=x, weight=weight),
        operations=4 * x.numel(),
        pytorch=lambda: F.rms_norm(x, (width,), weight, 1e-6),
    )


def gated_benchmark(draw: Draw, rows: int, width: int) -> Benchmark:
    x, gate, weight = draw.normal(rows, width), draw.normal(rows, width), draw.normal(width)
    return Benchmark(
        f"{draw.types} {rows}x{width}",
        dict(x=x, gate=gate, weight=weight),
        operations=9 * x.numel(),
        pytorch=lambda: F.rms_norm(x, (width,), weight, 1e-6) * F.silu(gate),
    )


def benchmarks() -> Iterator[Benchmark]:
    yield benchmark(Draw("fp32"), 1024, 4096)
    yield benchmark(Draw("bf16"), 1024, 4096)


def gated_benchmarks() -> Iterator[Benchmark]:
    yield gated_benchmark(Draw("bf16"), 32768, 128)


def gpu_benchmarks(device: torch.device) -> Iterator[Benchmark]:
    yield benchmark(Draw("fp32", device=device), 32768, 4096)
    for shape in [(65536, 4096), (2097152, 128), (1, 4096)]:
        yield benchmark(Draw("bf16", device=device), *shape)


def gated_gpu_benchmarks(device: torch.device) -> Iterator[Benchmark]:
    for shape in [(32768, 4096), (1048576, 128), (16, 128)]:
        yield gated_benchmark(Draw("bf16", device=device), *shape)


def width(arguments: Arguments) -> int:
    return int(arguments["x"].shape[-1])


def gradient_terms(arguments: Arguments, name: str) -> int:
    rows: int = arguments["x"].shape[:-1].numel()
    return width(arguments) + (rows if name == "weight" else 0)


def cancelled(arguments: Arguments, name: str) -> Tensor | float:
    """For rows of one element. x's gradient loses its part along x, which is all of it, and the weight's is one sum."""
    if name == "gate" or width(arguments) > 1:
        return 0.0
    exact = in_float64(arguments)
    scale = (exact["x"].square() + exact.get("eps", 1e-6)).rsqrt()
    gated = F.silu(exact["gate"]) if "gate" in exact else torch.ones_like(scale)
    if name == "weight":
        return float(gated.norm())
    size: Tensor = (scale * gated * exact.get("weight", 1.0)).abs()
    return size


BACKWARD = BackwardKernel(gradient_terms, cancelled)
RMS_NORM = Record(
    "rms_norm",
    "Root-mean-square norm over the last axis",
    rms_norm,
    samples,
    invalid,
    benchmarks,
    terms=width,
    backward=BACKWARD,
    gpu_benchmarks=gpu_benchmarks,
)
RMS_NORM_GATED = Record(
    "rms_norm_gated",
    "RMS norm times silu(gate) or sigmoid(gate)",
    rms_norm_gated,
    gated_samples,
    gated_invalid,
    gated_benchmarks,
    terms=width,
    backward=BACKWARD,
    gpu_benchmarks=gated_gpu_benchmarks,
)
