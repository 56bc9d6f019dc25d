"""Clouds large or awkward enough to reach every level of the trees, every stage of a search and a full table."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tegula import geometry
from tegula._operator import plain_pytorch
from tegula.testing import checks
from tegula.testing.inputs import Draw
from tegula.testing.record import load_records
from tegula.testing.scenes import street, street_range

RECORDS = load_records()

CLOUDS = {
    "street": lambda xyz: xyz,
    "in scan order": lambda xyz: xyz[xyz[:, 1].argsort()],
    "lattice": lambda xyz: xyz.round(),
    "line": lambda xyz: xyz * torch.tensor([0, 1, 0]),
    "one place": lambda xyz: xyz * 0,
    "far away": lambda xyz: xyz + 1e6,
    "outliers": lambda xyz: xyz.index_put((torch.tensor([3, 7]),), torch.tensor([[3e38], [-3e38]])),
    "every scale": lambda xyz: xyz * torch.logspace(-15, 15, len(xyz))[:, None],
}


def cloud_of(kind, count):
    return CLOUDS[kind](street(count)[:, :3])


def ball_call(xyz, centres, radius, width):
    return dict(min_radius=0.0, max_radius=radius, sample_num=width, xyz=xyz[None], center_xyz=centres[None])


def assert_exact(name, call):
    record = RECORDS[name]
    checks.assert_results(record, call, checks.run_operator(record, call), checks.run_reference(record, call))


@pytest.mark.parametrize("kind", CLOUDS)
def test_pruning_changes_no_pick(kind):
    assert_exact("furthest_point_sample", dict(points_xyz=cloud_of(kind, 8300)[None], num_points=60))


@pytest.mark.parametrize("kind", CLOUDS)
def test_pruning_changes_no_ball(kind):
    xyz = cloud_of(kind, 8300)
    assert_exact("ball_query", ball_call(xyz, xyz[::150], 1.0, 20))


def test_sorted_trees_on_every_instruction_set(instruction_set):
    xyz = cloud_of("lattice", 600)
    assert_exact("furthest_point_sample", dict(points_xyz=xyz[None], num_points=100))
    for width in (1, 300):
        assert_exact("ball_query", ball_call(xyz, xyz[:50], 15.0, width))


@pytest.mark.slow
@pytest.mark.parametrize("kind", CLOUDS)
@pytest.mark.parametrize("count", [33, 513, 140_000])
def test_deep_trees(kind, count):
    xyz = cloud_of(kind, count)
    assert_exact("furthest_point_sample", dict(points_xyz=xyz[None], num_points=min(count, 200)))
    for radius, width in [(0.3, 16), (4.0, 100), (math.inf, 3000)]:
        assert_exact("ball_query", ball_call(xyz, xyz[:: count // 64 + 1] + 0.1, radius, width))


def test_every_point_is_picked_once():
    picks = geometry.furthest_point_sample(Draw().normal(2, 700, 3), 700)
    assert torch.equal(picks.sort().values, torch.arange(700).int().expand(2, -1))


def test_a_cloud_with_no_finite_point_has_empty_balls():
    assert not geometry.ball_query(0.0, math.inf, 3, torch.full((1, 99, 3), math.nan), torch.zeros(1, 60, 3)).any()


@settings(max_examples=15)
@given(st.integers(0, 700), st.floats(0.05, 3), st.integers(1, 9), st.integers(1, 300))
def test_voxels_of_any_size(count, size, max_points, max_voxels):
    grid = dict(voxel_size=[size, 0.5, 1.0], coors_range=[-2, -1, -1.5, 2, 1.1, 1.5])
    points = Draw(seed=count).normal(count, 4)
    assert_exact("voxelization", dict(points=points, **grid, max_points=max_points, max_voxels=max_voxels))


def test_a_grid_of_nearly_2_to_the_63_cells():
    points = torch.tensor([[2**21 - 1, 2**21 - 1, 2**21 - 2], [0, 0, 0], [2**21 - 1, 2**21 - 1, 2**21 - 2]]).float()
    _, cells, counts = geometry.voxelization(points, 1, [0, 0, 0, 2**21, 2**21, 2**21 - 1])
    assert cells.tolist() == points[:2].flip(1).tolist()
    assert counts.tolist() == [2, 1]


def test_threads_change_nothing():
    points = street(40_000)
    xyz = points[None, :, :3]

    def results():
        voxels = geometry.voxelization(points, 0.2, street_range(len(points)), 3, 20_000)
        cells = geometry.voxelization(points, 0.2, street_range(len(points)), -1)
        pixels = geometry.points_to_image(xyz.view(5, -1, 3), Draw().normal(5, 3, 4))
        picks = geometry.furthest_point_sample(xyz.view(4, -1, 3), 100)
        return dict(enumerate([*voxels, cells, pixels, picks, geometry.ball_query(0.1, 0.6, 8, xyz, xyz[:, :500])]))

    with checks.torch_threads(1):
        alone = results()
    with checks.torch_threads(3):
        checks.assert_same_bits(alone, results())


def test_each_batch_keeps_its_camera_across_blocks():
    assert_exact("points_to_image", dict(points_3d=Draw().normal(3, 1500, 3), proj_matrix=Draw(seed=1).normal(3, 3, 4)))


def test_the_module_has_a_limit_for_each_mode():
    layer = geometry.Voxelization([0.16, 0.16, 4], [0, -39.68, -3, 69.12, 39.68, 1], 32, (10, 25))
    assert (layer.grid_size.tolist(), layer.pcd_shape) == ([432, 496, 1], [1, 496, 432])
    assert layer(street(200))[0].shape == (10, 32, 4)
    assert layer.eval()(street(200))[0].shape == (25, 32, 4)
    assert "max_voxels=(10, 25)" in repr(layer)
    with pytest.raises(ValueError, match="voxel_size must be positive"):
        geometry.Voxelization([0, 1, 1], [0, 0, 0, 1, 1, 1], 32)


@pytest.mark.usefixtures("not_yet_warned")
@pytest.mark.filterwarnings("error::tegula.FallbackWarning")
def test_indices_of_points_that_need_gradients_come_from_the_kernels():
    xyz = Draw().normal(1, 30, 3).requires_grad_()
    picks = geometry.furthest_point_sample(xyz, 4)
    assert torch.equal(geometry.ball_query(0.0, 1e-3, 1, xyz, xyz[:, picks[0]])[..., 0], picks)


@pytest.mark.parametrize(
    "name",
    [name for name, record in RECORDS.items() if record.name.startswith("geometry.")],
)
def test_the_plain_forms_refuse_bad_values_too(name):
    with plain_pytorch():
        for invalid in RECORDS[name].invalid(Draw()):
            checks.check_refusal(RECORDS[name], invalid)


def test_every_operator_has_a_record():
    recorded = {record.function for record in RECORDS.values()}
    others = [name for name in geometry.__all__ if getattr(geometry, name) not in recorded]
    assert others == ["Voxelization", "get_conv_output_size", "get_deconv_output_size"]


@pytest.mark.filterwarnings("ignore::tegula.FallbackWarning")
def test_voxels_that_need_gradients_compile_as_one_graph():
    def voxelise(points):
        return geometry.voxelization(points, 0.25, [0, 0, 0, 1, 1, 1], 2000, 50)

    points = (1.2 * Draw().uniform(70_000, 4)).requires_grad_()
    got, want = (each(points) for each in (torch.compile(voxelise, fullgraph=True, backend="aot_eager"), voxelise))
    assert all(map(torch.equal, got, want))
    assert torch.equal(*(torch.autograd.grad(each[0].square().sum(), points)[0] for each in (got, want)))


def test_bad_options_are_named():
    with pytest.raises(ValueError, match="max_voxels must be a number or a pair"):
        geometry.Voxelization(0.5, [0, 0, 0, 1, 1, 1], 3, (1, 2, 3))
    with pytest.raises(ValueError, match="stride must be at least 1"):
        geometry.get_conv_output_size([8], [3], [0], [1], [1])
