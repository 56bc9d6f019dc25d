"""Records of the operators on rotated boxes. The references clip polygons, which the operators do not."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from tegula import geometry
from tegula.testing.inputs import Arguments, Draw
from tegula.testing.record import Benchmark, Invalid, Record, spoil
from tegula.testing.scenes import STREET_WIDTH, flat, on_pytorch, random_boxes, street

# What rounding leaves of the area of boxes that are apart is far less.
_NO_AREA = 1e-12
# To turn one box's corners and integrate along its four edges.
_OPERATIONS_PER_OVERLAP = 150

# Twice the same, one that touches them, one inside, a thin one, and empty ones.
_AWKWARD = torch.tensor(
    [
        [0, 0, 0, 2, 2, 2, 0],
        [0, 0, 0, 2, 2, 2, 0],
        [2, 0.5, 0, 2, 1, 2, 0],
        [0.5, 0.5, 0.5, 1, 1, 1, 0],
        [0, 0, 0, 8, 2**-10, 1, 0.5],
        [0, 0, 0, 0, 2, 2, 1],
        [0, 0, 0, -2, -2, 2, 0],
        [0, 0, 0, 2, math.inf, 2, 0],
        [math.nan, 0, 0, 2, 2, 2, 0],
    ]
)


def is_whole(boxes: Tensor, sizes: slice) -> Tensor:
    return boxes.isfinite().all(-1) & (boxes[..., sizes] > 0).all(-1)


def corners_of(boxes: Tensor) -> Tensor:
    """As complex numbers [..., 4], with the inside on the left of each edge."""
    x, y, width, height, angle = boxes[..., None].unbind(-2)
    own = torch.complex(width * boxes.new_tensor([1, 1, -1, -1]), height * boxes.new_tensor([-1, 1, 1, -1])) / 2
    return torch.complex(x, y) + own * torch.complex(angle.cos(), angle.sin())


def common_area(first: Tensor, second: Tensor) -> Tensor:
    """Each cut moves the corners that it removes onto its line, where they add no area. So all pairs have as many."""
    polygon, window = torch.broadcast_tensors(corners_of(first), corners_of(second))
    for start, end in zip(window.split(1, -1), window.roll(-1, -1).split(1, -1), strict=True):
        own = (polygon - start) / (end - start)  # The line is now the real axis.
        after = own.roll(-1, -1)
        kept, crosses = torch.complex(own.real, own.imag.relu()), (own.imag < 0) != (after.imag < 0)
        crossing = own + (after - own) * own.imag / (own.imag - after.imag).where(crosses, 1)
        polygon = torch.stack([kept, crossing.where(crosses, kept)], -1).flatten(-2) * (end - start) + start
    area: Tensor = (polygon.conj() * polygon.roll(-1, -1)).imag.sum(-1) / 2
    return area.where((area > _NO_AREA) & is_whole(first, slice(2, 4)) & is_whole(second, slice(2, 4)), 0)


def share(common: Tensor, whole: Tensor) -> Tensor:
    return (common / whole).where(common > 0, 0)


def box_iou_rotated(
    bboxes1: Tensor, bboxes2: Tensor, mode: str = "iou", aligned: bool = False, clockwise: bool = True
) -> Tensor:
    signs = torch.tensor([1, 1, 1, 1, 1 if clockwise else -1])
    a, b = (bboxes1 if aligned else bboxes1[:, None]) * signs, bboxes2 * signs
    common, area_a, area_b = common_area(a, b), a[..., 2] * a[..., 3], b[..., 2] * b[..., 3]
    return share(common, area_a if mode == "iof" else area_a + area_b - common)


def boxes_overlap_bev(boxes_a: Tensor, boxes_b: Tensor) -> Tensor:
    return common_area(flat(boxes_a)[:, None], flat(boxes_b))


def boxes_iou3d(boxes_a: Tensor, boxes_b: Tensor) -> Tensor:
    a, b = boxes_a[:, None], boxes_b
    top = torch.minimum(a[..., 2] + a[..., 5] / 2, b[..., 2] + b[..., 5] / 2)
    bottom = torch.maximum(a[..., 2] - a[..., 5] / 2, b[..., 2] - b[..., 5] / 2)
    common = boxes_overlap_bev(boxes_a, boxes_b) * (top - bottom).relu()
    common = common.where(is_whole(a, slice(3, 6)) & is_whole(b, slice(3, 6)), 0)
    return share(common, a[..., 3:6].prod(-1) + b[..., 3:6].prod(-1) - common)


def solid_samples(draw: Draw) -> Iterator[Arguments]:
    for rows, cols in [(3, 7), (0, 2)]:
        yield dict(boxes_a=random_boxes(draw, rows), boxes_b=random_boxes(draw, cols))
    yield dict(boxes_a=draw.cast(_AWKWARD), boxes_b=draw.cast(_AWKWARD))


def flat_pair(call: Arguments) -> Arguments:
    return dict(bboxes1=flat(call["boxes_a"]), bboxes2=flat(call["boxes_b"]))


def flat_samples(draw: Draw) -> Iterator[Arguments]:
    yield from map(flat_pair, solid_samples(draw))
    first, second = flat(random_boxes(draw, 2, 6))
    yield dict(bboxes1=first, bboxes2=second, mode="iof", aligned=True, clockwise=False)


def solid_invalid(draw: Draw) -> Iterator[Invalid]:
    bad = [draw.normal(2, 5), draw.normal(7), draw.normal(1, 2, 7)]
    yield from spoil(next(solid_samples(draw)), boxes_a=bad, boxes_b=bad)


def flat_invalid(draw: Draw) -> Iterator[Invalid]:
    valid, bad = next(flat_samples(draw)), [draw.normal(2, 7), draw.normal(5)]
    yield from spoil(valid, bboxes1=bad, bboxes2=bad, mode=["giou"])
    yield Invalid("bboxes2", valid | dict(aligned=True))


def overlap_benchmarks(function: Callable[..., Tensor], convert: Callable[[Arguments], Any]) -> Iterator[Benchmark]:
    for label, extent in [("scattered", 80.0), ("crowded", 2.0)]:
        first, second = random_boxes(Draw(), 2, 500, extent=extent)
        call = convert(dict(boxes_a=first, boxes_b=second))
        operations = _OPERATIONS_PER_OVERLAP * int(function(**call).count_nonzero())
        yield Benchmark(f"500x500, {label}", call, operations, on_pytorch(function, call))


def nms_rotated(
    dets: Tensor, scores: Tensor, iou_threshold: float, labels: Tensor | None = None, clockwise: bool = True
) -> tuple[Tensor, Tensor]:
    clash = box_iou_rotated(dets.detach(), dets.detach(), clockwise=clockwise) > iou_threshold
    clashes = (clash if labels is None else clash & (labels[:, None] == labels)).tolist()
    kept: list[int] = []
    for _, box in sorted(zip((-scores).tolist(), range(len(dets)), strict=True)):
        if not any(clashes[better][box] for better in kept):
            kept.append(box)
    return torch.cat([dets, scores[:, None]], 1)[kept], torch.tensor(kept, dtype=torch.int64)


def nms3d(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    return nms_rotated(flat(boxes), scores, iou_threshold)[1]


def nms3d_normal(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    return nms3d(boxes.index_fill(1, torch.tensor(6), 0), scores, iou_threshold)


def nms_samples(draw: Draw) -> Iterator[Arguments]:
    for count in (9, 0):
        yield dict(boxes=random_boxes(draw, count), scores=draw.normal(count), iou_threshold=0.11)
    yield dict(boxes=draw.cast(_AWKWARD), scores=draw.cast(torch.ones(len(_AWKWARD))), iou_threshold=0.0)


def flat_nms(call: Arguments) -> Arguments:
    return dict(dets=flat(call["boxes"]), scores=call["scores"], iou_threshold=call["iou_threshold"])


def flat_nms_samples(draw: Draw) -> Iterator[Arguments]:
    yield from map(flat_nms, nms_samples(draw))
    yield flat_nms(next(nms_samples(draw))) | dict(labels=torch.arange(9) % 2, clockwise=False)


def nms_invalid(draw: Draw) -> Iterator[Invalid]:
    yield from spoil(
        next(nms_samples(draw)),
        boxes=[draw.normal(9, 5)],
        scores=[draw.normal(8), draw.normal(9, 1), draw.normal(9).index_fill(0, torch.tensor(4), math.nan)],
        iou_threshold=[-0.1, math.nan],
    )


def flat_nms_invalid(draw: Draw) -> Iterator[Invalid]:
    yield from (
        Invalid(each.culprit, flat_nms(each.arguments)) for each in nms_invalid(draw) if each.culprit != "boxes"
    )
    bad_labels = [torch.arange(8), torch.ones(9, dtype=torch.bool)]
    yield from spoil(next(flat_nms_samples(draw)), dets=[draw.normal(9, 6)], labels=bad_labels)


def nms_benchmarks(function: Callable[..., Any], convert: Callable[[Arguments], Any]) -> Iterator[Benchmark]:
    for count in (1000, 20_000):
        # A detector proposes about 20 boxes for each object.
        objects = random_boxes(Draw(), count // 20, extent=3 * math.sqrt(count))
        boxes = objects.repeat(20, 1) + Draw(seed=1).normal(count, 7, scale=0.1)
        call = convert(dict(boxes=boxes, scores=Draw(seed=2).uniform(count), iou_threshold=0.3))
        pytorch = on_pytorch(function, call) if count <= 1000 else None
        yield Benchmark(f"{count:,} boxes", call, _OPERATIONS_PER_OVERLAP * count, pytorch)


def points_in_boxes_all(points: Tensor, boxes: Tensor) -> Tensor:
    corners, at = corners_of(flat(boxes))[:, None], torch.complex(points[..., 0], points[..., 1])[..., None, None]
    is_left = ((corners.roll(-1, -1) - corners).conj() * (at - corners)).imag > 0
    above = points[..., 2:] - boxes[:, None, :, 2]
    return (
        is_left.all(-1) & (above >= 0) & (above <= boxes[:, None, :, 5]) & is_whole(boxes, slice(3, 6))[:, None]
    ).int()


def points_in_boxes_part(points: Tensor, boxes: Tensor) -> Tensor:
    inside = points_in_boxes_all(points, boxes)
    return (inside.cumsum(-1) == 0).sum(-1).where(inside.any(-1), -1).int()


def containment_samples(draw: Draw) -> Iterator[Arguments]:
    for batch, points, boxes in [(2, 19, 5), (1, 5, 70), (1, 0, 2), (2, 3, 0)]:
        yield dict(points=draw.normal(batch, points, 3), boxes=random_boxes(draw, batch, boxes))
    faces = [[0, 0.5, 0], [0, 0.5, 2], [1, 0.5, 1], [0, -1, 1], [0.5, 0.5, 1], [math.nan, 0, 1], [0, 0.5, math.inf]]
    yield dict(points=draw.cast(torch.tensor([faces])), boxes=draw.cast(_AWKWARD.flip(0)[None]))


def containment_invalid(draw: Draw) -> Iterator[Invalid]:
    yield from spoil(
        next(containment_samples(draw)),
        points=[draw.normal(19, 3), draw.normal(2, 19, 4)],
        boxes=[draw.normal(1, 5, 7), draw.normal(2, 5, 5), draw.normal(5, 7)],
    )


def containment_benchmarks(function: Callable[..., Tensor]) -> Iterator[Benchmark]:
    points = street(50_000)[None, :, :3] - torch.tensor([STREET_WIDTH / 2, STREET_WIDTH / 2, -2])
    call = dict(points=points, boxes=random_boxes(Draw(), 1, 50, extent=STREET_WIDTH))
    yield Benchmark("50,000 points, 50 boxes", call, 9 * 50_000, on_pytorch(function, call))


def overlap_record(name: str, summary: str, reference: Callable[..., Tensor]) -> Record:
    is_flat = reference is box_iou_rotated
    calls = (flat_samples, flat_invalid) if is_flat else (solid_samples, solid_invalid)
    benchmarks = partial(overlap_benchmarks, getattr(geometry, name), flat_pair if is_flat else dict)
    return Record(f"geometry.{name}", summary, reference, *calls, benchmarks)


def nms3d_record(name: str, summary: str, reference: Callable[..., Tensor]) -> Record:
    benchmarks = partial(nms_benchmarks, getattr(geometry, name), dict)
    return Record(
        f"geometry.{name}", summary, reference, nms_samples, nms_invalid, benchmarks, sized_by_values=lambda _: True
    )


def containment_record(name: str, summary: str, reference: Callable[..., Tensor]) -> Record:
    benchmarks = partial(containment_benchmarks, getattr(geometry, name))
    return Record(f"geometry.{name}", summary, reference, containment_samples, containment_invalid, benchmarks)


BOX_IOU_ROTATED = overlap_record("box_iou_rotated", "IoU of rotated rectangles", box_iou_rotated)
BOXES_OVERLAP_BEV = overlap_record("boxes_overlap_bev", "The common area of boxes seen from above", boxes_overlap_bev)
BOXES_IOU3D = overlap_record("boxes_iou3d", "IoU of rotated boxes, by volume", boxes_iou3d)
NMS_ROTATED = Record(
    "geometry.nms_rotated",
    "Non-maximum suppression of rotated rectangles",
    nms_rotated,
    flat_nms_samples,
    flat_nms_invalid,
    partial(nms_benchmarks, geometry.nms_rotated, flat_nms),
    sized_by_values=lambda _: True,
    only_selects=True,
)
NMS3D = nms3d_record("nms3d", "Non-maximum suppression of boxes seen from above", nms3d)
NMS3D_NORMAL = nms3d_record("nms3d_normal", "nms3d without the yaw", nms3d_normal)
POINTS_IN_BOXES_ALL = containment_record(
    "points_in_boxes_all", "Whether each point is in each box", points_in_boxes_all
)
POINTS_IN_BOXES_PART = containment_record(
    "points_in_boxes_part", "The first box around each point", points_in_boxes_part
)
