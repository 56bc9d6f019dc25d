"""Records of the operators on sparse vectors, and of the product with 2:4 sparse weights."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from tegula.testing.catalogue import catalogue_record, integers, seeded, types_of
from tegula.testing.inputs import Arguments, Draw
from tegula.testing.record import Benchmark, Invalid, spoil

SIZES = [(20, 31, 50), (1, 1, 1), (9000, 5000, 20000), (5, 3000, 4000), (3000, 5, 4000), (0, 4, 9), (4, 0, 9)]
"""How many indices each of two vectors has, and what they lie below."""
UNSORTED = [torch.tensor(each) for each in ([1, 0, 2], [-1, 0, 2], [[0, 1, 2]], [0.0, 1.0, 2.0])]
REPEATED = torch.tensor([0, 2, 2])
PATTERNS = [(first, second) for second in range(4) for first in range(second)]


def support(count: int, bound: int) -> Tensor:
    indices = torch.randperm(bound, generator=seeded(count))[:count].sort().values
    return indices.long() if count == 31 else indices.int()


def places_of(indices: Tensor) -> dict[int, int]:
    return {index: place for place, index in enumerate(indices.tolist())}


def intersect(indices_a: Tensor, values_a: Tensor, indices_b: Tensor, values_b: Tensor) -> list[Tensor]:
    in_a, in_b = torch.isin(indices_a, indices_b), torch.isin(indices_b, indices_a)
    return [indices_a[in_a], values_a[in_a] * values_b[in_b]]


def intersect_call(draw: Draw, first: int, second: int, bound: int) -> Arguments:
    a = dict(indices_a=support(first, bound), values_a=draw.normal(first))
    return a | dict(indices_b=support(second, bound), values_b=draw.normal(second))


def intersect_invalid(draw: Draw) -> Iterator[Invalid]:
    bad, short = [*UNSORTED, REPEATED], [draw.normal(2)]
    yield from spoil(intersect_call(draw, 3, 3, 5), indices_a=bad, values_a=short, indices_b=bad, values_b=short)


def intersect_benchmarks() -> Iterator[Benchmark]:
    call = intersect_call(Draw(), 300_000, 200_000, 1 << 20)
    indices_a, values_a, indices_b, values_b = call.values()

    def pytorch() -> list[Tensor]:
        places = torch.searchsorted(indices_b, indices_a).clamp_max(len(indices_b) - 1)
        shared = (indices_b[places] == indices_a).nonzero()[:, 0]
        return [indices_a[shared], values_a[shared] * values_b[places[shared]]]

    yield Benchmark("fp32 300k and 200k of 1M", call, 0, pytorch)


def gather(source: Tensor, mask_indices: Tensor) -> Tensor:
    return F.pad(source, (1, 1))[mask_indices.clamp(-1, len(source)) + 1]


def gather_call(draw: Draw, count: int, length: int) -> Arguments:
    return dict(source=draw.normal(length), mask_indices=integers(-2, length + 3, count, dtype=torch.int32))


def gather_samples(draw: Draw) -> Iterator[Arguments]:
    for count, length, _ in SIZES:
        yield gather_call(draw, count, length)
    yield dict(source=draw.normal(3), mask_indices=torch.tensor([2**32, 2, -(2**63), 2**63 - 1]))


def gather_benchmarks() -> Iterator[Benchmark]:
    call = gather_call(Draw(), 1 << 20, 1 << 16)
    yield Benchmark("fp32 1M of 64k", call, 0, lambda: gather(**call))


def project(sparse_indices: Tensor, sparse_values: Tensor, mask_indices: Tensor) -> Tensor:
    places = places_of(sparse_indices)
    return F.pad(sparse_values, (0, 1))[[places.get(index, -1) for index in mask_indices.tolist()]]


def project_call(draw: Draw, stored: int, wanted: int, bound: int) -> Arguments:
    mask = integers(0, bound, wanted, dtype=torch.int32).sort().values
    return dict(sparse_indices=support(stored, bound), sparse_values=draw.normal(stored), mask_indices=mask)


def project_invalid(draw: Draw) -> Iterator[Invalid]:
    valid = project_call(draw, 3, 3, 5)
    yield from spoil(valid, sparse_indices=[*UNSORTED, REPEATED], sparse_values=[draw.normal(2)], mask_indices=UNSORTED)


def project_benchmarks() -> Iterator[Benchmark]:
    call = project_call(Draw(), 300_000, 200_000, 1 << 20)
    indices, values, mask = call.values()

    def pytorch() -> Tensor:
        places = torch.searchsorted(indices, mask).clamp_max(len(indices) - 1)
        return values[places].where(indices[places] == mask, 0)  # type: ignore[no-any-return]

    yield Benchmark("fp32 200k in 300k of 1M", call, 0, pytorch)


def expanded(w_compressed: Tensor, metadata: Tensor, m: int, k: int) -> Tensor:
    is_kept = metadata[..., None] & torch.tensor([1, 2, 4, 8]) != 0
    return w_compressed.new_zeros(m, k).masked_scatter(is_kept.reshape(m, k), w_compressed)


def sparse_linear(x: Tensor, w_compressed: Tensor, metadata: Tensor, bias: Tensor | None, m: int, k: int) -> Tensor:
    return x @ expanded(w_compressed, metadata, m, k).T + (0 if bias is None else bias)


def linear_call(draw: Draw, rows: tuple[int, ...], m: int, k: int) -> Arguments:
    bytes_ = torch.tensor([2**first + 2**second for first, second in PATTERNS], dtype=torch.uint8)
    weights = dict(w_compressed=draw.normal(m, k // 2), metadata=bytes_[integers(0, 6, m, k // 4)])
    return dict(x=draw.normal(*rows, k)) | weights | dict(bias=draw.normal(m), m=m, k=k)


def linear_samples(draw: Draw) -> Iterator[Arguments]:
    for *rows, m, k in [(5, 19, 36), (1, 1, 4), (1, 70, 260), (2, 35, 300, 64), (0, 3, 8), (2, 0, 8), (2, 3, 0)]:
        yield linear_call(draw, tuple(rows), m, k)
    yield linear_call(draw, (3,), 7, 12) | dict(bias=None)


def linear_invalid(draw: Draw) -> Iterator[Invalid]:
    valid = linear_call(draw, (2,), 3, 8)
    metadata = [valid["metadata"].index_fill(1, torch.tensor(1), byte) for byte in (0, 1, 7, 15, 0x13)]
    metadata += [valid["metadata"].int(), valid["metadata"][:2]]
    yield from spoil(valid, w_compressed=[draw.normal(3, 8)], metadata=metadata, bias=[draw.normal(2)], m=[-1], k=[4])


def linear_benchmarks() -> Iterator[Benchmark]:
    def case(types: str, rows: int, m: int, k: int) -> Benchmark:
        call = linear_call(Draw(types), (rows,), m, k)
        dense = expanded(call["w_compressed"], call["metadata"], m, k)
        # PyTorch is spared the expansion.
        return Benchmark(
            f"{types} {rows}x{m}x{k}", call, rows * m * k, lambda: F.linear(call["x"], dense, call["bias"])
        )

    yield case("fp32", 1, 4096, 2048)
    yield case("fp32", 8, 4096, 2048)
    yield case("fp32", 128, 2048, 1024)
    yield case("fp16", 16, 2048, 1024)


RECORDS = [
    catalogue_record(
        "sparse_binary_intersect",
        "The product of two sparse vectors",
        intersect,
        lambda draw: (intersect_call(draw, *sizes) for sizes in SIZES),
        intersect_invalid,
        intersect_benchmarks,
        result_types=types_of("indices_a", "values_a"),
        sized_by_values=lambda _: True,
    ),
    catalogue_record(
        "sparse_mask_intersection",
        "A gather that gives 0 outside",
        gather,
        gather_samples,
        lambda draw: spoil(gather_call(draw, 3, 5), source=[draw.normal(5, 1)], mask_indices=UNSORTED[2:]),
        gather_benchmarks,
        promotes=True,
    ),
    catalogue_record(
        "sparse_mask_projection",
        "A sparse vector's values at other indices",
        project,
        lambda draw: (project_call(draw, *sizes) for sizes in SIZES),
        project_invalid,
        project_benchmarks,
        result_types=types_of("sparse_values"),
        promotes=True,
    ),
    catalogue_record(
        "semi_structured_linear",
        "linear with 2:4 sparse weights",
        sparse_linear,
        linear_samples,
        linear_invalid,
        linear_benchmarks,
        terms=lambda call: call["k"] + 1,
    ),
]
