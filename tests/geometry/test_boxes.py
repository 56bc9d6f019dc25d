"""Overlaps, suppression and containment against shapely, and against closed forms where fp64 corners are too coarse."""

import math

import numpy as np
import pytest
import shapely
import torch
from hypothesis import given
from hypothesis import strategies as st

from tegula import geometry
from tegula._operator import plain_pytorch
from tegula.testing import checks
from tegula.testing.inputs import Draw
from tegula.testing.scenes import flat, random_boxes


def polygons(boxes):
    x, y, width, height, angle = boxes.double().numpy().T[..., None]
    along, across = width * [0.5, 0.5, -0.5, -0.5], height * [-0.5, 0.5, 0.5, -0.5]
    cos, sin = np.cos(angle), np.sin(angle)
    return shapely.polygons(np.stack([x + along * cos - across * sin, y + along * sin + across * cos], -1))


def common_areas(first, second):
    return torch.from_numpy(shapely.area(shapely.intersection(polygons(first)[:, None], polygons(second))))


def ious(first, second):
    common = common_areas(first, second)
    return common / (first[:, 2:4].double().prod(1, keepdim=True) + second[:, 2:4].double().prod(1) - common)


def assert_close(got, want):
    torch.testing.assert_close(got.double(), torch.as_tensor(want).double(), rtol=2e-7, atol=1e-12)


@pytest.mark.parametrize("count", [30, pytest.param(150, marks=pytest.mark.slow)])
@pytest.mark.parametrize("scale", [1e-15, 1.0, 1e15])
def test_random_boxes(count, scale):
    first, second = flat(random_boxes(Draw(), 2, count)) * torch.tensor([scale] * 4 + [1])
    assert_close(geometry.box_iou_rotated(first, second), ious(first, second))
    foreground = common_areas(first, second) / first[:, 2:4].double().prod(1, keepdim=True)
    assert_close(geometry.box_iou_rotated(first, second, "iof"), foreground)
    mirror = torch.tensor([1, 1, 1, 1, -1])
    got = geometry.box_iou_rotated(first * mirror, second * mirror, aligned=True, clockwise=False)
    assert_close(got, ious(first, second).diagonal())


def test_solid_boxes():
    a, b = random_boxes(Draw(), 30, extent=9.0), random_boxes(Draw(seed=1), 70, extent=9.0)
    areas = common_areas(flat(a), flat(b))
    assert_close(geometry.boxes_overlap_bev(a, b), areas)
    (z_a, height_a), (z_b, height_b) = a.double()[:, [2, 5], None].unbind(1), b.double()[:, [2, 5]].T
    heights = (z_a + height_a / 2).minimum(z_b + height_b / 2) - (z_a - height_a / 2).maximum(z_b - height_b / 2)
    common, volumes = areas * heights.clamp_min(0), a.double()[:, 3:6].prod(1)[:, None] + b.double()[:, 3:6].prod(1)
    assert_close(geometry.boxes_iou3d(a, b), common / (volumes - common))


def test_corners_and_edges_that_coincide():
    turns = torch.tensor([0, 0.25, 0.5, 1]) * math.pi
    boxes = torch.cartesian_prod(*map(torch.tensor, ([0.0, 1], [0.0, 0.5, 2], [1.0, 2], [2.0])), turns)
    assert_close(geometry.box_iou_rotated(boxes, boxes), ious(boxes, boxes))


def test_boxes_that_only_touch_share_exactly_nothing():
    others = torch.tensor([[2.0, 0, 2, 2, 0], [2, 2, 2, 2, 0], [0.25, -1.5, 9, 1, 0]])
    assert not geometry.box_iou_rotated(torch.tensor([[0.0, 0, 2, 2, 0]]), others).any()


def test_distance_from_the_origin_changes_no_bit():
    boxes = flat(random_boxes(Draw(), 40))
    boxes[:, :2] = boxes[:, :2].round()
    moved = boxes + torch.tensor([8e6, -8e6, 0, 0, 0])
    assert torch.equal(geometry.box_iou_rotated(moved, moved), geometry.box_iou_rotated(boxes, boxes))


@pytest.mark.parametrize("width", [2.0**-10, 2.0**-40, 2.0**-100])
def test_thin_boxes(width):
    thin = torch.tensor([[5, 5, 8, width, 0.5]])
    others = torch.tensor([[5, 5, 4, width, 0.5], [5, 5, 8, 4 * width, 0.5], [5, 5, 2, 2, 0.5], [5.5, 5, 20, 20, 2]])
    assert_close(geometry.box_iou_rotated(thin, others, "iof"), [[0.5, 1, 0.25, 1]])
    crossing = geometry.box_iou_rotated(thin, torch.tensor([[5, 5, 8, 2.0**-20, 1.5]]), "iof")
    assert_close(crossing * 2**23 * math.sin(1), [[1]])


numbers = st.floats(width=32, allow_subnormal=False) | st.sampled_from([0.0, 1.0, 2.0])


@given(st.lists(numbers, min_size=14, max_size=14))
def test_any_numbers_give_a_ratio(values):
    boxes = torch.tensor(values).view(2, 7)
    boxes = torch.cat([boxes, boxes.abs()])
    is_whole = boxes.isfinite().all(1) & (boxes[:, 3:6] > 0).all(1)
    iou = geometry.boxes_iou3d(boxes, boxes)
    assert torch.equal(iou.diagonal(), is_whole.float())
    assert not iou[~is_whole].any()
    for ratio in (iou, geometry.box_iou_rotated(flat(boxes), flat(boxes), "iof")):
        assert ((ratio >= 0) & (ratio <= 1)).all()


@pytest.mark.parametrize("threshold", [0.0, 0.3])
def test_suppression_keeps_just_the_boxes_that_no_better_kept_one_overlaps(threshold):
    boxes, scores = random_boxes(Draw(), 140, extent=20.0), Draw(seed=1).uniform(140)
    labels = torch.arange(140) % 3
    beats = (ious(flat(boxes), flat(boxes)) > threshold) & (scores[:, None] > scores)
    by_label = geometry.nms_rotated(flat(boxes), scores, threshold, labels.float())[1]
    for kept, rivals in [(geometry.nms3d(boxes, scores, threshold), True), (by_label, labels[:, None] == labels)]:
        assert kept.sort().values.tolist() == (~(beats & rivals)[kept].any(0)).nonzero()[:, 0].tolist()
        assert (scores[kept].diff() < 0).all()


@pytest.mark.slow
def test_plain_suppression_in_several_steps():
    boxes, scores = random_boxes(Draw(), 520, extent=30.0), Draw(seed=1).uniform(520).round(decimals=1)
    with plain_pytorch():
        plain = geometry.nms3d_normal(boxes, scores, 0.1)
    assert torch.equal(geometry.nms3d_normal(boxes, scores, 0.1), plain)


def test_points_in_boxes():
    boxes, points = random_boxes(Draw(), 1, 130, extent=12.0), Draw(seed=1).normal(1, 500, 3) * torch.tensor([4, 4, 1])
    x, y, z = points[0].double().T[..., None]
    above = z - boxes[0, :, 2]
    inside = (
        torch.from_numpy(shapely.contains_xy(polygons(flat(boxes[0])), x.numpy(), y.numpy()))
        & (above >= 0)
        & (above <= boxes[0, :, 5])
    )
    assert torch.equal(geometry.points_in_boxes_cpu(points, boxes)[0], inside.int())
    first = [row.index(True) if True in row else -1 for row in inside.tolist()]
    assert geometry.points_in_boxes_part(points, boxes)[0].tolist() == first


def test_threads_change_no_overlap():
    boxes, points = random_boxes(Draw(), 2500, extent=40.0), Draw().normal(1, 5000, 3)

    def results():
        aligned = geometry.box_iou_rotated(flat(boxes), flat(boxes) + 0.3, aligned=True)
        inside = geometry.points_in_boxes_part(points, boxes[None])
        return dict(enumerate([aligned, inside, geometry.boxes_iou3d(boxes[:40], boxes)]))

    with checks.torch_threads(1):
        alone = results()
    with checks.torch_threads(3):
        checks.assert_same_bits(alone, results())


@pytest.mark.filterwarnings("ignore::tegula.FallbackWarning")
@pytest.mark.parametrize("turn", [0.0, math.pi / 2, 0.7])
def test_gradients_are_the_slopes_of_shapelys_overlap(turn):
    """Anchors and targets often have the same yaw, which makes edges level."""
    first, second = (flat(random_boxes(Draw(seed=seed), 40, extent=2.0)) for seed in (0, 1))
    second[:, 4] = first[:, 4] + turn
    (got,) = torch.autograd.grad(geometry.box_iou_rotated(first.requires_grad_(), second, aligned=True).sum(), first)
    at, steps = first.detach().double(), 1e-6 * torch.eye(5, dtype=torch.float64)
    slopes = [(ious(at + step, second) - ious(at - step, second)).diagonal() / 2e-6 for step in steps]
    assert got[:, 4].count_nonzero() > 20
    torch.testing.assert_close(got.double(), torch.stack(slopes, 1), rtol=0, atol=1e-5)
