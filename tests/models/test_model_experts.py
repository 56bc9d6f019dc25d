"""Routed experts on `fused_moe`, with float and with quantised weights."""

import copy
import pickle
import warnings

import peft
import pytest
import torch
import transformers
from tiny_models import (
    DENSE,
    EXPERTS,
    assert_near,
    assert_same_logits,
    from_release,
    operators_called,
    operators_in_a_pass,
    prompt,
    quantise_beside,
    unsettle,
)

import tegula

pytestmark = pytest.mark.filterwarnings("error::tegula.FallbackWarning")

NAME = "model.layers.0.mlp.experts"
SIZES = DENSE | EXPERTS | dict(num_local_experts=4)


def build(family="Qwen3Moe", **options):
    torch.manual_seed(0)
    config = getattr(transformers, f"{family}Config")(**SIZES | options)
    return unsettle(getattr(transformers, f"{family}ForCausalLM")(config))


def pair(family="Qwen3Moe", **options):
    plain = build(family, **options)
    return plain, tegula.accelerate(copy.deepcopy(plain))


def routed(tokens=5):
    weights, ids = torch.randn(tokens, 4).softmax(-1).topk(2)
    return torch.randn(tokens, 32), ids, weights


@pytest.mark.parametrize("family", ["Qwen3Moe", "Qwen2Moe", "Mixtral", "Phimoe"])
@pytest.mark.parametrize("implementation", ["eager", "grouped_mm"])
def test_families(family, implementation):
    plain, fast = pair(family, experts_implementation=implementation)
    assert_same_logits(fast, plain)
    assert operators_in_a_pass(fast)["fused_moe"] == 2
    assert tegula.acceleration_report(fast).replaced[NAME] == "fused_moe"


@from_release("5.27")
@pytest.mark.parametrize("scheme", [None, "int8"])
@torch.no_grad()
def test_transposed_weights(scheme):
    from transformers.models.aria.modeling_aria import AriaExperts

    plain = AriaExperts(transformers.AriaTextConfig(**DENSE, moe_num_experts=4, experts_implementation="eager"))
    for weight in plain.parameters():
        weight.normal_()
    fast, arguments = quantise_beside(plain, scheme), routed()
    assert_near(fast(*arguments), plain(*arguments))
    assert operators_called(lambda: fast(*arguments)) == {"fused_moe": 1}
    assert torch.equal(fast.down_proj.packed.unpack().mT if scheme else fast.down_proj, plain.down_proj)


@pytest.mark.parametrize(("family", "options"), [("Qwen3Moe", dict(hidden_act="gelu")), ("GptOss", {})])
def test_other_formulas_are_left_and_stay_float(family, options):
    report = tegula.acceleration_report(tegula.accelerate(build(family, **options), quantize="int8"))
    assert "SiLU" in report.left[NAME]
    assert report.unquantized[f"{NAME}.down_proj"] == report.left[NAME]


def test_a_clamp_is_noticed():
    model = build(experts_implementation="grouped_mm")
    model.get_submodule(NAME)._apply_gate = lambda both: tegula.swiglu(both.clamp(max=10))
    assert "something else" in tegula.acceleration_report(tegula.accelerate(model)).left[NAME]


@torch.no_grad()
def test_keywords_and_the_id_that_stands_for_no_expert():
    plain, fast = (model.get_submodule(NAME) for model in pair(experts_implementation="eager"))
    x, ids, weights = routed()
    want = plain(x, ids, weights * torch.tensor([1, 0]))
    ids[:, 1] = 4
    assert_near(fast(top_k_weights=weights, hidden_states=x, top_k_index=ids), want)
    assert operators_called(lambda: fast(x, ids, top_k_weights=weights)) == {"fused_moe": 1}
    with pytest.raises(ValueError, match="topk_ids must be within"):
        fast(x, ids + 1, weights)


@pytest.mark.usefixtures("not_yet_warned")
def test_gradients_take_pytorchs_route_silently():
    plain, fast = (model.get_submodule(NAME) for model in pair())
    arguments = routed()
    assert not operators_called(lambda: fast(*arguments).sum().backward())
    plain(*arguments).sum().backward()
    assert_near(fast.gate_up_proj.grad, plain.gate_up_proj.grad)


@pytest.mark.usefixtures("matrix_unit")
@torch.no_grad()
def test_a_matrix_unit_keeps_all_but_a_few_rows():
    experts = pair()[1].get_submodule(NAME).bfloat16()
    for tokens, expected in [(1, {"fused_moe": 1}), (40, {})]:
        x, ids, weights = routed(tokens)
        assert operators_called(lambda: experts(x.bfloat16(), ids, weights.bfloat16())) == expected  # noqa: B023


@pytest.mark.parametrize("scheme", [None, "int4"])
@torch.no_grad()
def test_autocast_and_compilation(scheme):
    experts, arguments = tegula.accelerate(build().get_submodule(NAME), quantize=scheme), routed()
    want = experts(*arguments)
    assert torch.equal(torch.compile(experts, fullgraph=True, backend="aot_eager")(*arguments), want)
    with torch.autocast("cpu"):
        assert_near(experts(*arguments), want, 1e-2)


@pytest.mark.parametrize("scheme", ["int8", "int4"])
def test_quantised_experts_give_what_their_values_give(scheme):
    plain = build()
    fast = tegula.accelerate(quantise_beside(plain, scheme), quantize=scheme)
    report = tegula.acceleration_report(fast)
    assert report.quantized[f"{NAME}.gate_up_proj"] == report.quantized[f"{NAME}.down_proj"] == scheme
    assert "model.layers.0.mlp.gate.weight" in report.unquantized
    assert_same_logits(copy.deepcopy(fast), plain)


@pytest.mark.usefixtures("not_yet_warned")
def test_quantised_experts_pass_gradients_on_and_refuse_their_own():
    plain = build(experts_implementation="eager").get_submodule(NAME)
    fast, (x, ids, weights) = quantise_beside(plain), routed()
    with pytest.raises(RuntimeError, match="cannot compute a weight's gradient"):
        fast(x, ids, weights).sum().backward()
    fast.requires_grad_(False)
    ids[0, 1] = 4
    leaves = x.requires_grad_(), weights.requires_grad_()
    want = torch.autograd.grad(plain(x, ids % 4, weights * (ids < 4)).square().sum(), leaves)
    for experts in (fast, torch.compile(fast, backend="aot_eager", fullgraph=True)):
        for ours, theirs in zip(
            torch.autograd.grad(experts(x, ids, weights).square().sum(), leaves), want, strict=True
        ):
            assert_near(ours, theirs)


def test_the_backward_pass_of_quantised_experts_keeps_no_float_weight():
    fast, (x, ids, weights) = quantise_beside(build().get_submodule(NAME)).requires_grad_(False), routed()
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: kept.append(tensor) or tensor, lambda tensor: tensor):
        fast(x.requires_grad_(), ids, weights)
    assert sum(tensor.numel() for tensor in kept if tensor.is_floating_point()) == x.numel() + weights.numel()


@pytest.mark.parametrize("adapts_first", [False, True])
def test_adapters_on_the_experts_of_a_quantised_model(adapts_first):
    warnings.filterwarnings("ignore", ".*is read outside its layer")

    def adapt(model):
        torch.manual_seed(0)
        options = dict(r=2, target_modules=[], target_parameters=["experts.down_proj"], init_lora_weights=False)
        return peft.get_peft_model(model, peft.LoraConfig(**options))

    plain = adapt(build()) if adapts_first else build()
    fast = quantise_beside(plain)
    assert any("experts" in name for name in tegula.acceleration_report(fast).quantized) != adapts_first
    gradients = []
    for model in (fast, plain) if adapts_first else (adapt(fast), adapt(plain)):
        loss = model(prompt(), labels=prompt()).loss
        found = torch.autograd.grad(loss, [weight for weight in model.parameters() if weight.requires_grad])
        gradients.append(torch.cat([gradient.flatten() for gradient in found]))
    assert_near(*gradients)


@torch.no_grad()
def test_silu_as_a_function():
    plain = build().get_submodule(NAME)
    del plain.act_fn
    plain.act_fn = torch.nn.functional.silu
    fast, arguments = tegula.accelerate(copy.deepcopy(plain)), routed()
    assert operators_called(lambda: fast(*arguments)) == {"fused_moe": 1}
    assert_near(fast(*arguments), plain(*arguments))


def test_quantised_experts_refuse_what_needs_their_floats():
    plain = build()
    fast = quantise_beside(plain, skip=["*self_attn", "lm_head"])
    refused = [
        fast.state_dict,
        lambda: tegula.restore(fast),
        lambda: fast.to("meta"),
        lambda: pickle.dumps(fast),
        lambda: fast.load_state_dict(plain.state_dict()),
        lambda: fast.get_submodule(NAME).down_proj.data.zero_(),
    ]
    for action in refused:
        with pytest.raises(RuntimeError, match=r"accelerate has quantised .*experts"):
            action()
    with pytest.raises(ValueError, match="skip must be free of quantised layers"):
        tegula.accelerate(fast, quantize="int8", skip=["*.experts"])
    assert_near(fast(prompt()).logits, plain(prompt()).logits)
