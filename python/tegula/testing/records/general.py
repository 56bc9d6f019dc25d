"""Records of the general operators of pto-kernels."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from tegula.testing.inputs import Arguments, Draw
from tegula.testing.record import Benchmark, Invalid, Record, spoil
from tegula.testing.records import activation


def in_fp32(_: Arguments) -> tuple[torch.dtype]:
    return (torch.float32,)


def absolute(x: Tensor) -> Tensor:
    return x * x.sign()


def absolute_samples(draw: Draw) -> Iterator[Arguments]:
    for shape in [(5, 35), (), (2, 3, 4, 33), (40001,), (0, 8)]:
        yield dict(x=draw.normal(*shape))
    yield dict(x=draw.cast(torch.tensor([0.0, -0.0, -1e-7, -6e4, -torch.inf, torch.nan])))


def absolute_benchmarks() -> Iterator[Benchmark]:
    for types in ("fp32", "fp16"):
        x = Draw(types).normal(1 << 22)
        yield Benchmark(f"{types} 4M", dict(x=x), x.numel(), x.abs)


def swiglu(x: Tensor, dim: int = -1) -> Tensor:
    return activation.swiglu(x, dim=dim)


def swiglu_samples(draw: Draw) -> Iterator[Arguments]:
    yield dict(x=draw.normal(5, 70))
    yield dict(x=draw.normal(0, 8))
    yield dict(x=draw.normal(4, 3, 18), dim=0)


def swiglu_invalid(draw: Draw) -> Iterator[Invalid]:
    yield from spoil(dict(x=draw.normal(3, 8)), x=[draw.normal(3, 7)], dim=[2, None])


def swiglu_benchmarks() -> Iterator[Benchmark]:
    x = Draw("fp16").normal(1024, 4096)
    yield Benchmark("fp16 1024x4096", dict(x=x), 5 * 1024 * 2048, lambda: F.silu(x[:, :2048]) * x[:, 2048:])


def gather(values: Tensor, indices: Tensor, x: Tensor) -> Tensor:
    return values * x[indices]


def gather_call(draw: Draw, m: int, n: int, dtype: torch.dtype = torch.int32) -> Arguments:
    indices = torch.randint(max(n, 1), (m,), dtype=dtype, generator=torch.Generator().manual_seed(m))
    return dict(values=draw.normal(m), indices=indices, x=draw.normal(n))


def gather_samples(draw: Draw) -> Iterator[Arguments]:
    for m, n in [(77, 40), (1, 1), (9001, 50000), (0, 3), (0, 0)]:
        yield gather_call(draw, m, n)
        yield gather_call(draw, m, n, torch.int64)


def gather_invalid(draw: Draw) -> Iterator[Invalid]:
    bad_indices = [[0, 5, 1], [0, 1, -1], [0, 2**32, 1], [0, 1], [[0, 1, 2]], [0.0, 1.0, 2.0], [True, False, True]]
    tensors = list(map(torch.tensor, bad_indices))
    yield from spoil(
        gather_call(draw, 3, 5),
        values=[draw.normal(3, 1)],
        indices=[*tensors, tensors[0].int(), tensors[1].int()],
        x=[draw.normal(5, 1)],
    )
    yield Invalid("indices", gather_call(draw, 3, 0))


def gather_benchmarks() -> Iterator[Benchmark]:
    call = gather_call(Draw(), 1 << 21, 40960)
    yield Benchmark(
        "fp32 2M of 40960", call, 1 << 21, lambda: call["values"] * call["x"].index_select(0, call["indices"])
    )


def scan(x: Tensor) -> Tensor:
    return x.cumsum(0)


def scan_samples(draw: Draw) -> Iterator[Arguments]:
    for length in (131, 1, 1024, 20001, 0):
        yield dict(x=draw.normal(length))
    yield dict(x=draw.uniform(300007))
    for special in (torch.inf, torch.nan):
        yield dict(x=draw.normal(3000).index_fill(0, torch.tensor(1500), special))


def scan_benchmarks() -> Iterator[Benchmark]:
    x = Draw().normal(1 << 22)
    yield Benchmark("fp32 4M", dict(x=x), x.numel(), lambda: x.cumsum(0))


def product(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


def product_samples(draw: Draw) -> Iterator[Arguments]:
    for *batch, m, k, n in [(2, 3, 7, 19, 33), (1, 1, 1), (32, 32, 32), (2, 9, 130, 20), (0, 3, 4), (2, 3, 0, 4)]:
        yield dict(a=draw.normal(*batch, m, k), b=draw.normal(*batch, k, n))


def product_invalid(draw: Draw) -> Iterator[Invalid]:
    valid = dict(a=draw.normal(2, 3, 4), b=draw.normal(2, 4, 5))
    yield from spoil(valid, a=[draw.normal(4)], b=[draw.normal(4), draw.normal(2, 3, 5), draw.normal(1, 4, 5)])


def product_benchmarks() -> Iterator[Benchmark]:
    def case(n: int) -> Benchmark:
        a, b = Draw("fp16").normal(2, n, n)
        return Benchmark(f"fp16 {n}x{n}", dict(a=a, b=b), 2 * n**3, lambda: a.float() @ b.float())

    return map(case, (128, 1024))


def square(x: Tensor) -> Tensor:
    return x @ x


def square_samples(draw: Draw) -> Iterator[Arguments]:
    for *batch, n in [(2, 3, 37), (1,), (300, 16), (129,), (0, 4), (2, 0)]:
        yield dict(x=draw.normal(*batch, n, n))


def square_benchmarks() -> Iterator[Benchmark]:
    def case(count: int, n: int) -> Benchmark:
        x = Draw().normal(count, n, n)
        return Benchmark(f"fp32 {count}x{n}x{n}", dict(x=x), 2 * count * n**3, lambda: x @ x)

    yield case(4096, 16)
    yield case(256, 128)


ABS = Record(
    "compat.pto_kernels.pto_abs", "Absolute value", absolute, absolute_samples, lambda _: [], absolute_benchmarks
)
SWIGLU = Record(
    "compat.pto_kernels.pto_swiglu",
    "swiglu of two halves",
    swiglu,
    swiglu_samples,
    swiglu_invalid,
    swiglu_benchmarks,
    backward=activation.SWIGLU.backward,
    wraps="swiglu",
)
CSR_GATHER = Record(
    "compat.pto_kernels.pto_csr_gather",
    "values[i] * x[indices[i]]",
    gather,
    gather_samples,
    gather_invalid,
    gather_benchmarks,
)
SCAN = Record(
    "compat.pto_kernels.pto_scan_ul1",
    "Prefix sum",
    scan,
    scan_samples,
    lambda draw: spoil({}, x=[draw.normal(), draw.normal(2, 3)]),
    scan_benchmarks,
    # Only the sums within a block are fp32.
    terms=lambda call: min(len(call["x"]), 1024),
    result_types=in_fp32,
)
PRODUCT = Record(
    "compat.pto_kernels.pto_simple_matmul",
    "Matrix product, in fp32",
    product,
    product_samples,
    product_invalid,
    product_benchmarks,
    terms=lambda call: call["a"].shape[-1],
    result_types=in_fp32,
)
SQUARE = Record(
    "compat.pto_kernels.pto_batch_matrix_square",
    "The square of each matrix, in fp32",
    square,
    square_samples,
    lambda draw: spoil({}, x=[draw.normal(3), draw.normal(2, 3, 4)]),
    square_benchmarks,
    terms=lambda call: call["x"].shape[-1],
    result_types=in_fp32,
)
