"""Finds cars in a LiDAR sweep with voxelisation, sparse convolution and NMS, and draws the bird's-eye view.

    python examples/lidar.py [000008.bin] --output view.png

A sweep is in KITTI's layout: x (forward), y (left), z (up) and reflectance, as little-endian float32. Without one, a
street is generated. The filters are set by hand and not trained: they match a car's outline on level ground.
"""

import argparse
import math
import sys
import time
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from torch import Tensor

from tegula import geometry

GROUND = -1.73  # The sensor is on a car's roof.
CAR = (3.9, 1.6, 1.5)
CELL = 0.2
RANGE = (0.0, -25.6, -3.0, 51.2, 25.6, 1.0)
HEADINGS = torch.arange(12) * math.pi / 12
LEAST_SCORE = 15.0

# The generated street: x, y and yaw of each car, and x, y, length, width and height of its walls and poles.
CARS = [(8, 4.5, 0.05), (14.5, -5, 3.1), (13, 11, 1.3), (21, 5.5, 0.5), (7.5, -10, 0.8), (27, -3.5, 2.4)]
FIXTURES = [(25, 18, 44, 0.3, 4), (20, -16, 30, 0.3, 3), (10, -1.5, 0.2, 0.2, 5), (33, 2, 0.3, 0.3, 5)]


def generate_sweep() -> Tensor:
    """Casts the rays of a 64-beam sensor at the street."""
    pitch, bearing = torch.cartesian_prod(torch.linspace(-24.8, 2, 64), torch.linspace(-90, 90, 1000)).deg2rad().T
    rays = torch.stack([pitch.cos() * bearing.cos(), pitch.cos() * bearing.sin(), pitch.sin()], 1)
    distance = (GROUND / rays[:, 2]).where(rays[:, 2] < 0, math.inf)
    for x, y, *sides, yaw in [*((x, y, *CAR, yaw) for x, y, yaw in CARS), *((*each, 0) for each in FIXTURES)]:
        axes = torch.tensor([[math.cos(yaw), -math.sin(yaw), 0], [math.sin(yaw), math.cos(yaw), 0], [0, 0, 1]])
        centre, half = torch.tensor([x, y, GROUND + sides[2] / 2]) @ axes, torch.tensor(sides) / 2
        faces = torch.stack([centre - half, centre + half])[:, None] / (rays @ axes)
        enters, leaves = faces.amin(0).amax(1), faces.amax(0).amin(1)
        distance = distance.minimum(enters.where((enters > 0) & (enters < leaves), math.inf))
    noise = torch.rand(2, len(rays), generator=torch.Generator().manual_seed(0))
    return torch.cat([rays * (distance + 0.04 * (noise[0] - 0.5))[:, None], noise[1, :, None]], 1)[distance < 80]


def read_sweep(path: Path) -> Tensor:
    data = path.read_bytes()
    if not data or len(data) % 16:
        raise ValueError(f"{path} is truncated or not a KITTI sweep: it has {len(data)} bytes, and a point takes 16")
    points = torch.from_numpy(np.frombuffer(data, "<f4").astype(np.float32)).view(-1, 4)
    # The layout has no header, so only its values can tell it from text, float64 or five numbers to a point.
    finite = points[points.isfinite().all(1)]
    has_reflectance = ((finite[:, 3] >= 0) & (finite[:, 3] <= 255)).float().mean() > 0.99
    if not (has_reflectance and 0.5 < finite[:, :3].norm(dim=1).median() < 500):
        raise ValueError(f"{path} is not a KITTI sweep: its values are not metres and reflectances in float32")
    return points


def outline_filters(radius: int) -> Tensor:
    """[rows, columns, 3, headings]: how a cell that is low, as high as a car or higher speaks for a car there."""
    y, x = torch.meshgrid(*[torch.arange(-radius, radius + 1) * CELL] * 2, indexing="ij")
    x, y, cos, sin = x[..., None], y[..., None], HEADINGS.cos(), HEADINGS.sin()
    beyond = ((x * cos + y * sin).abs() - CAR[0] / 2).maximum((y * cos - x * sin).abs() - CAR[1] / 2)
    edge, inside, around = (
        (1 - (beyond / 0.3) ** 2).relu(),
        (beyond < -0.2).float(),
        ((beyond > 0.3) & (beyond < 0.7)).float(),
    )
    return torch.stack([-0.5 * inside, edge + 0.2 * inside - around, -2.0 * (beyond < 0.3)], 2)


def convolve(sites: Tensor, features: Tensor, shape: list[int], filters: Tensor, padding: int) -> tuple[Tensor, Tensor]:
    out_sites, pairs, counts = geometry.get_indice_pairs(sites, 1, shape, filters.shape[:-2], padding=padding)
    return out_sites, geometry.indice_conv(features, filters, pairs, counts, len(out_sites))


def propose(points: Tensor) -> tuple[Tensor, Tensor]:
    """Returns many boxes [N, 7] for each car, and their scores."""
    voxelize = geometry.Voxelization(CELL, RANGE, max_num_points=1, max_voxels=200_000)
    shape = voxelize.grid_size.flip(0).tolist()
    sites = F.pad(voxelize(points)[1], (1, 0))

    # A submanifold convolution counts each voxel's neighbours. One that has none is dust.
    _, pairs, counts = geometry.get_indice_pairs(sites, 1, shape, 3, subm=True)
    neighbours = (
        geometry.indice_conv(torch.ones(len(sites), 1), torch.ones(3, 3, 3, 1, 1), pairs, counts, len(sites)) - 1
    )

    # A window as tall as the grid flattens it, with a channel for each of three bands of height.
    heights = RANGE[2] + (torch.arange(shape[0]) + 0.5) * CELL - GROUND
    bands = F.one_hot(torch.bucketize(heights, torch.tensor([0.4, 2.0])), 3).float()
    sites, columns = convolve(sites, neighbours.clamp(max=1), shape, bands[:, None, None, None], 0)

    radius = 14
    sites, scores = convolve(sites[:, [0, 2, 3]], columns.clamp(max=1), shape[1:], outline_filters(radius), radius)
    rows, headings = (scores > LEAST_SCORE).nonzero().T
    centres = torch.tensor(RANGE[:2]) + (sites[rows][:, [2, 1]] + 0.5) * CELL
    fixed = torch.tensor([GROUND + CAR[2] / 2, *CAR]).expand(len(rows), -1)
    return torch.cat([centres, fixed, HEADINGS[headings, None]], 1), scores[rows, headings]


def draw(points: Tensor, boxes: Tensor, scores: Tensor, path: Path) -> None:
    figure = Figure(figsize=(8, 7), layout="constrained")
    axes = figure.add_subplot(xlabel="x, forward (m)", ylabel="y, left (m)", aspect="equal", facecolor="black")
    axes.set(xlim=RANGE[0::3], ylim=RANGE[1::3], title=f"{len(points):,} points, {len(boxes)} cars and their scores")
    x, y, z, _ = points[points[:, 2].argsort()].T.numpy()
    dots = axes.scatter(x, y, c=z - GROUND, s=0.6, linewidths=0, vmin=-0.8, vmax=2.5)
    figure.colorbar(dots, label="height above the ground (m)", shrink=0.6)
    for (x, y, _, length, width, _, yaw), score in zip(boxes.tolist(), scores.tolist(), strict=True):
        corner, angle = (x - length / 2, y - width / 2), math.degrees(yaw)
        axes.add_patch(
            Rectangle(corner, length, width, angle=angle, rotation_point="center", fill=False, color="tomato")
        )
        axes.text(x, y, f"{score:.0f}", color="white", fontsize=7, ha="center", va="center")
    figure.savefig(path, dpi=130)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sweep", type=Path, nargs="?", help="a .bin file (default: a generated street)")
    parser.add_argument("--output", type=Path, default=Path("view.png"), help="the picture (default: view.png)")
    arguments = parser.parse_args()
    try:
        points = read_sweep(arguments.sweep) if arguments.sweep else generate_sweep()
        start = time.perf_counter()
        boxes, scores = propose(points)
        kept = geometry.nms3d(boxes, scores, 0.01)
        milliseconds = 1e3 * (time.perf_counter() - start)
        draw(points, boxes[kept], scores[kept], arguments.output)
    except (OSError, ValueError) as error:
        sys.exit(f"{parser.prog}: {error}")
    print(f"{len(points):,} points gave {len(boxes):,} proposals and {len(kept)} cars in {milliseconds:.0f} ms")
    for x, y, *_, yaw in boxes[kept].tolist():
        print(f"  x {x:5.1f} m, y {y:5.1f} m, yaw {math.degrees(yaw):3.0f} degrees")
    print(f"The bird's-eye view is in {arguments.output}")


if __name__ == "__main__":
    main()
