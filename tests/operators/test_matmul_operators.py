"""What `matmul` and `grouped_matmul` promise beyond the generic checks."""

import itertools
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from operator_helpers import NativeCalls

import tegula
from tegula import _native
from tegula.testing import checks
from tegula.testing.accuracy import assert_accurate, same_bits
from tegula.testing.inputs import Draw, describe
from tegula.testing.layouts import LAYOUTS
from tegula.testing.record import load_records

MATMUL, GROUPED = load_records()["matmul"], load_records()["grouped_matmul"]

floats = st.sampled_from([torch.float32, torch.bfloat16, torch.float16])
layouts = st.sampled_from([torch.clone, *LAYOUTS])
sides = st.integers(0, 3) | st.integers(1, 70)
threads = st.integers(1, 5)


@st.composite
def integers(draw, *shape):
    """Small enough for every sum to be exact in fp32, in any type and layout."""
    values = Draw(seed=draw(st.integers(0, 99))).normal(*shape, scale=2.0).round()
    return draw(layouts)(values.to(draw(floats)))


@st.composite
def matmul_calls(draw):
    batch, (m, k, n) = draw(st.lists(st.sampled_from([2, 3, 2, 1, 0]), max_size=4)), draw(st.tuples(*[sides] * 3))

    def operand(*matrix):
        if draw(st.integers(0, 5)) == 5:
            return draw(integers(k))
        axes = batch[draw(st.integers(0, len(batch))) :]
        x = draw(integers(*(draw(st.sampled_from([size, 1])) for size in axes), *matrix))
        return x.expand(*axes, *matrix) if draw(st.integers(0, 3)) == 3 else x

    return dict(a=operand(m, k), b=operand(k, n), out_dtype=draw(st.none() | floats))


@st.composite
def grouped_calls(draw):
    ends = [*itertools.accumulate(draw(st.lists(sides, max_size=6)))]
    size, p, n = max(ends, default=0) + draw(st.integers(0, 2)), draw(sides), draw(sides)
    shapes = [(size, p), (len(ends), p, n)] if draw(st.booleans()) else [(p, size), (size, n)]
    offs = draw(layouts)(torch.tensor(ends, dtype=draw(st.sampled_from([torch.int32, torch.int64]))))
    return dict(a=draw(integers(*shapes[0])), b=draw(integers(*shapes[1])), offs=offs)


def assert_exact_with_gradients(record, call, count):
    ours = {name: call[name].requires_grad_() for name in "ab"}
    exact = {name: x.detach().double().requires_grad_() for name, x in ours.items()}
    want = record.reference(**call | exact)
    seed = Draw().normal(*want.shape).round()
    with checks.torch_threads(count), _native.poisoned_memory():
        got = record.operator(**call)
        gradients = torch.autograd.grad(got, [*ours.values()], seed.to(got.dtype))
    assert got.dtype == (call.get("out_dtype") or call["a"].dtype)
    assert torch.equal(got, want.to(got.dtype))
    for gradient, wanted in zip(gradients, torch.autograd.grad(want, [*exact.values()], seed.double()), strict=True):
        assert torch.equal(gradient, wanted.to(gradient.dtype))


@pytest.mark.usefixtures("instruction_set")
@given(matmul_calls(), threads)
def test_products_of_small_integers_are_exact_and_so_are_their_gradients(call, count):
    assert_exact_with_gradients(MATMUL, call, count)


@pytest.mark.usefixtures("instruction_set")
@given(grouped_calls(), threads)
def test_grouped_products_of_small_integers_are_exact_and_so_are_their_gradients(call, count):
    assert_exact_with_gradients(GROUPED, call, count)


@pytest.mark.usefixtures("instruction_set")
def test_nan_stays_in_its_group(types):
    """Also, what lies past the last end and the weights of empty groups count for nothing."""
    draw, offs = Draw(types), torch.tensor([5, 5, 6, 30])
    a, b = draw.normal(33, 20), draw.normal(4, 20, 17)
    a[5], a[30:], b[1] = math.nan, math.nan, math.nan
    assert tegula.grouped_matmul(a, b, offs).isnan().any(1).nonzero().tolist() == [[5]]
    assert tegula.grouped_matmul(a.T, a, offs).isnan().flatten(1).any(1).tolist() == [False, False, True, False]


def allocated_bytes(work):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
        result = work()
    return sum(max(event.self_cpu_memory_usage, 0) for event in profile.events()), result


@pytest.mark.usefixtures("own_kernels")
@pytest.mark.parametrize("layout", LAYOUTS)
def test_only_the_result_is_allocated(layout):
    draw = Draw("mixed")
    a, b = layout(draw.normal(2, 1, 2, 1, 2, 3, 9, 40)), layout(draw.normal(2, 1, 2, 1, 3, 40, 5))
    allocated, result = allocated_bytes(lambda: tegula.matmul(a, b))
    assert allocated == result.nbytes


@pytest.mark.usefixtures("own_kernels")
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_casts_as_pytorch_does(types, dtype):
    draw, offs = Draw(types), torch.tensor([9])
    a, b = draw.normal(9, 40), draw.normal(40, 21)
    with torch.autocast("cpu", dtype):
        results = [tegula.matmul(a, b), tegula.grouped_matmul(a, b[None], offs), tegula.matmul(a, b, out_dtype=a.dtype)]
        assert [result.dtype for result in results] == [(a @ b).dtype, dtype, a.dtype]
    for result in results:
        assert_accurate(result, a.to(dtype).double() @ b.to(dtype).double(), terms=40)


@pytest.mark.usefixtures("own_kernels")
def test_a_transposed_operand_gets_its_gradient_in_its_own_layout():
    a, b = torch.ones(9, 40, requires_grad=True), torch.ones(2, 21, 40).mT.requires_grad_()
    for result in (tegula.matmul(a, b), tegula.grouped_matmul(a, b, torch.tensor([4, 9]))):
        assert [each.stride() for each in torch.autograd.grad(result.sum(), (a, b))] == [a.stride(), b.stride()]


@pytest.mark.filterwarnings("ignore::tegula.FallbackWarning")
def test_groups_have_gradients_on_the_meta_device():
    a, b = (torch.empty(shape, device="meta", requires_grad=True) for shape in [(9, 4), (2, 4, 5)])
    out = tegula.grouped_matmul(a, b, torch.empty(2, dtype=torch.int32, device="meta"))
    assert [each.shape for each in (out, *torch.autograd.grad(out.sum(), (a, b)))] == [(9, 5), a.shape, b.shape]


def test_one_compiled_graph_serves_any_groups():
    torch.compiler.reset()
    draw, compiled = Draw(), torch.compile(tegula.grouped_matmul, fullgraph=True, dynamic=True, backend="aot_eager")
    for index, ends in enumerate([[3, 9], [0, 7, 11], [2, 2, 5, 30]]):
        call = (draw.normal(ends[-1] + 1, 8), draw.normal(len(ends), 8, 6), torch.tensor(ends))
        with torch.compiler.set_stance("fail_on_recompile" if index else "default"):
            assert same_bits(compiled(*call), tegula.grouped_matmul(*call))


@pytest.mark.usefixtures("matrix_unit", "not_yet_warned")
@pytest.mark.filterwarnings("error::tegula.FallbackWarning")
class TestWithAMatrixUnit:
    @pytest.mark.parametrize("shapes", [[(2, 32, 40), (2, 40, 21)], [(32, 1, 40), (40, 21)]])
    def test_pytorch_takes_the_products_that_suit_it(self, shapes):
        a, b = (Draw("bf16").normal(*shape) for shape in shapes)
        with NativeCalls() as native:
            got = tegula.matmul(a, b)
        assert not native.calls
        assert same_bits(got, a @ b)
        torch.compiler.reset()
        assert same_bits(torch.compile(tegula.matmul, fullgraph=True, backend="aot_eager")(a, b), got)

    @pytest.mark.parametrize(
        "change",
        [
            dict(a=Draw("bf16").normal(4, 40)),
            dict(b=Draw("bf16").normal(40)),
            dict(b=Draw("fp32").normal(40, 21)),
            dict(out_dtype=torch.float32),
        ],
        ids=describe,
    )
    def test_we_keep_the_others(self, change):
        call = dict(a=Draw("bf16").normal(32, 40), b=Draw("bf16").normal(40, 21)) | change
        with NativeCalls() as native:
            tegula.matmul(**call)
        assert native.names == ["matmul"]

    def test_errors_read_the_same(self):
        for invalid in MATMUL.invalid(Draw("bf16")):
            with checks.context(describe(invalid.arguments)):
                checks.check_refusal(MATMUL, invalid)
