"""Accelerated models train on the kernels, and learn what the plain ones do."""

import copy
import runpy
import sys
from pathlib import Path

import peft
import pytest
import torch
from tiny_models import GATED_DELTA_FAMILIES, assert_near, build, operators_called, pair, prompt, relative_error

import tegula
from tegula.transformers import seeded

pytestmark = [pytest.mark.filterwarnings("error::tegula.FallbackWarning"), pytest.mark.usefixtures("not_yet_warned")]

STEPS = 12


def well_conditioned(dtype):
    """Heads this small often give an output near 0. With the usual epsilon, its norm magnifies bf16's roundings."""
    return build(dtype=dtype, rms_norm_eps=1e-2)


def with_lora(model, **options):
    options = dict(r=4, target_modules="all-linear") | options
    return peft.get_peft_model(model, peft.LoraConfig(**options))


def loss_of(model, **options):
    return model(prompt(), labels=prompt(), **options).loss


def loss_curve(model):
    optimiser = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], lr=3e-3)
    losses = []
    for _ in range(STEPS):
        losses.append(loss_of(model.train(), use_cache=False))
        losses[-1].backward()
        optimiser.step()
        optimiser.zero_grad()
    return torch.stack(losses).detach()


def gradients_of(model, loss=loss_of):
    trained = {name: each for name, each in model.named_parameters() if each.requires_grad}
    model.zero_grad()
    torch.manual_seed(0)  # for dropout
    loss(model.train()).backward()
    return {name: each.grad for name, each in trained.items() if each.grad is not None}


def assert_same_gradients(got, want):
    assert got.keys() == want.keys()
    for name in want:
        assert relative_error(got[name], want[name]) <= 2e-4, name


def joined(gradients):
    return torch.cat([each.flatten().float() for each in gradients.values()])


@pytest.mark.parametrize("lora", [False, True], ids=["all weights", "lora"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 2**-7)], ids=["fp32", "bf16"])
def test_the_loss_curve_is_the_plain_models(dtype, tolerance, lora):
    plain = build() if dtype == torch.float32 else well_conditioned(dtype)
    plain = with_lora(plain) if lora else plain
    plain.gradient_checkpointing_enable()
    fast = tegula.accelerate(copy.deepcopy(plain))
    called = operators_called(lambda: gradients_of(fast))
    expected = {"linear", "causal_conv1d", "delta_rule", "rms_norm", "rms_norm_gated", "swiglu"}
    assert {f"{name}_backward" for name in expected | ({"add_low_rank"} if lora else set())} <= set(called)

    fast.zero_grad()
    got, want = loss_curve(fast), loss_curve(plain)
    assert want[-1] < 0.8 * want[0]
    assert (got - want).abs().max() <= tolerance * want[0]


@pytest.mark.parametrize("family", [*GATED_DELTA_FAMILIES, "llama", "qwen3", "gpt2"])
def test_each_gradient_with_padding(family):
    mask = torch.ones_like(prompt())
    mask[1, :5] = 0

    def loss(model):
        return model(prompt(), attention_mask=mask).logits[mask.bool()].square().mean()

    plain, fast = pair(family)
    assert_same_gradients(gradients_of(fast, loss), gradients_of(plain, loss))


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_changes_no_gradient(reentrant):
    _, fast = pair()
    want = gradients_of(fast)
    fast.gradient_checkpointing_enable(gradient_checkpointing_kwargs={"use_reentrant": reentrant})
    assert_same_gradients(gradients_of(fast), want)


@pytest.mark.parametrize("lora", [False, True], ids=["all weights", "lora"])
@pytest.mark.parametrize("autocast", [False, True], ids=["bf16", "autocast"])
def test_half_precision_gradients_are_as_accurate_as_pytorchs(autocast, lora):
    def loss(model):
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            return loss_of(model)

    plain = well_conditioned(torch.float32 if autocast else torch.bfloat16)
    plain = with_lora(plain, init_lora_weights=False) if lora else plain
    exact = joined(gradients_of(copy.deepcopy(plain).float()))
    theirs = joined(gradients_of(plain, loss))
    ours = joined(gradients_of(tegula.accelerate(plain), loss))
    assert relative_error(ours, exact) <= 1.5 * relative_error(theirs, exact)


@pytest.mark.parametrize("pieces", [[21], [9, 12], [19, 1, 1]], ids=str)
def test_gradients_flow_through_a_cache(pieces):
    _, fast = pair()
    layer, x = fast.model.layers[0].linear_attn, torch.randn(2, 21, 32)

    def in_pieces(_):
        cache = vars(layer)["_tegula"].caches.new()
        return torch.cat([layer(piece, cache) for piece in x.split(pieces, 1)], 1).square().sum()

    assert_same_gradients(gradients_of(layer, in_pieces), gradients_of(layer, lambda _: layer(x).square().sum()))


def test_a_step_of_decoding_with_gradients_takes_the_separate_operators():
    _, fast = pair()
    with torch.no_grad():
        cache = fast(prompt(), use_cache=True).past_key_values
    called = operators_called(lambda: fast(prompt()[:, :1], past_key_values=cache).logits.sum().backward())
    assert not {"gated_delta_step", "gated_mlp_step", "causal_conv1d_update"} & set(called)


def test_packed_sequences_are_kept_apart():
    plain, fast = (model.model.layers[0].linear_attn for model in pair())
    x, ends = torch.randn(1, 30, 32), torch.tensor([0, 7, 8, 30], dtype=torch.int32)
    got = gradients_of(fast, lambda layer: layer(x, cu_seq_lens_q=ends).square().sum())
    want = gradients_of(plain, lambda layer: sum(layer(piece).square().sum() for piece in x.split([7, 1, 22], 1)))
    assert_same_gradients(got, want)


def test_torch_func_runs_the_models_own_code():
    plain, fast = (model.model.layers[0].mlp for model in pair())
    x = torch.randn(7, 32)
    with pytest.warns(tegula.FallbackWarning):
        got = torch.func.grad(lambda x: fast(x).sum())(x)
    assert torch.equal(got, torch.func.grad(lambda x: plain(x).sum())(x))


def test_the_timing_script_runs(monkeypatch, capsys):
    monkeypatch.setattr(seeded, "seeded_qwen", lambda dtype: build(dtype=dtype))
    monkeypatch.setattr(seeded, "seeded_prompt", lambda tokens: prompt(1, tokens))
    monkeypatch.setattr(sys, "argv", ["time_training.py", "--tokens", "9", "--rounds", "1"])
    runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "time_training.py"), run_name="__main__")
    assert "Speed-up" in capsys.readouterr().out


class TestLora:
    @staticmethod
    def adapted(**options):
        plain = with_lora(build("llama"), init_lora_weights=False, **options)
        return plain, tegula.accelerate(copy.deepcopy(plain))

    @pytest.mark.parametrize("options", [{}, dict(lora_dropout=0.3), dict(use_rslora=True, lora_alpha=3)], ids=str)
    def test_an_adapter_is_one_call(self, options):
        plain, fast = self.adapted(**options)
        assert_same_gradients(gradients_of(fast), gradients_of(plain))
        assert operators_called(lambda: gradients_of(fast))["add_low_rank_backward"] == 14

    @pytest.mark.filterwarnings("ignore:`lora_bias=True`")
    @pytest.mark.parametrize("options", [dict(use_dora=True), dict(lora_bias=True)], ids=str)
    def test_variants_keep_their_own_forward(self, options):
        plain, fast = self.adapted(**options)
        assert_same_gradients(gradients_of(fast), gradients_of(plain))
        assert "add_low_rank" not in operators_called(lambda: gradients_of(fast))

    def test_a_hook_on_an_adapter_still_runs(self):
        models = self.adapted()
        for model in models:
            model.base_model.model.model.layers[0].mlp.up_proj.lora_A.default.register_forward_hook(lambda *a: -a[2])
        assert_same_gradients(*map(gradients_of, models))

    def test_several_adapters(self):
        plain, _ = self.adapted()
        plain.add_adapter("other", peft.LoraConfig(r=2, target_modules=["up_proj"], init_lora_weights=False))
        fast = tegula.accelerate(copy.deepcopy(plain)).eval()
        with torch.no_grad():
            mixed = [model(prompt(), adapter_names=["other", "default"]).logits for model in (fast, plain.eval())]
        assert_near(*mixed)
        for active in ("other", ["default", "other"]):
            for model in (fast, plain):
                model.base_model.set_adapter(active)
            assert_same_gradients(gradients_of(fast), gradients_of(plain))

    @pytest.mark.parametrize("autocast", [False, True], ids=["bf16", "autocast"])
    def test_a_residual_may_be_added_in_place(self, autocast):
        dtype = torch.float32 if autocast else torch.bfloat16
        layer = with_lora(torch.nn.Sequential(torch.nn.Linear(8, 8)).to(dtype), target_modules=["0"])
        x = torch.randn(20, 8, dtype=dtype)

        def loss_with(add):
            def loss(model):
                with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
                    return add(residual := x.clone(), model(residual)).sum()

            return loss

        tegula.accelerate(layer)
        assert torch.equal(*(joined(gradients_of(layer, loss_with(add))) for add in (torch.Tensor.add_, torch.add)))
