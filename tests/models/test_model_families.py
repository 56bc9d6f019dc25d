"""Each family gives the plain model's answers, on the kernels."""

import copy

import pytest
import torch
import transformers
from tiny_models import (
    EXPERTS,
    FAMILIES,
    GATED_DELTA_FAMILIES,
    HYBRID,
    assert_near,
    assert_same_logits,
    build,
    from_release,
    operators_called,
    operators_in_a_pass,
    pair,
    prompt,
    relative_error,
    unsettle,
)
from torch import nn

import tegula

LLAMA_OPERATORS = {"linear", "rms_norm", "swiglu", "apply_rotary", "flash_attention"}
GATED_DELTA_OPERATORS = LLAMA_OPERATORS | {"causal_conv1d_fn", "chunk_gated_delta_rule", "rms_norm_gated"}


def expert_operators(sizes):
    return {"fused_moe"} if "num_experts" in sizes else set()


@pytest.mark.parametrize("family", FAMILIES)
@torch.inference_mode()
def test_padded_generation_matches(family):
    plain, fast = pair(family)
    mask = torch.ones_like(prompt())
    mask[1, :6] = 0
    options = dict(max_new_tokens=6, do_sample=False, output_logits=True, return_dict_in_generate=True)
    got, want = (model.generate(prompt(), attention_mask=mask, **options) for model in (fast, plain))
    assert torch.equal(got.sequences, want.sequences)
    assert_near(torch.stack(got.logits), torch.stack(want.logits))


@pytest.mark.parametrize("family", FAMILIES)
def test_only_the_given_model_runs_the_kernels(family):
    plain, fast = pair(family)
    if family in GATED_DELTA_FAMILIES:
        expected = GATED_DELTA_OPERATORS | expert_operators(FAMILIES[family][2])
    else:
        expected = {"linear", "flash_attention"} if family in ("gpt2", "gemma") else LLAMA_OPERATORS
    called = operators_in_a_pass(fast)
    assert set(called) == expected
    further_calls = called.get("causal_conv1d_fn", 0) + called.get("apply_rotary", 0)
    assert sum(called.values()) - further_calls == len(tegula.acceleration_report(fast).replaced)
    assert not operators_in_a_pass(plain)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("family", ["qwen3_5", "llama", "gpt2"])
@torch.no_grad()
def test_half_types_are_as_accurate_as_pytorch(family, dtype):
    plain, fast = pair(family, dtype)
    exact = copy.deepcopy(plain).float()

    def logits(model):
        first = model(prompt()[:, :-1], use_cache=True)
        return torch.cat([first.logits, model(prompt()[:, -1:], past_key_values=first.past_key_values).logits], 1)

    assert logits(fast).dtype == dtype
    assert relative_error(logits(fast), logits(exact)) <= 1.2 * relative_error(logits(plain), logits(exact))


@pytest.mark.parametrize("family", ["qwen3_5", "qwen3", "gpt2"])
@torch.no_grad()
def test_autocast_gives_every_module_the_same_type(family):
    plain, fast = pair(family)
    exact, dtypes = plain(prompt()).logits, {plain: {}, fast: {}}
    for model, seen in dtypes.items():
        for name in tegula.acceleration_report(fast).replaced:
            model.get_submodule(name).register_forward_hook(
                lambda _m, _x, y, n=name, s=seen: s.update({n: (y[0] if isinstance(y, tuple) else y).dtype})
            )
    with torch.autocast("cpu", dtype=torch.bfloat16):
        got, want = fast(prompt()).logits, plain(prompt()).logits
        assert dtypes[fast] == dtypes[plain]
        assert fast.generate(prompt(), max_new_tokens=3, do_sample=False).shape == (2, 24)
        assert operators_in_a_pass(fast)
    assert relative_error(got, exact) <= 1.2 * relative_error(want, exact)


@pytest.mark.parametrize(("name", "text"), [("Qwen3_5", HYBRID), ("Qwen3_5Moe", HYBRID | EXPERTS)])
@torch.no_grad()
def test_multimodal_variants(name, text):
    vision = dict(depth=1, hidden_size=16, intermediate_size=24, num_heads=2, patch_size=2, out_hidden_size=32)
    rope = dict(rope_type="default", rope_theta=1e4, partial_rotary_factor=0.5, mrope_section=[2, 1, 1])
    marks = dict(image_token_id=93, vision_start_token_id=94, vision_end_token_id=95)
    config = getattr(transformers, f"{name}Config")(
        text_config=dict(text, rope_parameters=rope), vision_config=dict(vision, num_position_embeddings=16), **marks
    )
    torch.manual_seed(0)
    plain = unsettle(getattr(transformers, f"{name}ForConditionalGeneration")(config))
    fast = tegula.accelerate(copy.deepcopy(plain))

    ids = torch.tensor([[5, 94, 93, 93, 93, 93, 95, 7, 8]])
    inputs = dict(pixel_values=torch.randn(16, 24), image_grid_thw=torch.tensor([[1, 4, 4]]))
    if transformers.__version__.split(".")[:2] != ["5", "2"]:
        inputs["mm_token_type_ids"] = (ids == 93).int()
    options = dict(max_new_tokens=3, do_sample=False, output_logits=True, return_dict_in_generate=True)
    got, want = (torch.stack(model.generate(ids, **inputs, **options).logits) for model in (fast, plain))
    assert_near(got, want)
    assert set(operators_called(lambda: fast(ids, **inputs))) == GATED_DELTA_OPERATORS | expert_operators(text)
    assert "model.visual.blocks.0.attn.qkv" in tegula.acceleration_report(fast).replaced


@from_release("5.26")
@pytest.mark.parametrize("gate", ["silu", "sigmoid"])
@torch.no_grad()
def test_a_setting_that_changes_a_formula_is_noticed(gate):
    from transformers.models.qwen4.modeling_qwen4 import Qwen4TextGatedDeltaNet

    plain = unsettle(Qwen4TextGatedDeltaNet(transformers.Qwen4TextConfig(**HYBRID, output_gate_type=gate), 0))
    fast, x = tegula.accelerate(copy.deepcopy(plain)), torch.randn(2, 9, 32)
    assert_near(fast(x), plain(x))
    report = tegula.acceleration_report(fast)
    assert "" in report.replaced
    assert "norm" in report.replaced
    caches = [transformers.DynamicCache(config=transformers.Qwen4TextConfig(**HYBRID)) for _ in range(2)]
    for part in (x, x[:, :1]):
        assert_near(fast(part, caches[0]), plain(part, caches[1]))


def test_an_mlp_with_another_activation_keeps_it():
    plain, fast = pair("llama", hidden_act="gelu")
    assert_same_logits(fast, plain)
    assert "SiLU" in tegula.acceleration_report(fast).left["model.layers.0.mlp"]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@torch.no_grad()
def test_a_model_made_of_torch_nn(dtype):
    torch.manual_seed(0)
    norms = nn.RMSNorm(9), nn.RMSNorm(9, eps=0.5, elementwise_affine=False), nn.RMSNorm((4, 9))
    plain = unsettle(nn.Sequential(nn.Linear(7, 9), nn.ReLU(inplace=True), *norms, nn.Linear(9, 3, bias=False)))
    fast, x = tegula.accelerate(copy.deepcopy(plain.to(dtype))), torch.randn(2, 4, 7).to(dtype)
    tolerance = 2e-5 if dtype == torch.float32 else 1.6e-2
    assert_near(fast(x), plain(x), tolerance)
    assert operators_called(lambda: fast(x)) == {"linear": 2, "rms_norm": 2}
    tiny = (3e-4 * torch.randn(5, 9)).to(dtype)  # of the size of the default epsilon's root
    assert_near(fast[2](tiny), plain[2](tiny), tolerance)


@torch.no_grad()
def test_torch_transformer_encoder_with_padding():
    torch.manual_seed(0)
    plain = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 24, batch_first=True), 2).eval()
    fast, x = tegula.accelerate(copy.deepcopy(plain)), torch.randn(2, 5, 16)
    padding = torch.arange(5) >= torch.tensor([[5], [3]])
    assert_near(fast(x, src_key_padding_mask=padding), plain(x, src_key_padding_mask=padding))


@torch.no_grad()
def test_inputs_by_keyword_reach_the_kernels():
    plain, fast = pair("llama")
    x = torch.randn(3, 32)
    for name, keyword in [("mlp", "x"), ("mlp.up_proj", "input"), ("input_layernorm", "hidden_states")]:
        ours, theirs = (model.model.layers[0].get_submodule(name) for model in (fast, plain))
        assert_near(ours(**{keyword: x}), theirs(x))
        assert operators_called(lambda: ours(**{keyword: x}))  # noqa: B023


def test_accelerate_draws_no_random_numbers_and_ignores_the_ambient_modes():
    model, expected = build(), tegula.acceleration_report(pair()[1])
    before, precision = torch.get_rng_state(), torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.inference_mode(), torch.autocast("cpu"), torch.device("meta"):
            tegula.accelerate(model)
    finally:
        torch.set_float32_matmul_precision(precision)
    assert torch.equal(torch.get_rng_state(), before)
    assert tegula.acceleration_report(model) == expected
