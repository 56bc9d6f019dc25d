"""The plain PyTorch form of each operator, which serves other devices, and derivatives that have no kernel."""

import functools
import warnings

import pytest
import torch
from operator_helpers import NativeCalls, check_each, finite_samples, results_of
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

import tegula
from tegula._operator import plain_pytorch
from tegula.compat import pto_kernels
from tegula.testing import checks
from tegula.testing.accuracy import assert_accurate
from tegula.testing.inputs import Draw, describe, in_float64, is_float_tensor
from tegula.testing.record import Invalid

pytestmark = pytest.mark.filterwarnings("ignore::tegula.FallbackWarning")


def with_gradients(arguments):
    return {name: x.detach().requires_grad_() if is_float_tensor(x) else x for name, x in arguments.items()}


def floats_of(results):
    return [x for x in results.values() if is_float_tensor(x)]


def joined(tensors):
    return torch.cat([x.flatten() for x in tensors])


def test_values_in_fp32(record):
    samples = list(record.samples(Draw()))
    with plain_pytorch():
        check_each(checks.check_values, record, samples)


@pytest.mark.parametrize("types", ["bf16", "fp16", "mixed"])
def test_half_types_give_what_the_kernel_gives(record, types):
    if record.is_sampler:
        pytest.skip("it has no plain form")

    def check(record, arguments):
        native = results_of(record.operator, record, arguments)
        with plain_pytorch(), NativeCalls() as reached:
            plain = results_of(record.operator, record, arguments)
        assert not reached.calls
        for got, want in zip(floats_of(plain), floats_of(native), strict=True):
            assert (got.dtype, got.shape) == (want.dtype, want.shape)
            if got.dtype == torch.float32:
                continue
            # PyTorch rounds a product before its activation: two roundings there, and one in the kernel.
            finite = want.isfinite()
            got, want, info = got[finite].double(), want[finite].double(), torch.finfo(got.dtype)
            assert (got - want).norm() <= 1.5 * info.eps * (want.abs() + info.tiny).norm()

    check_each(check, record, finite_samples(record, types))


@pytest.mark.usefixtures("gives_floats")
def test_gradients(record):
    def gradients(function, arguments):
        leaves = with_gradients(arguments)
        result = joined(floats_of(function(leaves)))
        inputs = floats_of(leaves)
        # A result may be bf16 though the inputs are not, and both sides must get the same values.
        cotangent = Draw("bf16").normal(len(result)).to(result.dtype)
        return joined(torch.autograd.grad(result, inputs, cotangent, materialize_grads=True)), len(result)

    def check(record, arguments):
        with plain_pytorch():
            got, outputs = gradients(lambda leaves: results_of(record.operator, record, leaves), arguments)
        exact = in_float64(arguments)
        packed = {name: exact.pop(name) for name, x in arguments.items() if isinstance(x, tegula.PackedWeight)}
        want, _ = gradients(lambda leaves: checks.run_reference(record, leaves | packed), exact)
        # An input's gradient is a sum over all the outputs that it reaches.
        assert_accurate(got, want, record.terms(arguments) + outputs, "gradient")

    samples = [x for x in finite_samples(record) if all(tensor.numel() for tensor in floats_of(x))]
    check_each(check, record, [x for x in samples if floats_of(results_of(record.operator, record, x))])


def test_refusals_when_gradients_are_needed(record):
    for invalid in checks.invalid_calls(record):
        with checks.context(describe(invalid.arguments)):
            checks.check_refusal(record, Invalid(invalid.culprit, with_gradients(invalid.arguments)))


@pytest.mark.usefixtures("not_yet_warned", "gives_floats")
def test_needing_gradients_warns_once_unless_they_are_native(record):
    arguments = with_gradients(next(finite_samples(record)))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with torch.no_grad(), NativeCalls() as native:
            results_of(record.operator, record, arguments)
        assert native.calls
        assert not caught
        for _ in range(2):
            results_of(record.operator, record, arguments)
    falls_back = not (record.backward or record.only_selects)
    assert [warning.category for warning in caught] == [tegula.FallbackWarning] * falls_back


@pytest.mark.usefixtures("gives_floats")
def test_forward_mode_derivatives_are_not_lost(record):
    def derivative(function, arguments):
        with forward_ad.dual_level():
            name, x = next((name, x) for name, x in arguments.items() if is_float_tensor(x))
            dual = forward_ad.make_dual(x, Draw(seed=1).normal(*x.shape).to(x.dtype))
            return forward_ad.unpack_dual(joined(floats_of(function(arguments | {name: dual})))).tangent

    arguments = next(finite_samples(record))
    got = derivative(lambda duals: results_of(record.operator, record, duals), arguments)
    want = derivative(lambda duals: checks.run_reference(record, duals), in_float64(arguments))
    assert_accurate(got, want, record.terms(arguments) + got.numel())


class Layer(torch.nn.Module):
    def forward(self, x, weight):
        return tegula.rms_norm(tegula.linear(x, weight))


@pytest.mark.parametrize(
    "capture",
    [
        lambda inputs: make_fx(Layer())(*inputs),
        lambda inputs: torch.export.export(Layer(), inputs, strict=True).module(),
        lambda inputs: torch.export.export(Layer(), inputs, strict=False).module(),
    ],
    ids=["make_fx", "strict export", "export"],
)
def test_a_graph_recorded_without_gradients_still_gives_them(capture):
    draw = Draw("fp32")
    inputs, seed = (draw.normal(3, 8), draw.normal(5, 8)), draw.normal(3, 5)
    graph = capture(inputs)
    assert "tegula.linear" in graph.code
    leaves = [tensor.requires_grad_() for tensor in inputs]
    got, want = (torch.autograd.grad(function(*leaves), leaves, seed) for function in (graph, Layer()))
    assert all(map(torch.equal, got, want))


@pytest.mark.parametrize(
    "wrap",
    [torch.func.grad, functools.partial(torch.compile, backend="aot_eager", dynamic=True)],
    ids=["torch.func", "compile"],
)
def test_a_transformed_call_is_checked_too(wrap):
    def total(g, tokens):
        return pto_kernels.pto_gdn_chunk_cumsum(g, 1, tokens).sum()

    torch.compiler.reset()
    g = Draw().normal(10, 2).requires_grad_()
    assert wrap(total)(g, 10).isfinite().all()
    with pytest.raises((ValueError, RuntimeError), match="seq_len must be"):
        wrap(total)(g, 5)


def test_a_compiled_plain_form_may_read_cu_seqlens():
    def total(g):
        return pto_kernels.pto_gdn_chunk_cumsum(g, 2, 0, torch.tensor([0, 3, 10])).square().sum()

    g = Draw().normal(10, 2).requires_grad_()
    got, want = (torch.autograd.grad(each(g), g)[0] for each in (torch.compile(total, backend="aot_eager"), total))
    assert torch.allclose(got, want)
