"""fpsample's exact methods, as peers to time furthest-point sampling against."""

import importlib
import importlib.util
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

# Beyond this many distances, the method that computes them all takes many seconds.
_MOST_DISTANCES = 10**9


def with_peers(points: Tensor, count: int, height: int) -> tuple[Tensor, dict[str, Callable[[], Any]]]:
    """A cloud [1, N, 3] of these points [N, 3], and the peers that make the same picks from it.

    The bucket method, with a tree of this height, starts from a point of its own choice. So that one is put first.
    """
    if importlib.util.find_spec("fpsample") is None:
        return points[None], {}
    fpsample, unmoved = importlib.import_module("fpsample"), points.numpy()
    start, swap = int(fpsample.bucket_fps_kdline_sampling(unmoved, 1, height, 0)[0]), torch.arange(len(points))
    swap[0], swap[start] = start, 0
    cloud = points[swap]

    def exhaustive() -> Tensor:
        return torch.from_numpy(fpsample.fps_sampling(cloud.numpy(), count, 0)).long()[None]

    def in_buckets() -> Tensor:
        return swap[torch.from_numpy(fpsample.bucket_fps_kdline_sampling(unmoved, count, height, 0)).long()][None]

    is_small = len(points) * count <= _MOST_DISTANCES
    return cloud[None], ({"fpsample": exhaustive} if is_small else {}) | {"fpsample kd-line": in_buckets}
