"""examples/serve.py gives the greedy tokens of transformers."""

import copy
import runpy
import sys
from pathlib import Path

import pytest
from tiny_models import build, prompt

EXAMPLE = Path(__file__).parents[2] / "examples" / "serve.py"


@pytest.mark.parametrize(("family", "options"), [("llama", {}), ("qwen3", {}), ("mistral", dict(sliding_window=8))])
def test_requests_that_share_steps_and_wait_for_blocks(family, options):
    example, plain = runpy.run_path(str(EXAMPLE)), build(family, **options)
    server = example["Server"](copy.deepcopy(plain), blocks=6, tokens_per_step=20)
    server.caches.fill_(float("nan"))
    sizes = [(37, 6), (1, 9), (16, 1), (25, 12)]
    requests = [server.submit(prompt(1, tokens)[0].tolist(), new_tokens) for tokens, new_tokens in sizes]
    ended = server.step()
    requests.append(server.submit([5, 6, 7], 4))
    assert {*ended, *server.run()} == set(requests)
    assert [request.answer for request in requests] == [example["greedy_answer"](plain, each) for each in requests]
    assert sorted(server.free_blocks) == list(range(6))
    with pytest.raises(ValueError, match="fit in the cache"):
        server.submit([1], 96)


def test_angles_that_depend_on_other_requests_are_refused():
    model = build("llama", rope_parameters=dict(rope_type="dynamic", factor=2.0, rope_theta=1e4))
    with pytest.raises(ValueError, match="rotary angles"):
        runpy.run_path(str(EXAMPLE))["Server"](model)


@pytest.mark.slow
def test_a_published_checkpoint(monkeypatch, capsys):
    monkeypatch.setattr(
        sys, "argv", ["serve.py", "Why is the sky blue?", "Name three rivers.", "--tokens=24", "--check"]
    )
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    assert "Every answer is that of transformers" in capsys.readouterr().out
