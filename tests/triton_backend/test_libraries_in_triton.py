"""Kernels that others wrote, unchanged: fla-core's and liger-kernel's."""

import importlib
import sys

import pytest
import torch
import torch.nn.functional as F

import tegula
from tegula.testing.inputs import Draw
from tegula.testing.records import linear_attention

slow = pytest.mark.slow


def results_and_gradients(function, inputs):
    leaves = [each.clone().requires_grad_(each.is_floating_point()) for each in inputs]
    # Some of the kernels write over their inputs, and over the incoming gradients.
    results = function(*(each.clone() for each in leaves))
    results = [each for each in (results if isinstance(results, tuple) else [results]) if each is not None]
    values, generator = [each.detach().clone() for each in results], torch.Generator().manual_seed(1)
    torch.autograd.backward(results, [torch.randn(each.shape, generator=generator) for each in results])
    return [*values, *(each.grad for each in leaves)]


def assert_same(function, reference, inputs):
    for got, expected in zip(
        results_and_gradients(function, inputs), results_and_gradients(reference, inputs), strict=True
    ):
        assert (got is None) == (expected is None)
        if got is not None:
            assert (got - expected).norm() <= 1e-5 * expected.norm()


@pytest.mark.parametrize("packed", [False, pytest.param(True, marks=slow)])
def test_the_chunked_delta_rule_of_fla(monkeypatch, packed):
    from triton.runtime.autotuner import Autotuner

    # Each configuration would be one more build, and any must be right.
    monkeypatch.setattr(Autotuner, "prune_configs", lambda self, _: self.configs[-1:])
    monkeypatch.delitem(sys.modules, "fla")
    theirs = importlib.import_module("fla.ops.gated_delta_rule").chunk_gated_delta_rule
    options = dict(output_final_state=True, cu_seqlens=torch.tensor([0, 70, 150]) if packed else None)
    call = linear_attention.call(Draw(), 1, 150, 2, 2, 64, 64, initial_state=Draw().normal(1 + packed, 2, 64, 64))
    names = ["q", "k", "v", "g", "beta", "initial_state"]

    def by_position(rule):
        return lambda *tensors: rule(**dict(zip(names, tensors, strict=True)), **options)

    assert_same(by_position(theirs), by_position(tegula.chunk_gated_delta_rule), [call[name] for name in names])


def rms_norm(x, weight):
    return F.rms_norm(x, weight.shape, weight, 1e-6)


def rotate(x, cos, sin):
    first, second = x.chunk(2, -1)
    return x * cos[:, None] + torch.cat([-second, first], -1) * sin[:, None]


def sparsemax(x):
    ordered = x.sort(-1, descending=True).values
    thresholds = (ordered.cumsum(-1) - 1) / torch.arange(1, x.shape[-1] + 1)
    return (x - thresholds.amax(-1, keepdim=True)).relu()


def liger_cases():
    """For each: its function in liger_kernel.transformers.functional as we call it, PyTorch's, and the inputs."""
    draw = Draw()
    x, y, (weight, bias) = draw.normal(9, 70), draw.normal(9, 70), draw.normal(2, 70)
    labels = torch.tensor([3, 69, -100, 0, 5, 5, 41, 8, 2])
    angles = draw.normal(1, 9, 8).repeat(1, 1, 2)
    tables, target = (angles.cos(), angles.sin()), y.softmax(-1)
    return {
        "rms_norm": (lambda f, x, w: f(x, w, 1e-6), rms_norm, [x, weight]),
        "layer_norm": (lambda f, *args: f(*args, 1e-5), lambda x, w, b: F.layer_norm(x, [70], w, b), [x, weight, bias]),
        "fused_add_rms_norm": (
            lambda f, *args: f(*args, 1e-6),
            lambda x, y, w: (rms_norm(x + y, w), x + y),
            [x, y, weight],
        ),
        "group_norm": (
            lambda f, *args: f(*args, 70, 5, 1e-5),
            lambda x, w, b: F.group_norm(x, 5, w, b),
            [draw.normal(2, 70, 12), weight, bias],
        ),
        "swiglu": (lambda f, x, y: f(x, y), lambda x, y: F.silu(x) * y, [x, y]),
        "geglu": (lambda f, x, y: f(x, y), lambda x, y: F.gelu(x, approximate="tanh") * y, [x, y]),
        "softmax": (lambda f, x: f(x), lambda x: x.softmax(-1), [x]),
        "sparsemax": (lambda f, x: f(x), sparsemax, [x]),
        "cross_entropy": (
            lambda f, x, t: f(x, t, label_smoothing=0.1),
            lambda x, t: F.cross_entropy(x, t, label_smoothing=0.1),
            [x, labels],
        ),
        "fused_linear_cross_entropy": (
            lambda f, x, w, t: f(x, w, t),
            lambda x, w, t: F.cross_entropy(x @ w.T, t),
            [x, draw.normal(70, 70, scale=0.1), labels],
        ),
        "kl_div": (
            lambda f, x: f(x, target, reduction="batchmean"),
            lambda x: F.kl_div(x, target, reduction="batchmean"),
            [x.log_softmax(-1)],
        ),
        "tvd": (lambda f, x: f(x, target, reduction="sum"), lambda x: (x - target).abs().sum() / 2, [x.softmax(-1)]),
        "rope": (
            lambda f, q, k: f(q, k, *tables),
            lambda q, k: (rotate(q, *tables), rotate(k, *tables)),
            [draw.normal(1, 3, 9, 16), draw.normal(1, 1, 9, 16)],
        ),
    }


QUICK = {"rms_norm", "swiglu", "cross_entropy", "rope"}


@pytest.mark.parametrize("name", [name if name in QUICK else pytest.param(name, marks=slow) for name in liger_cases()])
def test_an_operator_of_liger(name):
    call, reference, inputs = liger_cases()[name]
    function = getattr(importlib.import_module("liger_kernel.transformers.functional"), f"liger_{name}")
    assert_same(lambda *tensors: call(function, *tensors), reference, inputs)
