"""What quantised weights, `quant_matmul` and `dynamic_quant` promise beyond the generic checks."""

import copy
import io
import math
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tegula
from tegula import _native
from tegula._operator import plain_pytorch
from tegula.testing import checks, gradient_checks
from tegula.testing.accuracy import assert_accurate, same_bits
from tegula.testing.inputs import Draw
from tegula.testing.layouts import LAYOUTS, spread
from tegula.testing.record import load_records

LINEAR = load_records()["linear"]
STORED = Path(__file__).parent / "stored"

each_quantisation = pytest.mark.parametrize("quantize", ["int8", "int4"])
group_sizes = st.sampled_from([1, 16, 32, 96, 128, 256, 10**30]) | st.integers(1, 300)


def relative_error(got, want):
    return float((got.double() - want.double()).norm() / want.double().norm())


def same_state(first, second):
    a, b = first.__getstate__(), second.__getstate__()
    return a.keys() == b.keys() and all(same_bits(x, b[k]) if torch.is_tensor(x) else x == b[k] for k, x in a.items())


def restored(state):
    packed = tegula.PackedWeight.__new__(tegula.PackedWeight)
    packed.__setstate__(state)
    return packed


class TestQuantiser:
    @pytest.mark.parametrize(
        ("quantize", "group_size", "loss", "bits"),
        [("int8", 128, 0.0082, 8.04), ("int4", 128, 0.092, 4.25), ("int4", 32, 0.074, 5)],
    )
    @pytest.mark.parametrize("scale", [1.0, 1e-30, 1e30])
    def test_loss_and_size(self, quantize, group_size, loss, bits, scale):
        weight = Draw().normal(128, 1024, scale=scale)
        packed = tegula.pack_weight(weight, quantize=quantize, group_size=group_size)
        assert (packed.quantize, packed.shape, packed.dtype) == (quantize, weight.shape, torch.float32)
        assert relative_error(packed.unpack(), weight) < loss
        assert 8 * packed.nbytes / weight.numel() == pytest.approx(bits, abs=0.01)

    def test_int8_is_within_half_a_step(self, types):
        weight = Draw(types).normal(3, 21, 77)
        error = (tegula.pack_weight(weight, quantize="int8").unpack() - weight.float()).abs()
        assert (error <= weight.float().abs().amax(-1, keepdim=True) / 254 * 1.001).all()

    def test_each_group_has_its_own_scale(self):
        sizes = torch.tensor([1e-6, 1e6, 1.0]).repeat_interleave(50)[:140]
        weight = Draw().normal(20, 140)
        got = tegula.pack_weight(weight * sizes, quantize="int4", group_size=50).unpack()
        assert relative_error(got / sizes, weight) < 0.09

    @pytest.mark.parametrize(("quantize", "lowest", "highest"), [("int8", -127, 127), ("int4", -8, 7), ("int4", 0, 15)])
    def test_a_weight_on_the_grid_loses_nothing(self, quantize, lowest, highest):
        weight = torch.arange(lowest, highest + 1.0).repeat(3, 8) / 64
        assert torch.equal(tegula.pack_weight(weight, quantize=quantize).unpack(), weight)

    @each_quantisation
    @pytest.mark.parametrize("group_size", [1, 128])
    def test_zeros_constants_and_extremes(self, quantize, group_size):
        largest = torch.finfo(torch.float32).max
        rows = [[0.0, 0.0], [3.0, 3.0], [-3.0, -3.0], [largest, -largest], [largest, largest], [1e-44, -1e-40]]
        weight = torch.tensor(rows).repeat(1, 20)
        got = tegula.pack_weight(weight, quantize=quantize, group_size=group_size).unpack()
        torch.testing.assert_close(got[:3], weight[:3], rtol=2**-15, atol=0)
        torch.testing.assert_close(got[3:].double(), weight[3:].double(), rtol=0.54, atol=1e-39)

    @each_quantisation
    def test_instruction_set_layout_and_threads_do_not_change_the_codes(self, quantize, types):
        weight = Draw(types).normal(2, 70, 300)
        first = tegula.pack_weight(weight, quantize=quantize)
        for threads, (name, layout) in enumerate(zip(_native.instruction_sets() * 4, LAYOUTS, strict=False), 1):
            with _native.use_instruction_set(name), checks.torch_threads(threads), _native.poisoned_memory():
                assert same_bits(tegula.pack_weight(layout(weight), quantize=quantize)._data, first._data)
        assert same_bits(first.unpack()[1], tegula.pack_weight(weight[1], quantize=quantize).unpack())

    @each_quantisation
    @pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
    def test_a_weight_must_be_finite(self, quantize, value):
        weight = torch.ones(2, 70, 131)
        weight[1, 69, 130] = value
        with pytest.raises(ValueError, match=r"tegula\.pack_weight: weight must be finite"):
            tegula.pack_weight(weight, quantize=quantize)

    @each_quantisation
    @pytest.mark.parametrize("weight", [torch.ones(2, 2).double(), torch.ones(2, 2).char(), torch.ones(2), [[1.0]]])
    def test_other_weights_are_refused(self, quantize, weight):
        with pytest.raises((ValueError, TypeError), match=r"tegula\.pack_weight: weight must be"):
            tegula.pack_weight(weight, quantize=quantize)


class TestLinear:
    @pytest.mark.usefixtures("instruction_set")
    @given(
        sizes=st.tuples(st.integers(0, 14) | st.integers(0, 130), st.integers(0, 300), st.integers(0, 1200)),
        quantize=st.sampled_from(["int8", "int4"]),
        group_size=group_sizes,
        types=st.sampled_from(["fp32", "bf16", "mixed"]),
        layout=st.sampled_from([torch.clone, *LAYOUTS]),
        threads=st.integers(1, 5),
    )
    def test_it_multiplies_by_what_unpack_gives(self, sizes, quantize, group_size, types, layout, threads):
        (m, n, k), draw = sizes, Draw(types)
        weight = tegula.pack_weight(draw.normal(n, k), quantize=quantize, group_size=group_size)
        call = dict(x=layout(draw.normal(m, k)), weight=weight, bias=draw.normal(n))
        with checks.torch_threads(threads):
            checks.check_values(LINEAR, call)
            gradient_checks.check_values(LINEAR, call)

    @pytest.mark.usefixtures("instruction_set")
    @each_quantisation
    def test_scattered_rows_are_summed_as_dense_ones(self, quantize):
        draw = Draw("fp32")
        x, weight = draw.normal(50, 700), tegula.pack_weight(draw.normal(70, 700), quantize=quantize)
        assert same_bits(tegula.linear(spread(x), weight), tegula.linear(x, weight))

    @pytest.mark.usefixtures("instruction_set")
    @each_quantisation
    @pytest.mark.parametrize("rows", [1, 4, 40])
    def test_an_activation_and_values_that_are_not_finite(self, quantize, types, rows):
        draw = Draw(types)
        x, weight = draw.normal(rows + 1, 133), tegula.pack_weight(draw.normal(21, 133) / 8, quantize=quantize)
        checks.check_values(LINEAR, dict(x=x, weight=weight, activation="silu"))
        x[0, 132], x[1, 0] = math.inf, math.nan
        checks.check_values(LINEAR, dict(x=x[:rows], weight=weight))

    @each_quantisation
    @pytest.mark.filterwarnings("error::tegula.FallbackWarning")
    @pytest.mark.usefixtures("not_yet_warned")
    def test_the_weight_is_frozen(self, quantize):
        weight = Draw().normal(21, 40).requires_grad_()
        assert not tegula.linear(torch.ones(2, 40), tegula.pack_weight(weight, quantize=quantize)).requires_grad

    @each_quantisation
    @pytest.mark.parametrize("dynamic", [False, True])
    def test_packing_and_multiplying_compile(self, quantize, dynamic):
        def layer(x, weight, packed):
            return tegula.linear(x, packed) + tegula.linear(x, tegula.pack_weight(weight, quantize=quantize))

        torch.compiler.reset()
        draw, compiled = Draw("bf16"), torch.compile(layer, fullgraph=True, dynamic=dynamic, backend="aot_eager")
        x, weight = draw.normal(9, 133).requires_grad_(), draw.normal(21, 133)
        call = x, weight, tegula.pack_weight(weight, quantize=quantize, group_size=32)
        got, want = compiled(*call), layer(*call)
        assert same_bits(got, want)
        assert same_bits(*(torch.autograd.grad(y.sum(), x)[0] for y in (got, want)))

    @each_quantisation
    def test_scratch_memory_does_not_grow_with_the_matrices(self, quantize):
        def peak(rows, n, k):
            packed = tegula.pack_weight(torch.ones(n, k), quantize=quantize)
            _native.reset_scratch_peak()
            tegula.linear(torch.ones(rows, k), packed)
            return _native.scratch_peak_bytes()

        assert max(peak(1, 40000, 64), peak(1, 16, 600000), peak(40000, 64, 64), peak(30, 2048, 4096)) < 4 << 20


class TestPickles:
    @given(
        shape=st.lists(st.integers(0, 3), max_size=1).flatmap(
            lambda experts: st.tuples(*map(st.just, experts), st.integers(0, 70), st.integers(0, 300))
        ),
        quantize=st.sampled_from(["int8", "int4"]),
        group_size=group_sizes,
    )
    def test_copies_hold_the_same_codes(self, shape, quantize, group_size):
        packed = tegula.pack_weight(Draw().normal(*shape), quantize=quantize, group_size=group_size)
        file = io.BytesIO()
        torch.save(packed, file)
        for twin in (copy.deepcopy(packed), torch.load(io.BytesIO(file.getvalue()), weights_only=True)):
            assert (twin.shape, repr(twin), twin.nbytes) == (shape, repr(packed), packed.nbytes)
            assert same_bits(twin._data, packed._data)
            assert twin.unpack().shape == shape

    @each_quantisation
    def test_a_pickle_is_small_and_serves_every_instruction_set(self, quantize):
        draw = Draw()
        packed = tegula.pack_weight(draw.normal(128, 512), quantize=quantize)
        pickled = pickle.dumps(packed)
        assert len(pickled) < packed.nbytes + 3000
        for name in _native.instruction_sets():
            with _native.use_instruction_set(name):
                assert same_state(pickle.loads(pickled), packed)
                checks.check_values(LINEAR, dict(x=draw.normal(3, 512), weight=pickle.loads(pickled)))

    # No quantiser would choose these codes, so they show that loading does not quantise again.
    @pytest.mark.parametrize(
        ("name", "quantize", "values"),
        [
            ("format_1", None, [[1.0, -2.0, 3.0], [0.5, 0.25, -8.0]]),
            ("format_2_int8", "int8", [[-64.0, 0.5, 1.5], [2.0, -4.0, 0.0]]),
            ("format_2_int4", "int4", [[-0.25, 0.25, 6.0], [7.0, -8.0, -3.75]]),
        ],
    )
    def test_stored_files_still_open(self, name, quantize, values):
        packed = torch.load(STORED / f"packed_weight_{name}.pt", weights_only=True)
        assert packed.quantize == quantize
        assert packed.unpack().tolist() == values
        assert tegula.linear(torch.eye(3), packed).T.tolist() == values
        assert packed.__getstate__()["format"] == (2 if quantize else 1)

    @pytest.mark.parametrize(
        ("field", "value"),
        [
            *((field, None) for field in ("quantize", "shape", "group_size", "codes", "scales", "zeros")),
            ("quantize", "int3"),
            ("quantize", ["int4"]),
            ("shape", [5]),
            ("shape", [5, -1]),
            ("group_size", 0),
            ("group_size", 10**12),
            ("codes", torch.zeros(5, 20, dtype=torch.int8)),
            ("codes", torch.zeros(5, 19, dtype=torch.uint8)),
            ("scales", torch.ones(5, 2)),
            ("scales", torch.full((5, 3), math.nan)),
            ("scales", torch.full((5, 3), 0.1)),
            ("zeros", torch.zeros(5, 3)),
        ],
    )
    def test_a_damaged_state_is_refused(self, field, value):
        state = tegula.pack_weight(torch.ones(5, 40), quantize="int4", group_size=16).__getstate__()
        with pytest.raises(ValueError, match=f"damaged: {field} must be"):
            restored(state | {field: value})

    @pytest.mark.parametrize("state", [{"format": 1}, {"format": 2}, [2]])
    def test_an_empty_state_is_refused(self, state):
        with pytest.raises(ValueError, match="damaged"):
            restored(state)


def integer_product(a, b):
    return tegula.quant_matmul(a, b, torch.ones(len(a)), torch.ones(b.shape[1]), out_dtype=torch.float32)


@pytest.mark.usefixtures("instruction_set")
class TestInt8Product:
    @given(
        sizes=st.tuples(st.integers(0, 10) | st.integers(0, 300), st.integers(0, 300), st.integers(0, 1000)),
        layouts=st.tuples(*[st.sampled_from([torch.clone, *LAYOUTS])] * 2),
        threads=st.integers(1, 5),
    )
    def test_sums_are_exact(self, sizes, layouts, threads):
        (m, n, k), draw = sizes, Draw()
        a, b = draw.codes(m, k), draw.codes(k, n)
        a[:1], a[1:2], b[:, :1], b[:, 1:2] = -128, 127, -128, 127
        with checks.torch_threads(threads), _native.poisoned_memory():
            got = integer_product(layouts[0](a), layouts[1](b))
        assert torch.equal(got.double(), a.double() @ b.double())

    @pytest.mark.parametrize("k", [2**17 - 1, 2**17, 2**19 + 3])
    def test_sums_beyond_32_bits_are_rounded_once(self, k):
        rows = Draw().codes(4, k)
        rows[0], rows[1] = -128, 127
        rows[2, : k // 2], rows[2, k // 2 :] = 127, -127  # Huge on the way, and small in the end.
        want = (rows.double() @ rows.double().T).float()
        assert torch.equal(integer_product(rows, rows.T), want)
        with plain_pytorch():
            assert torch.equal(integer_product(rows, rows.T), want)

    def test_dynamic_quant_feeds_it(self, types):
        draw = Draw(types)
        x, weight = draw.normal(2, 9, 300), draw.normal(40, 300)
        (a, a_scale), (b, b_scale) = tegula.dynamic_quant(x), tegula.dynamic_quant(weight)
        got = tegula.quant_matmul(a, b.T, a_scale, b_scale, out_dtype=torch.float32)
        assert relative_error(got, x.double() @ weight.double().T) < 0.012

    def test_dynamic_quant_at_the_ends_of_the_range(self):
        x = torch.tensor([[3.4e38, -1.7e38], [1e-30, -0.5e-30], [1e-37, 1e-44]])
        codes, scales = tegula.dynamic_quant(x)
        assert codes[:, 0].tolist() == [127, 127, 0]
        assert_accurate(scales, x[:, 0].double() / 127)
        with plain_pytorch():
            assert all(map(same_bits, tegula.dynamic_quant(x), (codes, scales)))


def test_the_environment_can_forbid_vnni():
    code = "from tegula import _native; print(_native.has_vnni())"
    environment = os.environ | {"TEGULA_VNNI": "0"}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment, text=True) == "False\n"


def test_packed_weights_reach_a_spawned_process():
    x, weight = Draw("fp32").normal(2, 8, 64)
    packed = [tegula.pack_weight(weight, quantize=each) for each in (None, "int4")]
    context = torch.multiprocessing.get_context("spawn")
    children = [context.Process(target=tegula.linear, args=(x, each)) for each in packed]
    for child in children:
        child.start()
        child.join()
    assert [child.exitcode for child in children] == [0, 0]
