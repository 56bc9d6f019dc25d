"""Writing to a paged cache, and moving its blocks."""

import itertools
from collections.abc import Iterator

import torch
from torch import Tensor

from tegula.testing.inputs import Arguments, Draw
from tegula.testing.record import Benchmark, Invalid, Record, spoil
from tegula.testing.records.attention import in_int8
from tegula.testing.records.quantisation import dynamic_quant


def write_paged_cache(slot_mapping: Tensor, **tensors: Tensor) -> None:
    for side, (token, slot) in itertools.product("kv", enumerate(slot_mapping.tolist())):
        cache, scales = tensors[f"{side}_cache"], tensors.get(f"{side}_scale")
        block, row = divmod(slot, cache.shape[2])
        if slot >= 0 and scales is not None:
            cache[block, :, row], scales[block, :, row] = dynamic_quant(tensors[side][token])
        elif slot >= 0:
            cache[block, :, row] = tensors[side][token]


def write_call(draw: Draw, slots: Tensor, blocks: int, heads: int, block_size: int, *widths: int) -> Arguments:
    return dict(
        k=draw.normal(len(slots), heads, widths[0]),
        v=draw.normal(len(slots), heads, widths[-1]),
        k_cache=draw.normal(blocks, heads, block_size, widths[0]),
        v_cache=draw.normal(blocks, heads, block_size, widths[-1]),
        slot_mapping=slots,
    )


def quantising(draw: Draw, call: Arguments) -> Arguments:
    call = in_int8(draw, call)
    return call | {name: call[name].float() for name in ("k_scale", "v_scale")}


def write_samples(draw: Draw) -> Iterator[Arguments]:
    some, many = torch.tensor([11, -1, 0, 5, 11, -9]), draw.normal(100).argsort()[:70].int()
    for slots, sizes in [(some, (3, 2, 4, 40, 7)), (many, (20, 3, 5, 64)), (some[:0], (1, 2, 4, 8))]:
        yield (call := write_call(draw, slots, *sizes))
        yield quantising(draw, call)


def write_invalid(draw: Draw) -> Iterator[Invalid]:
    slots, normal = torch.tensor([0, -1, 7]), draw.normal
    valid = write_call(draw, slots, 2, 3, 4, 8)
    yield from spoil(
        valid,
        k=[normal(3, 24)],
        v=[normal(2, 3, 8), normal(3, 24)],
        k_cache=[normal(2, 3, 4, 7), normal(2, 1, 4, 8), normal(1, 3, 4, 8).expand(2, -1, -1, -1)],
        v_cache=[normal(1, 3, 4, 8), normal(2, 3, 8)],
        slot_mapping=[slots + 1, slots[:2], slots.float()],
        v_scale=[normal(2, 3, 4)],
    )
    yield from spoil(quantising(draw, valid), k_scale=[None, normal(2, 3, 4).half(), normal(2, 4, 3)])


def write_benchmarks() -> Iterator[Benchmark]:
    draw = Draw("bf16")
    call = write_call(draw, draw.normal(4096).argsort(), 128, 8, 32, 128)

    def pytorch() -> None:
        for side in "kv":
            call[f"{side}_cache"][call["slot_mapping"] // 32, :, call["slot_mapping"] % 32] = call[side]

    yield Benchmark("bf16 T=4096 H=8", call, 2 * call["k"].numel(), pytorch)


def copy_blocks(dst: Tensor, src: Tensor, block_mapping: Tensor) -> None:
    for source, destination in block_mapping.tolist():
        dst[destination] = src[source]


def copy_call(draw: Draw, pairs: Tensor, blocks: tuple[int, int], *shape: int) -> Arguments:
    dst = draw.normal(blocks[0], *shape)
    return dict(dst=dst, src=draw.normal(blocks[1], *shape).to(dst.dtype), block_mapping=pairs)


def copy_samples(draw: Draw) -> Iterator[Arguments]:
    pairs = torch.tensor([[4, 0], [1, 2], [4, 3]])
    for shape in [(2, 4, 9), (5,), (3, 40, 128), (2, 0)]:
        yield copy_call(draw, pairs, (4, 5), *shape)
    yield copy_call(draw, pairs[:0].int(), (0, 2), 3)


def copy_invalid(draw: Draw) -> Iterator[Invalid]:
    pairs = torch.tensor([[4, 0], [1, 2]])
    return spoil(
        copy_call(draw, pairs, (3, 5), 8),
        dst=[draw.normal(3), draw.normal(1, 8).expand(3, 8)],
        src=[draw.normal(5, 7), draw.normal(5, 8).half()],
        block_mapping=[pairs + 1, pairs - 1, pairs.flip(1), pairs[[0, 0]], pairs[0], pairs.float()],
    )


def copy_benchmarks() -> Iterator[Benchmark]:
    draw = Draw("bf16")
    call = copy_call(draw, draw.normal(256, 2).argsort(0), (256, 256), 8, 32, 128)
    dst, src, pairs = call.values()

    def pytorch() -> None:
        dst[pairs[:, 1]] = src[pairs[:, 0]]

    yield Benchmark("bf16 256 blocks of 64 KiB", call, dst.numel(), pytorch)


WRITE_PAGED_CACHE = Record(
    "write_paged_cache",
    "Stores keys and values in their slots, quantising them for an int8 cache",
    write_paged_cache,
    write_samples,
    write_invalid,
    write_benchmarks,
    mutates=("k_cache", "v_cache", "k_scale", "v_scale"),
)
COPY_BLOCKS = Record(
    "copy_blocks",
    "Copies or swaps blocks of a cache",
    copy_blocks,
    copy_samples,
    copy_invalid,
    copy_benchmarks,
    mutates=("dst",),
)
