"""An accelerated model behaves as a plain one under whatever is done to it, before or after."""

import copy
import io

import pytest
import torch
from tiny_models import assert_near, assert_same_logits, build, operators_called, operators_in_a_pass, pair, prompt
from torch import nn
from torch.nn.utils import parametrize, prune

import tegula

LAYER = "model.layers.0"
CHILDREN = [
    "mlp",
    "mlp.gate_proj",
    "mlp.act_fn",
    "input_layernorm",
    "linear_attn",
    "linear_attn.in_proj_qkv",
    "linear_attn.conv1d",
    "linear_attn.norm",
]
WEIGHTED = ["mlp.up_proj", "input_layernorm", "linear_attn.conv1d", "linear_attn.norm"]
before_and_after = pytest.mark.parametrize("when", ["before", "after"])


def changed_pair(change, when, family="qwen3_5"):
    plain, fast = build(family), build(family)
    if when == "after":
        tegula.accelerate(fast)
    for model in (plain, fast):
        torch.manual_seed(2)
        change(model)
    return plain, tegula.accelerate(fast) if when == "before" else fast


def child(model, name):
    return model.get_submodule(f"{LAYER}.{name}")


class Doubled(nn.Module):
    def forward(self, x):
        return 2 * x


class Halved(torch.Tensor):
    """Stands for a quantised weight, whose bytes are not its values."""

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        if function is nn.functional.linear:
            return function(args[0], args[1].as_subclass(torch.Tensor) / 2, *args[2:])
        return super().__torch_function__(function, types, args, kwargs)


@before_and_after
@pytest.mark.parametrize("name", CHILDREN)
def test_hooks_run(name, when):
    def hook(model):
        child(model, name).register_forward_hook(lambda _module, _inputs, out: out + out.roll(1, -1))

    plain, fast = changed_pair(hook, when)
    assert_same_logits(fast, plain)


@before_and_after
@pytest.mark.parametrize("name", CHILDREN)
def test_wrapped_forwards_run_and_outlive_restore(name, when):
    def wrap(model):
        module = child(model, name)
        inner = module.forward
        module.forward = lambda *args, **kwargs: 2 * inner(*args, **kwargs)

    plain, fast = changed_pair(wrap, when)
    assert_same_logits(fast, plain)
    assert_same_logits(tegula.restore(fast), plain)
    assert not operators_in_a_pass(fast)


@before_and_after
@pytest.mark.parametrize("name", CHILDREN)
def test_subclasses_keep_their_forward(name, when):
    def subclass(model):
        base = type(child(model, name))

        class Louder(base):
            def forward(self, *args, **kwargs):
                return 2 * super().forward(*args, **kwargs)

        child(model, name).__class__ = Louder

    plain, fast = changed_pair(subclass, when)
    assert_same_logits(fast, plain)
    assert f"{LAYER}.{name}" in tegula.acceleration_report(fast).left


@before_and_after
def test_a_patched_class_keeps_its_patch(when, monkeypatch):
    plain, fast = changed_pair(
        lambda _: monkeypatch.setattr(nn.Linear, "forward", lambda s, x: x @ s.weight.T / 2), when
    )
    assert_same_logits(fast, plain)


@before_and_after
def test_another_activation_is_used(when):
    plain, fast = changed_pair(lambda model: setattr(child(model, "mlp"), "act_fn", nn.Tanh()), when)
    assert_same_logits(fast, plain)


@torch.no_grad()
def test_global_hooks_see_every_call():
    def names_called(model):
        seen, names = [], {module: name for name, module in model.named_modules()}
        with nn.modules.module.register_module_forward_hook(lambda module, *_: seen.append(module)):
            model(prompt())
        return [names[module] for module in seen if module in names]

    plain, fast = pair()
    assert names_called(fast) == names_called(plain)


@before_and_after
@pytest.mark.parametrize("name", WEIGHTED)
@pytest.mark.parametrize(
    "change",
    [
        lambda module: parametrize.register_parametrization(module, "weight", Doubled()),
        lambda module: prune.random_unstructured(module, "weight", 0.5),
        lambda module: module.weight.data.mul_(2),
        lambda module: setattr(module, "weight", nn.Parameter(torch.randn_like(module.weight))),
    ],
    ids=["parametrised", "pruned", "updated", "replaced"],
)
def test_changed_weights_are_used(change, name, when):
    plain, fast = changed_pair(lambda model: change(child(model, name)), when)
    assert_same_logits(fast, plain)


@before_and_after
@pytest.mark.parametrize(
    "change",
    [
        lambda module: parametrize.register_parametrization(module, "bias", Doubled()),
        lambda module: prune.random_unstructured(module, "bias", 0.5),
        lambda module: setattr(module, "weight", nn.Parameter(module.weight.data.as_subclass(Halved))),
    ],
    ids=["parametrised bias", "pruned bias", "tensor subclass"],
)
def test_unusual_parameters_are_left_to_pytorch(change, when):
    plain, fast = changed_pair(lambda model: change(child(model, "self_attn.v_proj")), when, "qwen2")
    assert_same_logits(fast, plain)
    assert "not plain" in tegula.acceleration_report(fast).left[f"{LAYER}.self_attn.v_proj"]


@torch.no_grad()
def test_sparse_and_nested_inputs_are_left_to_pytorch():
    layer, x = tegula.accelerate(nn.Linear(4, 3)), torch.randn(5, 4)
    assert_near(layer(x.to_sparse()), layer(x))
    assert_near(layer(torch.nested.nested_tensor([x, x[:2]], layout=torch.jagged))[0], layer(x))


@before_and_after
def test_float64_is_left_to_pytorch_until_the_model_comes_back(when):
    plain, fast = changed_pair(nn.Module.double, when)
    assert_same_logits(fast, plain)
    assert not operators_in_a_pass(fast)
    if when == "after":
        assert operators_in_a_pass(fast.float()) == operators_in_a_pass(pair()[1])


@before_and_after
@torch.no_grad()
def test_another_device_is_left_to_pytorch(when):
    _, fast = changed_pair(lambda model: child(model, "mlp").to("meta"), when)
    x = torch.empty(3, 32, device="meta")
    assert not operators_called(lambda: child(fast, "mlp")(x))
    report = tegula.acceleration_report(fast)
    assert f"{LAYER}.mlp.up_proj" in report.left
    assert f"{LAYER}.linear_attn" in report.replaced


@before_and_after
def test_offloading_hooks_keep_working(when):
    hooks = pytest.importorskip("accelerate.hooks")

    def offload(model):
        hooks.attach_align_device_hook(child(model, "mlp"), execution_device="cpu", offload=True)

    plain, fast = changed_pair(offload, when)
    assert child(fast, "mlp.up_proj").weight.is_meta
    assert_same_logits(fast, plain)
    hooks.remove_hook_from_module(fast, recurse=True)
    assert operators_in_a_pass(tegula.accelerate(fast)) == operators_in_a_pass(pair()[1])
    assert not operators_in_a_pass(tegula.restore(fast))


def pickled(model):
    file = io.BytesIO()
    torch.save(model, file)
    file.seek(0)
    return torch.load(file, weights_only=False)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, pickled])
def test_a_copy_is_accelerated_and_runs_its_own_weights(duplicate):
    plain, fast = pair()
    twin, expected = duplicate(fast), operators_in_a_pass(fast)
    for parameter in tegula.restore(fast).parameters():
        parameter.data.zero_()
    assert_same_logits(twin, plain)
    assert operators_in_a_pass(twin) == expected


def test_a_pickle_that_knows_nothing_of_gpus_still_runs():
    plain, fast = pair()
    state = vars(child(fast, "linear_attn")._tegula)
    del state["has_fla"], state["widest_on_gpu"]
    twin = pickled(fast)
    assert_same_logits(twin, plain)
    assert tegula.acceleration_report(twin) == tegula.acceleration_report(pair()[1])


@pytest.mark.filterwarnings("ignore::tegula.FallbackWarning")
@pytest.mark.parametrize("name", ["mlp.up_proj", "linear_attn.in_proj_qkv", "linear_attn.in_proj_a"])
def test_a_gradient_that_enters_through_a_hook_of_a_frozen_model(name):
    gradients = []
    for model in pair():
        steering = torch.zeros(child(model, name).out_features, requires_grad=True)
        child(model.requires_grad_(False), name).register_forward_hook(lambda _m, _x, out, s=steering: out + s)
        model(prompt(), labels=prompt()).loss.backward()
        gradients.append(steering.grad)
    assert_near(*gradients, 1e-4)


@pytest.mark.filterwarnings("error::tegula.FallbackWarning")
@pytest.mark.usefixtures("not_yet_warned")
def test_a_frozen_model_needs_no_no_grad():
    fast = pair()[1].requires_grad_(False)
    assert operators_called(lambda: fast(prompt())) == operators_in_a_pass(fast)


@pytest.mark.filterwarnings("ignore::tegula.FallbackWarning")
@before_and_after
@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("qwen3_5", dict(target_modules="all-linear", modules_to_save=["input_layernorm"])),
        ("qwen3_5", dict(target_modules=["in_proj_qkv", "gate_proj"], use_dora=True)),
        ("gpt2", dict(target_modules=["c_attn", "c_fc"], fan_in_fan_out=True)),
    ],
    ids=["lora", "dora", "gpt2"],
)
def test_peft_adapters_train_and_merge(family, options, when):
    peft = pytest.importorskip("peft")
    adapted = []

    def adapt(model):
        adapted.append(peft.get_peft_model(model, peft.LoraConfig(r=2, init_lora_weights=False, **options)).eval())

    changed_pair(adapt, when, family)
    plain, fast = adapted
    assert_same_logits(fast, plain)
    assert "linear" in operators_in_a_pass(fast)

    for model in adapted:
        model(prompt(), labels=prompt()).loss.backward()
    gradients = [torch.cat([p.grad.flatten() for p in model.parameters() if p.requires_grad]) for model in adapted]
    assert_near(*gradients, 1e-4)

    with plain.disable_adapter(), fast.disable_adapter():
        assert_same_logits(fast, plain)
    merged = fast.merge_and_unload()
    assert_same_logits(merged, plain)
    assert operators_in_a_pass(merged)["linear"] == operators_in_a_pass(pair(family)[1])["linear"]
