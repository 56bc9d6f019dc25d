"""Records of the int8 product and of the quantiser that feeds it. Quantised weights are among linear's samples."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from tegula.testing.inputs import Arguments, Draw
from tegula.testing.record import Benchmark, Invalid, Record, spoil
from tegula.testing.records.matmul import SIZES


def quant_matmul(
    a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor, bias: Tensor | None = None, out_dtype: object = None
) -> Tensor:
    # The sums come first, so that they are exact. Scaled terms would leave a residue where they cancel.
    product = torch.einsum("...k,kn->...n", a.double(), b.double()) * a_scale[..., None] * b_scale
    return product if bias is None else product + bias


def _operands(draw: Draw, rows: tuple[int, ...], n: int, k: int) -> Arguments:
    return dict(
        a=draw.codes(*rows, k),
        b=draw.codes(n, k).T,
        a_scale=draw.uniform(*rows, low=0.01, high=0.02),
        b_scale=draw.normal(n, scale=0.01),
    )


def quant_matmul_samples(draw: Draw) -> Iterator[Arguments]:
    for m, n, k in SIZES:
        call = _operands(draw, (m,), n, k)
        yield call | dict(bias=draw.normal(n), out_dtype=torch.float32)
        yield call | dict(b=call["b"].contiguous())
    for rows in [(), (2, 3), (2, 3, 9), (2, 0)]:
        yield _operands(draw, rows, 37, 145) | dict(bias=draw.normal(37), out_dtype=torch.float16)


def quant_matmul_invalid(draw: Draw) -> Iterator[Invalid]:
    valid = _operands(draw, (3,), 5, 8)
    a, b = valid["a"], valid["b"]
    return spoil(
        valid,
        a=[a.float(), a.to(torch.uint8), a.int(), a[0, 0], a.to_sparse(), None],
        b=[b.float(), b.to(torch.uint8), b.T, b[:, 0], b[None], b.to("meta")],
        a_scale=[draw.normal(5), draw.normal(3, 1), draw.normal(), None],
        b_scale=[draw.normal(3), draw.normal(1), None],
        bias=[draw.normal(3), draw.normal(3, 5)],
        out_dtype=[torch.int32, torch.float64, None, "float32"],
    )


def quant_matmul_benchmarks() -> Iterator[Benchmark]:
    def case(m: int, n: int, k: int) -> Benchmark:
        call = _operands(Draw(), (m,), n, k)
        a, b, a_scale, b_scale = call.values()
        return Benchmark(
            f"{m}x{n}x{k}",
            call,
            operations=2 * m * n * k,
            pytorch=lambda: (torch._int_mm(a, b) * b_scale * a_scale[:, None]).bfloat16(),
        )

    yield case(512, 2048, 1024)
    yield case(1, 32768, 4096)


def dynamic_quant(x: Tensor) -> tuple[Tensor, Tensor]:
    peaks = torch.cat([x.abs(), x.new_zeros(*x.shape[:-1], 1)], -1).amax(-1)
    scales = torch.where(peaks.isfinite(), peaks / 127, math.nan)
    # Ties are those of an fp32 quotient by the fp32 scale.
    quotients = (x / scales.float().double()[..., None]).float()
    return quotients.detach().nan_to_num(0.0).round().to(torch.int8), scales


def dynamic_quant_samples(draw: Draw) -> Iterator[Arguments]:
    for shape in [(5, 35), (1,), (64,), (2, 3, 129), (70, 1024), (300, 3), (0, 8), (3, 0), (2, 0, 4)]:
        yield dict(x=draw.normal(*shape, scale=3.0))
    yield dict(x=draw.cast(torch.arange(-254, 255) / 2))  # Every other value is a tie.
    special = draw.normal(5, 70)
    special[0], special[1, 69], special[2, 3], special[3, 40] = 0, math.nan, math.inf, -math.inf
    yield dict(x=special)


def dynamic_quant_invalid(draw: Draw) -> Iterator[Invalid]:
    return spoil({}, x=[draw.normal()])


def dynamic_quant_benchmarks() -> Iterator[Benchmark]:
    x = Draw("bf16").normal(1024, 4096)

    def pytorch() -> tuple[Tensor, Tensor]:
        scales = x.abs().amax(-1).float() / 127
        return (x / scales[:, None]).round().to(torch.int8), scales

    yield Benchmark("bf16 1024x4096", dict(x=x), operations=3 * x.numel(), pytorch=pytorch)


QUANT_MATMUL = Record(
    "quant_matmul",
    "Exact int8 product, scaled by row and by column",
    quant_matmul,
    quant_matmul_samples,
    quant_matmul_invalid,
    quant_matmul_benchmarks,
    terms=lambda call: 2 if "bias" in call else 0,
    result_types=lambda call: (call.get("out_dtype", torch.bfloat16),),
)
DYNAMIC_QUANT = Record(
    "dynamic_quant",
    "Quantises each row to int8 by its largest magnitude",
    dynamic_quant,
    dynamic_quant_samples,
    dynamic_quant_invalid,
    dynamic_quant_benchmarks,
    result_types=lambda _: (torch.int8, torch.float32),
)
