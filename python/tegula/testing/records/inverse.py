"""Records of the triangular inverses."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from tegula.testing.inputs import Arguments, Draw
from tegula.testing.record import BackwardKernel, Benchmark, Invalid, Record, spoil

# One block, parts of several, enough small matrices to fill vectors, and none.
SHAPES = [(2, 3, 37, 37), (1, 1), (3, 16, 16), (70, 3, 3), (0, 4, 4), (2, 0, 0)]


def identity(m: Tensor) -> Tensor:
    return torch.eye(m.shape[-1], dtype=m.dtype, device=m.device)


def strict(m: Tensor, upper: bool) -> Tensor:
    return m.triu(1) if upper else m.tril(-1)


def unit_tri_inv(m: Tensor, upper: bool = False, method: str = "auto") -> Tensor:
    # torch.linalg.inv fails in MKL on batches of large matrices, once torch.set_num_threads has been called.
    inverse: Tensor = torch.linalg.solve_triangular(identity(m) + strict(m, upper), identity(m), upper=upper)
    return inverse.triu() if upper else inverse.tril()


def tri_inv(x: Tensor) -> Tensor:
    return unit_tri_inv(x)


def trick(M: Tensor) -> Tensor:
    total = identity(M).expand_as(M)
    for _ in range(2 ** max(M.shape[-1] - 1, 1).bit_length() - 1):
        total = identity(M) - M @ total
    return total


def newton_schulz(M: Tensor, num_iters: int = 0, scale_value: float = 0.0) -> Tensor:
    a = identity(M) + M
    if num_iters == 0:
        return a.inverse()
    x = identity(M) / (scale_value or 2 * M.shape[-1])
    for _ in range(num_iters):
        x = 2 * x - x @ a @ x
    return x


def rec_unroll(
    M: Tensor, cu_seqlens: Tensor | None = None, is_bsnd_format: bool = False, is_lower: bool = False
) -> Tensor:
    if not is_bsnd_format:
        return unit_tri_inv(M, not is_lower)
    if M.numel() == 0:
        return M
    _, tokens, _, length = M.shape
    ends = cu_seqlens.tolist() if cu_seqlens is not None and cu_seqlens.numel() > 1 else [0, tokens]
    inverses = []
    for begin, end in itertools.pairwise(ends):
        for chunk in M[:, begin:end].split(length, 1):
            inverse = unit_tri_inv(chunk[..., : chunk.shape[1]].transpose(1, 2), not is_lower)
            inverses.append(F.pad(inverse.transpose(1, 2), (0, length - chunk.shape[1])))
    return torch.cat(inverses, 1)


def mild(draw: Draw, *shape: int) -> Tensor:
    """Entries small enough for every method. docs/triangular-inverse.md says where each stops being accurate."""
    bound = min(0.25, 1 / max(shape[-1], 1))
    return draw.uniform(*shape, low=-bound, high=bound)


def samples(draw: Draw) -> Iterator[Arguments]:
    for shape in [*SHAPES, (3, 32, 32), (2, 64, 64), (100, 100), (19, 11, 11), (150, 150)]:
        yield dict(m=mild(draw, *shape))
        yield dict(m=mild(draw, *shape), upper=True)
    for upper, method in enumerate(["column_sweep", "recursive", "newton_schulz", "neumann"]):
        yield dict(m=mild(draw, 2, 50, 50), upper=upper % 2 == 1, method=method)
    # Large enough for threads to share its products.
    yield dict(m=mild(draw, 197, 197), upper=True, method="recursive")


def named_samples(name: str, draw: Draw) -> Iterator[Arguments]:
    for shape in SHAPES:
        yield {name: mild(draw, *shape)}


def unmasked_samples(draw: Draw) -> Iterator[Arguments]:
    for upper, shape in enumerate(SHAPES):
        yield dict(M=strict(mild(draw, *shape), upper % 2 == 0))
    m = mild(draw, 20, 20)
    yield dict(M=torch.stack([m.tril(-1), m.triu(1), m]))


def newton_schulz_samples(draw: Draw) -> Iterator[Arguments]:
    yield from unmasked_samples(draw)
    m = mild(draw, 2, 18, 18).triu(1)
    yield dict(M=m, num_iters=3)
    yield dict(M=m, scale_value=500.0)
    yield dict(M=m, num_iters=2, scale_value=1.5)


def rec_unroll_samples(draw: Draw) -> Iterator[Arguments]:
    yield from named_samples("M", draw)
    yield dict(M=mild(draw, 2, 70, 70), cu_seqlens=torch.tensor([0, 3, 70]), is_lower=True)
    for is_lower, shape in enumerate([(2, 45, 3, 20), (1, 64, 2, 32), (2, 3, 1, 8), (2, 0, 2, 4), (1, 4, 2, 0)]):
        yield dict(M=mild(draw, *shape), is_bsnd_format=True, is_lower=is_lower % 2 == 1)
    for is_lower, ends in [(False, torch.tensor([0, 0, 1, 34, 91, 91])), (True, torch.tensor([0, 40, 91]).int())]:
        yield dict(M=mild(draw, 1, 91, 2, 33), cu_seqlens=ends, is_bsnd_format=True, is_lower=is_lower)


def not_square(name: str, draw: Draw, **bad_values: list[Any]) -> Iterator[Invalid]:
    yield from spoil({name: draw.normal(3, 3)}, **{name: [draw.normal(3), draw.normal(2, 3, 4)]}, **bad_values)


def rec_unroll_invalid(draw: Draw) -> Iterator[Invalid]:
    yield from not_square("M", draw)
    bad_ends = [[0, 6, 4, 9], [1, 9], [0, 8], [0, 10], [[0, 9]], [0.0, 9.0]]
    yield from spoil(
        dict(M=draw.normal(1, 9, 2, 4), cu_seqlens=torch.tensor([0, 2, 9]), is_bsnd_format=True),
        M=[draw.normal(9, 2, 4), draw.normal(2, 9, 2, 4)],
        cu_seqlens=[*map(torch.tensor, bad_ends), torch.zeros(0).int()],
    )


def solve(m: Tensor, upper: bool) -> Tensor:
    inverse: Tensor = torch.linalg.solve_triangular(m.float(), identity(m).float(), upper=upper, unitriangular=True)
    return inverse


def benchmark(name: str, draw: Draw, count: int, n: int, upper: bool, dtype: torch.dtype | None = None) -> Benchmark:
    m = strict(mild(draw, count, n, n), upper)
    label = f"{draw.types} {count}x{n}x{n}"
    return Benchmark(label, {name: m}, count * n**3 // 3, lambda: solve(m, upper).to(dtype or m.dtype))


def benchmarks() -> Iterator[Benchmark]:
    for count, n in [(65536, 4), (4096, 16), (1024, 64), (256, 128), (1, 2000)]:
        yield benchmark("m", Draw(), count, n, upper=False)


def gpu_benchmarks(device: torch.device) -> Iterator[Benchmark]:
    for n in (16, 32, 64, 128):
        yield benchmark("m", Draw(device=device), 2**26 // n**2, n, upper=False)


def rec_unroll_benchmark(draw: Draw, tokens: int, n: int) -> Benchmark:
    m = mild(draw, 1, tokens, 16, n)

    def pytorch() -> Tensor:
        return solve(m.view(-1, n, 16, n).transpose(1, 2), False).transpose(1, 2).to(m.dtype).reshape(m.shape)

    arguments = dict(M=m, is_bsnd_format=True, is_lower=True)
    return Benchmark(f"{draw.types} T={tokens} H=16", arguments, m.numel() * n // 3, pytorch)


def terms(name: str) -> Callable[[Arguments], int]:
    return lambda call: int(call[name].shape[-1])


UNIT_TRI_INV = Record(
    "unit_tri_inv",
    "The inverse of I + a strict triangle, by one of four methods",
    unit_tri_inv,
    samples,
    partial(not_square, "m", method=["gauss", "", None]),
    benchmarks,
    terms("m"),
    backward=BackwardKernel(lambda call, _: 3 * call["m"].shape[-1]),
    gpu_benchmarks=gpu_benchmarks,
)
TRI_INV = Record(
    "compat.pto_kernels.pto_tri_inv",
    "The inverse of a unit lower triangle, by substitution",
    tri_inv,
    partial(named_samples, "x"),
    partial(not_square, "x"),
    lambda: [benchmark("x", Draw("fp16"), 1024, 64, upper=False)],
    terms("x"),
    gpu_benchmarks=lambda device: [benchmark("x", Draw("fp16", device=device), 16384, 64, upper=False)],
)
TRICK = Record(
    "compat.pto_kernels.pto_tri_inv_trick",
    "The inverse of I + M, by the Neumann series",
    trick,
    unmasked_samples,
    partial(not_square, "M"),
    lambda: [benchmark("M", Draw("fp16"), 256, 64, upper=True, dtype=torch.float32)],
    terms("M"),
    result_types=lambda _: (torch.float32,),
)
NEWTON_SCHULZ = Record(
    "compat.pto_kernels.pto_tri_inv_ns",
    "The inverse of I + M, by Newton-Schulz",
    newton_schulz,
    newton_schulz_samples,
    partial(not_square, "M", num_iters=[-1], scale_value=[0.5, -2.0, torch.nan, torch.inf]),
    lambda: [benchmark("M", Draw("fp16"), 256, 64, upper=True, dtype=torch.float32)],
    terms("M"),
    result_types=lambda _: (torch.float32,),
)
REC_UNROLL = Record(
    "compat.pto_kernels.pto_tri_inv_rec_unroll",
    "The inverses of unit triangles or of chunk matrices, by merging blocks",
    rec_unroll,
    rec_unroll_samples,
    rec_unroll_invalid,
    lambda: [rec_unroll_benchmark(Draw("fp16"), 2048, 128)],
    terms("M"),
    gpu_benchmarks=lambda device: [rec_unroll_benchmark(Draw("fp16", device=device), 65536, 128)],
)
