"""What rotated boxes share with each other, and the points that they contain."""

import torch
import torch.nn.functional as F
from torch import Tensor

from tegula._operator import native
from tegula.geometry._arguments import detached
from tegula.geometry._overlap_plain import along_axes, flat_solids, footprints, overlap, solids


def _fake_overlaps(first: Tensor, second: Tensor, _mode: str = "iou", aligned: bool = False, *_: bool) -> Tensor:
    return first.new_empty(first.shape[:1] if aligned else (first.shape[0], second.shape[0]))


@native("box_iou_rotated", fake=_fake_overlaps)
def box_iou_rotated(
    bboxes1: Tensor, bboxes2: Tensor, mode: str = "iou", aligned: bool = False, clockwise: bool = True
) -> Tensor:
    """Returns the overlap [M, N], in [0, 1], of boxes [M, 5] and [N, 5]: x, y, width, height and an angle in radians.

    A box with a number that is not finite, or a size that is not positive, is empty and overlaps nothing.

    Args:
        bboxes1: The first boxes.
        bboxes2: The second boxes.
        mode: "iou" divides the common area by the union, and "iof" by the area of the first box.
        aligned: Pairs each row only with the same row of the other boxes, which gives [M].
        clockwise: A positive angle turns x towards y, which is clockwise in an image. False reverses that.
    """
    first, second = flat_solids(bboxes1, clockwise), flat_solids(bboxes2, clockwise)
    return overlap(first if aligned else first[:, None], second, mode).to(bboxes1.dtype)


@native("boxes_overlap_bev", fake=_fake_overlaps)
def boxes_overlap_bev(boxes_a: Tensor, boxes_b: Tensor) -> Tensor:
    """Returns the common area [M, N] of boxes [M, 7] and [N, 7], seen from above. They are as for `boxes_iou3d`."""
    return overlap(footprints(boxes_a)[:, None], footprints(boxes_b), "volume").to(boxes_a.dtype)


@native("boxes_iou3d", fake=_fake_overlaps)
def boxes_iou3d(boxes_a: Tensor, boxes_b: Tensor) -> Tensor:
    """Returns the IoU by volume [M, N], in [0, 1], of boxes [M, 7] and [N, 7].

    A box is x, y, z, dx, dy, dz and yaw, with z at its centre. A positive yaw, in radians, turns x towards y. A box
    with a number that is not finite, or a size that is not positive, is empty and overlaps nothing.
    """
    return overlap(solids(boxes_a)[:, None], solids(boxes_b), "iou").to(boxes_a.dtype)


def _contained(points: Tensor, boxes: Tensor) -> Tensor:
    at, boxes = points.double()[:, :, None], solids(boxes)[:, None]
    (x, y), half = along_axes(boxes, at), boxes[..., 3:6] / 2
    is_level = (at[..., 2] - (boxes[..., 2] + half[..., 2])).abs() <= half[..., 2]
    return (x.abs() < half[..., 0]) & (y.abs() < half[..., 1]) & is_level


@native("points_in_boxes_all")
def _points_in_boxes_all(points: Tensor, boxes: Tensor) -> Tensor:
    return _contained(points, boxes).int()


@native("points_in_boxes_part", fake=lambda points, _: points.new_empty(points.shape[:2], dtype=torch.int32))
def _points_in_boxes_part(points: Tensor, boxes: Tensor) -> Tensor:
    # The first maximum is that of the padding only if no box has the point.
    return F.pad(_contained(points, boxes).byte(), (1, 0)).argmax(-1).int() - 1


def points_in_boxes_all(points: Tensor, boxes: Tensor) -> Tensor:
    """Whether each of points [B, M, 3] is in each of boxes [B, T, 7], as int32 0 or 1 [B, M, T].

    A box is x, y, z, dx, dy, dz and yaw, with z at its bottom. It contains its top and bottom faces, and not its sides.
    A point that is not finite is in no box.
    """
    return _points_in_boxes_all(detached(points), detached(boxes))


def points_in_boxes_part(points: Tensor, boxes: Tensor) -> Tensor:
    """The first box that contains each point, or -1, as int32 [B, M]. The arguments are `points_in_boxes_all`'s."""
    return _points_in_boxes_part(detached(points), detached(boxes))


points_in_boxes_cpu = points_in_boxes_all
