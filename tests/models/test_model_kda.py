"""Models with KDA layers give the plain model's answers and gradients, on the kernels."""

import copy
import itertools
import pickle

import pytest
import torch
from tiny_models import (
    KDA_VARIANTS,
    assert_near,
    build_kda,
    from_release,
    operators_called,
    prompt,
    quantise_beside,
    relative_error,
)

import tegula

every_variant = pytest.mark.parametrize(
    "variant", [pytest.param(name, marks=from_release(release)) for name, (release, *_) in KDA_VARIANTS.items()]
)
pytestmark = [from_release("5.16"), pytest.mark.filterwarnings("error::tegula.FallbackWarning")]


def pair(variant, dtype=torch.float32):
    plain = build_kda(variant, dtype)
    return plain, tegula.accelerate(copy.deepcopy(plain))


def first_kda_layer(model):
    return next(module for module in model.modules() if hasattr(module, "forget_gate"))


def in_pieces(models, ends):
    outputs, cache = [], None
    for model, (start, end) in zip(itertools.cycle(models), itertools.pairwise([0, *ends])):
        result = model(prompt()[:, start:end], past_key_values=cache, use_cache=True)
        cache = result.past_key_values
        outputs.append(result.last_hidden_state)
    return torch.cat(outputs, 1)


@every_variant
@torch.no_grad()
def test_a_padded_prompt_runs_on_the_kernels(variant):
    plain, fast = pair(variant)
    mask = torch.ones_like(prompt())
    mask[1, :6] = 0
    got, want = (model(prompt(), attention_mask=mask).last_hidden_state[mask.bool()] for model in (fast, plain))
    assert_near(got, want)
    assert {"chunk_kda", "causal_conv1d_fn", "rms_norm", "rms_norm_gated"} <= set(
        operators_called(lambda: fast(prompt()))
    )


@every_variant
@torch.no_grad()
def test_a_cache_passes_between_plain_and_accelerated_models(variant):
    plain, fast = pair(variant)
    whole = plain(prompt()).last_hidden_state
    for models in ([fast], [plain, fast], [fast, plain]):
        assert_near(in_pieces(models, [9, 10, 11, 19, 20, 21]), whole)
    assert "fused_recurrent_kda" in operators_called(lambda: in_pieces([fast], [9, 10]))


@every_variant
@pytest.mark.usefixtures("not_yet_warned")
def test_gradients(variant):
    plain, fast = pair(variant)
    seed = torch.randn(2, 21, 32)

    def gradients(model):
        result = model(prompt(), use_cache=False).last_hidden_state
        return torch.autograd.grad(result, list(first_kda_layer(model).parameters()), seed)

    for got, want in zip(gradients(fast), gradients(plain), strict=True):
        assert_near(got, want, 1e-4)
    assert "delta_rule_backward" in operators_called(lambda: gradients(fast))


@every_variant
@torch.no_grad()
def test_bf16_is_as_accurate_as_pytorch(variant):
    plain, fast = map(first_kda_layer, pair(variant, torch.bfloat16))
    x = torch.randn(2, 40, 32).bfloat16()
    exact = copy.deepcopy(plain).float()(x.float())
    assert fast(x).dtype == torch.bfloat16
    assert relative_error(fast(x), exact) <= 1.2 * relative_error(plain(x), exact)


@torch.no_grad()
def test_a_hooked_forget_gate_is_called():
    layers, x = [first_kda_layer(model) for model in pair("glm")], torch.randn(2, 9, 32)
    for layer in layers:
        layer.forget_gate.register_forward_hook(lambda _module, _inputs, gate: gate / 50)
    assert_near(layers[1](x), layers[0](x))
    assert "chunk_kda" in operators_called(lambda: layers[1](x))


@torch.no_grad()
def test_a_forget_gate_that_is_patched_later_is_called(monkeypatch):
    (plain, fast), x = map(first_kda_layer, pair("glm")), torch.randn(2, 9, 32)
    own_forward = type(plain.forget_gate).forward
    monkeypatch.setattr(type(plain.forget_gate), "forward", lambda self, x: own_forward(self, x) / 50)
    assert_near(fast(x), plain(x))


def test_a_skipped_forget_gate_keeps_its_layer_on_pytorch():
    model = tegula.accelerate(pair("glm")[0], skip=["*forget_gate"])
    assert "skip" in tegula.acceleration_report(model).left["layers.0.self_attn"]


@torch.no_grad()
def test_an_accelerated_layer_can_be_pickled():
    fast, x = first_kda_layer(pair("glm")[1]), torch.randn(2, 9, 32)
    assert torch.equal(pickle.loads(pickle.dumps(fast))(x), fast(x))


@torch.no_grad()
def test_packed_sequences_are_kept_apart():
    plain, fast = map(first_kda_layer, pair("glm"))
    x, ends = torch.randn(1, 20, 32), [0, 2, 11, 20]
    want = torch.cat([plain(x[:, start:end]) for start, end in itertools.pairwise(ends)], 1)
    assert_near(fast(x, cu_seq_lens_q=torch.tensor(ends, dtype=torch.int32)), want)


@from_release("5.25")
@torch.no_grad()
def test_rejected_tokens_are_rolled_back():
    plain, fast = pair("kimi")
    cache = fast(prompt()[:, :10], use_cache=True).past_key_values
    cache.activate_past_recording(recurrent_states_to_keep=3)
    fast(prompt()[:, 10:16], past_key_values=cache)
    cache.crop(-2)
    got = fast(prompt()[:, 14:], past_key_values=cache).last_hidden_state
    assert_near(got, plain(prompt()).last_hidden_state[:, 14:])


def test_a_layer_that_computes_something_else_is_left_alone_and_reported():
    plain, _ = pair("glm")
    gate_class = type(first_kda_layer(plain).forget_gate)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gate_class, "forward", lambda self, x, own=gate_class.forward: own(self, x) / 50)
        report = tegula.acceleration_report(tegula.accelerate(plain))
    assert "computes something else" in report.left["layers.0.self_attn"]


@every_variant
@torch.no_grad()
def test_quantised_weights(variant):
    plain, _ = pair(variant)
    fast = quantise_beside(plain, "int4")
    assert "KDA" in str(tegula.acceleration_report(fast).replaced.values())
    assert_near(in_pieces([fast], [17, 18, 21]), in_pieces([plain], [17, 18, 21]))
