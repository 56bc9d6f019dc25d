"""torch.compile traces through accelerated modules."""

import pytest
import torch
from tiny_models import assert_near, operators_called, pair, prompt
from torch import nn

import tegula


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def compile_and_count(model):
    graphs = []

    def backend(graph, _inputs):
        graphs.append(graph)
        return graph

    return torch.compile(model, backend=backend), graphs


@pytest.mark.parametrize("family", ["qwen3_5", "llama", "gpt2"])
@torch.no_grad()
def test_no_new_graph_break(family):
    def prompt_then_token(model):
        first = model(prompt()[:, :5], use_cache=True)
        return first.logits, model(prompt()[:, 5:6], past_key_values=first.past_key_values).logits

    plain, fast = pair(family)
    compiled, plain_graphs = compile_and_count(plain)
    want = prompt_then_token(compiled)
    torch.compiler.reset()
    compiled, graphs = compile_and_count(fast)
    assert_near(torch.cat(prompt_then_token(compiled), 1), torch.cat(want, 1))
    assert len(graphs) <= len(plain_graphs)
    assert operators_called(lambda: prompt_then_token(compiled)) == operators_called(lambda: prompt_then_token(fast))


@torch.no_grad()
def test_functionalisation_keeps_the_cache_updates():
    plain, fast = pair()
    cache = fast(prompt()[:, :18]).past_key_values
    compiled = torch.compile(fast, backend="aot_eager", dynamic=True)
    steps = [compiled(prompt()[:, t : t + 1], past_key_values=cache).logits for t in range(18, 21)]
    assert_near(torch.cat(steps, 1), plain(prompt()).logits[:, 18:])


def test_a_compiled_module_trains():
    plain, fast = (model.model.layers[0].mlp for model in pair("llama"))
    x = torch.randn(3, 32)
    for mlp in (plain, torch.compile(fast, backend="aot_eager", fullgraph=True)):
        mlp(x).square().sum().backward()
    assert_near(fast.up_proj.weight.grad, plain.up_proj.weight.grad)


@torch.no_grad()
def test_accelerate_and_restore_reach_a_model_that_is_already_compiled():
    model, x = torch.compile(nn.Sequential(nn.Linear(4, 4)), backend="eager", fullgraph=True), torch.randn(2, 4)
    want = model(x)
    assert_near(tegula.accelerate(model)(x), want)
    assert operators_called(lambda: model(x)) == {"linear": 1}
    assert_near(tegula.restore(model)(x), want)
    assert not operators_called(lambda: model(x))
