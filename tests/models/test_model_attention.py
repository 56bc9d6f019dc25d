"""Attention layers and their rotary embeddings."""

import copy
import pickle
import sys

import pytest
import torch
import transformers
from tiny_models import assert_near, assert_same_logits, operators_called, operators_in_a_pass, pair, prompt, unsettle

import tegula
from tegula.transformers import attention_functions

pytestmark = pytest.mark.filterwarnings("error::tegula.FallbackWarning")
LAYER = "model.layers.0.self_attn"


@pytest.mark.parametrize(("family", "rotations"), [("llama", 4), ("qwen3", 4), ("gemma", 0), ("gpt2", 0)])
def test_every_layer_runs_on_the_kernels_and_no_other_model_does(family, rotations):
    plain, fast = pair(family)
    plain.config = fast.config
    called = operators_in_a_pass(fast)
    assert called["flash_attention"] == 2
    assert called.get("apply_rotary", 0) == rotations
    assert not operators_in_a_pass(plain)
    assert not operators_in_a_pass(tegula.restore(fast))


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("is_padded", [False, True])
@pytest.mark.parametrize("window", [None, 6])
def test_generation_with_each_mask(cache, is_padded, window):
    mask = torch.ones_like(prompt())
    mask[0, :5] = 1 - is_padded
    options = dict(max_new_tokens=4, output_logits=True, return_dict_in_generate=True, disable_compile=True)
    want, got = (
        torch.stack(model.generate(prompt(), attention_mask=mask, cache_implementation=cache, **options).logits)
        for model in pair("mistral", sliding_window=window)
    )
    assert_near(got, want)


@torch.no_grad()
def test_a_mask_of_the_callers_own():
    bias = torch.randn(2, 1, 21, 21, generator=torch.Generator().manual_seed(0))
    want, got = (model(prompt(), attention_mask=bias).logits for model in pair("llama"))
    assert_near(got, want)


@torch.no_grad()
def test_an_encoder_and_cross_attention():
    torch.manual_seed(0)
    sizes = dict(d_model=16, encoder_attention_heads=2, decoder_attention_heads=2, encoder_ffn_dim=8, decoder_ffn_dim=8)
    config = transformers.BartConfig(vocab_size=96, encoder_layers=1, decoder_layers=1, init_std=0.3, **sizes)
    plain = unsettle(transformers.BartModel(config))
    fast = tegula.accelerate(copy.deepcopy(plain))
    inputs = dict(input_ids=prompt(), attention_mask=prompt() > 20, decoder_input_ids=prompt(tokens=4))
    assert_near(fast(**inputs).last_hidden_state, plain(**inputs).last_hidden_state)
    assert operators_called(lambda: fast(**inputs))["flash_attention"] == 3


@torch.no_grad()
def test_an_image_and_text_with_multimodal_rotary():
    torch.manual_seed(0)
    rope = dict(rope_type="default", mrope_section=[2, 3, 3], rope_theta=100.0)
    text = dict(vocab_size=96, hidden_size=32, intermediate_size=16, num_hidden_layers=1, rope_parameters=rope)
    heads = dict(num_attention_heads=2, num_key_value_heads=1, initializer_range=0.2, bos_token_id=0, eos_token_id=0)
    vision = dict(depth=1, embed_dim=16, hidden_size=32, num_heads=2, patch_size=2, initializer_range=0.2)
    config = transformers.Qwen2VLConfig(
        text_config=text | heads, vision_config=vision, image_token_id=95, vision_start_token_id=94
    )
    plain = unsettle(transformers.Qwen2VLForConditionalGeneration(config))
    fast = tegula.accelerate(copy.deepcopy(plain))
    ids = torch.tensor([[3, 94, *[95] * 6, 7, 8]])
    inputs = dict(input_ids=ids, pixel_values=torch.randn(24, 24), image_grid_thw=torch.tensor([[1, 4, 6]]))
    inputs["mm_token_type_ids"] = (ids == 95).int()
    assert_near(fast(**inputs).logits, plain(**inputs).logits)
    called = operators_called(lambda: fast(**inputs))
    assert (called["flash_attention"], called["apply_rotary"]) == (2, 4)


def test_sections_of_channels_as_older_releases_take_them():
    def own(q, k, cos, sin, sections):
        axes = torch.arange(3).repeat_interleave(torch.tensor(sections)).tile(2).expand(1, *cos.shape[1:])
        rotate = sys.modules[type(pair("llama")[0]).__module__].apply_rotary_pos_emb
        return rotate(q, k, cos.gather(0, axes)[0], sin.gather(0, axes)[0])

    assert attention_functions.rotary_for("apply_multimodal_rotary_pos_emb", own) is not None


def test_a_rotary_that_differs_is_left():
    assert attention_functions.rotary_for("apply_rotary_pos_emb", lambda q, k, cos, sin: (q * cos[:, None], k)) is None


def test_gradients_and_dropout_take_pytorchs_route():
    plain, fast = pair("llama", attention_dropout=0.5)
    called = operators_called(lambda: fast(prompt()))
    assert not {"flash_attention", "apply_rotary"} & set(called)
    results = []
    for model in (fast, plain):
        torch.manual_seed(0)
        with torch.no_grad():
            results.append(model.train()(prompt()).logits)
    assert_near(*results)


def test_a_matrix_unit_keeps_the_prompt(matrix_unit):
    _, fast = pair("llama", torch.bfloat16)
    assert "flash_attention" not in operators_in_a_pass(fast)
    with torch.no_grad():
        assert "flash_attention" in operators_called(lambda: fast(prompt(tokens=2)))


@torch.no_grad()
def test_eager_attention_still_gives_its_weights():
    plain, fast = pair("llama")
    for model in (plain, fast):
        model.set_attn_implementation("eager")
    assert_near(*(model(prompt(), output_attentions=True).attentions[1] for model in (fast, plain)))
    assert "sdpa" in tegula.acceleration_report(fast).left[LAYER]


def test_a_later_patch_is_honoured(monkeypatch):
    plain, fast = pair("llama")
    monkeypatch.setattr(
        sys.modules[type(plain).__module__], "apply_rotary_pos_emb", lambda q, k, *_: (k.tile(2, 1, 1), k)
    )
    assert_same_logits(fast, plain)
    assert "patched" in tegula.acceleration_report(fast).left[LAYER]
    assert tegula.acceleration_report(tegula.accelerate(fast)).replaced[LAYER] == "flash_attention"
    assert_same_logits(fast, plain)


@torch.no_grad()
def test_compilation_honours_a_patch_too(monkeypatch):
    plain, fast = pair("llama")
    compiled = torch.compile(fast, backend="eager", fullgraph=True)
    assert_near(compiled(prompt()).logits, plain(prompt()).logits)
    monkeypatch.setattr(sys.modules[type(plain).__module__], "apply_rotary_pos_emb", lambda q, k, *_: (2 * q, k))
    assert_near(compiled(prompt()).logits, plain(prompt()).logits)


def test_a_patch_of_pytorchs_attention_is_honoured(monkeypatch):
    plain, fast = pair("llama")
    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", lambda q, *_, **__: q)
    assert_same_logits(fast, plain)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning", "ignore::FutureWarning")
@torch.no_grad()
def test_jit_tracing():
    plain, fast = (model.requires_grad_(False) for model in pair("llama"))
    _, traced = torch.jit._get_trace_graph(lambda ids: fast(ids, use_cache=False).logits, prompt())
    assert_near(traced, plain(prompt()).logits)


def test_a_pickled_model_stays_on_the_kernels():
    _, fast = pair("llama")
    assert operators_in_a_pass(pickle.loads(pickle.dumps(fast))) == operators_in_a_pass(fast)


def test_a_trial_under_the_simulator_leaves_no_bad_verdict():
    attention_functions.attention_for.cache_clear()
    with tegula.ascend.simulate():
        assert attention_functions.attention_for(transformers.integrations.sdpa_attention.sdpa_attention_forward)
