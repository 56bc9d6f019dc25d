"""Records of the operators on batches of sequences that are held end to end."""

import itertools
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from tegula.testing.catalogue import catalogue_record, integers
from tegula.testing.inputs import Arguments, Draw
from tegula.testing.record import Benchmark, Invalid, spoil

BATCHES = [([2, 0, 5, 1], 7), ([1], 1), ([40, 3, 0, 0, 90], 161), ([300, 7], 64), ([0, 0], 4), ([], 3), ([2, 3], 0)]
"""The lengths of the segments, and the width of a row."""
MANY_LENGTHS = integers(1, 129, 256).tolist()
BAD_OFFSETS = [torch.tensor(each) for each in ([1, 2, 5], [0, 6, 5], [0, 2, 4], [0, -1, 5], [[0, 2, 5]], [0.0, 2, 5])]


def segments(values: Tensor, offsets: Tensor) -> list[Tensor]:
    return [values[begin:end] for begin, end in itertools.pairwise(offsets.tolist())]


def packed(draw: Draw, lengths: Sequence[int], width: int) -> Arguments:
    offsets = torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32 if width == 1 else torch.int64)
    return dict(values=draw.normal(sum(lengths), width), offsets=offsets)


def add_pad(values: Tensor, offsets: Tensor, max_L: int, padding_value: float = 0.0) -> Tensor:
    out = values.new_full((len(offsets) - 1, max_L, values.shape[1]), padding_value)
    for index, segment in enumerate(segments(values, offsets)):
        out[index, : len(segment)] = segment
    return out


def add_pad_samples(draw: Draw) -> Iterator[Arguments]:
    for lengths, width in BATCHES:
        yield packed(draw, lengths, width) | dict(max_L=max(lengths, default=0))
    yield packed(draw, [3, 1], 5) | dict(max_L=6, padding_value=-1.5)


def add_pad_invalid(draw: Draw) -> Iterator[Invalid]:
    offsets = [*BAD_OFFSETS, torch.tensor([], dtype=torch.int64)]
    yield from spoil(packed(draw, [2, 3], 4) | dict(max_L=3), values=[draw.normal(5)], offsets=offsets, max_L=[2, -1])


def add_pad_benchmarks() -> Iterator[Benchmark]:
    call = packed(Draw("fp16"), MANY_LENGTHS, 128) | dict(max_L=128)
    yield Benchmark(
        "fp16 256 of up to 128x128",
        call,
        0,
        lambda: torch.ops.aten._jagged_to_padded_dense_forward(call["values"], [call["offsets"]], [128], 0.0),
    )


def remove_pad(padded: Tensor, lengths: Tensor) -> Tensor:
    rows = [each[:length] for each, length in zip(padded, lengths.tolist(), strict=True)]
    return torch.cat([padded.new_empty(0, padded.shape[2]), *rows])


def padded_call(draw: Draw, lengths: Sequence[int], width: int) -> Arguments:
    padded = draw.normal(len(lengths), max(lengths, default=0), width)
    return dict(padded=padded, lengths=torch.tensor(lengths, dtype=torch.int64))


def remove_pad_invalid(draw: Draw) -> Iterator[Invalid]:
    lengths = [torch.tensor(each) for each in ([2, 4], [-1, 3], [2], [2.0, 3.0])]
    yield from spoil(padded_call(draw, [2, 3], 4), padded=[draw.normal(2, 3)], lengths=lengths)


def remove_pad_benchmarks() -> Iterator[Benchmark]:
    call = padded_call(Draw("fp16"), MANY_LENGTHS, 128)
    yield Benchmark("fp16 256 of up to 128x128", call, 0, lambda: remove_pad(**call))


def binary_op(values: Tensor, offsets: Tensor, dense: Tensor, op_mode: int) -> Tensor:
    repeated = dense[:, 0].repeat_interleave(offsets.diff(), 0)
    return values * repeated if op_mode else values + repeated


def binary_call(draw: Draw, lengths: Sequence[int], width: int, op_mode: int) -> Arguments:
    return packed(draw, lengths, width) | dict(dense=draw.normal(len(lengths), 1, width), op_mode=op_mode)


def binary_invalid(draw: Draw) -> Iterator[Invalid]:
    dense = [draw.normal(2, 4), draw.normal(3, 1, 4), draw.normal(2, 1, 5)]
    yield from spoil(binary_call(draw, [2, 3], 4, 0), offsets=BAD_OFFSETS, dense=dense, op_mode=[2, -1])


def binary_benchmarks() -> Iterator[Benchmark]:
    call = binary_call(Draw("fp16"), MANY_LENGTHS, 128, 1)
    yield Benchmark("fp16 256 of up to 128x128", call, call["values"].numel(), lambda: binary_op(**call))


def products(a_values: Tensor, b_values: Tensor, sizes: Tensor) -> Tensor:
    results = [a_values[:0]]
    for m, k, n in sizes.tolist():
        results.append((a_values[: m * k].reshape(m, k) @ b_values[: k * n].reshape(k, n)).flatten())
        a_values, b_values = a_values[m * k :], b_values[k * n :]
    return torch.cat(results)


def product_call(draw: Draw, shapes: Sequence[Sequence[int]]) -> Arguments:
    sizes = torch.tensor(shapes, dtype=torch.int64).view(-1, 3)
    m, k, n = sizes.unbind(1)
    return dict(a_values=draw.normal(int(m @ k)), b_values=draw.normal(int(k @ n)), sizes=sizes)


def product_samples(draw: Draw) -> Iterator[Arguments]:
    yield product_call(draw, [(3, 5, 7), (1, 1, 1), (0, 4, 2), (2, 0, 3), (9, 17, 4)])
    yield product_call(draw, [(70, 33, 50), *integers(1, 12, 30, 3).tolist()])
    yield product_call(draw, [])


def product_invalid(draw: Draw) -> Iterator[Invalid]:
    shapes = [[2, 3, 5]], [[3, 3, 4]], [[-2, -3, -4]], [2, 3, 4], [[2, 3]], [[2**40, 2**40, 1]]
    yield from spoil(product_call(draw, [(2, 3, 4)]), a_values=[draw.normal(2, 3)], sizes=[*map(torch.tensor, shapes)])


def product_benchmarks() -> Iterator[Benchmark]:
    def case(count: int, largest: int) -> Benchmark:
        call = product_call(Draw(), integers(largest // 4, largest + 1, count, 3).tolist())
        operations = 2 * int(call["sizes"].prod(1).sum())
        return Benchmark(f"fp32 {count} of sides up to {largest}", call, operations, lambda: products(**call))

    yield case(512, 32)
    yield case(32, 256)


RECORDS = [
    catalogue_record(
        "nested_add_pad",
        "Pads segments to one length",
        add_pad,
        add_pad_samples,
        add_pad_invalid,
        add_pad_benchmarks,
        promotes=True,
    ),
    catalogue_record(
        "nested_remove_pad",
        "Packs padded segments end to end",
        remove_pad,
        lambda draw: (padded_call(draw, *batch) for batch in BATCHES),
        remove_pad_invalid,
        remove_pad_benchmarks,
        promotes=True,
        sized_by_values=lambda _: True,
    ),
    catalogue_record(
        "nested_binary_op",
        "Each segment plus or times a row of its own",
        binary_op,
        lambda draw: (binary_call(draw, *batch, op_mode) for batch in BATCHES for op_mode in (0, 1)),
        binary_invalid,
        binary_benchmarks,
    ),
    catalogue_record(
        "nested_bmm",
        "Products of matrices of many sizes",
        products,
        product_samples,
        product_invalid,
        product_benchmarks,
        terms=lambda call: max(call["sizes"][:, 1].tolist(), default=0),
        sized_by_values=lambda _: True,
    ),
]
