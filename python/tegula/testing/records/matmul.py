"""Records of the matrix products."""

import math
from collections.abc import Callable, Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

import tegula
from tegula.testing.inputs import Arguments, Draw
from tegula.testing.record import BackwardKernel, Benchmark, Invalid, Record, spoil

ACTIVATIONS: dict[str | None, Callable[[Tensor], Tensor]] = {
    None: lambda y: y,
    "relu": lambda y: y.clamp_min(0),
    "silu": lambda y: y * y.sigmoid(),
    "gelu": lambda y: y * torch.special.ndtr(y),
    "gelu_tanh": lambda y: y * (1 + (math.sqrt(2 / math.pi) * (y + 0.044715 * y**3)).tanh()) / 2,
}

# (M, N, K): one row, a few and many, each with ragged register tiles, and some past a cache block along every axis.
SIZES = [
    (7, 50, 31),
    (1, 1, 1),
    (1, 333, 1025),
    (2, 17, 64),
    (3, 130, 257),
    (4, 1, 100),
    (5, 64, 1),
    (13, 97, 2051),
    (16, 64, 128),
    (33, 65, 3),
    (130, 257, 515),
    (531, 35, 40),
    (40, 2100, 18),
    (0, 4, 4),
    (3, 0, 4),
    (3, 5, 0),
]


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str | None = None) -> Tensor:
    product = x @ weight.T
    return ACTIVATIONS[activation](product if bias is None else product + bias)


def linear_samples(draw: Draw) -> Iterator[Arguments]:
    def both_forms(rows: tuple[int, ...], n: int, k: int, **options: object) -> Iterator[Arguments]:
        x, weight = draw.normal(*rows, k), draw.normal(n, k, scale=2 / math.sqrt(max(k, 1)))
        yield dict(x=x, weight=weight, **options)
        yield dict(x=x, weight=tegula.pack_weight(weight), **options)

    for m, n, k in SIZES:
        yield from both_forms((m,), n, k, bias=draw.normal(n))
    yield from both_forms((50,), 2, 77, bias=draw.normal(2), activation="gelu")
    for rows in [(), (2, 3), (2, 3, 9), (2, 0)]:
        yield from both_forms(rows, 37, 45)
    for activation in filter(None, ACTIVATIONS):
        yield from both_forms((1,), 37, 45, activation=activation)
        yield from both_forms((6,), 37, 45, bias=draw.normal(37), activation=activation)
        # Deep enough to be summed in parts, of which only the last may be activated.
        yield from both_forms((41,), 21, 1100, bias=draw.normal(21), activation=activation)
    yield from both_forms((3,), 21, 0, bias=draw.normal(21), activation="silu")


def linear_invalid(draw: Draw) -> Iterator[Invalid]:
    valid = dict(x=draw.normal(3, 8), weight=draw.normal(5, 8))
    biases = [draw.normal(4), draw.normal(1), draw.normal(3, 5)]
    for call in (valid, valid | dict(weight=tegula.pack_weight(valid["weight"]))):
        yield from spoil(call, x=[draw.normal()], bias=biases, activation=["tanh", "", 1])
    misfits = [draw.normal(5, 7), draw.normal(2, 5, 8)]
    yield from spoil(valid, weight=[*misfits, *map(tegula.pack_weight, misfits), draw.normal(8), None])


def linear_benchmarks() -> Iterator[Benchmark]:
    def case(types: str, m: int, n: int, k: int, packed: bool = False) -> Benchmark:
        draw = Draw(types)
        x, weight = draw.normal(m, k), draw.normal(n, k)
        return Benchmark(
            f"{types} {m}x{n}x{k}" + " packed" * packed,
            dict(x=x, weight=tegula.pack_weight(weight) if packed else weight),
            operations=2 * m * n * k,
            pytorch=lambda: F.linear(x, weight),
            backward_cost=1 if packed else 2,
        )

    yield case("fp32", 512, 2048, 1024)
    yield case("bf16", 512, 2048, 1024)
    yield case("bf16", 512, 2048, 1024, packed=True)
    yield case("fp32", 1024, 16, 1024)  # LoRA's two products
    yield case("fp32", 1024, 2048, 16)
    yield case("bf16", 16, 8192, 4096)
    yield case("bf16", 1, 32768, 4096)


def pack_weight(weight: Tensor, quantize: None = None, group_size: int = 128) -> Tensor:
    """Packing loses nothing: `unpack` gives the weight back."""
    return weight


def pack_samples(draw: Draw) -> Iterator[Arguments]:
    for shape in [(50, 31), (1, 1), (16, 64), (65, 2), (257, 515), (3, 33, 17), (1, 5, 1), (0, 4), (4, 0), (0, 3, 3)]:
        yield dict(weight=draw.normal(*shape))
    yield dict(weight=draw.normal(9, 31), quantize=None, group_size=32)


def pack_invalid(draw: Draw) -> Iterator[Invalid]:
    return spoil(
        dict(weight=draw.normal(5, 8)),
        weight=[draw.normal(8), draw.normal(2, 2, 5, 8)],
        quantize=["int3"],
        group_size=[0, 1.5],
    )


def pack_benchmarks() -> Iterator[Benchmark]:
    weight = Draw("bf16").normal(2048, 4096)
    # PyTorch has no public packing. A copy moves the same bytes.
    yield Benchmark("bf16 2048x4096", dict(weight=weight), operations=0, pytorch=weight.clone)


def gradient_terms(call: Arguments, name: str) -> int:
    return int(call["weight"].shape[0] if name == "x" else call["x"].shape[:-1].numel())


LINEAR = Record(
    "linear",
    "Matrix product with fused bias and activation",
    linear,
    linear_samples,
    linear_invalid,
    linear_benchmarks,
    terms=lambda call: call["x"].shape[-1] + 1,
    # The slope of an activation is PyTorch's own.
    backward=BackwardKernel(gradient_terms, declines=lambda call: "activation" in call),
)
PACK_WEIGHT = Record(
    "pack_weight",
    "Lays a weight out for linear, once",
    pack_weight,
    pack_samples,
    pack_invalid,
    pack_benchmarks,
    unwrap=lambda packed: packed.unpack(),
)
