"""Records of the activations."""

import math
from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from tegula.testing.inputs import Arguments, Draw
from tegula.testing.record import BackwardKernel, Benchmark, Invalid, Record, spoil


def swiglu(x: Tensor, up: Tensor | None = None, dim: int = -1) -> Tensor:
    if up is None:
        x, up = x.tensor_split(2, dim)
    return x * x.sigmoid() * up


def samples(draw: Draw) -> Iterator[Arguments]:
    for *rows, width in [
        (5, 35),
        (1,),
        (3, 1),
        (2, 3, 15),
        (4, 16),
        (2, 2, 3, 33),
        (1, 40001),
        (301, 129),
        (0, 8),
        (3, 0),
    ]:
        yield dict(x=draw.normal(*rows, width, scale=3.0), up=draw.normal(*rows, width))
        yield dict(x=draw.normal(*rows, 2 * width, scale=3.0))
    for dim in (0, 1, 2, -2, -3):
        yield dict(x=draw.normal(4, 6, 18), dim=dim)
    yield dict(x=draw.normal(3, 70, 1, 5, 7), dim=1)
    yield dict(x=draw.normal(2, 2, 2, 2, 2, 2, 2, 4), dim=3)
    # Through both ends of exp's range, and past fp16's.
    yield dict(x=draw.cast(torch.linspace(-120, 120, 961)), up=draw.normal(961, scale=1000.0))
    special = torch.tensor([0.0, -0.0, 1e-7, -1e-20, 6e4, -6e4, torch.inf, torch.nan])
    yield dict(x=draw.cast(special), up=draw.uniform(8, low=0.5))


def invalid(draw: Draw) -> Iterator[Invalid]:
    yield from spoil(
        dict(x=draw.normal(3, 8)),
        x=[draw.normal(3, 7)],
        up=[draw.normal(3, 4), draw.normal(8), draw.normal(1, 8)],
        dim=[2, -3],
    )


def benchmark(draw: Draw, rows: int, width: int) -> Benchmark:
    x = draw.normal(rows, 2 * width)
    return Benchmark(
        f"{draw.types} {rows}x{2 * width}",
        dict(x=x),
        operations=5 * rows * width,
        pytorch=lambda: F.silu(x[:, :width]) * x[:, width:],
    )


def benchmarks() -> Iterator[Benchmark]:
    yield benchmark(Draw("fp32"), 1024, 2048)
    yield benchmark(Draw("bf16"), 1024, 2048)


def gpu_benchmarks(device: torch.device) -> Iterator[Benchmark]:
    for types, rows in [("fp32", 8192), ("bf16", 16384), ("bf16", 1)]:
        yield benchmark(Draw(types, device=device), rows, 8192)


SWIGLU = Record(
    "swiglu",
    "silu(x) * up, from two tensors or the halves of one",
    swiglu,
    samples,
    invalid,
    benchmarks,
    # silu's slope is a sum of two terms, which cancel at its minimum.
    backward=BackwardKernel(terms=lambda _, name: 2 if name == "x" else 0),
    gpu_benchmarks=gpu_benchmarks,
)


def silu(x: Tensor) -> Tensor:
    return x * x.sigmoid()


def gelu(x: Tensor, approximate: str = "none") -> Tensor:
    if approximate == "tanh":
        return x * (math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)).sigmoid()
    return x * (-x / math.sqrt(2)).erfc() / 2


def geglu(x: Tensor, up: Tensor | None = None, dim: int = -1, approximate: str = "none") -> Tensor:
    if up is None:
        x, up = x.tensor_split(2, dim)
    return gelu(x, approximate) * up


def ungated_samples(draw: Draw) -> Iterator[Arguments]:
    for shape in [(5, 35), (), (2, 3, 16), (40001,), (0, 8)]:
        yield dict(x=draw.normal(*shape, scale=2.0))
    yield dict(x=draw.cast(torch.linspace(-120, 120, 961)))
    yield dict(x=draw.cast(torch.tensor([0.0, -0.0, 1e-7, -1e-20, 6e4, -6e4, torch.nan])))


def gelu_samples(draw: Draw) -> Iterator[Arguments]:
    for sample in ungated_samples(draw):
        yield sample
        yield sample | dict(approximate="tanh")


def geglu_samples(draw: Draw) -> Iterator[Arguments]:
    for sample in gelu_samples(draw):
        yield sample | dict(up=draw.normal(*sample["x"].shape))
    yield dict(x=draw.normal(7, 258, scale=2.0))
    yield dict(x=draw.normal(4, 6, 18), dim=1, approximate="tanh")


def gelu_invalid(draw: Draw) -> Iterator[Invalid]:
    return spoil(dict(x=draw.normal(3, 8)), approximate=["erf", True])


def geglu_invalid(draw: Draw) -> Iterator[Invalid]:
    yield from invalid(draw)
    yield from gelu_invalid(draw)


def silu_benchmarks() -> Iterator[Benchmark]:
    x = Draw("bf16").normal(1024, 4096)
    yield Benchmark("bf16 1024x4096", dict(x=x), operations=4 * x.numel(), pytorch=lambda: F.silu(x))


def gelu_benchmark(form: str) -> Benchmark:
    x = Draw("bf16").normal(1024, 4096)
    call = dict(x=x, approximate=form)
    return Benchmark(f"bf16 1024x4096, {form}", call, 8 * x.numel(), lambda: F.gelu(x, approximate=form))


def geglu_benchmark(form: str) -> Benchmark:
    x = Draw("bf16").normal(1024, 4096)
    gate, up = x.chunk(2, -1)
    call = dict(x=x, approximate=form)
    return Benchmark(f"bf16 1024x4096, {form}", call, 9 * up.numel(), lambda: F.gelu(gate, approximate=form) * up)


GELU_FORMS = ("none", "tanh")
SILU = Record("silu", "x * sigmoid(x)", silu, ungated_samples, lambda _: spoil({}, x=[None]), silu_benchmarks)
# By its definition gelu is a sum of two terms, x / 2 and x erf(x / sqrt(2)) / 2, which cancel below zero.
GELU = Record(
    "gelu",
    "gelu(x), exact or by tanh",
    gelu,
    gelu_samples,
    gelu_invalid,
    lambda: map(gelu_benchmark, GELU_FORMS),
    terms=lambda _: 2,
)
GEGLU = Record(
    "geglu",
    "gelu(x) * up, from two tensors or the halves of one",
    geglu,
    geglu_samples,
    geglu_invalid,
    lambda: map(geglu_benchmark, GELU_FORMS),
    terms=lambda _: 2,
)
