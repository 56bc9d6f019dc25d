"""The catalogue's own kernels. The slow tests also put each record through every generic check."""

import functools

import pytest
import torch
import torch.nn.functional as F

from tegula.compat import ops_multimodal_fusion as fusion
from tegula.testing import checks
from tegula.testing.accuracy import same_bits
from tegula.testing.catalogue import PACKAGE, integers
from tegula.testing.inputs import Draw, describe, is_float_tensor
from tegula.testing.record import load_records

each_record = pytest.mark.parametrize("name", [name for name, each in load_records().items() if PACKAGE in each.name])


@each_record
def test_values(name, instruction_set):
    record = load_records()[name]
    for arguments in record.samples(Draw("mixed")):
        with checks.context(describe(arguments)):
            checks.check_values(record, arguments)


@each_record
def test_layouts_and_refusals(name):
    record = load_records()[name]
    checks.check_layouts(record, next(iter(record.samples(Draw()))))
    for invalid in checks.invalid_calls(record):
        with checks.context(describe(invalid.arguments)):
            checks.check_refusal(record, invalid)


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int16, torch.int32, torch.float64, torch.complex64])
def test_rows_of_any_type_are_moved(dtype):
    values, offsets, mask = integers(0, 3, 6, 3).to(dtype), torch.tensor([0, 2, 6]), integers(0, 2, 6).bool()
    padded = fusion.nested_add_pad(values, offsets, 5, 1)
    assert torch.equal(padded[0], torch.cat([values[:2], torch.ones(3, 3, dtype=dtype)]))
    assert torch.equal(fusion.nested_remove_pad(padded, offsets.diff()), values)
    assert torch.equal(fusion.c2_boolean_mask(values, mask)[0], values[mask])
    column = values[:, 1]
    assert torch.equal(fusion.c2_boolean_unmask([mask, column[mask], ~mask, column[~mask]]), column)
    assert torch.equal(fusion.sparse_mask_intersection(column, offsets), F.pad(column, (0, 1))[offsets])


@pytest.mark.parametrize("size", [2, 7, 8])
def test_a_completed_spectrum_is_the_whole_transform(size):
    signal = Draw().normal(3, size)
    torch.testing.assert_close(fusion.fft_conj_symmetry(torch.fft.rfft(signal), -1, size), torch.fft.fft(signal))


def test_unpacked_pivots_order_the_rows_of_an_lu_factorisation():
    matrix = Draw().normal(7, 5)
    factors, pivots = torch.linalg.lu_factor(matrix)
    _, lower, upper = torch.lu_unpack(factors, pivots)
    torch.testing.assert_close(matrix[fusion.unpack_pivots(pivots, 7)], lower @ upper)


@pytest.mark.parametrize("order", ["rising", "falling", "organ pipe", "equal", "sawtooth"])
def test_selection_on_lines_that_defeat_simple_pivots(order):
    places = torch.arange(20000.0)
    x = {
        "rising": places,
        "falling": -places,
        "organ pipe": (places - 1e4).abs(),
        "equal": 0 * places,
        "sawtooth": places % 5000,
    }[order]
    for k in (1, 777, 10000, 20000):
        value, index = fusion.kthvalue(x, k)
        assert value == x[index] == x.kthvalue(k).values
    assert fusion.mode(x)[0] == x.mode().values


def test_logcumsumexp_keeps_small_terms_and_large_ones():
    x = torch.tensor([[0.0, -30.0, -31.0], [1e30, 1e30, -1e30], [-200.0, -201.0, 300.0]])
    torch.testing.assert_close(fusion.logcumsumexp(x, 1), x.double().logcumsumexp(1).float(), rtol=1e-6, atol=0)


@pytest.mark.parametrize("rank", [2, 3])
def test_fractional_pooling_picks_pytorchs_windows(rank):
    draw = Draw()
    x, samples = draw.normal(3, 4, *[23] * rank), draw.uniform(3, 4, rank)
    x[0, 0, 5] = -torch.inf
    got = getattr(fusion, f"fractional_max_pool{rank}d")(x, 2, 14, samples)
    want = getattr(F, f"fractional_max_pool{rank}d")(x, 2, 14, return_indices=True, _random_samples=samples)
    assert all(map(torch.equal, got, want))


def test_calls_that_are_left_to_pytorch():
    draw = Draw()
    few, last = draw.normal(1, 3, 6, 6), draw.normal(2, 6, 6, 16).permute(0, 3, 1, 2)
    for x in (few, last):
        assert torch.equal(fusion.avg_pool2d(x, 2), F.avg_pool2d(x, 2))
        assert torch.equal(fusion.adaptive_avg_pool2d(x, 4), F.adaptive_avg_pool2d(x, 4))
    assert torch.equal(fusion.upsample_trilinear3d(few[None], 5), F.interpolate(few[None], 5, mode="trilinear"))
    volume, weight = draw.normal(2, 8, 3, 3, 3), draw.normal(16, 1, 2, 2, 2)
    assert torch.equal(fusion.depthwise_conv3d(volume, weight), F.conv3d(volume, weight, groups=8))
    narrow = draw.normal(5, 30)
    assert torch.equal(fusion.pdist(narrow), F.pdist(narrow))
    assert torch.equal(fusion.cumprod(narrow, -1), narrow.cumprod(-1))
    assert all(map(torch.equal, fusion.cummax(narrow, 1), narrow.cummax(1)))
    whole = integers(0, 9, 5, 30, dtype=torch.int32)
    for name, arguments in [("cummax", (1,)), ("kthvalue", (4,)), ("mode", ())]:
        assert torch.equal(getattr(fusion, name)(whole, *arguments)[0], getattr(torch, name)(whole, *arguments)[0])


@pytest.mark.parametrize("p", [1.0, 2.0, 3.0, torch.inf])
def test_distance_gradients_are_autograds(p):
    draw = Draw()
    x, others = draw.normal(40, 9).requires_grad_(), draw.normal(70, 9)
    for distances, backward, operands in [
        (torch.pdist(x, p), fusion.pdist_backward, ()),
        (torch.cdist(x, others, p, "donot_use_mm_for_euclid_dist"), fusion.cdist_backward, (others,)),
    ]:
        seed = draw.normal(*distances.shape)
        got = backward(seed, x.detach(), *operands, p, distances.detach())
        torch.testing.assert_close(got, torch.autograd.grad(distances, x, seed)[0])


@pytest.mark.parametrize("name", ["nested_bmm", "semi_structured_linear", "depthwise_conv3d"])
def test_products_follow_autocast(name):
    record = load_records()[name]
    arguments = next(iter(record.samples(Draw())))
    halves = {key: x.bfloat16() if is_float_tensor(x) else x for key, x in arguments.items()}
    with torch.autocast("cpu", torch.bfloat16):
        got = record.operator(**arguments)
    assert same_bits(got, record.operator(**halves))


def test_an_empty_batch_of_any_length_costs_nothing():
    endless = torch.empty(2**40, 1, 0)
    assert fusion.c2_affine_channel(endless, torch.ones(1), torch.ones(1)).shape == endless.shape
    assert fusion.c2_batch_moments(endless.mT)[0].shape == (0,)


@pytest.mark.filterwarnings("ignore::tegula.FallbackWarning")
@pytest.mark.parametrize("p", [2.0, 3.0])
def test_distances_among_no_rows_have_a_gradient(p):
    x = torch.empty(0, 3, requires_grad=True)
    distances = fusion.pdist(x, p)
    assert distances.shape == (0,)
    assert torch.autograd.grad(distances.sum(), x)[0].shape == x.shape


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_rounded_distances_still_find_the_largest_difference(dtype):
    draw = Draw()
    x, others = draw.normal(20, 8).to(dtype), draw.normal(9, 8).to(dtype)
    wide = x.float().requires_grad_()
    for distances, backward, operands in [
        (torch.pdist(wide, torch.inf), fusion.pdist_backward, ()),
        (torch.cdist(wide, others.float(), torch.inf), fusion.cdist_backward, (others,)),
    ]:
        got = backward(torch.ones_like(distances, dtype=dtype), x, *operands, torch.inf, distances.detach().to(dtype))
        assert torch.equal(got.float(), torch.autograd.grad(distances.sum(), wide)[0])


def test_a_refusal_shows_a_tiny_number():
    with pytest.raises(ValueError, match="lambd must be positive, got -1e-09"):
        fusion.exponential(torch.empty(3), -1e-9)


@pytest.mark.parametrize("rise", [0.01, 1.0, 1e4])
def test_logcumsumexp_does_not_drift_while_its_peak_creeps_up(rise, instruction_set):
    x = torch.linspace(0, rise, 100_000)
    torch.testing.assert_close(fusion.logcumsumexp(x, 0), x.double().logcumsumexp(0).float(), rtol=3e-7, atol=0)


@pytest.mark.filterwarnings("ignore::tegula.FallbackWarning")
@pytest.mark.parametrize("needs_gradients", [False, True])
def test_values_beyond_the_range_are_the_same_on_both_routes(needs_gradients):
    one = torch.ones(1, 1, dtype=torch.float16, requires_grad=needs_gradients)
    assert fusion.nested_add_pad(one, torch.tensor([0, 1]), 2, -1e9).flatten().tolist() == [1, -torch.inf]
    assert fusion.c2_lars(one, one, one, one, torch.tensor([torch.nan])).isnan()


def added(values, offsets):
    return fusion.nested_binary_op(values[:, None], offsets, torch.ones(3, 1, 1), 0)


def unmasked(values, mask):
    return fusion.c2_boolean_unmask([mask, values[:1], ~mask, values[1:]])


@pytest.mark.filterwarnings("ignore::tegula.FallbackWarning")
@pytest.mark.parametrize(
    "wrap",
    [
        torch.func.grad,
        lambda total: lambda values, indices: torch.vmap(total)(values[None], indices[None]),
        functools.partial(torch.compile, backend="aot_eager", fullgraph=True, dynamic=True),
        pytest.param(functools.partial(torch.compile, fullgraph=True), marks=pytest.mark.slow),
    ],
    ids=["grad", "vmap", "aot_eager", "inductor"],
)
@pytest.mark.parametrize(
    ("function", "good", "bad", "complaint"),
    [
        (added, [0, 1, 3, 4], [0, 3, 1, 4], "offsets must be non-decreasing from 0 to 4, got 1"),
        (added, [0, 1, 3, 4], [0, 1, 2, 3], "offsets must be non-decreasing from 0 to 4, got 3"),
        (unmasked, [True, False, False, False], [True, True, False, False], "counts must be"),
    ],
    ids=["unsorted", "short", "counts"],
)
def test_values_are_checked_where_python_cannot_read_them(wrap, function, good, bad, complaint):
    torch.compiler.reset()
    total, values = wrap(lambda *both: function(*both).sum()), torch.ones(4, requires_grad=True)
    assert total(values, torch.tensor(good)).isfinite().all()
    with pytest.raises((ValueError, RuntimeError), match=complaint):
        total(values, torch.tensor(bad))
