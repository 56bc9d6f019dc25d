"""Operators under torch.compile, as fake tensors, and on the meta device."""

import pytest
import torch
from operator_helpers import NativeCalls, check_each, finite_samples, one_sample_per_option, results_of
from torch._dynamo.testing import CompileCounterWithBackend

import tegula
from tegula.testing import checks
from tegula.testing.accuracy import same_bits
from tegula.testing.inputs import Draw, is_float_tensor, map_tensors
from tegula.testing.layouts import LAYOUTS


def first_and_last_option(record, types):
    samples = one_sample_per_option(record, types)
    return samples[:1] + samples[1:][-1:]


few_or_all_samples = pytest.mark.parametrize(
    "choose", [first_and_last_option, pytest.param(finite_samples, marks=pytest.mark.slow)]
)


@few_or_all_samples
@pytest.mark.usefixtures("own_kernels")
def test_opcheck(record, choose):
    def check(record, arguments):
        with NativeCalls() as native:
            results = results_of(record.operator, record, arguments)
        assert native.calls
        # The mean of no rows is NaN, which opcheck holds unequal to itself. The next test compares the bits.
        has_nan = any(result.isnan().any() for result in results.values() if is_float_tensor(result))
        tests = dict(test_utils=("test_schema", "test_autograd_registration", "test_faketensor")) if has_nan else {}
        for call in native.calls:
            torch.library.opcheck(*call, **tests)

    check_each(check, record, choose(record, "mixed"))


@few_or_all_samples
@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
def test_compiles_as_one_graph(record, dynamic, choose):
    def check(record, arguments):
        torch.compiler.reset()
        compiled = torch.compile(record.operator, fullgraph=True, dynamic=dynamic, backend="aot_eager")
        checks.assert_same_bits(results_of(record.operator, record, arguments), results_of(compiled, record, arguments))

    check_each(check, record, choose(record, "mixed"))


@pytest.mark.usefixtures("own_kernels")
def test_one_graph_serves_every_length():
    draw = Draw("bf16")
    projection, taps, packed = draw.normal(24, 10), draw.normal(24, 4), tegula.pack_weight(draw.normal(14, 8))

    def layer(x):
        mixed = tegula.causal_conv1d_fn(tegula.linear(tegula.rms_norm(x), projection).mT, taps, activation="silu")
        q, k, v = mixed.mT.unflatten(-1, (3, 8)).split(1, 2)
        out, _ = tegula.chunk_gated_delta_rule(
            q, k, v, -q[..., 0].abs(), k[..., 0].sigmoid(), use_qk_l2norm_in_kernel=True
        )
        return tegula.swiglu(tegula.linear(tegula.rms_norm_gated(out, v), packed))

    torch.compiler.reset()
    backend = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend=backend)
    for batch, tokens in [(2, 19), (3, 5), (5, 130)]:
        x = draw.normal(batch, tokens, 10)
        assert same_bits(compiled(x), layer(x))
    assert backend.frame_count == 1


def on_meta(value):
    if isinstance(value, tegula.PackedWeight):
        return tegula.pack_weight(on_meta(value.unpack()), quantize=value.quantize)
    if isinstance(value, torch.Tensor):
        return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="meta")
    return value


def outline(results):
    """What a compiler relies on. A stride means nothing along an axis that has no second element."""
    return {
        name: (
            x.dtype,
            x.shape,
            [step for step, size in zip(x.stride(), x.shape, strict=True) if size > 1 and x.numel()],
        )
        for name, x in results.items()
        if x is not None
    }


def test_the_meta_device_foretells_types_shapes_and_strides(record):
    def check(record, arguments):
        if record.sized_by_values(arguments):
            with pytest.raises(RuntimeError, match=r"data-dependent|depends on values"):
                record.operator(**map_tensors(on_meta, arguments))
            return
        for layout in (torch.clone, *LAYOUTS):
            real = map_tensors(layout, arguments)
            meta = {name: on_meta(value) for name, value in real.items()}
            got, foretold = (checks.name_results(record, record.unwrap(record.operator(**x)), x) for x in (real, meta))
            assert all(x.is_meta for x in foretold.values() if x is not None)
            assert outline(foretold) == outline(got), layout.__name__

    check_each(check, record, record.samples(Draw("mixed")))
