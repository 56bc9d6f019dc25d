"""Records of the operators that come from Caffe2."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from tegula.testing.catalogue import catalogue_record, integers, with_ties
from tegula.testing.inputs import Arguments, Draw
from tegula.testing.record import Benchmark, Invalid, spoil
from tegula.testing.records.general import in_fp32

IMAGES = [(2, 3, 5, 7), (1, 1), (37, 21), (40, 5, 3), (2, 3, 4500), (9, 40, 200), (0, 3, 4), (2, 0, 4), (2, 3, 0)]


def accuracy(predictions: Tensor, labels: Tensor, top_k: int = 1) -> Tensor:
    best = predictions.nan_to_num(-math.inf).argsort(dim=1, descending=True, stable=True)[:, :top_k]
    return ((best == labels[:, None]) & ~predictions.gather(1, best).isnan()).any(1).double().mean()


def accuracy_call(draw: Draw, rows: int, classes: int) -> Arguments:
    return dict(predictions=with_ties(draw, rows, classes), labels=integers(0, classes, rows, dtype=torch.int32))


def accuracy_samples(draw: Draw) -> Iterator[Arguments]:
    for rows, classes, top_k in [(50, 7, 3), (1, 1, 1), (700, 50, 20), (9, 4200, 2000), (4, 3, 9), (0, 5, 1)]:
        yield accuracy_call(draw, rows, classes) | dict(top_k=top_k)
    call = accuracy_call(draw, 60, 3)
    call["predictions"][::2, 1] = math.nan
    yield call


def accuracy_invalid(draw: Draw) -> Iterator[Invalid]:
    labels = [torch.tensor(each) for each in ([0, 4], [-1, 0], [0], [0.0, 1.0])]
    yield from spoil(accuracy_call(draw, 2, 4), predictions=[draw.normal(2)], labels=labels, top_k=[0])


def accuracy_benchmarks() -> Iterator[Benchmark]:
    scores, labels = Draw().normal(2048, 1000), integers(0, 1000, 2048, dtype=torch.int32)
    call = dict(predictions=scores, labels=labels, top_k=5)
    yield Benchmark(
        "fp32 2048x1000",
        call,
        scores.numel(),
        lambda: (scores.topk(5).indices == labels[:, None]).any(1).float().mean(),
    )


def affine(X: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    return (X.movedim(1, -1) * scale + bias).movedim(-1, 1)


def affine_call(draw: Draw, *shape: int) -> Arguments:
    return dict(X=draw.normal(*shape), scale=draw.normal(shape[1]), bias=draw.normal(shape[1]))


def affine_invalid(draw: Draw) -> Iterator[Invalid]:
    yield from spoil(affine_call(draw, 2, 3, 4), X=[draw.normal(3)], scale=[draw.normal(4)], bias=[draw.normal(3, 1)])


def affine_benchmarks() -> Iterator[Benchmark]:
    call = affine_call(Draw("fp16"), 16, 64, 56, 56)
    x, scale, bias = call.values()
    yield Benchmark(
        "fp16 16x64x56x56", call, 2 * x.numel(), lambda: bias[:, None, None].addcmul(x, scale[:, None, None])
    )


def moments(X: Tensor) -> tuple[Tensor, Tensor]:
    channels = X.transpose(0, 1).flatten(1)
    return channels.mean(1), (channels * channels).mean(1)


def per_channel(call: Arguments) -> int:
    return int(call["X"].numel() // max(call["X"].shape[1], 1))


def moments_benchmarks() -> Iterator[Benchmark]:
    x = Draw().uniform(16, 64, 56, 56)
    yield Benchmark("fp32 16x64x56x56", dict(X=x), 3 * x.numel(), lambda: (x.mean((0, 2, 3)), (x * x).mean((0, 2, 3))))


def lars(
    X: Tensor, dX: Tensor, wd: Tensor, trust: Tensor, lr_max: Tensor, offset: float = 0.5, lr_min: float = 0.02
) -> Tensor:
    rate = trust / (dX.norm() / X.norm() + wd + offset) if X.any() else 1 + 0 * trust
    return torch.minimum(rate.sum(), lr_max.sum()).clamp(min=lr_min)


def lars_call(draw: Draw, *shape: int, trust: float = 0.75, lr_max: float = 8.0) -> Arguments:
    wd, *limits = (draw.cast(torch.tensor([value])) for value in (0.125, trust, lr_max))
    return dict(X=draw.normal(*shape), dX=draw.normal(*shape), wd=wd, trust=limits[0], lr_max=limits[1])


def lars_samples(draw: Draw) -> Iterator[Arguments]:
    for shape in [(5, 35), (), (70001,), (0, 3)]:
        yield lars_call(draw, *shape)
    yield lars_call(draw, 9, lr_max=0.125)
    yield lars_call(draw, 9) | dict(X=draw.cast(torch.zeros(9)))
    yield lars_call(draw, 9, trust=2**-9) | dict(offset=0.0, lr_min=0.25)


def lars_invalid(draw: Draw) -> Iterator[Invalid]:
    pair = [draw.normal(2)]
    yield from spoil(lars_call(draw, 5), dX=pair, wd=pair, trust=pair, lr_max=pair, offset=[-1.0], lr_min=[math.nan])


def lars_benchmarks() -> Iterator[Benchmark]:
    call = lars_call(Draw(), 1 << 21)
    yield Benchmark("fp32 2M", call, 4 << 21, lambda: _lars_on_pytorch(**call))


def _lars_on_pytorch(X: Tensor, dX: Tensor, wd: Tensor, trust: Tensor, lr_max: Tensor) -> Tensor:
    return (trust / ((dX.dot(dX) / X.dot(X)).sqrt() + wd + 0.5)).minimum(lr_max).clamp(min=0.02)[0]


def masked(data: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    return data[mask], torch.arange(len(mask))[mask]


def mask_call(draw: Draw, *shape: int) -> Arguments:
    return dict(data=draw.normal(*shape), mask=integers(0, 2, shape[0]).bool())


def mask_samples(draw: Draw) -> Iterator[Arguments]:
    for shape in [(9, 3, 5), (1,), (20001,), (70, 300), (0, 4), (6, 0)]:
        yield mask_call(draw, *shape)
    for flag in (False, True):
        yield dict(data=draw.normal(5, 2), mask=torch.full((5,), flag))


def mask_invalid(draw: Draw) -> Iterator[Invalid]:
    masks = [torch.ones(4, dtype=torch.bool), torch.ones(3, 1, dtype=torch.bool), torch.ones(3, dtype=torch.int64)]
    yield from spoil(mask_call(draw, 3, 2), data=[draw.normal()], mask=masks)


def mask_benchmarks() -> Iterator[Benchmark]:
    def case(*shape: int) -> Benchmark:
        call = mask_call(Draw(), *shape)

        def pytorch() -> tuple[Tensor, Tensor]:
            positions = call["mask"].nonzero()[:, 0]
            return call["data"].index_select(0, positions), positions

        return Benchmark(f"fp32 {'x'.join(map(str, shape))}", call, 0, pytorch)

    yield case(1 << 20)
    yield case(1 << 15, 64)


def unmasked(values: Tensor, masks: Tensor, counts: Tensor) -> Tensor:
    out, is_open = values.new_zeros(masks.shape[1]), torch.ones(masks.shape[1], dtype=torch.bool)
    for mask, own in zip(masks, values.split(counts.tolist()), strict=True):
        out, is_open = out.masked_scatter(mask & is_open, own), is_open & ~mask
    return out


def unmask_call(draw: Draw, count: int, length: int) -> Arguments:
    owners, numbers = integers(0, count, length), torch.arange(count)[:, None]
    masks = (numbers == owners) | ((numbers > owners) & integers(0, 2, count, length).bool())
    return dict(values=draw.normal(length), masks=masks, counts=owners.bincount(minlength=count))


def unmask_invalid(draw: Draw) -> Iterator[Invalid]:
    masks = torch.tensor([[True, False, True], [False, True, True]])
    yield from spoil(
        dict(values=draw.normal(3), masks=masks, counts=torch.tensor([2, 1])),
        values=[draw.normal(4), draw.normal(3, 1)],
        masks=[masks & masks[0], masks[0], masks.long()],
        counts=[torch.tensor([1, 2]), torch.tensor([3])],
    )


def unmask_benchmarks() -> Iterator[Benchmark]:
    call = unmask_call(Draw(), 3, 1 << 20)
    yield Benchmark("fp32 1M from 3", call, 0, lambda: unmasked(**call))


RECORDS = [
    catalogue_record(
        "c2_accuracy",
        "The share of labels among the top k",
        accuracy,
        accuracy_samples,
        accuracy_invalid,
        accuracy_benchmarks,
        result_types=in_fp32,
        has_derivatives=False,
    ),
    catalogue_record(
        "c2_affine_channel",
        "A scale and a bias for each channel",
        affine,
        lambda draw: (affine_call(draw, *shape) for shape in IMAGES),
        affine_invalid,
        affine_benchmarks,
        terms=lambda _: 2,
    ),
    catalogue_record(
        "c2_batch_moments",
        "The mean and the mean square of each channel",
        moments,
        # Away from 0, since a mean of few channels that cancels has no size to hold its error to.
        lambda draw: (dict(X=draw.uniform(*shape, low=-1, high=3)) for shape in IMAGES),
        lambda draw: spoil({}, X=[draw.normal(3)]),
        moments_benchmarks,
        terms=per_channel,
    ),
    catalogue_record(
        "c2_lars",
        "The learning rate of LARS",
        lars,
        lars_samples,
        lars_invalid,
        lars_benchmarks,
        terms=lambda call: min(call["X"].numel(), 4096),
        result_types=in_fp32,
    ),
    catalogue_record(
        "c2_boolean_mask",
        "The rows that a mask keeps, and their positions",
        masked,
        mask_samples,
        mask_invalid,
        mask_benchmarks,
        promotes=True,
        sized_by_values=lambda _: True,
    ),
    catalogue_record(
        "_caffe2.boolean_unmask",
        "Merges values by their masks",
        unmasked,
        lambda draw: (unmask_call(draw, *sizes) for sizes in [(3, 29), (1, 1), (4, 20001), (2, 0)]),
        unmask_invalid,
        unmask_benchmarks,
        promotes=True,
    ),
]
