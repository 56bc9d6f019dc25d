"""Records of pooling, resampling and depthwise convolution. Samples have enough planes to reach the kernels."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from tegula.testing.catalogue import catalogue_record, with_ties
from tegula.testing.inputs import Arguments, Draw
from tegula.testing.record import Benchmark, Invalid, Record, spoil


def average(x: Tensor, **options: Any) -> Tensor:
    return F.avg_pool2d(x, **options)


def average_samples(draw: Draw) -> Iterator[Arguments]:
    yield dict(x=draw.normal(2, 9, 7, 10), kernel_size=[2, 3])
    yield dict(x=draw.normal(0, 3, 4, 4), kernel_size=[2])
    yield dict(x=draw.normal(1, 8, 70, 67), kernel_size=[3, 3], stride=[1, 1], padding=[1, 1])
    yield dict(x=draw.normal(3, 5, 4), kernel_size=[1, 2], stride=[3, 1], divisor_override=-3)
    for ceil_mode, count_include_pad in itertools.product((False, True), repeat=2):
        options = dict(ceil_mode=ceil_mode, count_include_pad=count_include_pad)
        yield dict(x=draw.normal(3, 3, 5, 8), kernel_size=[2, 4], stride=[2, 3], padding=[1, 2], **options)


def average_invalid(draw: Draw) -> Iterator[Invalid]:
    yield from spoil(
        dict(x=draw.normal(2, 4, 5, 5), kernel_size=[2, 2]),
        x=[draw.normal(5, 5), draw.normal(2, 4, 0, 5)],
        kernel_size=[[0, 2], [2, 2, 2], [6, 2], [2**62, 1]],
        stride=[[0, 1]],
        padding=[[-1, 0], [2, 0]],
        divisor_override=[0],
    )


def average_benchmarks() -> Iterator[Benchmark]:
    x = Draw().normal(4, 32, 112, 112)
    yield Benchmark("fp32 4x32x112x112, 2x2", dict(x=x, kernel_size=2), x.numel(), lambda: F.avg_pool2d(x, 2))
    call = dict(x=x, kernel_size=3, stride=1, padding=1)
    yield Benchmark("fp32 4x32x112x112, 3x3 by 1", call, 6 * x.numel(), lambda: F.avg_pool2d(x, 3, 1, 1))


def adaptive(x: Tensor, output_size: list[int]) -> Tensor:
    for axis, count in zip((-2, -1), output_size, strict=True):
        size = x.shape[axis]
        spans = [(place * size // count, math.ceil((place + 1) * size / count)) for place in range(count)]
        x = torch.stack([x.narrow(axis, begin, end - begin).mean(axis) for begin, end in spans], axis)
    return x


def adaptive_samples(draw: Draw) -> Iterator[Arguments]:
    for *shape, height, width in [(2, 9, 7, 10, 3, 4), (3, 4, 3, 9, 5), (1, 8, 70, 67, 7, 1), (0, 3, 4, 4, 2, 2)]:
        yield dict(x=draw.normal(*shape), output_size=[height, width])


def adaptive_benchmarks() -> Iterator[Benchmark]:
    def case(side: int, size: int) -> Benchmark:
        x = Draw().normal(4, 32 * (112 // side) ** 2, side, side)
        label = f"fp32 {'x'.join(map(str, x.shape))} to {size}x{size}"
        return Benchmark(label, dict(x=x, output_size=size), x.numel(), lambda: F.adaptive_avg_pool2d(x, size))

    yield case(112, 48)
    yield case(112, 7)
    yield case(14, 7)


def trilinear(x: Tensor, output_size: list[int], align_corners: bool = False, **scales: float) -> Tensor:
    for axis, name, count in zip((2, 3, 4), "dhw", output_size, strict=True):
        size, places = x.shape[axis], torch.arange(count, dtype=torch.float64)
        if align_corners:
            places = places * (size - 1) / max(count - 1, 1)
        elif count != size:
            places = ((places + 0.5) / scales.get(f"scales_{name}", count / size) - 0.5).clamp(0, size - 1)
        hats = (1 - (places - torch.arange(size)[:, None]).abs()).clamp_min(0)
        x = (x.movedim(axis, -1) @ hats).movedim(-1, axis)
    return x


def trilinear_samples(draw: Draw) -> Iterator[Arguments]:
    for align_corners in (False, True):
        yield dict(x=draw.normal(2, 9, 3, 4, 5), output_size=[7, 4, 9], align_corners=align_corners)
        yield dict(x=draw.normal(1, 8, 9, 1, 7), output_size=[2, 3, 1], align_corners=align_corners)
    yield dict(x=draw.normal(1, 8, 2, 50, 45), output_size=[3, 61, 40])
    yield dict(x=draw.normal(0, 8, 2, 2, 2), output_size=[3, 3, 3])
    yield dict(x=draw.normal(1, 8, 3, 4, 5), output_size=[4, 10, 3], scales_d=1.5, scales_h=2.625, scales_w=0.75)


def trilinear_benchmarks() -> Iterator[Benchmark]:
    x = Draw().normal(1, 32, 8, 32, 32)
    call = dict(x=x, output_size=[16, 64, 64])
    yield Benchmark("fp32 1x32x8x32x32, doubled", call, 0, lambda: F.interpolate(x, (16, 64, 64), mode="trilinear"))


def depthwise(x: Tensor, weight: Tensor, **options: Any) -> Tensor:
    return F.conv3d(x, weight, groups=len(weight), **options)


def depthwise_call(draw: Draw, shape: tuple[int, ...], *kernel: int, **options: list[int]) -> Arguments:
    return dict(x=draw.normal(*shape), weight=draw.normal(shape[-4], 1, *kernel), **options)


def depthwise_samples(draw: Draw) -> Iterator[Arguments]:
    yield depthwise_call(draw, (2, 9, 4, 5, 6), 3, 2, 3) | dict(bias=draw.normal(9))
    yield depthwise_call(draw, (0, 3, 2, 2, 2), 1, 1, 1)
    yield depthwise_call(draw, (3, 2, 3, 4), 2, 1, 1, padding=[3, 2, 2])
    yield depthwise_call(draw, (1, 8, 3, 45, 40), 3, 3, 3, padding=[1, 1, 1])
    yield depthwise_call(draw, (7, 3, 7, 6, 9), 2, 3, 4, stride=[3, 1, 2], padding=[1, 2, 4], dilation=[2, 2, 3])


def depthwise_invalid(draw: Draw) -> Iterator[Invalid]:
    yield from spoil(
        depthwise_call(draw, (2, 4, 3, 3, 3), 2, 2, 2),
        x=[draw.normal(4, 3, 3)],
        weight=[draw.normal(*shape) for shape in [(3, 1, 2, 2, 2), (4, 2, 2, 2, 2), (4, 1, 4, 2, 2), (4, 1, 0, 2, 2)]],
        bias=[draw.normal(3)],
        stride=[[0], [1, 1]],
        padding=[[-1]],
        dilation=[[0]],
    )


def depthwise_benchmarks() -> Iterator[Benchmark]:
    def case(types: str) -> Benchmark:
        call = depthwise_call(Draw(types), (1, 32, 16, 48, 48), 3, 3, 3, padding=[1, 1, 1])
        return Benchmark(f"{types} 1x32x16x48x48, 3x3x3", call, 54 * call["x"].numel(), lambda: depthwise(**call))

    return map(case, ("fp32", "bf16", "fp16"))


def window_starts(samples: Tensor, room: int, count: int) -> Tensor:
    """The definition is in fp32."""
    samples, step = samples.detach().float()[..., None], torch.tensor(float(room)) / max(count - 1, 1)
    starts = ((torch.arange(count) + samples) * step).long() - (samples * step).long()
    starts[..., -1] = room
    return starts


def fractional(
    x: Tensor, kernel_size: list[int], output_size: list[int], random_samples: Tensor
) -> tuple[Tensor, Tensor]:
    rank = len(kernel_size)
    planes, samples = x.flatten(-rank).flatten(0, -2), random_samples.flatten(0, 1)
    samples = samples.flip(1) if rank == 2 else samples
    # For each plane, window and place in the window, an index into the plane.
    places = torch.zeros(len(planes), 1, 1, dtype=torch.int64)
    for axis, (size, width, count) in enumerate(zip(x.shape[-rank:], kernel_size, output_size, strict=True)):
        along = window_starts(samples[:, axis], size - width, count)[..., None] + torch.arange(width)
        places = (size * places[:, :, None, :, None] + along[:, None, :, None, :]).flatten(3).flatten(1, 2)
    winners = planes.gather(1, places.flatten(1)).view(places.shape).argmax(2, keepdim=True)
    indices, shape = places.gather(2, winners)[..., 0], (*x.shape[:-rank], *output_size)
    return planes.gather(1, indices).view(shape), indices.view(shape)


def fractional_call(draw: Draw, rank: int, shape: tuple[int, ...], kernel: list[int], sizes: list[int]) -> Arguments:
    """The volume is cut down to an image if the rank is 2."""
    x = with_ties(draw, *shape[:2], *shape[-rank:])
    samples = draw.uniform(*shape[:2], rank, high=0.99)
    return dict(x=x, kernel_size=kernel[-rank:], output_size=sizes[-rank:], random_samples=samples)


def fractional_record(rank: int, pool: Callable[..., Any]) -> Record:
    def samples(draw: Draw) -> Iterator[Arguments]:
        yield fractional_call(draw, rank, (2, 3, 6, 9, 11), [2, 3, 2], [3, 4, 8])
        yield fractional_call(draw, rank, (1, 1, 2, 2, 2), [1, 1, 1], [1, 1, 1])
        yield fractional_call(draw, rank, (3, 5, 3, 40, 37), [2, 2, 5], [1, 29, 20])
        yield fractional_call(draw, rank, (0, 2, 4, 4, 4), [2, 2, 2], [2, 2, 2])

    def invalid(draw: Draw) -> Iterator[Invalid]:
        bad = [draw.uniform(1, 2, 4), *(torch.full((1, 2, rank), value) for value in (-0.5, 1.5, math.nan))]
        valid = fractional_call(draw, rank, (1, 2, 5, 5, 5), [2, 2, 2], [3, 3, 3])
        yield from spoil(valid, x=[draw.normal(5, 5)], kernel_size=[[0]], output_size=[[5], [0]], random_samples=bad)

    def benchmarks() -> Iterator[Benchmark]:
        call = fractional_call(Draw(), rank, (256 if rank == 2 else 16, 1, 16, 64, 64), [2, 2, 2], [10, 40, 40])
        x = call["x"] = Draw().normal(*call["x"].shape)
        yield Benchmark(f"fp32 {'x'.join(map(str, x.shape))}", call, 0, lambda: pool(*call.values()))

    return catalogue_record(
        f"fractional_max_pool{rank}d", "Maxima of unevenly spaced windows", fractional, samples, invalid, benchmarks
    )


RECORDS = [
    catalogue_record(
        "avg_pool2d",
        "The mean of each window",
        average,
        average_samples,
        average_invalid,
        average_benchmarks,
        terms=lambda call: math.prod(call["kernel_size"]),
    ),
    catalogue_record(
        "adaptive_avg_pool2d",
        "Means of windows that cover an image evenly",
        adaptive,
        adaptive_samples,
        lambda draw: spoil(dict(x=draw.normal(2, 4, 5, 5), output_size=[2, 2]), output_size=[[0, 2], [2, 2, 2]]),
        adaptive_benchmarks,
        terms=lambda call: math.ceil(call["x"].shape[-2:].numel() / math.prod(call["output_size"])),
    ),
    catalogue_record(
        "upsample_trilinear3d",
        "Linear interpolation of a volume",
        trilinear,
        trilinear_samples,
        lambda draw: spoil(
            dict(x=draw.normal(2, 4, 3, 3, 3), output_size=[4]), output_size=[[0], [2, 2]], x=[draw.normal(3, 3, 3, 3)]
        ),
        trilinear_benchmarks,
        terms=lambda _: 8,
    ),
    catalogue_record(
        "depthwise_conv3d",
        "A filter for each channel of a volume",
        depthwise,
        depthwise_samples,
        depthwise_invalid,
        depthwise_benchmarks,
        terms=lambda call: call["weight"].shape[2:].numel() + 1,
    ),
    fractional_record(2, torch.ops.aten.fractional_max_pool2d),
    fractional_record(3, torch.ops.aten.fractional_max_pool3d),
]
