"""Decoding joins several operators into one call, which nobody may be able to notice."""

import copy
import functools

import pytest
import torch
from tiny_models import assert_near, build, operators_called, pair, prompt

import tegula
from tegula._operator import plain_pytorch
from tegula.transformers.decode_step import gated_delta_step, gated_mlp_step

PROJECTIONS = ["mlp.gate_proj", "mlp.down_proj", "linear_attn.in_proj_qkv", "linear_attn.out_proj"]


@torch.no_grad()
def decode(model, tokens=3):
    cache = model(prompt()).past_key_values
    return torch.cat([model(prompt()[:, [index]], past_key_values=cache).logits for index in range(tokens)], 1)


def step_arguments():
    projections = [(56, 8), (24, 8), (4, 8), (4, 8), (8, 24)]
    shapes = [(2, 1, 8), *projections, (56, 1, 4), (56,), (4,), (4,), (6,), (2, 56, 4), (2, 4, 8, 6)]
    generator = torch.Generator().manual_seed(0)
    return [*(torch.randn(shape, generator=generator) for shape in shapes), 1e-6]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_joined_calls_give_the_bits_of_separate_ones(dtype):
    _, joined = pair(dtype=dtype)
    separate = copy.deepcopy(joined)
    for module in separate.modules():
        if isinstance(module, torch.nn.Linear):
            module.register_forward_hook(lambda *_: None)
    called = operators_called(lambda: decode(joined, 1))
    assert (called["gated_delta_step"], called["gated_mlp_step"]) == (2, 3)
    assert not any("step" in name for name in operators_called(lambda: decode(separate, 1)))
    assert torch.equal(decode(joined), decode(separate))


def hook(module):
    module.register_forward_hook(lambda _module, _inputs, out: out + 0.5)


def wrap_forward(module):
    module.forward = functools.partial(lambda inner, x: inner(x) + 0.5, module.forward)


def add_bias(module):
    module.bias = torch.nn.Parameter(torch.full((module.out_features,), 0.5))


def parametrise(module):
    torch.nn.utils.parametrize.register_parametrization(module, "weight", torch.nn.Tanh())


@pytest.mark.parametrize("name", PROJECTIONS)
@pytest.mark.parametrize("change", [hook, wrap_forward, add_bias, parametrise])
def test_a_changed_projection_is_still_called(name, change):
    plain, fast = pair()
    for model in (plain, fast):
        change(model.model.layers[0].get_submodule(name))
    assert_near(decode(fast), decode(plain))


def test_a_hooked_norm_is_still_called():
    plain, fast = pair()
    for model in (plain, fast):
        hook(model.model.layers[0].linear_attn.norm)
    assert_near(decode(fast), decode(plain))


def test_a_skipped_projection_is_not_joined():
    fast = tegula.accelerate(build(), skip=["*.down_proj", "*.in_proj_z", "*.k_proj"])
    assert not any("step" in name for name in operators_called(lambda: decode(fast, 1)))


def test_the_plain_forms_agree():
    ours, theirs = step_arguments(), step_arguments()
    x, weights = ours[0], (ours[1], ours[1].flip(0), ours[1].T)
    got = [gated_delta_step(*ours), *ours[-3:-1], gated_mlp_step(x, *weights)]
    with plain_pytorch():
        want = [gated_delta_step(*theirs), *theirs[-3:-1], gated_mlp_step(x, *weights)]
    for result, expected in zip(got, want, strict=True):
        assert_near(result, expected)


def test_both_pass_opcheck():
    arguments = step_arguments()
    for operator, inputs in [
        (torch.ops.tegula.gated_delta_step.default, arguments),
        (torch.ops.tegula.gated_mlp_step.default, [arguments[0], arguments[1], arguments[1], arguments[1].T]),
    ]:
        assert set(torch.library.opcheck(operator, tuple(inputs)).values()) == {"SUCCESS"}


@pytest.mark.parametrize("position", range(13))
def test_a_mismatched_shape_is_refused_before_the_states_change(position):
    arguments = step_arguments()
    arguments[position] = arguments[position][1:]
    before = [state.clone() for state in arguments[-3:-1]]
    with pytest.raises(ValueError, match=r"tegula\.gated_delta_step: \w+ must be"):
        gated_delta_step(*arguments)
    assert all(map(torch.equal, arguments[-3:-1], before))


def mlp_arguments():
    """The gate is float, and the others are quantised, each in its own way."""
    x, gate = step_arguments()[:2]
    packed = [
        tegula.pack_weight(gate.flip(0), quantize="int8"),
        tegula.pack_weight(gate.T, quantize="int4", group_size=16),
    ]
    return [x, gate, packed[0]._data, packed[1]._data, [56, 8, 8, 8, 56, 16]], packed


def test_float_and_quantised_weights_may_be_mixed():
    arguments, (up, down) = mlp_arguments()
    want = gated_mlp_step(*arguments[:2], up.unpack(), down.unpack())
    assert_near(gated_mlp_step(*arguments), want)
    with plain_pytorch():
        assert_near(gated_mlp_step(*arguments), want)
    assert set(torch.library.opcheck(torch.ops.tegula.gated_mlp_step.default, tuple(arguments)).values()) == {"SUCCESS"}


@pytest.mark.parametrize(
    "packing", [[], [56, 8, 8], [56, 7, 7, 8, 56, 16], [56, 8, 8, 99, 56, 16], [56, 8, 8, 8, 56, 8]]
)
def test_a_packing_that_is_not_the_panels_is_refused(packing):
    with pytest.raises(ValueError, match=r"tegula\.gated_mlp_step: (up|down) must be"):
        gated_mlp_step(*mlp_arguments()[0][:4], packing)
