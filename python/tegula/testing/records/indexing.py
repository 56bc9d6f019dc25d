"""Records of the operators that complete a spectrum and a pivoting."""

from collections.abc import Iterator

import torch
from torch import Tensor

from tegula.testing.catalogue import catalogue_record, integers
from tegula.testing.inputs import Arguments, Draw
from tegula.testing.record import Benchmark, Invalid, spoil
from tegula.testing.records.general import in_fp32


def whole_spectrum(input: Tensor, dim: int, out_size: int) -> Tensor:
    bins = input.unbind(dim)
    whole = [bins[k] if k < len(bins) else bins[out_size - k].conj() for k in range(out_size)]
    return torch.view_as_real(torch.stack(whole, dim)).double()


def spectrum_call(draw: Draw, shape: tuple[int, ...], dim: int, out_size: int) -> Arguments:
    return dict(input=torch.view_as_complex(draw.normal(*shape, 2).float()), dim=dim, out_size=out_size)


def spectrum_samples(draw: Draw) -> Iterator[Arguments]:
    for shape, dim, size in [((3, 5), -1, 8), ((3, 5), 1, 9), ((2,), 0, 2), ((2, 4, 3), 1, 7), ((101, 300), 0, 200)]:
        yield spectrum_call(draw, shape, dim, size)
    yield spectrum_call(draw, (0, 3), 1, 4)


def spectrum_invalid(draw: Draw) -> Iterator[Invalid]:
    valid = spectrum_call(draw, (3, 5), 1, 8)
    yield from spoil(valid, input=[draw.normal(3, 5), valid["input"][0, 0]], dim=[2, -3], out_size=[7, 10, -8])
    yield Invalid("out_size", spectrum_call(draw, (3, 1), 1, 1))


def spectrum_benchmarks() -> Iterator[Benchmark]:
    call = spectrum_call(Draw(), (1024, 513), -1, 1024)
    half = call["input"]
    yield Benchmark(
        "1024 of 1024", call, 0, lambda: torch.view_as_real(torch.cat([half, half[:, 1:-1].flip(1).conj()], 1))
    )


def permutations(pivots: Tensor, perm_size: int) -> Tensor:
    orders = []
    for row in pivots.reshape(pivots.shape[:-1].numel(), pivots.shape[-1]).tolist():
        order = list(range(perm_size))
        for place, pivot in enumerate(row):
            order[place], order[pivot - 1] = order[pivot - 1], order[place]
        orders.append(order)
    return torch.tensor(orders, dtype=torch.int64).view(*pivots.shape[:-1], perm_size)


def pivot_samples(_: Draw) -> Iterator[Arguments]:
    for *shape, size in [(2, 3, 5, 5), (1, 1), (4, 9), (300, 60, 64), (0, 3, 3), (2, 0, 4)]:
        yield dict(pivots=integers(1, size + 1, *shape, dtype=torch.int32 if size < 9 else torch.int64), perm_size=size)


def pivot_invalid(_: Draw) -> Iterator[Invalid]:
    pivots = [torch.tensor(each) for each in ([0, 2, 3], [1, 2, 4], [1.0, 2.0, 3.0], 1)]
    yield from spoil(dict(pivots=torch.tensor([3, 3, 3]), perm_size=3), pivots=pivots, perm_size=[2, -1])


def pivot_benchmarks() -> Iterator[Benchmark]:
    pivots = integers(1, 65, 4096, 64)

    def pytorch() -> Tensor:
        order = torch.arange(64).repeat(4096, 1)
        for place, other in enumerate((pivots - 1).split(1, 1)):
            swapped = order.gather(1, other)
            order.scatter_(1, other, order[:, place, None].clone())[:, place, None] = swapped
        return order

    yield Benchmark("4096 of 64", dict(pivots=pivots, perm_size=64), 0, pytorch)


RECORDS = [
    catalogue_record(
        "fft_conj_symmetry",
        "A whole spectrum from its one-sided half",
        whole_spectrum,
        spectrum_samples,
        spectrum_invalid,
        spectrum_benchmarks,
        result_types=in_fp32,
        unwrap=torch.view_as_real,
        has_derivatives=False,
    ),
    catalogue_record(
        "unpack_pivots",
        "Permutations from LAPACK's pivots",
        permutations,
        pivot_samples,
        pivot_invalid,
        pivot_benchmarks,
    ),
]
