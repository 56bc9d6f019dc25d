"""A quantised model computes what a float model with the same rounded weights does, and refuses what it cannot do."""

import copy
import gc
import io
import math
import pickle
import weakref
from pathlib import Path

import peft
import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
from tiny_models import assert_near, build, operators_called, prompt, quantise_beside, relative_error
from torch import nn

import tegula
from tegula.transformers import quantisation

pytestmark = pytest.mark.usefixtures("not_yet_warned")
never_unpacks = pytest.mark.filterwarnings("error::tegula.FallbackWarning")
may_unpack = pytest.mark.filterwarnings("ignore::tegula.FallbackWarning")
each_scheme = pytest.mark.parametrize("scheme", ["int8", "int4"])
REFUSAL = "cannot .*, because accelerate has quantised .*weight"


def pair(family="qwen3_5", scheme="int8", **options):
    plain = build(family, **options)
    return plain, quantise_beside(plain, scheme)


@torch.no_grad()
def prompt_then_tokens(model, tokens=2):
    first = model(prompt(), use_cache=True)
    steps = [model(prompt()[:, [index]], past_key_values=first.past_key_values) for index in range(tokens)]
    return torch.cat([each[0] for each in (first, *steps)], 1)


@each_scheme
@pytest.mark.parametrize("family", ["qwen3_5", "qwen3_next", "llama", "gpt2"])
@never_unpacks
def test_prompts_and_generation(family, scheme):
    plain, fast = pair(family, scheme)
    assert_near(prompt_then_tokens(fast), prompt_then_tokens(plain))
    assert relative_error(prompt_then_tokens(fast), prompt_then_tokens(build(family))) > 1e-4
    assert torch.equal(*(model.generate(prompt(), max_new_tokens=4, do_sample=False) for model in (fast, plain)))


@each_scheme
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_decoding_still_joins_calls_and_keeps_their_bits(scheme, dtype):
    joined = tegula.accelerate(build(dtype=dtype), quantize=scheme)
    separate = copy.deepcopy(joined)
    for module in separate.modules():
        if isinstance(module, nn.Linear):
            module.register_forward_hook(lambda *_: None)
    called = operators_called(lambda: prompt_then_tokens(joined))
    assert (called["gated_delta_step"], called["gated_mlp_step"]) == (4, 6)
    assert torch.equal(prompt_then_tokens(joined), prompt_then_tokens(separate))


def test_embeddings_a_tied_head_and_what_skip_names_stay_as_they_are():
    model = build("llama", tie_word_embeddings=True)
    before = dict(model.named_parameters(remove_duplicate=False))
    report = tegula.acceleration_report(tegula.accelerate(model, quantize="int4", skip=["*.0.mlp.up_proj"]))
    assert report.unquantized == {
        "model.embed_tokens.weight": "it is an embedding",
        "lm_head.weight": "it is tied to model.embed_tokens.weight",
        "model.layers.0.mlp.up_proj.weight": "skip names it",
    }
    assert report.quantized == {
        name: "int4" for name, weight in before.items() if weight.dim() == 2 and name not in report.unquantized
    }
    assert all((model.get_parameter(name) is weight) != (name in report.quantized) for name, weight in before.items())
    assert ["13", "Linear", "int4"] in [line.split() for line in str(report).splitlines()]
    assert model.num_parameters() == build("llama", tie_word_embeddings=True).num_parameters()


def test_a_head_is_tied_if_it_shares_only_the_memory():
    model = nn.Sequential(nn.Embedding(9, 8), nn.Linear(8, 8), nn.Linear(8, 9))
    model[2].weight.data = model[0].weight.data
    assert [*tegula.acceleration_report(tegula.accelerate(model, quantize="int8")).quantized] == ["1.weight"]


def test_a_shared_weight_is_quantised_once_or_not_at_all():
    plain = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8))
    plain[1].weight, x = plain[0].weight, torch.randn(3, 8)
    with pytest.warns(UserWarning, match="no weight that can be quantised"):
        assert torch.equal(quantise_beside(plain, skip=["1"])[0].weight, plain[0].weight)
    fast = quantise_beside(plain)
    assert_near(fast(x), plain(x))
    for model in (fast, copy.deepcopy(fast), fast.bfloat16()):
        assert model[0].weight.packed is model[1].weight.packed


@each_scheme
def test_the_float_weights_are_freed_at_once(scheme):
    model = build(tie_word_embeddings=False)
    memory = {name: weakref.ref(weight.untyped_storage()) for name, weight in model.named_parameters()}
    gc.disable()
    try:
        tegula.accelerate(model, quantize=scheme)
        freed = {name for name, storage in memory.items() if storage() is None}
    finally:
        gc.enable()
    assert freed == {f"{name}.weight" for name, module in model.named_modules() if isinstance(module, nn.Linear)}


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_a_mapped_checkpoint_is_let_go(tmp_path, mode):
    def is_mapped():
        return str(tmp_path) in Path("/proc/self/maps").read_text()

    plain, model = build("llama", tie_word_embeddings=True), build("llama", tie_word_embeddings=True)
    torch.save(plain.state_dict(), tmp_path / "weights.pt")
    model.load_state_dict(torch.load(tmp_path / "weights.pt", mmap=True), assign=True)
    assert is_mapped()
    with mode():
        tegula.accelerate(model, quantize="int8")
    assert not is_mapped()
    assert model.lm_head.weight.data_ptr() == model.model.embed_tokens.weight.data_ptr()
    assert not any(weight.is_inference() for weight in model.parameters())
    assert torch.equal(prompt_then_tokens(model), prompt_then_tokens(quantise_beside(plain)))


def write_to_a_view(model, _):
    model.lm_head.weight.data[0].zero_()


def replace_the_data(model, _):
    model.lm_head.weight.data = torch.zeros(model.lm_head.weight.shape)


@pytest.mark.parametrize(
    "attempt",
    [
        pytest.param(lambda model, _: tegula.restore(model), id="restore"),
        pytest.param(lambda model, _: model.state_dict(), id="state_dict"),
        pytest.param(lambda model, _: model.lm_head.state_dict(), id="a layer's state_dict"),
        pytest.param(lambda model, path: model.save_pretrained(path), id="save_pretrained"),
        pytest.param(lambda model, path: model.model.save_pretrained(path), id="a child's save_pretrained"),
        pytest.param(lambda model, path: copy.deepcopy(model).save_pretrained(path), id="a copy's save_pretrained"),
        pytest.param(lambda model, path: safetensors.torch.save_model(model, path), id="save_model"),
        pytest.param(lambda model, path: safetensors.torch.save_file(dict(model.named_parameters()), path), id="file"),
        pytest.param(lambda model, _: torch.save(model, io.BytesIO()), id="torch.save"),
        pytest.param(lambda model, _: pickle.dumps(model.lm_head.weight.detach()), id="pickle"),
        pytest.param(lambda model, _: model.load_state_dict(build(initializer_range=1.0).state_dict()), id="load"),
        pytest.param(lambda model, _: model.to("meta"), id="to"),
        pytest.param(lambda model, _: nn.init.zeros_(model.lm_head.weight), id="init"),
        pytest.param(lambda model, _: model(prompt(), labels=prompt()).loss.backward(), id="backward"),
        write_to_a_view,
        replace_the_data,
    ],
)
@may_unpack
def test_refusals_write_nothing_and_change_nothing(attempt, tmp_path):
    model = tegula.accelerate(build("llama"), quantize="int8")
    before = prompt_then_tokens(model)
    with pytest.raises(RuntimeError, match=REFUSAL):
        attempt(model, str(tmp_path / "saved"))
    assert not [*tmp_path.iterdir()]
    assert torch.equal(prompt_then_tokens(model), before)


def test_a_second_call_may_quantise_more_but_not_otherwise():
    model = tegula.accelerate(build("llama"), quantize="int8", skip=["lm_head"])
    before = tegula.acceleration_report(model)
    for options in [dict(), dict(quantize="int4"), dict(quantize="int8", skip=["*.mlp"])]:
        with pytest.raises(ValueError, match=r"(quantize|skip) must be .* have been freed, got"):
            tegula.accelerate(model, **options)
        assert tegula.acceleration_report(model) == before
    tegula.accelerate(model, quantize="int8")
    assert torch.equal(prompt_then_tokens(model), prompt_then_tokens(pair("llama")[1]))


@pytest.mark.parametrize("failure", [MemoryError, KeyboardInterrupt, math.nan, math.inf])
def test_a_failure_at_the_last_weight_leaves_the_model_as_it_was(failure, monkeypatch):
    def pack_all_but_the_head(weight, **options):
        if weight.shape == model.lm_head.weight.shape:
            raise failure
        return tegula.pack_weight(weight, **options)

    model = build("llama")
    before = [(set(vars(module)), [*map(id, module.parameters())]) for module in model.modules()]
    if isinstance(failure, float):
        model.lm_head.weight.data[3, 5] = failure
        expected = pytest.raises(ValueError, match=r"cannot quantise lm_head\.weight")
    else:
        monkeypatch.setattr(quantisation, "pack_weight", pack_all_but_the_head)
        expected = pytest.raises(failure)
    with expected:
        tegula.accelerate(model, quantize="int8")
    assert [(set(vars(module)), [*map(id, module.parameters())]) for module in model.modules()] == before


@never_unpacks
def test_the_other_weights_can_be_loaded_and_the_type_changed():
    plain, fast = pair("llama")
    for model in (plain, fast):
        model.load_state_dict({"model.norm.weight": torch.linspace(-1, 1, 32)}, strict=False)
    assert_near(prompt_then_tokens(fast.to("cpu").float()), prompt_then_tokens(plain))
    assert {weight.dtype for weight in fast.half().parameters()} == {torch.float16}
    assert_near(prompt_then_tokens(fast), prompt_then_tokens(plain).half(), 1e-2)


@may_unpack
def test_a_weight_can_be_looked_at():
    plain = nn.Linear(8, 5)
    weight = quantise_beside(plain).weight
    assert repr(weight) == "QuantisedParameter(int8, shape=[5, 8], dtype=torch.float32)"
    assert weight[1].tolist() == plain.weight[1].tolist()
    assert f"{plain.weight[1, 0]:.4f}" in repr(weight[1])


def test_a_layer_that_is_given_a_float_weight_is_an_ordinary_layer_again():
    layer, x = tegula.accelerate(nn.Linear(8, 5), quantize="int4"), torch.randn(3, 8)
    layer.weight = nn.Parameter(torch.randn(5, 8))
    assert_near(layer(x), F.linear(x, layer.weight, layer.bias))
    assert set(vars(tegula.restore(layer))) == set(vars(nn.Linear(8, 5)))


class Reader(nn.Module):
    def __init__(self, use):
        super().__init__()
        self.child, self.use = nn.Linear(8, 6), use

    def forward(self, x):
        return self.use(x.to(self.child.weight.dtype), self.child.weight)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
class TestAParentThatReadsAWeight:
    @never_unpacks
    def test_for_a_linear_product_stays_on_the_kernels(self, mode):
        plain, x = Reader(F.linear), torch.randn(3, 8)
        with mode():
            assert_near(quantise_beside(plain)(x), plain(x))

    @pytest.mark.parametrize("use", [lambda x, w: x @ w.T, lambda x, w: x + w.chunk(2)[1], lambda x, w: x * w.norm()])
    def test_in_any_other_way_gets_its_values_with_a_warning(self, mode, use):
        plain, x = Reader(use), torch.randn(3, 8)
        fast = quantise_beside(plain)
        with mode(), pytest.warns(tegula.FallbackWarning, match=r"child\.weight is read outside its layer"):
            assert_near(fast(x), plain(x))

    @never_unpacks
    def test_as_pytorchs_transformer_does(self, mode):
        plain, x = nn.TransformerEncoderLayer(16, 2, 24, batch_first=True).eval(), torch.randn(2, 5, 16)
        fast = quantise_beside(plain)
        with mode():
            assert_near(fast(x), plain(x))
        report = tegula.acceleration_report(fast)
        assert [*report.quantized] == ["linear1.weight", "linear2.weight"]
        assert [*report.unquantized] == ["self_attn.in_proj_weight", "self_attn.out_proj.weight"]


def with_adapters(model):
    torch.manual_seed(2)
    return peft.get_peft_model(model, peft.LoraConfig(r=4, target_modules="all-linear", init_lora_weights=False))


def adapter_gradients(model):
    model(prompt(), labels=prompt()).loss.backward()
    return torch.cat([weight.grad.flatten() for weight in model.parameters() if weight.requires_grad])


@each_scheme
@pytest.mark.parametrize("adapters_first", [True, False])
@never_unpacks
def test_adapters_train_on_a_quantised_model(scheme, adapters_first):
    if adapters_first:
        plain = with_adapters(build())
        fast = quantise_beside(plain, scheme)
    else:
        plain, fast = map(with_adapters, pair(scheme=scheme))
        tegula.accelerate(fast, quantize=scheme)
    assert not any("lora" in name for name in tegula.acceleration_report(fast).quantized)
    assert_near(prompt_then_tokens(fast), prompt_then_tokens(plain))
    assert_near(adapter_gradients(fast), adapter_gradients(plain), 1e-4)


@may_unpack
def test_adapters_can_be_saved_and_loaded_but_not_merged(tmp_path):
    model = tegula.accelerate(with_adapters(build("llama")), quantize="int8")
    want = prompt_then_tokens(model)
    model.save_pretrained(tmp_path)
    for safe_merge in (False, True):
        with pytest.raises(RuntimeError, match=REFUSAL):
            model.merge_and_unload(safe_merge=safe_merge)
    assert torch.equal(prompt_then_tokens(model), want)
    assert_near(prompt_then_tokens(peft.PeftModel.from_pretrained(pair("llama")[1], tmp_path)), want)


@never_unpacks
def test_an_input_has_a_gradient_even_if_the_weights_are_not_frozen():
    plain, x = nn.Sequential(nn.Linear(8, 6), nn.Tanh()), torch.randn(3, 8, requires_grad=True)
    assert_near(*(torch.autograd.grad(model(x).sum(), x)[0] for model in (quantise_beside(plain), plain)))


@never_unpacks
def test_under_autocast():
    plain, fast = pair("llama")
    with torch.autocast("cpu", torch.bfloat16):
        assert_near(prompt_then_tokens(fast), prompt_then_tokens(plain), 5e-2)


@pytest.mark.parametrize(
    ("family", "scheme", "layers"),
    [
        ("qwen3_5", "int8", dict(num_hidden_layers=2, layer_types=["linear_attention", "full_attention"])),
        ("gpt2", "int4", dict(num_hidden_layers=1)),
    ],
)
def test_compilation_keeps_the_kernels_and_needs_no_graph_break(family, scheme, layers):
    torch.compiler.reset()
    fast = tegula.accelerate(build(family, **layers), quantize=scheme)
    compiled = torch.compile(fast, backend="aot_eager", fullgraph=True)
    assert_near(prompt_then_tokens(compiled, 1), prompt_then_tokens(fast, 1))
    ours, eager = (operators_called(lambda model=model: prompt_then_tokens(model, 1)) for model in (compiled, fast))
    assert ours == eager


def test_a_compiled_layer_refuses_to_train_its_weight_until_that_is_frozen():
    torch.compiler.reset()
    layer = tegula.accelerate(nn.Sequential(nn.Linear(8, 5)), quantize="int8")
    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True)
    loss = compiled(torch.ones(3, 8)).sum()
    with pytest.raises(RuntimeError, match=REFUSAL):
        loss.backward()
    layer.zero_grad()
    layer[0].weight.requires_grad_(False)
    compiled(torch.ones(3, 8)).sum().backward()
    assert layer[0].bias.grad.tolist() == [3.0] * 5
