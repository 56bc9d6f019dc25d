"""Backward kernels among the rest of autograd: higher orders, batching, checkpointing, hooks and compilation."""

import pytest
import torch
from operator_helpers import NativeCalls, check_each, one_sample_per_option
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint

import tegula
from tegula._operator import plain_pytorch
from tegula.testing.accuracy import same_bits
from tegula.testing.gradient_checks import differentiable
from tegula.testing.inputs import Draw, in_float64, map_tensors

pytestmark = [pytest.mark.filterwarnings("ignore::tegula.FallbackWarning"), pytest.mark.usefixtures("own_kernels")]


class Case:
    """A sample as a function from its differentiable inputs to its first result."""

    def __init__(self, record, arguments, function=None, names=None):
        self.record, self.arguments, self.function = record, arguments, function or record.operator
        self.names = names or differentiable(record, arguments)
        self.inputs = [arguments[name].clone().requires_grad_() for name in self.names]
        with torch.no_grad():
            result = self(*self.inputs)
        self.seed = Draw(seed=3).normal(*result.shape).to(result.dtype)

    def __call__(self, *inputs):
        written = map_tensors(torch.clone, {name: self.arguments.get(name) for name in self.record.mutates})
        written = {name: value for name, value in written.items() if value is not None}
        result = self.function(**self.arguments | written | dict(zip(self.names, inputs, strict=True)))
        return result[0] if isinstance(result, tuple) else result

    def gradients(self, result=None, seed=None, **options):
        result = self(*self.inputs) if result is None else result
        return torch.autograd.grad(result, self.inputs, self.seed if seed is None else seed, **options)

    def exact(self):
        return Case(self.record, in_float64(self.arguments), self.record.reference, self.names)


def for_cases(record, check, types="fp32"):
    samples = [sample for sample in one_sample_per_option(record, types) if not record.backward.declines(sample)]
    check_each(lambda record, arguments: check(Case(record, arguments)), record, samples[:1] + samples[1:][-1:])


def assert_near(got, want):
    """The kernels' accuracy is tested elsewhere. A lost term or a wrong route errs by far more than this."""
    for ours, theirs in zip(got, want, strict=True):
        assert (ours - theirs).norm() <= 1e-4 * theirs.norm()


def assert_same(got, want):
    assert all(same_bits(ours, theirs) for ours, theirs in zip(got, want, strict=True))


def test_second_derivatives(trainable):
    def of_the_gradients_norm(case):
        inputs = [*case.inputs, case.seed.requires_grad_()]
        norm = sum(gradient.square().sum() for gradient in case.gradients(create_graph=True))
        return torch.autograd.grad(norm, inputs, materialize_grads=True)

    for_cases(trainable, lambda case: assert_near(of_the_gradients_norm(case), of_the_gradients_norm(case.exact())))


@pytest.mark.parametrize("how", ["is_grads_batched", "vmap"])
def test_batches_of_incoming_gradients(trainable, how):
    def check(case):
        result, seeds = case(*case.inputs), torch.stack([case.seed, case.seed.square()])
        if how == "vmap":
            got = torch.vmap(lambda seed: case.gradients(result, seed))(seeds)
        else:
            got = case.gradients(result, seeds, is_grads_batched=True)
        assert_near(got, map(torch.stack, zip(*(case.gradients(seed=seed) for seed in seeds), strict=True)))

    for_cases(trainable, check)


def test_forward_mode_over_the_backward_pass(trainable):
    def check(case):
        result, tangent = case(*case.inputs), case.seed.square()
        with forward_ad.dual_level():
            duals = case.gradients(result, forward_ad.make_dual(case.seed, tangent), create_graph=True)
            got = [forward_ad.unpack_dual(dual).tangent for dual in duals]
        assert_near(got, case.gradients(seed=tangent))

    for_cases(trainable, check)


def test_torch_func(trainable):
    for_cases(trainable, lambda case: assert_near(torch.func.vjp(case, *case.inputs)[1](case.seed), case.gradients()))


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(trainable, reentrant):
    def check(case):
        checkpoint(case, *case.inputs, use_reentrant=reentrant).backward(case.seed)
        assert_same([x.grad for x in case.inputs], case.gradients())

    for_cases(trainable, check, "mixed")


def test_saved_tensor_hooks_see_all_that_is_kept(trainable):
    def check(case):
        want = case.gradients()
        with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda x: x):
            result = case(*case.inputs)
        for x in case.inputs:
            x.data.fill_(torch.nan)
        assert_same(case.gradients(result), want)

    for_cases(trainable, check, "mixed")


def test_results_may_be_changed_in_place(trainable):
    def check(case):
        assert_same(case.gradients(case(*case.inputs).mul_(2)), case.gradients(seed=2 * case.seed))

    for_cases(trainable, check)


def test_compiled_gradients_are_the_kernels(trainable):
    def check(case):
        torch.compiler.reset()
        compiled = Case(case.record, case.arguments)
        compiled.function = torch.compile(case.record.function, fullgraph=True, dynamic=True, backend="aot_eager")
        assert_same(compiled.gradients(), case.gradients())

    for_cases(trainable, check, "mixed")


def test_opcheck_with_gradients(trainable):
    def check(case):
        with NativeCalls() as native:
            case.gradients()
        for name, (operator, args, kwargs) in zip(native.names, native.calls, strict=True):
            if name.endswith("_backward"):
                args = [x.detach() if isinstance(x, torch.Tensor) else x for x in args]
            torch.library.opcheck(operator, tuple(args), kwargs)

    for_cases(trainable, check)


class Layer(torch.nn.Linear):
    def forward(self, x):
        return tegula.linear(x, self.weight, self.bias)


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_module_keeps_the_backward_kernel(strict):
    layer, x = Layer(8, 5), Draw().normal(3, 8)
    graph = torch.export.export(layer, (x,), strict=strict).module()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        got = torch.autograd.grad(graph(x).square().sum(), [*graph.parameters()])
    assert "tegula::linear_backward" in {event.key for event in profile.key_averages()}
    assert_same(got, torch.autograd.grad(layer(x).square().sum(), [*layer.parameters()]))


@pytest.mark.usefixtures("not_yet_warned")
def test_a_recorded_call_that_the_backward_kernel_declines_runs_as_plain_pytorch():
    x, weight = Draw().normal(3, 8), Draw().normal(5, 8)
    graph = make_fx(lambda x: tegula.linear(x, weight, activation="silu"))(x)
    with pytest.warns(tegula.FallbackWarning):
        got = torch.autograd.grad(graph(x.requires_grad_()).sum(), x)
    assert_near(got, torch.autograd.grad(torch.nn.functional.silu(x @ weight.T).sum(), x))


def test_a_changed_input_is_an_error():
    x = torch.ones(4, requires_grad=True) * 2
    result = tegula.swiglu(x)
    x.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


@pytest.mark.parametrize("create_graph", [False, True])
def test_one_tensor_in_two_places(create_graph):
    x = Draw().normal(9).requires_grad_()
    got = torch.autograd.grad(tegula.swiglu(x, x).sum(), x, create_graph=create_graph)
    assert_near(got, torch.autograd.grad((x.sigmoid() * x * x).sum(), x))


def test_a_recorded_backward_pass_can_be_differentiated():
    def slope(x):
        return torch.autograd.grad(tegula.swiglu(x).sum(), x)[0]

    x = Draw().normal(8).requires_grad_()
    graph = make_fx(slope)(x)
    assert "swiglu_backward" in graph.code
    want = torch.autograd.functional.hessian(lambda x: (x[:4].sigmoid() * x[:4] * x[4:]).sum(), x).sum(0)
    assert_near(torch.autograd.grad(graph(x).sum(), x), [want])


@pytest.mark.parametrize(
    "convert", [lambda x: x.to("meta"), lambda x: TwoTensor(x, x.clone())], ids=["meta", "wrapper"]
)
def test_other_devices_and_subclasses_get_pytorchs_gradients(convert):
    x = convert(Draw().normal(8)).requires_grad_()
    with NativeCalls() as native:
        tegula.swiglu(x).sum().backward()
    assert not native.calls
    assert x.grad.shape == x.shape


@pytest.mark.parametrize("types", ["fp32", "bf16", "mixed"])
def test_an_input_may_be_overwritten_if_the_plain_form_allows_it(trainable, types):
    def gradients(case, index):
        inputs = [x * 1 for x in case.inputs]
        result = case(*inputs)
        inputs[index].detach().fill_(torch.nan)
        return torch.autograd.grad(result, case.inputs, case.seed, materialize_grads=True)

    def check(case):
        for index, name in enumerate(case.names):
            if (trainable.name, name) in [("linear", "weight"), ("unit_tri_inv", "m")] or "matmul" in trainable.name:
                continue
            try:
                with plain_pytorch():
                    gradients(case, index)
            except RuntimeError:
                continue
            assert_same(gradients(case, index), case.gradients())

    for_cases(trainable, check, types)


def test_inputs_may_come_from_inference_mode():
    weight, x = Draw().normal(8).requires_grad_(), Draw(seed=1).normal(3, 8)
    with torch.inference_mode():
        features = x.clone()
    assert torch.equal(*(torch.autograd.grad(tegula.rms_norm(each, weight).sum(), weight)[0] for each in (features, x)))


def test_an_incoming_gradient_may_be_sparse():
    x, index = Draw().normal(4, 8).requires_grad_(), torch.tensor([[0], [2]])
    picked = (tegula.rms_norm(x).gather(1, index, sparse_grad=sparse).sum() for sparse in (True, False))
    assert torch.equal(*(torch.autograd.grad(each, x)[0] for each in picked))
