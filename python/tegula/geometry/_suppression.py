"""Non-maximum suppression of rotated boxes."""

import torch
from torch import Tensor

from tegula._fakes import unknown_size
from tegula._operator import native, refuse
from tegula.geometry._arguments import detached
from tegula.geometry._overlap_plain import flat_solids, footprints, overlap

# The plain form holds about this many pairs' corners at a time.
_PAIRS_AT_ONCE = 1 << 18


def _survivors(operator: str, boxes: Tensor, scores: Tensor, threshold: float, labels: Tensor | None = None) -> Tensor:
    if scores.isnan().any():
        refuse(operator, "scores", "free of NaN", "one")
    order = scores.argsort(descending=True, stable=True)
    boxes, is_kept = boxes[order], torch.ones(len(order), dtype=torch.bool, device="cpu")
    step = max(_PAIRS_AT_ONCE // max(len(order), 1), 1)
    for start in range(0, len(order), step):
        beats = (overlap(boxes[start : start + step, None], boxes[start:], "iou") > threshold).triu(1)
        if labels is not None:
            beats &= labels[order[start : start + step], None] == labels[order[start:]]
        for rank, spared in enumerate(~beats.cpu(), start):
            if is_kept[rank]:
                is_kept[start:] &= spared
    return order[is_kept.to(order.device)]


def _fake(boxes: Tensor, *_: object) -> Tensor:
    return boxes.new_empty(unknown_size(boxes), dtype=torch.int64)


@native("nms_rotated", fake=_fake)
def _nms_rotated(dets: Tensor, scores: Tensor, iou_threshold: float, labels: Tensor | None, clockwise: bool) -> Tensor:
    return _survivors("nms_rotated", flat_solids(dets, clockwise), scores, iou_threshold, labels)


@native("nms3d", fake=_fake)
def _nms3d(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    return _survivors("nms3d", footprints(boxes), scores, iou_threshold)


@native("nms3d_normal", fake=_fake)
def _nms3d_normal(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    return _survivors("nms3d_normal", footprints(boxes, turned=False), scores, iou_threshold)


def nms_rotated(
    dets: Tensor, scores: Tensor, iou_threshold: float, labels: Tensor | None = None, clockwise: bool = True
) -> tuple[Tensor, Tensor]:
    """From the best score down, drops each box whose IoU with a kept one is above the threshold.

    Returns the kept boxes with their scores as a sixth column [K, 6], and their int64 indices [K], best first. Of equal
    scores, the earlier is the better.

    Args:
        dets: [N, 5], as for `box_iou_rotated`. An empty box overlaps nothing, and so is kept.
        scores: [N], without NaN.
        iou_threshold: At least 0.
        labels: [N]. A box then drops only boxes of its own label.
        clockwise: As for `box_iou_rotated`.
    """
    kept = _nms_rotated(detached(dets), detached(scores), iou_threshold, detached(labels), clockwise)
    return torch.cat([dets[kept], scores[kept, None].to(dets.dtype)], 1), kept


def nms3d(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """`nms_rotated` of boxes [N, 7] seen from above, which are as for `boxes_iou3d`. Returns only the indices."""
    return _nms3d(detached(boxes), detached(scores), iou_threshold)


def nms3d_normal(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """`nms3d` with every yaw taken as 0."""
    return _nms3d_normal(detached(boxes), detached(scores), iou_threshold)
