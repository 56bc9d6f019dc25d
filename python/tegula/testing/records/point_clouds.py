"""Records of the operators on points. Cells and distances are defined in fp32, and so are the references'."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tegula import geometry
from tegula.testing import fpsample
from tegula.testing.inputs import Arguments, Draw
from tegula.testing.record import Benchmark, Invalid, Record, spoil
from tegula.testing.scenes import on_pytorch, street, street_range

_NOT_FINITE = torch.tensor([[math.nan, 0, 0], [0, math.inf, 0], [0, 0, -math.inf]])


def in_fp32(x: Any) -> Any:
    return np.asarray(x.tolist() if isinstance(x, Tensor) else x, np.float32).reshape(np.shape(x))


def is_hard(call: Arguments) -> bool:
    return -1 not in (call.get("max_points"), call.get("max_voxels"))


def voxelization(
    points: Tensor, voxel_size: Any, coors_range: Any, max_points: int = 35, max_voxels: int = 20000, **_: bool
) -> Any:
    size, (low, high) = in_fp32(voxel_size), in_fp32(coors_range).reshape(2, 3)
    places = np.floor((in_fp32(points[:, :3]) - low) / size)
    inside = ((places >= 0) & (places < np.floor((high - low) / size + 0.5))).all(1, keepdims=True)
    cells = np.where(inside, places, -1)[:, ::-1].astype(np.int32)
    if -1 in (max_points, max_voxels):
        return torch.from_numpy(cells)
    members: dict[tuple[int, ...], list[int]] = {}
    for row, cell in enumerate(map(tuple, cells.tolist())):
        if cell[0] >= 0 and (cell in members or len(members) < max_voxels):
            members.setdefault(cell, []).append(row)
    rows = (
        torch.tensor([(own + [-1] * max_points)[:max_points] for own in members.values()]).long().view(-1, max_points)
    )
    voxels = torch.cat([points, points.new_zeros(1, points.shape[1])])[rows]
    return voxels, torch.tensor([*members]).int().view(-1, 3), (rows >= 0).sum(1).int()


def voxelization_samples(draw: Draw) -> Iterator[Arguments]:
    grid = dict(voxel_size=[0.7, 0.9, 1.5], coors_range=[-1.4, -1.8, -1.0, 1.4, 1.9, 2.0])
    yield dict(points=draw.normal(60, 5), **grid, max_points=3, max_voxels=11)
    yield dict(points=draw.normal(0, 4), **grid, max_points=3, max_voxels=11)
    faces = torch.cat([_NOT_FINITE, torch.tensor([[-1.0, -1, -1], [1, 0, 0], [0.5, -0.0, -0.5]])])
    for limit in (-1, 2):
        yield dict(points=draw.cast(faces), voxel_size=0.5, coors_range=(-1, -1, -1, 1, 1, 1), max_points=limit)
    yield dict(points=draw.normal(20, 3), **grid, max_voxels=-1, deterministic=False)


def voxelization_invalid(draw: Draw) -> Iterator[Invalid]:
    yield from spoil(
        dict(points=draw.normal(4, 3), voxel_size=[1, 1, 1], coors_range=[0, 0, 0, 4, 4, 4]),
        points=[draw.normal(4, 2), draw.normal(1, 4, 3)],
        voxel_size=[[1, 1], [1, 0, 1], [1, math.nan, 1], [1, 9, 1], [1, 1e-9, 1], 1e-6, 1e-60, math.inf, None],
        coors_range=[[0, 0, 4, 4], [0, 0, 4, 4, 4, 0], [0, 0, 0, 4, 4, math.inf], [0, math.nan, 0, 4, 4, 4]],
        max_points=[0, -2, 2**31],
        max_voxels=[0, -2, 1.5],
    )


def voxelization_benchmarks() -> Iterator[Benchmark]:
    for kind, max_voxels in [("all voxels", 1_000_000), ("40,000 voxels", 40_000), ("dynamic", -1)]:
        for count in (100_000, 1_000_000):
            grid = dict(voxel_size=0.2, coors_range=street_range(count))
            call = dict(points=street(count), **grid, max_points=5, max_voxels=max_voxels)
            yield Benchmark(f"{kind}, {count:,} points", call, 6 * count, on_pytorch(geometry.voxelization, call))


def squared_distances(points: Any, centre: Any) -> Any:
    with np.errstate(invalid="ignore", over="ignore"):
        x, y, z = np.square(points - centre).T
        return x + y + z


def furthest_point_sample(points_xyz: Tensor, num_points: int) -> Tensor:
    picks = np.zeros((len(points_xyz), num_points), np.int32)
    for cloud, own in zip(in_fp32(points_xyz[..., :3]), picks, strict=True):
        nearest = np.inf
        for at in range(1, num_points):
            nearest = np.minimum(nearest, squared_distances(cloud, cloud[own[at - 1]]))
            own[at] = np.argmax(nearest)
    return torch.from_numpy(picks)


def sampling_samples(draw: Draw) -> Iterator[Arguments]:
    for *shape, count in [(2, 70, 3, 9), (1, 530, 4, 5), (3, 1, 3, 1), (0, 5, 3, 2), (2, 0, 3, 0)]:
        yield dict(points_xyz=draw.normal(*shape), num_points=count)
    yield dict(points_xyz=draw.uniform(1, 40, 3).round(), num_points=10)


def sampling_invalid(draw: Draw) -> Iterator[Invalid]:
    not_finite = [torch.cat([draw.normal(4, 3), row[None]])[None] for row in _NOT_FINITE]
    yield from spoil(
        dict(points_xyz=draw.normal(1, 5, 3), num_points=2),
        points_xyz=[draw.normal(5, 3), draw.normal(1, 5, 2), *not_finite],
        num_points=[-1, 6, 2.0],
    )


def sampling_benchmarks() -> Iterator[Benchmark]:
    # Each height is the one at which fpsample is fastest.
    for size, count, height in [(1024, 512, 3), (16_384, 4096, 5), (100_000, 4096, 7), (1_000_000, 16_384, 9)]:
        cloud, peers = fpsample.with_peers(street(size)[:, :3].contiguous(), count, height)
        call = dict(points_xyz=cloud, num_points=count)
        pytorch = on_pytorch(geometry.furthest_point_sample, call) if size < 100_000 else None
        # Every point is measured at least once. How many more times depends on the method.
        label = f"{count:,} of {size:,} points"
        yield Benchmark(label, call, 8 * size, pytorch, peers, comparable=lambda picks: picks.sort().values)


def ball_query(
    min_radius: float,
    max_radius: float,
    sample_num: int,
    xyz: Tensor,
    center_xyz: Tensor,
    xyz_batch_cnt: Tensor | None = None,
    center_xyz_batch_cnt: Tensor | None = None,
) -> Tensor:
    clouds, centres, empty = in_fp32(xyz), in_fp32(center_xyz), [0] * sample_num
    if xyz_batch_cnt is not None and center_xyz_batch_cnt is not None:
        clouds = np.split(clouds, xyz_batch_cnt.cumsum(0)[:-1].tolist())
        centres, empty[0] = np.split(centres, center_xyz_batch_cnt.cumsum(0)[:-1].tolist()), -1
    inner, outer = np.square(in_fp32([min_radius, max_radius]))
    rows = []
    for cloud, own in zip(clouds, centres, strict=True):
        for centre in own:
            distances = squared_distances(cloud, centre)
            hits = np.flatnonzero((distances == 0) | ((inner <= distances) & (distances < outer))).tolist()
            rows.append((hits + hits[:1] * sample_num)[:sample_num] or empty)
    return torch.tensor(rows).int().view(*center_xyz.shape[:-1], sample_num)


def query_call(xyz: Tensor, centres: Tensor, inner: float = 0.0, outer: float = 1.0, width: int = 4) -> Arguments:
    return dict(min_radius=inner, max_radius=outer, sample_num=width, xyz=xyz, center_xyz=centres)


def stacked_call(draw: Draw) -> Arguments:
    counts = dict(xyz_batch_cnt=torch.tensor([25, 0, 3, 12]).int(), center_xyz_batch_cnt=torch.tensor([4, 1, 0, 2]))
    return query_call(draw.normal(40, 3), draw.normal(7, 3)) | counts


def query_samples(draw: Draw) -> Iterator[Arguments]:
    yield query_call(draw.normal(2, 70, 3), draw.normal(2, 5, 3))
    lattice = draw.cast(torch.cat([_NOT_FINITE, draw.normal(40, 3).float().round()]))[None]
    yield query_call(lattice, lattice[:, :7], 1.0, 2.0, 19)
    for batch, points, centres in [(2, 0, 3), (1, 3, 0), (0, 3, 3)]:
        yield query_call(draw.normal(batch, points, 3), draw.normal(batch, centres, 3))
    yield stacked_call(draw)


def query_invalid(draw: Draw) -> Iterator[Invalid]:
    yield from spoil(
        query_call(draw.normal(2, 5, 3), draw.normal(2, 3, 3), 0.5),
        min_radius=[-1.0, math.nan],
        max_radius=[0.5, math.nan],
        sample_num=[0, 2**31],
        xyz=[draw.normal(5, 3), draw.normal(2, 5, 4)],
        center_xyz=[draw.normal(1, 3, 3), draw.normal(2, 3, 2)],
    )
    bad_counts = [[25, 0, 3, 11], [41, -1, 0, 0], [2**62] * 4, [40.0, 0, 0, 0]]
    yield from spoil(
        stacked_call(draw),
        xyz=[draw.normal(1, 40, 3)],
        xyz_batch_cnt=[None, *map(torch.tensor, bad_counts)],
        center_xyz_batch_cnt=[None, torch.tensor([7]), torch.tensor([4, 1, 1, 2])],
    )


def query_benchmarks() -> Iterator[Benchmark]:
    def case(count: int, radius: float) -> Benchmark:
        xyz = street(count)[None, :, :3].contiguous()
        call = query_call(xyz, xyz[:, ::16].contiguous(), 0.0, radius, 32)
        pytorch = on_pytorch(geometry.ball_query, call) if count < 100_000 else None
        return Benchmark(f"{count // 16:,} balls of {radius} m, {count:,} points", call, 8 * 32 * count // 16, pytorch)

    yield case(16_384, 0.5)
    for radius in (0.5, 2.0):
        yield case(100_000, radius)
        yield case(1_000_000, radius)


def points_to_image(points_3d: Tensor, proj_matrix: Tensor, eps: float = 1e-6) -> Tensor:
    homogeneous = torch.cat([points_3d, torch.ones_like(points_3d[..., :1])], -1)
    formula = "b...j,bij->b...i" if proj_matrix.dim() == 3 else "...j,ij->...i"
    u, v, depth = torch.einsum(formula, homogeneous, proj_matrix).unbind(-1)
    return torch.stack([u, v], -1) / depth.clamp_min(eps)[..., None]


def projection_samples(draw: Draw) -> Iterator[Arguments]:
    for shape, cameras in [((2, 5, 3), (2,)), ((2, 3, 2, 3), ()), ((3,), ()), ((0, 3), ()), ((0, 4, 3), (0,))]:
        yield dict(points_3d=draw.normal(*shape), proj_matrix=draw.normal(*cameras, 3, 4), eps=0.25)
    yield dict(points_3d=draw.cast(_NOT_FINITE[:1]), proj_matrix=draw.normal(3, 4))


def projection_invalid(draw: Draw) -> Iterator[Invalid]:
    yield from spoil(
        dict(points_3d=draw.normal(2, 5, 3), proj_matrix=draw.normal(3, 4)),
        points_3d=[draw.normal(5, 4), draw.normal()],
        proj_matrix=[draw.normal(4, 4), draw.normal(3, 3, 4), draw.normal(12)],
        eps=[0.0, math.nan],
    )


def projection_benchmarks() -> Iterator[Benchmark]:
    points = street(100_000)[:, :3].contiguous()
    matrix = torch.tensor([[610.0, -720, 0, 0], [173, 0, -720, 0], [1, 0, 0, 2]])

    def pytorch() -> Tensor:
        projected = torch.addmm(matrix[:, 3], points, matrix[:, :3].T)
        return projected[:, :2] / projected[:, 2:].clamp_min(1e-6)

    yield Benchmark("100,000 points", dict(points_3d=points, proj_matrix=matrix), 20 * len(points), pytorch)


VOXELIZATION = Record(
    "geometry.voxelization",
    "Gathers points into voxels, or finds each point's cell",
    voxelization,
    voxelization_samples,
    voxelization_invalid,
    voxelization_benchmarks,
    sized_by_values=is_hard,
)
FURTHEST_POINT_SAMPLE = Record(
    "geometry.furthest_point_sample",
    "Picks points, each the furthest from those before it",
    furthest_point_sample,
    sampling_samples,
    sampling_invalid,
    sampling_benchmarks,
)
BALL_QUERY = Record(
    "geometry.ball_query",
    "The earliest points within a radius of each centre",
    ball_query,
    query_samples,
    query_invalid,
    query_benchmarks,
    first_tensor="xyz",
)
POINTS_TO_IMAGE = Record(
    "geometry.points_to_image",
    "Projects points to a camera's pixels",
    points_to_image,
    projection_samples,
    projection_invalid,
    projection_benchmarks,
)
