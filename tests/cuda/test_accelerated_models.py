"""`accelerate` for a model on a GPU. Under emulation, the calls that the layers make reach the same kernels."""

import copy
import itertools
import json

import pytest
import torch
from operator_helpers import NativeCalls
from tiny_models import assert_near, build, build_kda, from_release, prompt
from torch import nn

import tegula
from tegula.cli import main
from tegula.transformers.attention import Attention
from tegula.transformers.experts import Experts

pytestmark = pytest.mark.filterwarnings("error::tegula.FallbackWarning")

SHARED = {"rms_norm", "swiglu", "rms_norm_gated", "causal_conv1d_fn", "causal_conv1d_update"}
GATED_DELTA = SHARED | {"chunk_gated_delta_rule", "fused_recurrent_gated_delta_rule"}
KDA = SHARED | {"chunk_kda", "fused_recurrent_kda"}


@pytest.fixture(autouse=True)
def exact_convolutions(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


def accelerated(plain):
    """The emulator has no linear, attention or experts, and only a GPU leaves those layers alone unasked."""
    on_cpu = next(plain.parameters()).is_cpu
    cpu_only = [
        name
        for name, module in plain.named_modules()
        if isinstance(module, nn.Linear) or Attention.covers(module) or Experts.covers(module)
    ]
    return tegula.accelerate(copy.deepcopy(plain), skip=cpu_only if on_cpu else ())


def in_pieces(model, device):
    outputs, cache = [], None
    for start, end in itertools.pairwise([0, 19, 20, 21]):
        result = model(prompt()[:, start:end].to(device), past_key_values=cache, use_cache=True)
        cache = result.past_key_values
        outputs.append(result[0])
    return torch.cat(outputs, 1)


@pytest.mark.parametrize(
    ("make", "operators"),
    [
        pytest.param(lambda: build("qwen3_5"), GATED_DELTA, id="qwen3_5"),
        pytest.param(lambda: build("qwen3_next"), GATED_DELTA, id="qwen3_next"),
        pytest.param(lambda: build("llama"), {"rms_norm", "swiglu"}, id="llama"),
        pytest.param(lambda: build_kda("kimi"), KDA, id="kimi", marks=from_release("5.17")),
    ],
)
@torch.no_grad()
def test_a_prompt_and_its_next_tokens(device, make, operators):
    plain = make().to(device)
    fast = accelerated(plain)
    with NativeCalls() as native:
        got = in_pieces(fast, device)
    assert set(native.names) == operators
    assert_near(got, in_pieces(plain, device), 1e-4)


@from_release("5.9")
@torch.no_grad()
def test_packed_sequences_are_kept_apart(device):
    plain = build().model.layers[0].linear_attn.to(device)
    x, ends = torch.randn(1, 20, 32, device=device), [0, 2, 11, 20]
    want = torch.cat([plain(x[:, start:end]) for start, end in itertools.pairwise(ends)], 1)
    assert_near(accelerated(plain)(x, cu_seq_lens_q=torch.tensor(ends, device=device).int()), want, 1e-4)


@pytest.mark.parametrize("moved", ["before", "after"])
@torch.no_grad()
def test_products_stay_with_pytorch_and_the_report_says_so(gpu, moved):
    model = tegula.accelerate(build().to(gpu)) if moved == "before" else tegula.accelerate(build()).to(gpu)
    report = tegula.acceleration_report(model)
    assert report.left["lm_head"] == "on a GPU its products stay with PyTorch"
    assert {"model.norm", "model.layers.0.mlp", "model.layers.0.linear_attn"} <= set(report.replaced)
    with NativeCalls() as native:
        in_pieces(model, gpu)
    assert set(native.names) == GATED_DELTA


def test_training_is_left_as_it_is(gpu):
    plain = build().to(gpu)
    fast = accelerated(plain)
    with NativeCalls() as native:
        got = fast(prompt().to(gpu), use_cache=False).logits
    assert not native.calls
    assert got.requires_grad
    assert torch.equal(got, plain(prompt().to(gpu), use_cache=False).logits)


@torch.no_grad()
def test_a_compiler_keeps_what_it_can_fuse(gpu):
    called = set()

    def backend(graph, _inputs):
        called.update(str(node.target).split(".")[1] for node in graph.graph.nodes if "tegula." in str(node.target))
        return graph

    torch.compiler.reset()
    plain = build().to(gpu).model.layers[0]
    x = torch.randn(2, 9, 32, device=gpu)
    compiled = torch.compile(accelerated(plain), backend=backend, fullgraph=True)
    assert_near(compiled(x, position_embeddings=None), plain(x, position_embeddings=None), 1e-4)
    assert called == {"causal_conv1d_fn", "chunk_gated_delta_rule"}


def test_the_demo(gpu, capsys):
    assert main(["demo", f"--device={gpu}", "--tokens=3", "--dtype=bfloat16", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["machine"]["gpu"]["name"] == torch.cuda.get_device_name(gpu)
    assert report["results"][0]["modules_replaced"] > 0
