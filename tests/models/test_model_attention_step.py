"""Decoding joins an attention layer into two calls, which nobody may be able to notice."""

import copy
import pickle
import sys

import pytest
import torch
import transformers
from tiny_models import DENSE, assert_near, build, from_release, operators_called, pair, prompt, unsettle

import tegula
from tegula._operator import plain_pytorch
from tegula.transformers.attention_step import attention_inputs_step, attention_output_step

pytestmark = pytest.mark.filterwarnings("error::tegula.FallbackWarning")
joins = from_release("5.4")


@torch.no_grad()
def decode(model, cache="dynamic"):
    """Three tokens after the prompt's own, with one row padded."""
    mask = torch.ones_like(prompt())
    mask[0, :5] = 0
    options = dict(max_new_tokens=4, output_logits=True, return_dict_in_generate=True, disable_compile=True)
    return torch.stack(model.generate(prompt(), attention_mask=mask, cache_implementation=cache, **options).logits)


def steps_of(model):
    called = operators_called(lambda: decode(model))
    return called.get("attention_inputs_step", 0) // 3, called.get("attention_output_step", 0) // 3


def with_separate_calls(model):
    separate = copy.deepcopy(model)
    for name, module in separate.named_modules():
        if name.endswith("q_proj"):
            module.register_forward_hook(lambda *_: None)
    return separate


@joins
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("family", "options", "steps"),
    [
        ("llama", {"attention_bias": True}, (2, 2)),
        ("mistral", {"sliding_window": 6}, (2, 2)),
        ("qwen2", {}, (2, 2)),
        ("qwen3", {}, (2, 2)),
        ("qwen3_5", {}, (1, 0)),
        ("qwen3_next", {}, (1, 0)),
    ],
)
def test_joined_calls_give_the_bits_of_separate_ones(family, options, steps, dtype):
    _, joined = pair(family, dtype, **options)
    separate = with_separate_calls(joined)
    assert (steps_of(joined), steps_of(separate)) == (steps, (0, 0))
    assert torch.equal(decode(joined), decode(separate))


@joins
@pytest.mark.parametrize("scheme", ["int8", "int4"])
def test_quantised_weights_are_joined_too(scheme):
    joined = tegula.accelerate(build("qwen2"), quantize=scheme)
    assert steps_of(joined) == (2, 2)
    assert torch.equal(decode(joined), decode(with_separate_calls(joined)))


@joins
@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_layers_with_no_rotary_embedding(cache):
    torch.manual_seed(0)
    plain = unsettle(transformers.SmolLM3ForCausalLM(transformers.SmolLM3Config(**DENSE, no_rope_layers=[1, 0])))
    fast = tegula.accelerate(copy.deepcopy(plain))
    assert steps_of(fast) == (2, 2)
    assert_near(decode(fast, cache), decode(plain, cache))


@pytest.mark.parametrize("child", ["q_proj", "v_proj", "o_proj", "q_norm", "k_norm"])
def test_a_hooked_child_is_still_called(child):
    plain, fast = pair("qwen3")
    for model in (plain, fast):
        getattr(model.model.layers[0].self_attn, child).register_forward_hook(lambda _module, _inputs, out: out + 0.5)
    assert_near(decode(fast), decode(plain))


@pytest.mark.parametrize("scaling", [1.0, None])
def test_settings_that_change_later_are_honoured(scaling):
    plain, fast = pair("qwen3")
    for model in (plain, fast):
        model.model.layers[0].self_attn.scaling = scaling
        model.model.layers[0].self_attn.use_rope = False  # Only SmolLM3 reads it.
        model.model.layers[1].self_attn.k_norm.variance_epsilon = 0.5
    assert_near(decode(fast), decode(plain))


@pytest.mark.parametrize("patched", ["rotary", "pytorch", "interface"])
def test_a_later_patch_is_honoured(monkeypatch, patched):
    plain, fast = pair("llama")
    home = sys.modules[type(plain).__module__]
    if patched == "rotary":
        monkeypatch.setattr(home, "apply_rotary_pos_emb", lambda q, k, *_: (2 * q, k))
    elif patched == "pytorch":
        monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", lambda q, *_, **__: q)
    else:
        local = home.ALL_ATTENTION_FUNCTIONS._local_mapping
        monkeypatch.setitem(local, "sdpa", lambda _module, q, *_, **__: (q.transpose(1, 2), None))
    assert_near(decode(fast), decode(plain))


def test_a_layer_that_does_more_is_not_joined(monkeypatch):
    model = build("llama")
    kind = type(model.model.layers[0].self_attn)
    monkeypatch.setattr(kind, "q_proj", property(lambda self: doubled(self._modules["q_proj"])), raising=False)

    def doubled(layer):
        def call(x):
            return 2 * layer(x)

        call.out_features = layer.out_features
        return call

    want = decode(model)
    assert steps_of(tegula.accelerate(model)) == (0, 0)
    assert_near(decode(model), want)


def test_a_pickled_model_still_joins():
    _, fast = pair("llama")
    assert steps_of(pickle.loads(pickle.dumps(fast))) == steps_of(fast)


def noise(*shapes):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator) for shape in shapes]


def input_arguments(is_gated=False):
    weights = [(32, 6), (16, 6), (16, 6), (32,), (16,), (16,), (8,), (8,)]
    return [*noise((2, 1, 6), *weights, (2, 1, 4), (2, 1, 4)), 8, is_gated, 1e-3, 1.0]


def output_arguments():
    q, k, v, mask, weight, bias = noise((2, 4, 1, 8), (2, 2, 5, 8), (2, 2, 5, 8), (2, 1, 1, 5), (6, 32), (6,))
    return [q, k, v, mask, 0.4, weight, bias]


@pytest.mark.parametrize(
    ("step", "arguments"),
    [
        (attention_inputs_step, input_arguments()),
        (attention_inputs_step, input_arguments(is_gated=True)),
        (attention_output_step, output_arguments()),
    ],
    ids=["inputs", "gated inputs", "output"],
)
def test_the_plain_form_agrees_and_opcheck_passes(step, arguments):
    got = step(*arguments)
    with plain_pytorch():
        want = step(*arguments)
    for result, expected in zip(got, want, strict=True):
        assert_near(result, expected)
    operator = getattr(torch.ops.tegula, step.__name__).default
    assert set(torch.library.opcheck(operator, tuple(arguments)).values()) == {"SUCCESS"}


@pytest.mark.parametrize(
    ("step", "arguments"), [(attention_inputs_step, input_arguments()), (attention_output_step, output_arguments())]
)
def test_each_mismatched_shape_is_refused(step, arguments):
    for position, tensor in enumerate(arguments):
        if torch.is_tensor(tensor):
            spoilt = [*arguments[:position], tensor[..., 1:], *arguments[position + 1 :]]
            with pytest.raises(ValueError, match=rf"tegula\.{step.__name__}: \w+ must be"):
                step(*spoilt)
