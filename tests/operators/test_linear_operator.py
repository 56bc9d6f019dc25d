"""What `linear` and `PackedWeight` promise beyond the generic checks."""

import copy
import io
import math
import pickle
import weakref

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from operator_helpers import NativeCalls

import tegula
from tegula import _native
from tegula.testing import checks
from tegula.testing.accuracy import assert_accurate, same_bits
from tegula.testing.gradient_checks import differentiable, draw_seeds, gradients_of
from tegula.testing.inputs import Draw, describe, in_float64
from tegula.testing.layouts import LAYOUTS
from tegula.testing.record import load_records

LINEAR = load_records()["linear"]
FLOATS = [torch.float32, torch.bfloat16, torch.float16]

packed_or_not = pytest.mark.parametrize("prepare", [torch.clone, tegula.pack_weight], ids=["tensor", "packed"])
every_path = pytest.mark.parametrize("rows", [1, 3, 11, 70])


@pytest.mark.usefixtures("instruction_set")
@given(
    sizes=st.tuples(st.integers(0, 20) | st.integers(0, 300), st.integers(0, 200), st.integers(0, 1200)),
    dtypes=st.tuples(*[st.sampled_from(FLOATS)] * 2),
    x_layout=st.sampled_from([torch.clone, *LAYOUTS]),
    weight_layout=st.sampled_from([torch.clone, tegula.pack_weight, *LAYOUTS]),
    threads=st.integers(1, 7),
)
def test_products_of_small_integers_are_exact(sizes, dtypes, x_layout, weight_layout, threads):
    (m, n, k), draw = sizes, Draw()
    x, weight, bias = (draw.normal(*shape, scale=3.0).round() for shape in [(m, k), (n, k), (n,)])
    with checks.torch_threads(threads), _native.poisoned_memory():
        got = tegula.linear(x_layout(x.to(dtypes[0])), weight_layout(weight.to(dtypes[1])), bias)
    assert torch.equal(got, F.linear(x.double(), weight.double(), bias.double()).to(dtypes[0]))


@pytest.mark.slow
@pytest.mark.usefixtures("instruction_set")
@packed_or_not
@pytest.mark.parametrize("sizes", [(1, 1031, 9001), (17, 9001, 1031), (531, 1033, 2053), (4099, 33, 515)], ids=str)
def test_large_products(types, prepare, sizes):
    (m, n, k), draw = sizes, Draw(types)
    checks.check_values(LINEAR, dict(x=draw.normal(m, k), weight=prepare(draw.normal(n, k)), bias=draw.normal(n)))


@pytest.mark.usefixtures("instruction_set")
@packed_or_not
@every_path
def test_infinity_and_nan_stay_in_their_row_and_column(types, prepare, rows):
    """Padding a ragged tile with a neighbour's values, even to multiply them by zero, would spread them."""
    draw = Draw(types)
    x, weight = draw.normal(rows + 1, 33), draw.normal(21, 33)
    x[rows, 0], weight[5, 0], weight[9, 32] = math.nan, math.nan, math.inf
    for inputs in (x, x[:rows]):
        checks.check_values(LINEAR, dict(x=inputs, weight=prepare(weight)))


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("activation", ["relu", "silu", "gelu", "gelu_tanh"])
@pytest.mark.parametrize("values", [torch.linspace(-6, 6, 999), torch.tensor([-1e30, -200, 0, 200, 1e30, math.nan])])
def test_activations_over_their_range(activation, values):
    for part in values.split(111 if len(values) > 111 else 1):
        arguments = dict(x=torch.ones(1, 1), weight=part[:, None], activation=activation)
        got, exact = tegula.linear(**arguments), checks.run_reference(LINEAR, arguments)["result 0"]
        # Each is its argument times a factor from 0 to 1, and it is that factor which must be good to fp32.
        size = part.double().abs().clamp_min(1e-30)
        assert_accurate((1 + (got / size).abs()).float(), 1 + (exact / size).abs())
        assert not (got * exact < 0).any()


@pytest.mark.usefixtures("own_kernels")
@packed_or_not
def test_scratch_memory_does_not_grow_with_the_rows(prepare):
    def peak(rows):
        x, weight = torch.ones(rows, 256, dtype=torch.bfloat16), prepare(torch.ones(64, 256, dtype=torch.bfloat16))
        _native.reset_scratch_peak()
        with checks.torch_threads(2):
            tegula.linear(x, weight)
        return _native.scratch_peak_bytes()

    assert peak(81920) <= peak(8192)


@pytest.mark.usefixtures("own_kernels")
@pytest.mark.parametrize("as_parameter", [False, True])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_casts_as_pytorch_does(types, as_parameter, dtype):
    draw = Draw(types)
    x, weight, bias = draw.normal(9, 40), draw.normal(21, 40), draw.normal(21)
    with torch.no_grad(), torch.autocast("cpu", dtype):
        got = tegula.linear(x, torch.nn.Parameter(weight) if as_parameter else weight, bias)
        theirs = F.linear(x, weight, bias)
    assert got.dtype == theirs.dtype
    assert_accurate(got, F.linear(*(each.to(dtype).double() for each in (x, weight, bias))), terms=41)


@pytest.mark.usefixtures("own_kernels")
@pytest.mark.parametrize(("rows", "prepare"), [(8, lambda weight: weight), (30, tegula.pack_weight)])
def test_autocast_leaves_the_weight_for_few_rows_or_when_packed(rows, prepare):
    draw = Draw("fp32")
    x, weight, bias = draw.normal(rows, 40), draw.normal(21, 40), draw.normal(21)
    with torch.autocast("cpu", torch.bfloat16):
        got = tegula.linear(x, prepare(weight), bias)
    assert got.dtype == torch.bfloat16
    assert_accurate(got, F.linear(x.bfloat16().double(), weight.double(), bias.bfloat16().double()), terms=41)


@pytest.mark.usefixtures("own_kernels", "not_yet_warned")
@pytest.mark.filterwarnings("error::tegula.FallbackWarning")
class TestGradients:
    @packed_or_not
    @pytest.mark.parametrize("activation", ["relu", "silu", "gelu", "gelu_tanh"])
    def test_an_activation_leaves_the_products_on_the_kernels(self, prepare, activation):
        draw = Draw()
        call = dict(x=draw.normal(9, 40), weight=prepare(draw.normal(21, 40) / 4), bias=draw.normal(21))
        call["activation"], seeds, names = activation, draw_seeds(LINEAR, call), differentiable(LINEAR, call)
        with NativeCalls() as native:
            got = gradients_of(tegula.linear, LINEAR, call, seeds, names)
        assert native.names[-1].endswith("_backward")
        exact = gradients_of(LINEAR.reference, LINEAR, in_float64(call), in_float64(seeds), names)
        for name in names:
            assert_accurate(got[name], exact[name], terms=41 + 21)

    @packed_or_not
    def test_the_input_of_a_frozen_weight_is_not_kept(self, prepare):
        leaf, weight = torch.ones(9, 40, requires_grad=True), Draw().normal(21, 40)
        x = leaf.clone()
        out, kept = tegula.linear(x, prepare(weight)), weakref.ref(x.untyped_storage())
        del x
        assert kept() is None
        out.sum().backward()
        assert_accurate(leaf.grad, weight.double().sum(0).expand(9, 40), terms=21)

    def test_a_transposed_weight_gets_its_gradient_in_its_own_layout(self):
        weight = torch.ones(40, 21).T.requires_grad_()
        (gradient,) = torch.autograd.grad(tegula.linear(torch.ones(9, 40), weight).sum(), weight)
        assert gradient.stride() == weight.stride()

    @pytest.mark.parametrize("rows", [3, 30])
    def test_under_autocast(self, rows, instruction_set):
        draw = Draw()
        leaves = [each.requires_grad_() for each in (draw.normal(rows, 40), draw.normal(21, 40), draw.normal(21))]
        seed = draw.normal(rows, 21).bfloat16()
        with torch.autocast("cpu", torch.bfloat16):
            got = torch.autograd.grad(tegula.linear(*leaves), leaves, seed)
        rounded = [leaf.detach().bfloat16().double().requires_grad_() for leaf in leaves]
        for ours, exact in zip(got, torch.autograd.grad(F.linear(*rounded), rounded, seed.double()), strict=True):
            assert ours.dtype == torch.float32
            assert_accurate(ours.bfloat16(), exact, terms=30)


@pytest.mark.filterwarnings("ignore::tegula.FallbackWarning")
def test_gradients_reach_a_weight_through_its_packing():
    x, weight = Draw().normal(9, 40), torch.ones(21, 40, requires_grad=True)
    tegula.linear(x, tegula.pack_weight(weight)).sum().backward()
    assert_accurate(weight.grad, x.double().sum(0).expand(21, 40), terms=9)


def saved_and_loaded(packed):
    file = io.BytesIO()
    torch.save(packed, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, saved_and_loaded])
def test_a_packed_weight_can_be_copied(types, duplicate):
    draw = Draw(types)
    x, weight = draw.normal(9, 33), draw.normal(21, 33)
    packed = tegula.pack_weight(weight)
    twin = duplicate(packed)
    assert (twin.shape, twin.dtype, twin.device) == (weight.shape, weight.dtype, weight.device)
    assert same_bits(twin.unpack(), weight)
    assert same_bits(tegula.linear(x, twin), tegula.linear(x, packed))


def test_a_pickle_serves_every_instruction_set(types, instruction_set):
    draw = Draw(types)
    x, weight = draw.normal(9, 33), draw.normal(70, 33)
    pickled = pickle.dumps(tegula.pack_weight(weight))
    for other in _native.instruction_sets():
        with _native.use_instruction_set(other):
            loaded = pickle.loads(pickled)
            assert same_bits(loaded.unpack(), weight)
            checks.check_values(LINEAR, dict(x=x, weight=loaded))


def test_a_pickle_from_a_newer_release_is_refused(monkeypatch):
    packed = tegula.pack_weight(torch.ones(2, 2))
    state = packed.__getstate__()
    monkeypatch.setattr(tegula.PackedWeight, "__getstate__", lambda _: state | {"format": 3})
    with pytest.raises(ValueError, match="newer"):
        pickle.loads(pickle.dumps(packed))


def test_a_packed_weight_shares_no_memory():
    weight = torch.ones(64, 64)
    packed = tegula.pack_weight(weight)
    weight.zero_()
    packed.unpack().zero_()
    assert packed.unpack().eq(1).all()


def test_a_compiled_function_follows_the_packed_weight_it_is_given():
    torch.compiler.reset()
    draw, compiled = Draw("bf16"), torch.compile(tegula.linear, fullgraph=True, backend="aot_eager")
    for features in (21, 21, 70):
        x, packed = draw.normal(9, 33), tegula.pack_weight(draw.normal(features, 33))
        assert same_bits(compiled(x, packed), tegula.linear(x, packed))


@pytest.mark.usefixtures("matrix_unit", "not_yet_warned")
@pytest.mark.filterwarnings("error::tegula.FallbackWarning")
class TestWithAMatrixUnit:
    @packed_or_not
    def test_pytorch_takes_the_products_that_suit_it(self, prepare):
        draw = Draw("bf16")
        x, weight, bias = draw.normal(2, 32, 40), draw.normal(21, 40), draw.normal(21)
        with NativeCalls() as native:
            got = tegula.linear(x, prepare(weight), bias, activation="silu")
        assert not native.calls
        assert same_bits(got, F.silu(F.linear(x, weight, bias)))
        torch.compiler.reset()
        compiled = torch.compile(tegula.linear, fullgraph=True, backend="aot_eager")
        assert same_bits(compiled(x, prepare(weight), bias, activation="silu"), got)

    @packed_or_not
    @pytest.mark.parametrize(
        ("rows", "x_type", "weight_type"), [(1, "bf16", "bf16"), (64, "fp32", "bf16"), (64, "fp16", "fp16")]
    )
    def test_we_keep_the_others(self, prepare, rows, x_type, weight_type):
        arguments = dict(x=Draw(x_type).normal(rows, 40), weight=prepare(Draw(weight_type, seed=1).normal(21, 40)))
        with NativeCalls() as native:
            tegula.linear(**arguments)
        assert native.calls
        checks.check_values(LINEAR, arguments)

    def test_errors_read_the_same(self):
        for invalid in LINEAR.invalid(Draw("bf16")):
            if invalid.culprit != "x":
                invalid.arguments["x"] = invalid.arguments["x"].repeat(20, 1)
            with checks.context(describe(invalid.arguments)):
                checks.check_refusal(LINEAR, invalid)
