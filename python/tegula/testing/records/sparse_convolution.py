"""Records of sparse convolution, and of the two steps of it that ops-multimodal-fusion has."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from tegula import geometry
from tegula.geometry import _fragments
from tegula.testing.inputs import Arguments, Draw
from tegula.testing.record import BackwardKernel, Benchmark, Invalid, Record, spoil
from tegula.testing.scenes import on_pytorch, random_sites, street, street_range


def get_indice_pairs(
    indices: Tensor,
    batch_size: int,
    spatial_shape: list[int],
    ksize: Any = 3,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    out_padding: Any = 0,
    subm: bool = False,
    transpose: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    shape, sites = np.array(spatial_shape), indices.numpy()
    ksize = np.broadcast_to(ksize, shape.shape)
    padding = ksize // 2 * dilation if subm else np.array(padding)
    shifts = np.array([*itertools.product(*map(range, ksize))])[:, None] * dilation - padding
    span = (ksize - 1) * dilation + 1
    if transpose:
        places = sites[:, 1:] * np.array(stride) + shifts
        fits = places < (shape - 1) * stride + span - 2 * padding + out_padding
    else:
        places, rest = np.divmod(sites[:, 1:] - shifts, stride)
        fits = (rest == 0) & (subm | (places * stride + span <= shape + 2 * padding))
    links = np.argwhere((fits & (places >= 0)).all(2)).tolist()
    batches, coordinates = sites[:, 0].tolist(), places.tolist()
    reached = [(batches[row], *coordinates[offset][row]) for offset, row in links]
    outputs = [*map(tuple, sites.tolist())] if subm else sorted(set(reached))
    rows = {site: row for row, site in enumerate(outputs)}
    pairs, counts = np.full((len(shifts), 2, len(sites)), -1, np.int32), np.zeros(len(shifts), np.int32)
    for (offset, row), site in zip(links, reached, strict=True):
        if site in rows:
            pairs[offset, :, counts[offset]] = row, rows[site]
            counts[offset] += 1
    return torch.tensor(outputs).int().view(-1, 1 + len(shape)), torch.from_numpy(pairs), torch.from_numpy(counts)


def pairs_call(count: int, batch_size: int, *shape: int, **options: Any) -> Arguments:
    return dict(
        indices=random_sites(count, batch_size, *shape), batch_size=batch_size, spatial_shape=[*shape], **options
    )


def pairs_samples(_: Draw) -> Iterator[Arguments]:
    yield pairs_call(20, 2, 4, 5, 6, stride=2, padding=1)
    yield pairs_call(0, 1, 4, 4, stride=2, padding=1)
    yield pairs_call(7, 3, 3, 4, ksize=[2, 3], stride=[2, 1], dilation=[1, 2], out_padding=[1, 0], transpose=True)
    yield pairs_call(9, 2, 2, 2, 3, 3, ksize=[1, 2, 3, 1]) | dict(indices=random_sites(9, 2, 2, 2, 3, 3).long())
    yield pairs_call(15, 2, 4, 5, ksize=[3, 2], dilation=[2, 1], subm=True)


def pairs_invalid(draw: Draw) -> Iterator[Invalid]:
    valid = pairs_call(3, 2, 4, 5)
    outside = [[[2, 0, 0]], [[0, 4, 0]], [[0, 0, -1]], [[0, 2**32, 0]]]
    yield from spoil(
        valid,
        indices=[*map(torch.tensor, [*outside, [[1, 2, 3], [1, 2, 3]], [0, 0, 0], [[0] * 6]]), draw.normal(3, 3), None],
        batch_size=[-1, 2**31],
        spatial_shape=[[4], [4, 0], [4, 2**31], [4, 2], None],
        ksize=[0, [3], 2**11, 3.0],
        stride=[0],
        padding=[-1],
        dilation=[0],
        out_padding=[1],
    )
    yield from spoil(valid | dict(subm=True), stride=[2], transpose=[True])
    yield Invalid("spatial_shape", valid | dict(batch_size=3, spatial_shape=[2**31 - 1] * 2))
    yield Invalid("spatial_shape", valid | dict(stride=2**30, transpose=True))


def street_sites() -> Arguments:
    """About 70,000 voxels of a surface, in the voxeliser's order."""
    _, cells, _ = geometry.voxelization(street(100_000), 0.2, street_range(100_000), 1, 100_000)
    return dict(indices=F.pad(cells, (1, 0)), batch_size=1, spatial_shape=[20, 200, 400])


def pairs_benchmarks() -> Iterator[Benchmark]:
    sites = street_sites()
    for label, call in [("submanifold", sites | dict(subm=True)), ("stride 2", sites | dict(stride=2, padding=1))]:
        yield Benchmark(
            f"{label}, {len(sites['indices']):,} sites", call, 0, on_pytorch(geometry.get_indice_pairs, call)
        )


def indice_conv(
    features: Tensor,
    filters: Tensor,
    indice_pairs: Tensor,
    indice_pair_num: Tensor,
    num_activate_out: int,
    inverse: bool = False,
    subm: bool = False,
) -> Tensor:
    offsets, places = (torch.arange(indice_pairs.shape[2]) < indice_pair_num[:, None]).nonzero().T
    sources, targets = (indice_pairs[offsets, side, places].long() for side in ((1, 0) if inverse else (0, 1)))
    links = torch.zeros(len(indice_pairs), num_activate_out, len(features), dtype=features.dtype)
    links.index_put_((offsets, targets, sources), links.new_ones(()), accumulate=True)
    return (links @ features @ filters.flatten(0, -3)).sum(0)


def conv_call(draw: Draw, rows: tuple[int, int], shape: tuple[int, ...], length: int, **options: bool) -> Arguments:
    """Any pairs at all, so that a row may be met several times at one offset."""
    offsets, generator = math.prod(shape[:-2]), torch.Generator().manual_seed(length)
    counts = torch.randint(length + 1, (offsets,), generator=generator).int()
    ends = [torch.randint(max(each, 1), (offsets, length), generator=generator) for each in rows]
    pairs = torch.stack(ends[::-1] if options.get("inverse") else ends, 1).int()
    pairs = pairs.where(torch.arange(length) < counts[:, None, None], -1)
    operands = dict(features=draw.normal(rows[0], shape[-2]), filters=draw.normal(*shape))
    return dict(**operands, indice_pairs=pairs, indice_pair_num=counts, num_activate_out=rows[1], **options)


def conv_samples(draw: Draw) -> Iterator[Arguments]:
    yield conv_call(draw, (9, 7), (2, 2, 5, 19), 9)
    yield conv_call(draw, (0, 3), (3, 4, 2), 0)
    yield conv_call(draw, (4, 4), (2, 0, 3), 4)
    yield conv_call(draw, (6, 11), (1, 3, 1, 16, 3), 12, inverse=True, subm=False)


def conv_invalid(draw: Draw) -> Iterator[Invalid]:
    valid = conv_call(draw, (4, 3), (1, 5, 2), 1) | dict(indice_pair_num=torch.tensor([1]))
    valid["indice_pairs"] = torch.tensor([[[3], [2]]])
    bad_pairs = [[[[4], [0]]], [[[0], [3]]], [[[-1], [0]]], [[[0], [2**32]]], [[[0]]], [[0, 0]], [[[0.0], [0.0]]]]
    yield from spoil(
        valid,
        features=[draw.normal(1, 4, 5)],
        filters=[draw.normal(5, 2), draw.normal(1, 4, 2)],
        indice_pairs=[*map(torch.tensor, bad_pairs)],
        indice_pair_num=[*map(torch.tensor, [[2], [-1], [1, 0], [1.0]])],
        num_activate_out=[-1, 2**31],
    )
    yield Invalid("indice_pairs", valid | dict(inverse=True))


def conv_benchmarks() -> Iterator[Benchmark]:
    def case(types: str, channels: int) -> Benchmark:
        features, filters = Draw(types).normal(len(sites), channels), Draw(types).normal(27, channels, channels)

        def pytorch() -> Tensor:
            out = torch.zeros(features.shape)
            for weights, (sources, targets) in zip(filters, lists, strict=True):
                out.index_add_(0, targets, (features.index_select(0, sources) @ weights).float())
            return out.to(features.dtype)

        call = dict(indice_pairs=pairs, indice_pair_num=counts, num_activate_out=len(sites))
        label, operations = (
            f"{types} {channels} channels, {int(counts.sum()):,} pairs",
            2 * channels**2 * int(counts.sum()),
        )
        return Benchmark(label, dict(features=features, filters=filters, **call), operations, pytorch)

    sites, pairs, counts = geometry.get_indice_pairs(**street_sites(), subm=True)
    lists = [own[:, :count].long() for own, count in zip(pairs, counts.tolist(), strict=True)]
    return itertools.starmap(case, [("fp32", 16), ("fp32", 64), ("bf16", 64)])


def conv_terms(call: Arguments, name: str = "out") -> int:
    channels = {"out": call["filters"].shape[-2], "features": call["filters"].shape[-1], "filters": 1}[name]
    return int(channels * call["indice_pairs"].shape[2 if name == "filters" else 0])


def subm_lookup(
    coords: Tensor, spatial_shape: Any, ksize: Any, dilation: Any, sorted_enc: Tensor, sorted_row: Tensor
) -> Tensor:
    listed = zip(*np.unravel_index(sorted_enc.numpy(), spatial_shape), strict=True)
    rows = dict(reversed([*zip(listed, sorted_row.tolist(), strict=True)]))
    shifts = (np.array([*itertools.product(*map(range, ksize))]) - (np.array(ksize) - 1) // 2) * dilation
    found = [[rows.get(tuple(site), -1) for site in own] for own in (coords.numpy()[:, None] + shifts).tolist()]
    return torch.tensor(found).int().view(len(coords), len(shifts))


def lookup_call(coords: Tensor, shape: list[int], ksize: list[int], dilation: list[int]) -> Arguments:
    keys, rows = torch.from_numpy(np.ravel_multi_index(tuple(coords.T.numpy()), shape)).sort(stable=True)
    return dict(coords=coords, spatial_shape=shape, ksize=ksize, dilation=dilation, sorted_enc=keys, sorted_row=rows)


def lookup_samples(_: Draw) -> Iterator[Arguments]:
    yield lookup_call(random_sites(12, 3, 4, 3).long(), [3, 4, 3], [3, 3, 3], [1, 1, 1])
    yield lookup_call(random_sites(20, 2, 4, 5)[:, 1:], [4, 5], [2, 3], [1, 2])  # Two batches give equal keys.
    yield lookup_call(random_sites(0, 4), [4], [3], [1])


def lookup_invalid(_: Draw) -> Iterator[Invalid]:
    yield from spoil(
        lookup_call(torch.tensor([[1, 2], [0, 1]]), [2, 3], [3, 3], [1, 1]),
        coords=[torch.tensor([[1, 3]]), torch.tensor([[-1, 0]]), torch.tensor([1, 2])],
        spatial_shape=[[2], [2, 0]],
        ksize=[[3, 0]],
        dilation=[[1]],
        sorted_enc=[torch.tensor([5, 1]), torch.tensor([-1, 5]), torch.tensor([1.0, 5.0])],
        sorted_row=[torch.tensor([0]), torch.tensor([0, -1]), torch.tensor([0, 2**31])],
    )


def lookup_benchmarks() -> Iterator[Benchmark]:
    sites = street_sites()
    call = lookup_call(sites["indices"][:, 1:].long(), sites["spatial_shape"], [3] * 3, [1] * 3)
    yield Benchmark(
        f"{len(call['coords']):,} sites", call, 0, on_pytorch(_fragments.get_indice_pairs_subm_lookup, call)
    )


def gathered_conv(gathered: Tensor, filters: Tensor, k_idx: Tensor, s_idx: Tensor, P: int) -> Tensor:
    return torch.einsum("pi,pio->po", gathered, filters[k_idx])[s_idx.argsort()]


def gathered_call(draw: Draw, rows: int, *shape: int) -> Arguments:
    order = random_sites(rows, max(rows, 1))[:, 0]
    operands = dict(gathered=draw.normal(rows, shape[1]), filters=draw.normal(*shape))
    return dict(**operands, k_idx=order.flip(0).long() % shape[0], s_idx=order, P=rows)


def gathered_samples(draw: Draw) -> Iterator[Arguments]:
    for sizes in [(21, 4, 5, 17), (2, 5, 16, 1), (0, 2, 3, 4)]:
        yield gathered_call(draw, *sizes)


def gathered_invalid(draw: Draw) -> Iterator[Invalid]:
    yield from spoil(
        gathered_call(draw, 2, 3, 4, 5),
        filters=[draw.normal(3, 5, 5), draw.normal(1, 3, 4, 5)],
        k_idx=[*map(torch.tensor, [[0, 3], [-1, 0], [0]])],
        s_idx=[*map(torch.tensor, [[0, 2], [-1, 0], [1, 1], [0]])],
        P=[1, 3],
    )


def gathered_benchmarks() -> Iterator[Benchmark]:
    call = gathered_call(Draw(), 100_000, 27, 16, 16)
    yield Benchmark(
        "100,000 rows of 16", call, 2 * 16 * 16 * 100_000, on_pytorch(_fragments.gathered_indice_conv, call)
    )


GET_INDICE_PAIRS = Record(
    "geometry.get_indice_pairs",
    "The rows that each offset of a sparse convolution joins",
    get_indice_pairs,
    pairs_samples,
    pairs_invalid,
    pairs_benchmarks,
    sized_by_values=lambda call: not call.get("subm"),
)
INDICE_CONV = Record(
    "geometry.indice_conv",
    "Sparse convolution along those pairs",
    indice_conv,
    conv_samples,
    conv_invalid,
    conv_benchmarks,
    terms=conv_terms,
    backward=BackwardKernel(terms=conv_terms),
)
SUBM_LOOKUP = Record(
    "geometry._fragments.get_indice_pairs_subm_lookup",
    "The row of each voxel's neighbours, from sorted keys",
    subm_lookup,
    lookup_samples,
    lookup_invalid,
    lookup_benchmarks,
)
GATHERED_CONV = Record(
    "geometry._fragments.gathered_indice_conv",
    "Each gathered row times its own offset's filter",
    gathered_conv,
    gathered_samples,
    gathered_invalid,
    gathered_benchmarks,
    terms=lambda call: call["gathered"].shape[1],
)
