"""`tegula demo`, on models shrunk to keep the tests short."""

import json
import sys

import pytest
import tokenizers
import torch
import transformers
from tiny_models import VOCABULARY, build

import tegula
from tegula.cli import main
from tegula.transformers import seeded


@pytest.fixture(autouse=True)
def small_models(monkeypatch):
    for name, size in dict(VOCABULARY=64, WIDTH=32, MLP_WIDTH=48, HEADS=2, HEAD_WIDTH=8).items():
        monkeypatch.setattr(seeded, name, size)


@pytest.fixture
def checkpoint(tmp_path):
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{i}": i for i in range(VOCABULARY)}, unk_token="w0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(tmp_path)
    build("llama", max_position_embeddings=64).save_pretrained(tmp_path)
    return tmp_path


def demo_json(capsys, *words):
    assert main(["demo", "--tokens=4", "--json", *words]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize("has_transformers", [True, False])
def test_seeded_weights(has_transformers, capsys, monkeypatch):
    if not has_transformers:
        monkeypatch.setitem(sys.modules, "transformers", None)
    report = demo_json(capsys)
    assert ("Qwen3.5" in report["model"]) == has_transformers
    assert has_transformers or "pip install transformers" in report["note"]
    single, half = report["results"]
    assert (single["dtype"], half["dtype"]) == ("float32", "bfloat16")
    assert single["accelerated"]["tokens"] == single["plain"]["tokens"]
    assert single["equal_tokens"] == 4
    assert 0 < single["logits_error"] < 1e-5
    assert single["modules_replaced"] > 20


@pytest.mark.parametrize("template", [None, "w7 {{ messages[0].content }} w8"])
def test_a_checkpoint_prints_its_own_text(checkpoint, template, capsys):
    if template:
        (checkpoint / "chat_template.jinja").write_text(template)
    ids = torch.tensor([[7, 3, 4, 8] if template else [3, 4]])
    tokens = build("llama").generate(ids, max_new_tokens=5, do_sample=False)[0, ids.shape[1] :]
    assert main(["demo", f"--model={checkpoint}", "--prompt=w3 w4", "--tokens=5", "--dtype=float32"]) == 0
    printed = capsys.readouterr().out
    assert " ".join(f"w{token}" for token in tokens) in printed
    assert "all 5 greedy tokens are equal" in printed
    assert f"prompt of {ids.shape[1]}" in printed


def test_quantisation_is_shown_and_not_judged(capsys):
    report = demo_json(capsys, "--quantize=int4", "--dtype=float32")
    assert report["quantize"] == "int4"
    assert 1e-3 < report["results"][0]["logits_error"] < 1


def test_disagreement_is_a_failure(capsys, monkeypatch):
    monkeypatch.setattr(tegula, "linear", lambda x, weight, bias: 1.01 * torch.nn.functional.linear(x, weight, bias))
    assert main(["demo", "--tokens=2", "--dtype=float32"]) == 1
    assert "too far" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--prompt=hello"], "--prompt needs --model"),
        (["--tokens=1"], "--tokens must be at least 2"),
        (["--model={}", "--prompt="], "at least one token"),
        (["--model={}", "--tokens=64"], "must fit in 64 tokens"),
        (["--model={}/empty"], "cannot load"),
    ],
)
def test_bad_arguments_get_a_message(words, message, checkpoint, capsys):
    (checkpoint / "empty").mkdir()
    assert main(["demo", *(word.format(checkpoint) for word in words)]) == 1
    assert message in capsys.readouterr().err


def test_a_checkpoint_needs_transformers(checkpoint, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert main(["demo", f"--model={checkpoint}"]) == 1
    assert "pip install transformers" in capsys.readouterr().err
