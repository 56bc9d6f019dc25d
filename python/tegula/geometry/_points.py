"""Sampling, grouping and projecting points."""

import torch
import torch.nn.functional as F
from torch import Tensor

from tegula._operator import has_values, native, refuse
from tegula.geometry._arguments import detached

# The plain ball query holds about this many distances at a time.
_DISTANCES_AT_ONCE = 1 << 22


def _squared_distances(points: Tensor, centres: Tensor) -> Tensor:
    """Rounded as the kernels round them."""
    x, y, z = (points[..., axis] - centres[..., axis] for axis in range(3))
    return x * x + y * y + z * z


@native("furthest_point_sample", fake=lambda points, count: points.new_empty(points.shape[0], count, dtype=torch.int32))
def _furthest_point_sample(points_xyz: Tensor, num_points: int) -> Tensor:
    xyz = points_xyz[..., :3].float()
    if has_values(xyz) and not xyz.isfinite().all():
        refuse("furthest_point_sample", "points_xyz", "finite", "NaN or infinity")
    nearest = xyz.new_full(xyz.shape[:2], torch.inf)
    picks = [xyz.new_zeros(xyz.shape[0], min(num_points, 1), dtype=torch.int64)]
    for _ in range(num_points - 1):
        nearest = nearest.minimum(_squared_distances(xyz, xyz.take_along_dim(picks[-1][..., None], 1)))
        picks.append(nearest.argmax(1, keepdim=True))
    return torch.cat(picks, 1).int()


def furthest_point_sample(points_xyz: Tensor, num_points: int) -> Tensor:
    """Picks `num_points` <= N from each cloud of points_xyz [B, N, 3], and returns their int32 indices [B, num_points].

    The first pick is point 0, and each next one is the furthest from those before it. The lowest index wins a tie.
    Coordinates must be finite. Columns after the third are not read.
    """
    return _furthest_point_sample(detached(points_xyz), num_points)


def _query_cloud(radii: tuple[float, float], sample_num: int, xyz: Tensor, centres: Tensor, empty_mark: int) -> Tensor:
    count, (inner, outer) = len(xyz), torch.tensor(radii, dtype=torch.float32, device=xyz.device).square()
    rows = []
    for some in centres.float().split(max(_DISTANCES_AT_ONCE // max(count, 1), 1)):
        distances = _squared_distances(xyz.float(), some[:, None])
        is_hit = (distances == 0) | ((distances >= inner) & (distances < outer))
        hits = torch.arange(count, dtype=torch.int32, device=xyz.device).where(is_hit, count)
        rows.append(F.pad(hits, (0, sample_num), value=count).topk(sample_num, largest=False).values)
    hits = torch.cat(rows)
    first = hits[:, :1]
    return hits.where(hits < count, first).where(first < count, F.pad(first * 0 + empty_mark, (0, sample_num - 1)))


def _split(name: str, stacked: Tensor, counts: Tensor) -> tuple[Tensor, ...]:
    sizes = counts.tolist()
    if min(sizes, default=0) < 0 or sum(sizes) != len(stacked):
        refuse("ball_query", name, f"counts that add up to {len(stacked)}", sizes)
    return stacked.split(sizes) if sizes else ()


def _fake_query(
    _inner: float, _outer: float, sample_num: int, _xyz: Tensor, centres: Tensor, *_counts: object
) -> Tensor:
    return centres.new_empty(*centres.shape[:-1], sample_num, dtype=torch.int32)


@native("ball_query", fake=_fake_query)
def _ball_query(
    min_radius: float,
    max_radius: float,
    sample_num: int,
    xyz: Tensor,
    center_xyz: Tensor,
    xyz_batch_cnt: Tensor | None = None,
    center_xyz_batch_cnt: Tensor | None = None,
) -> Tensor:
    if xyz_batch_cnt is None or center_xyz_batch_cnt is None:
        clouds, centres, empty_mark = xyz.unbind(), center_xyz.unbind(), 0
    else:
        clouds, empty_mark = _split("xyz_batch_cnt", xyz, xyz_batch_cnt), -1
        centres = _split("center_xyz_batch_cnt", center_xyz, center_xyz_batch_cnt)
    rows = [xyz.new_empty(0, sample_num, dtype=torch.int32)]
    for cloud, own in zip(clouds, centres, strict=True):
        rows.append(_query_cloud((min_radius, max_radius), sample_num, cloud, own, empty_mark))
    return torch.cat(rows).view(*center_xyz.shape[:-1], sample_num)


def ball_query(
    min_radius: float,
    max_radius: float,
    sample_num: int,
    xyz: Tensor,
    center_xyz: Tensor,
    xyz_batch_cnt: Tensor | None = None,
    center_xyz_batch_cnt: Tensor | None = None,
) -> Tensor:
    """For each of center_xyz [B, M, 3], the earliest points of xyz [B, N, 3] in its ball, as int32 [B, M, sample_num].

    A point is in the ball at a distance of 0, or in [min_radius, max_radius), and never if it or the centre is not
    finite. Rows are padded with their first point, and an empty ball gives zeros.

    With both counts [B], the clouds are stacked as [N, 3] and [M, 3], and the result is [M, sample_num]. Indices then
    count from the start of each cloud, and an empty ball gives -1 followed by zeros.
    """
    clouds = detached(xyz), detached(center_xyz)
    return _ball_query(min_radius, max_radius, sample_num, *clouds, xyz_batch_cnt, center_xyz_batch_cnt)


@native("points_to_image")
def points_to_image(points_3d: Tensor, proj_matrix: Tensor, eps: float = 1e-6) -> Tensor:
    """Projects points [..., 3] through a matrix [3, 4], or points [B, ..., 3] through B of them, to pixels [..., 2].

    With (u, v, depth) = matrix @ (x, y, z, 1), a pixel is (u, v) / max(depth, eps). Points behind the camera are not
    marked. For KITTI the matrix is P2 @ R0_rect @ Tr_velo_to_cam.
    """
    matrix = proj_matrix.double()
    if matrix.dim() == 3:
        matrix = matrix.reshape(matrix.shape[0], *[1] * (points_3d.dim() - 2), 3, 4)
    projected = (matrix[..., :3] * points_3d.double()[..., None, :]).sum(-1) + matrix[..., 3]
    return (projected[..., :2] / projected[..., 2:].clamp_min(eps)).to(points_3d.dtype)
