"""Seeded models small enough to build for every test, and the checks that the tests share."""

import copy

import pytest
import torch
import transformers
from packaging.version import Version

import tegula

VOCABULARY = 96
DENSE = dict(
    vocab_size=VOCABULARY,
    hidden_size=32,
    intermediate_size=48,
    num_hidden_layers=2,
    num_attention_heads=4,
    num_key_value_heads=2,
    head_dim=16,
    initializer_range=0.15,
    bos_token_id=None,
    eos_token_id=None,
    pad_token_id=0,
)
HYBRID = dict(
    DENSE,
    num_hidden_layers=3,
    layer_types=["linear_attention", "full_attention", "linear_attention"],
    linear_num_key_heads=2,
    linear_num_value_heads=4,
    linear_key_head_dim=8,
    linear_value_head_dim=12,
)
EXPERTS = dict(num_experts=4, num_experts_per_tok=2, moe_intermediate_size=16, shared_expert_intermediate_size=24)
FAMILIES = {
    "qwen3_5": ("Qwen3_5ForCausalLM", "Qwen3_5TextConfig", HYBRID),
    "qwen3_5_moe": ("Qwen3_5MoeForCausalLM", "Qwen3_5MoeTextConfig", HYBRID | EXPERTS),
    "qwen3_next": ("Qwen3NextForCausalLM", "Qwen3NextConfig", HYBRID | EXPERTS),
    "llama": ("LlamaForCausalLM", "LlamaConfig", DENSE),
    "mistral": ("MistralForCausalLM", "MistralConfig", DENSE),
    "qwen2": ("Qwen2ForCausalLM", "Qwen2Config", DENSE),
    "qwen3": ("Qwen3ForCausalLM", "Qwen3Config", DENSE),
    "gemma": ("GemmaForCausalLM", "GemmaConfig", DENSE),
    "gpt2": ("GPT2LMHeadModel", "GPT2Config", DENSE),
}
GATED_DELTA_FAMILIES = ["qwen3_5", "qwen3_5_moe", "qwen3_next"]
LATENT = dict(
    DENSE,
    num_key_value_heads=4,
    kv_lora_rank=8,
    qk_nope_head_dim=8,
    v_head_dim=8,
    mlp_layer_types=["dense", "dense"],
    layer_types=["linear_attention", "full_attention"],
)
KIMI = dict({name: size for name, size in LATENT.items() if name != "head_dim"}, linear_head_dim=12, linear_num_heads=3)
GLM = dict(KIMI, q_lora_rank=8, index_n_heads=2, index_head_dim=8, index_topk=32, index_kpool=4)
KDA_VARIANTS = {
    "kimi": ("5.17", "KimiLinearModel", dict(KIMI, qk_rope_head_dim=4)),
    "bailing": ("5.20", "BailingHybridModel", dict(LATENT, qk_rope_head_dim=4)),
    "bailing unbounded": ("5.20", "BailingHybridModel", dict(LATENT, qk_rope_head_dim=4, kda_safe_gate=False)),
    "glm": ("5.16", "Glm5NextTextModel", GLM),
    "glm unbounded": ("5.16", "Glm5NextTextModel", dict(GLM, linear_lower_bound=None)),
}


def from_release(release):
    return pytest.mark.skipif(Version(transformers.__version__) < Version(release), reason=f"new in {release}")


def unsettle(model):
    """Fresh norms and biases are all ones or zeros, and fresh decays forget at once. Both would hide mistakes."""
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if name.endswith("A_log"):
                parameter.uniform_(-4, 0)
            elif parameter.dim() == 1:
                parameter.add_(0.2 * torch.randn_like(parameter))
    return model.eval()


def build(family="qwen3_5", dtype=torch.float32, **options):
    model_class, config_class, sizes = FAMILIES[family]
    torch.manual_seed(0)
    config = getattr(transformers, config_class)(**sizes | options)
    return unsettle(getattr(transformers, model_class)(config)).to(dtype)


def build_kda(variant, dtype=torch.float32):
    _, name, sizes = KDA_VARIANTS[variant]
    torch.manual_seed(0)
    config = getattr(transformers, name.replace("Model", "Config"))(**sizes)
    return unsettle(getattr(transformers, name)(config)).to(dtype)


def pair(family="qwen3_5", dtype=torch.float32, **options):
    """A plain model and an accelerated copy."""
    plain = build(family, dtype, **options)
    return plain, tegula.accelerate(copy.deepcopy(plain))


def quantise_beside(plain, scheme="int8", **options):
    """Returns a quantised copy, and gives the plain model the values that the copy's weights stand for."""
    fast = tegula.accelerate(copy.deepcopy(plain), quantize=scheme, **options)
    for name in tegula.acceleration_report(fast).quantized:
        weight = fast.get_parameter(name)
        values = weight.packed.unpack()
        plain.get_parameter(name).data = values.mT if weight.transposed else values
    return fast


def prompt(batch=2, tokens=21):
    return torch.randint(1, VOCABULARY, (batch, tokens), generator=torch.Generator().manual_seed(1))


def relative_error(got, want):
    assert got.shape == want.shape
    return float((got.detach().double() - want.detach().double()).norm() / want.detach().double().norm())


def assert_near(got, want, tolerance=2e-5):
    assert got.dtype == want.dtype
    assert relative_error(got, want) <= tolerance


@torch.no_grad()
def assert_same_logits(model, plain):
    assert_near(model(prompt()).logits, plain(prompt()).logits)


def operators_called(work):
    """How many times each native operator ran."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        work()
    events = profile.key_averages()
    return {event.key.removeprefix("tegula::"): event.count for event in events if event.key.startswith("tegula::")}


@torch.no_grad()
def operators_in_a_pass(model):
    return operators_called(lambda: model(prompt()))
