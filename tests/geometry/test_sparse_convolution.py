"""Sparse convolution against the dense one."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tegula import geometry
from tegula.geometry import _fragments
from tegula.testing import checks
from tegula.testing.accuracy import assert_accurate
from tegula.testing.inputs import Draw
from tegula.testing.scenes import random_sites


def densified(sites, features, batch_size, shape):
    dense = features.new_zeros(batch_size, *shape, features.shape[1])
    return dense.index_put(tuple(sites.long().T), features).movedim(-1, 1)


def rows_at(sites, dense):
    return dense.movedim(1, -1)[tuple(sites.long().T)]


def dense_conv(dense, filters, kind, stride, padding, dilation, out_padding):
    weight, axes = filters.movedim((-1, -2), (0, 1)), filters.dim() - 2
    if kind == "transposed":
        convolve = getattr(F, f"conv_transpose{axes}d")
        return convolve(dense, weight.transpose(0, 1), None, stride, padding, out_padding, 1, dilation)
    if kind == "submanifold":
        padding = [taps // 2 * gap for taps, gap in zip(filters.shape, dilation, strict=False)]
    return getattr(F, f"conv{axes}d")(dense, weight, None, stride, padding, dilation)


def check_against_dense(kind, sites, batch_size, shape, filters, *window):
    """Holds the output sites, the values and both gradients to the dense convolution's."""
    ksize, flags = filters.shape[:-2], (kind == "submanifold", kind == "transposed")
    out_sites, pairs, counts = geometry.get_indice_pairs(sites, batch_size, shape, ksize, *window, *flags)
    occupied = densified(sites, torch.ones(len(sites), 1), batch_size, shape)
    reached = dense_conv(occupied, torch.ones(*ksize, 1, 1), kind, *window)[:, 0].round().nonzero()
    assert out_sites.tolist() == (sites if kind == "submanifold" else reached).tolist()

    inputs = [Draw().normal(len(sites), filters.shape[-2]).requires_grad_(), filters.requires_grad_()]
    exact = [x.detach().double().requires_grad_() for x in inputs]
    got = geometry.indice_conv(*inputs, pairs, counts, len(out_sites), subm=flags[0])
    want = rows_at(out_sites, dense_conv(densified(sites, exact[0], batch_size, shape), exact[1], kind, *window))
    assert_accurate(got, want, filters[..., 0].numel())
    seed = Draw(seed=1).normal(*got.shape)
    d_got, d_want = torch.autograd.grad(got, inputs, seed), torch.autograd.grad(want, exact, seed.double())
    assert_accurate(d_got[0], d_want[0], filters[..., 0, :].numel())
    assert_accurate(d_got[1], d_want[1], len(sites))


axes = st.tuples(*(st.integers(*bounds) for bounds in [(1, 7), (1, 4), (1, 3), (0, 2), (1, 2), (0, 2)]))
KINDS = ["regular", "submanifold", "transposed"]


def check_any_window(kind, window, batch_size, count):
    shape, ksize, stride, padding, dilation, extra = map(list, zip(*window, strict=True))
    out_padding = [each % step * (kind == "transposed") for each, step in zip(extra, stride, strict=True)]
    if kind == "submanifold":
        stride = [1] * len(shape)
    elif kind == "regular":
        assume(min(geometry.get_conv_output_size(shape, ksize, stride, padding, dilation)) > 0)
    else:
        assume(min(geometry.get_deconv_output_size(shape, ksize, stride, padding, dilation, out_padding)) > 0)
    sites, filters = random_sites(count, batch_size, *shape, seed=count), Draw(seed=2).normal(*ksize, 3, 2)
    check_against_dense(kind, sites, batch_size, shape, filters, stride, padding, dilation, out_padding)


any_window = given(
    window=st.lists(axes, min_size=1, max_size=3), batch_size=st.integers(1, 3), count=st.integers(1, 40)
)


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=12)
@any_window
def test_any_window(kind, window, batch_size, count):
    check_any_window(kind, window, batch_size, count)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=500)
@any_window
def test_many_windows(kind, window, batch_size, count):
    check_any_window(kind, window, batch_size, count)


@pytest.mark.parametrize("kind", KINDS)
def test_several_blocks_of_rows(kind):
    stride = [1 if kind == "submanifold" else 2] * 2
    sites, filters = random_sites(1300, 2, 40, 41), Draw(seed=2).normal(3, 3, 5, 18)
    check_against_dense(kind, sites, 2, [40, 41], filters, stride, [1, 1], [1, 1], [0, 0])


def test_the_inverse_is_the_transposed_convolution_at_the_original_sites():
    sites, filters = random_sites(60, 2, 7, 5, 9), Draw().normal(3, 3, 3, 4, 6)
    coarse, pairs, counts = geometry.get_indice_pairs(sites, 2, [7, 5, 9], 3, 2, 1)
    features = Draw(seed=1).normal(len(coarse), 4)
    dense = dense_conv(densified(coarse, features.double(), 2, [4, 3, 5]), filters.double(), "transposed", 2, 1, 1, 0)
    got = geometry.indice_conv(features, filters, pairs, counts, len(sites), inverse=True)
    assert_accurate(got, rows_at(sites, dense), 27 * 4)


@pytest.mark.parametrize("options", [dict(subm=True), dict(stride=2, padding=1)])
def test_the_far_corner_of_a_huge_grid(options):
    sites, shift = random_sites(50, 2, 4, 6, 6), torch.tensor([0, 2**20 - 4, 2**20 - 6, 2**21 - 6]).int()
    near = geometry.get_indice_pairs(sites + torch.tensor([0, 2, 2, 2]), 2, [6, 8, 8], **options)
    far = geometry.get_indice_pairs(sites + shift, 2, [2**20, 2**20, 2**21], **options)
    assert torch.equal(far[0] - far[0][0], near[0] - near[0][0])
    assert torch.equal(far[1], near[1])


def test_threads_change_no_sum():
    sites = random_sites(3000, 2, 8, 30, 30)

    def results():
        within = geometry.get_indice_pairs(sites, 2, [8, 30, 30], subm=True)
        out_sites, pairs, counts = geometry.get_indice_pairs(sites, 2, [8, 30, 30], 3, 2, 1)
        inputs = [Draw().normal(3000, 24).requires_grad_(), Draw().normal(27, 24, 40).requires_grad_()]
        out = geometry.indice_conv(*inputs, pairs, counts, len(out_sites))
        return dict(enumerate([*within, out_sites, pairs, out, *torch.autograd.grad(out, inputs, out)]))

    with checks.torch_threads(1):
        alone = results()
    with checks.torch_threads(3):
        checks.assert_same_bits(alone, results())


def test_autocast_gives_the_product_of_rounded_operands():
    features, filters = Draw().normal(9, 4), Draw().normal(3, 4, 5)
    _, *pairs = geometry.get_indice_pairs(random_sites(9, 1, 12), 1, [12], subm=True)
    with torch.autocast("cpu"):
        got = geometry.indice_conv(features, filters, *pairs, 9)
    assert torch.equal(got, geometry.indice_conv(features.bfloat16(), filters.bfloat16(), *pairs, 9))


def test_the_fragments_make_up_a_submanifold_convolution():
    sites, shape = random_sites(300, 1, 9, 8, 7), [9, 8, 7]
    features, filters = Draw().normal(300, 4), Draw(seed=1).normal(27, 4, 5)
    keys, rows = (sites[:, 1:] * torch.tensor([56, 7, 1])).sum(1).sort()
    neighbours = _fragments.get_indice_pairs_subm_lookup(sites[:, 1:].long(), shape, [3] * 3, [1] * 3, keys, rows)
    targets, offsets = (neighbours >= 0).nonzero().T
    count = len(targets)
    products = _fragments.gathered_indice_conv(
        features[neighbours[targets, offsets]], filters, offsets, torch.arange(count), count
    )
    _, *pairs = geometry.get_indice_pairs(sites, 1, shape, subm=True)
    want = torch.zeros(300, 5).double().index_add(0, targets, products.double())
    assert_accurate(geometry.indice_conv(features, filters, *pairs, 300), want, 27 * 4)


@pytest.mark.slow
def test_one_graph_leads_from_points_to_features():
    def network(points, filters):
        voxels, cells, _ = geometry.voxelization(points, 0.5, [-2, -2, -2, 2, 2, 2], 3)
        sites, pairs, counts = geometry.get_indice_pairs(F.pad(cells, (1, 0)), 1, [8, 8, 8], 3, 2, 1)
        return geometry.indice_conv(voxels.sum(1), filters, pairs, counts, sites.shape[0])

    inputs = Draw().normal(200, 4), Draw().normal(27, 4, 5)
    assert torch.equal(torch.compile(network, fullgraph=True, backend="aot_eager")(*inputs), network(*inputs))
