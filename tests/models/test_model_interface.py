"""The arguments, errors and promises of accelerate, acceleration_report and restore."""

import pickle
import subprocess
import sys
import types
import weakref

import pytest
from tiny_models import assert_same_logits, build, operators_in_a_pass, pair
from torch import nn
from transformers.models.qwen3_5 import modeling_qwen3_5

import tegula


def attribute_names(model):
    return {name: (type(module), set(vars(module))) for name, module in model.named_modules()}


def test_restore_leaves_no_trace_even_after_two_calls():
    model = build()
    before = attribute_names(model)
    once = operators_in_a_pass(tegula.accelerate(build()))
    assert tegula.accelerate(tegula.accelerate(model, skip=["lm_head"])) is model
    assert operators_in_a_pass(model) == once
    assert tegula.restore(tegula.restore(model)) is model
    assert attribute_names(model) == before
    assert not operators_in_a_pass(model)


def test_a_restored_layer_is_freed_at_once():
    layer = tegula.restore(tegula.accelerate(nn.Linear(2, 2)))
    weight = weakref.ref(layer.weight)
    del layer
    assert weight() is None


@pytest.mark.parametrize("family", ["qwen3_5", "gpt2"])
def test_weights_stay_where_they_lie(family, tmp_path):
    model = build(family, tie_word_embeddings=True, vocab_size=8192)

    def facts():
        tensors = {name: (tensor.data_ptr(), tensor.stride()) for name, tensor in model.state_dict().items()}
        return tensors, repr(model)

    before, size = facts(), len(pickle.dumps(model))
    tegula.accelerate(model)
    assert facts() == before
    assert len(pickle.dumps(model)) < 1.01 * size
    assert model.lm_head.weight is model.get_input_embeddings().weight
    model.save_pretrained(tmp_path)
    assert_same_logits(model, type(model).from_pretrained(tmp_path))


def test_the_report_accounts_for_every_module():
    plain, fast = pair()
    report = tegula.acceleration_report(fast)
    names = [name for name, module in fast.named_modules() if not isinstance(module, nn.ModuleList)]
    assert sorted([*report.replaced, *report.left]) == sorted(names)
    assert report.replaced["lm_head"] == "linear"
    assert "delta rule" in report.replaced["model.layers.0.linear_attn"]
    assert "delta rule" in report.left["model.layers.0.linear_attn.conv1d"]
    assert report.replaced["model.layers.1.self_attn"] == "apply_rotary, flash_attention"
    assert "no kernel" in report.left["model.embed_tokens"]
    assert ["3", "Qwen3_5MLP", "swiglu"] in [line.split() for line in str(report).splitlines()]

    assert not tegula.acceleration_report(plain).replaced
    assert "not been called" in tegula.acceleration_report(plain).left["lm_head"]


def test_the_report_follows_the_model():
    fast = pair()[1]
    with fast.model.layers[0].mlp.act_fn.register_forward_pre_hook(lambda *_: None):
        assert "hooked" in tegula.acceleration_report(fast).left["model.layers.0.mlp"]
    assert "model.layers.0.mlp" in tegula.acceleration_report(fast).replaced


@pytest.mark.parametrize(
    ("skip", "left"),
    [
        ("lm_head", {"lm_head"}),
        (["*.0.mlp"], {f"model.layers.0.mlp{child}" for child in ("", ".gate_proj", ".up_proj", ".down_proj")}),
        (("*.conv1d", "model.norm"), {"model.layers.0.linear_attn", "model.layers.2.linear_attn", "model.norm"}),
    ],
)
def test_skip(skip, left):
    plain, fast = pair()
    everything = set(tegula.acceleration_report(fast).replaced)
    report = tegula.acceleration_report(tegula.accelerate(fast, skip=skip))
    assert everything - set(report.replaced) == left
    assert all("skip" in report.left[name] for name in left)
    assert_same_logits(fast, plain)


def test_skip_knows_every_name_of_a_shared_module():
    layer = nn.Linear(2, 2)
    assert not tegula.acceleration_report(tegula.accelerate(nn.Sequential(layer, layer), skip=["1"])).replaced


@pytest.mark.parametrize(
    ("argument", "value", "error"),
    [
        ("quantize", "int3", ValueError),
        ("quantize", False, ValueError),
        ("skip", ["mlp"], ValueError),
        ("skip", [nn.Linear], TypeError),
        ("skip", None, TypeError),
    ],
)
def test_a_bad_argument_changes_nothing(argument, value, error):
    model = build()
    before = attribute_names(model)
    with pytest.raises(error, match=f"tegula.accelerate: {argument} must be .*, got "):
        tegula.accelerate(model, **{argument: value})
    assert attribute_names(model) == before


@pytest.mark.parametrize("name", ["accelerate", "acceleration_report", "restore"])
def test_only_a_module_is_a_model(name):
    with pytest.raises(TypeError, match=f"tegula.{name}: model must be a torch.nn.Module, got str"):
        getattr(tegula, name)("gpt2")


def another_formula(monkeypatch):
    monkeypatch.setattr(modeling_qwen3_5, "l2norm", lambda x, **_: x)
    return build()


def another_forward(monkeypatch):
    monkeypatch.setattr(modeling_qwen3_5.Qwen3_5GatedDeltaNet, "forward", lambda self, x: x)
    return build()


def missing_attribute(_):
    model = build()
    del model.model.layers[2].linear_attn.key_dim
    return model


def missing_child(_):
    model = build()
    del model.model.layers[2].linear_attn.conv1d
    return model


@pytest.mark.parametrize("break_internals", [another_formula, another_forward, missing_attribute, missing_child])
def test_unknown_internals_fail_before_anything_changes(break_internals, monkeypatch):
    model = break_internals(monkeypatch)
    before = attribute_names(model)
    with pytest.raises(RuntimeError, match=r"Qwen3_5GatedDeltaNet in transformers .* 5\.2 to .*skip=\['\*linear_attn'"):
        tegula.accelerate(model)
    assert attribute_names(model) == before
    assert "lm_head" in tegula.acceleration_report(tegula.accelerate(model, skip=["*linear_attn"])).replaced


def test_a_layer_bound_to_gpu_kernels_runs_once_accelerated(monkeypatch):
    def gpu_only(*_args, **_kwargs):
        raise ValueError("cannot be accessed from Triton (cpu tensor?)")

    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "fla", types.ModuleType("fla"))
        patch.setattr(modeling_qwen3_5, "torch_chunk_gated_delta_rule", gpu_only)
        fast = tegula.accelerate(build())
        assert "chunk_gated_delta_rule" in operators_in_a_pass(fast)
    assert_same_logits(fast, build())


def test_transformers_is_not_imported():
    program = (
        "import sys, torch, tegula; tegula.accelerate(torch.nn.Linear(2, 2)); assert 'transformers' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_global_hook_sees_no_layer_of_a_trial():
    """It may see transformers' rotary function, which the package kernels wraps in a module."""
    model, seen = build("qwen3"), []
    with nn.modules.module.register_module_forward_hook(lambda module, *_: seen.append(module)):
        tegula.accelerate(model)
    assert not any(list(module.parameters()) for module in seen)


def test_a_trial_runs_after_the_main_thread_has_returned():
    script = """
import threading, torch
from tegula.transformers import trial

def serve():
    threading.main_thread().join()
    print(trial.compare(lambda: (torch.ones(2), torch.ones(2))))

threading.Thread(target=serve).start()
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "None\n"
