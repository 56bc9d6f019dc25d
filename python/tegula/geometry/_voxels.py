"""Points gathered into the cells of a grid."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from tegula._fakes import unknown_size
from tegula._operator import KERNEL_TYPES, check_arguments, native, needs_gradients, refuse
from tegula.geometry._arguments import detached, per_axis


def _grid_size(voxel_size: Sequence[float], coors_range: Sequence[float]) -> Tensor:
    corners = torch.tensor(coors_range, dtype=torch.float32, device="cpu")
    return (((corners[3:] - corners[:3]) / corners.new_tensor(voxel_size)).double() + 0.5).long()


def _rank_among_equals(keys: Tensor) -> tuple[Tensor, Tensor]:
    """For each key, how many equal ones come before it, and where the first of them is."""
    in_order, order = keys.sort(stable=True)
    places, starts = order.argsort(), torch.searchsorted(in_order, keys)
    return places - starts, order[starts]


def _fake(points: Tensor, _size: object, _range: object, max_points: int, max_voxels: int) -> list[Tensor]:
    if -1 in (max_points, max_voxels):
        return [points.new_empty(points.shape[0], 3, dtype=torch.int32)]
    count = unknown_size(points)
    voxels = points.new_empty(count, max_points, points.shape[1])
    return [voxels, points.new_empty(count, 3, dtype=torch.int32), points.new_empty(count, dtype=torch.int32)]


@native("voxelization", fake=_fake)
def _voxelize(
    points: Tensor, voxel_size: Sequence[float], coors_range: Sequence[float], max_points: int, max_voxels: int
) -> list[Tensor]:
    xyz, grid = points.detach()[:, :3].float(), _grid_size(voxel_size, coors_range).to(points.device)
    places = ((xyz - xyz.new_tensor(coors_range[:3])) / xyz.new_tensor(voxel_size)).floor()
    inside = ((places >= 0) & (places < grid)).all(1)
    cells = places.where(inside[:, None], -1).flip(1).int()
    if -1 in (max_points, max_voxels):
        return [cells]

    points, cells = points[inside], cells[inside]
    z, y, x = cells.long().unbind(1)
    slots, firsts = _rank_among_equals((z * grid[1] + y) * grid[0] + x)
    owners = ((slots == 0).cumsum(0) - 1)[firsts]
    kept, coors = (owners < max_voxels) & (slots < max_points), cells[slots == 0][:max_voxels]
    voxels = points.new_zeros(coors.shape[0], max_points, points.shape[1])
    counts = coors.new_zeros(coors.shape[0]).index_add(0, owners[kept], kept[kept].int())
    return [voxels.index_put((owners[kept], slots[kept]), points[kept]), coors, counts]


def _by_gathering(points: Tensor, *options: Any) -> list[Tensor]:
    """The plain form has more sizes that depend on values than a graph can hold. Here the kernel numbers the points."""
    base = 1 << 16  # Two digits of it are exact in fp32.
    numbers = torch.arange(1, points.shape[0] + 1, device=points.device)[:, None]
    numbered = torch.cat([points.detach()[:, :3].float(), numbers // base, numbers % base], 1)
    voxels, cells, counts = _voxelize(numbered, *options)
    return [F.pad(points, (0, 0, 1, 0))[voxels[..., 3].long() * base + voxels[..., 4].long()], cells, counts]


def voxelization(
    points: Tensor,
    voxel_size: Sequence[float] | float,
    coors_range: Sequence[float],
    max_points: int = 35,
    max_voxels: int = 20000,
    deterministic: bool = True,
) -> Any:
    """Gathers points [N, C], whose first columns are x, y and z, into voxels.

    Returns the voxels' points [M, max_points, C], padded with zeros; their int32 cells [M, 3], as z, y and x; and their
    int32 counts [M]. Voxels are numbered by first appearance, and keep their earliest points. A point that is outside
    the grid, or not finite, is dropped. As in mmcv, the grid is the range rounded to a whole number of voxels.

    If either limit is -1, it returns only each point's cell [N, 3], which is three times -1 for such a point.

    Args:
        points: The cloud.
        voxel_size: Along x, y and z.
        coors_range: The lowest x, y and z, and then the highest.
        max_points: The most that a voxel keeps.
        max_voxels: The most that are opened. Those that are open go on filling.
        deterministic: Ignored, since the result always is.
    """
    grid = per_axis(voxel_size, 3), per_axis(coors_range, 6)
    if max_points == -1 or max_voxels == -1:
        return _voxelize(detached(points), *grid, max_points, max_voxels)[0]
    is_traced = torch.compiler.is_compiling() and isinstance(points, Tensor) and needs_gradients(points)
    can_gather = is_traced and points.dim() == 2 and points.shape[1] >= 3 and points.dtype in KERNEL_TYPES
    return tuple((_by_gathering if can_gather else _voxelize)(points, *grid, max_points, max_voxels))


class Voxelization(torch.nn.Module):
    """`voxelization` with fixed options. A pair of `max_voxels` gives the limits in training and in evaluation."""

    def __init__(
        self,
        voxel_size: Sequence[float] | float,
        point_cloud_range: Sequence[float],
        max_num_points: int,
        max_voxels: Sequence[int] | int = 20000,
        deterministic: bool = True,
    ) -> None:
        super().__init__()
        self.voxel_size, self.point_cloud_range = per_axis(voxel_size, 3), per_axis(point_cloud_range, 6)
        self.max_num_points, self.deterministic = max_num_points, deterministic
        self.max_voxels = tuple(per_axis(max_voxels, 2))
        if len(self.max_voxels) != 2:
            refuse("voxelization", "max_voxels", "a number or a pair", max_voxels)
        for limit in self.max_voxels:
            call = (torch.empty(0, 3, dtype=torch.float32), self.voxel_size, self.point_cloud_range)
            check_arguments("voxelization", voxelization, (*call, max_num_points, limit), {})
        self.grid_size = _grid_size(self.voxel_size, self.point_cloud_range)
        self.pcd_shape = [1, int(self.grid_size[1]), int(self.grid_size[0])]

    def forward(self, input: Tensor) -> Any:
        """Voxelises one cloud."""
        limit = self.max_voxels[0 if self.training else 1]
        return voxelization(input, self.voxel_size, self.point_cloud_range, self.max_num_points, limit)

    def extra_repr(self) -> str:
        """The options, for `repr`."""
        names = ("voxel_size", "point_cloud_range", "max_num_points", "max_voxels", "deterministic")
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)
