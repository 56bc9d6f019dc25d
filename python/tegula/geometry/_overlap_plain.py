"""The overlap of boxes in plain PyTorch, by the method of ops/geometry/boxes/box.cpp.

Boxes here are float64 [..., 7]: x, y, z, dx, dy, dz and yaw, with z at the centre. An empty box is all zeros.
"""

import torch
from torch import Tensor


def solids(boxes: Tensor) -> Tensor:
    boxes = boxes.double()
    return boxes.where(boxes.isfinite().all(-1, keepdim=True) & (boxes[..., 3:6] > 0).all(-1, keepdim=True), 0)


def flat_solids(boxes: Tensor, clockwise: bool = True) -> Tensor:
    """From x, y, width, height and angle. They get a height of 1."""
    x, y, dx, dy, yaw = boxes.unbind(-1)
    return solids(torch.stack([x, y, torch.zeros_like(x), dx, dy, torch.ones_like(x), yaw if clockwise else -yaw], -1))


def footprints(boxes: Tensor, turned: bool = True) -> Tensor:
    yaw = boxes[..., 6:] if turned else torch.zeros_like(boxes[..., 6:])
    return flat_solids(torch.cat([boxes[..., :2], boxes[..., 3:5], yaw], -1))


def along_axes(box: Tensor, at: Tensor) -> tuple[Tensor, Tensor]:
    """Where the x and y of `at` lie along a box's own axes."""
    x, y, cos, sin = at[..., 0] - box[..., 0], at[..., 1] - box[..., 1], box[..., 6].cos(), box[..., 6].sin()
    return cos * x + sin * y, cos * y - sin * x


def _corners(frame: Tensor, box: Tensor) -> tuple[Tensor, Tensor]:
    """The x and y [..., 4] of a box's corners along the axes of `frame`."""
    x, y = along_axes(frame, box)
    along = box[..., 3:4] * box.new_tensor([0.5, 0.5, -0.5, -0.5])
    across = box[..., 4:5] * box.new_tensor([-0.5, 0.5, 0.5, -0.5])
    turn = box[..., 6:] - frame[..., 6:]
    cos, sin = turn.cos(), turn.sin()
    return x[..., None] + (along * cos - across * sin), y[..., None] + (along * sin + across * cos)


def _lie_beyond(frame: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Whether all the corners are past one side of `frame`."""
    gaps = torch.stack([x.amin(-1), y.amin(-1)], -1).maximum(-torch.stack([x.amax(-1), y.amax(-1)], -1))
    return (gaps >= frame[..., 3:5] / 2).any(-1)


def _ratio(top: Tensor, bottom: Tensor) -> Tensor:
    """Finite where the bottom is 0, and 0 if the top is too."""
    return top / bottom.where(bottom != 0, 1)


def _mean_clamped(start: Tensor, end: Tensor, limit: Tensor) -> Tensor:
    enters, leaves = start.clamp(-limit, limit), end.clamp(-limit, limit)
    total = (enters - start) * enters + (leaves - enters) * (enters + leaves) / 2 + (end - leaves) * leaves
    # The division would cancel all the digits of a nearly upright edge's gradient.
    is_inside = (enters == start) & (leaves == end)
    return ((enters + leaves) / 2).where(is_inside | (enters == leaves), _ratio(total, end - start))


def _common_area(first: Tensor, second: Tensor) -> Tensor:
    is_thinner = first[..., 3:5].amin(-1, keepdim=True) <= second[..., 3:5].amin(-1, keepdim=True)
    frame, other = first.where(is_thinner, second), second.where(is_thinner, first)
    x, y = _corners(frame, other)
    enters = y.clamp(-frame[..., 4:5] / 2, frame[..., 4:5] / 2)
    leaves, next_x, next_y = enters.roll(-1, -1), x.roll(-1, -1), y.roll(-1, -1)
    slope = _ratio(next_x - x, next_y - y)
    # Each end is found from its own corner. A level edge adds no area, but its length counts in a gradient.
    means = _mean_clamped(x + (enters - y) * slope, next_x + (leaves - next_y) * slope, frame[..., 3:4] / 2)
    are_apart = _lie_beyond(frame, x, y) | _lie_beyond(other, *_corners(other, frame))
    return ((leaves - enters) * means).sum(-1).clamp_min(0).where(~are_apart, 0)


def overlap(first: Tensor, second: Tensor, mode: str) -> Tensor:
    """The two are broadcast against each other. The mode is "iou", "iof" or "volume"."""
    heights = first[..., 5], second[..., 5]
    height = ((heights[0] + heights[1]) / 2 - (first[..., 2] - second[..., 2]).abs()).minimum(torch.minimum(*heights))
    volumes = [box[..., 3] * box[..., 4] * box[..., 5] for box in (first, second)]
    common = (_common_area(first, second) * height.clamp_min(0)).minimum(torch.minimum(*volumes))
    if mode == "volume":
        return common
    return _ratio(common, volumes[0] if mode == "iof" else volumes[0] + (volumes[1] - common))
