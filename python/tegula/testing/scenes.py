"""Seeded clouds, boxes and sparse grids, for the records of the geometry operators."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tegula._operator import plain_pytorch
from tegula.testing.inputs import Arguments, Draw

STREET_WIDTH = 40.0
_POINTS_PER_METRE = 1250


def street_range(count: int) -> list[float]:
    """The bounds of `street(count)`, as `voxelization` takes them."""
    return [0.0, 0.0, -3.0, count / _POINTS_PER_METRE, STREET_WIDTH, 1.0]


def street(count: int, seed: int = 0) -> Tensor:
    """x, y, z and reflectance on rolling ground, in random order. More points make a longer street, as dense."""
    x, y, noise, reflectance = Draw(seed=seed).uniform(4, count)
    x, y = x * street_range(count)[3], y * STREET_WIDTH
    return torch.stack([x, y, (x / 3).sin() * (y / 2).cos() - 1.5 + noise / 10, reflectance], 1)


def random_boxes(draw: Draw, *shape: int, extent: float = 4.0) -> Tensor:
    """[*shape, 7], with centres spread over a square of this extent."""
    low = torch.tensor([-extent / 2, -extent / 2, -1, 0.5, 0.5, 0.5, -math.pi])
    high = torch.tensor([extent / 2, extent / 2, 1, 4, 2, 2, math.pi])
    return draw.cast(low.lerp(high, draw.uniform(*shape, 7).float()))


def flat(boxes: Tensor) -> Tensor:
    """The five numbers of a box seen from above."""
    return boxes[..., [0, 1, 3, 4, 6]]


def random_sites(count: int, *sizes: int, seed: int = 0) -> Tensor:
    """Different int32 sites [count, len(sizes)], in no order."""
    keys = torch.randperm(math.prod(sizes), generator=torch.Generator().manual_seed(seed))[:count]
    return torch.stack(torch.unravel_index(keys, sizes), 1).int()


def on_pytorch(function: Callable[..., Any], arguments: Arguments) -> Callable[[], Any]:
    """The operator's own plain form, as the peer for work that PyTorch has no function for."""

    def run() -> Any:
        with plain_pytorch():
            return function(**arguments)

    return run
