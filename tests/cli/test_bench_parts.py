"""The parts of `tegula bench` that need no clock."""

import sys
from types import SimpleNamespace

import pytest
import torch

import tegula
from tegula.bench import timing
from tegula.bench.measurement import measure
from tegula.testing import checks, onnx_runtime
from tegula.testing.inputs import Draw
from tegula.testing.record import Benchmark, load_records
from tegula.testing.records.linear_attention import call


def test_taking_turns_cancels_a_drifting_machine(monkeypatch):
    clock = SimpleNamespace(now=0.0, perf_counter=lambda: clock.now)
    monkeypatch.setattr(timing, "time", clock)

    def work(seconds):
        clock.now += seconds * (1 + clock.now)

    ours, theirs = timing.time_in_turn([lambda: work(0.001), lambda: work(0.003)], seconds=3.0)
    assert ours[-1] > 3 * ours[0]
    assert timing.speedup(ours, theirs) == pytest.approx(3, rel=0.02)


@pytest.mark.skipif(onnx_runtime.obstacle() is not None, reason="needs ONNX Runtime's LinearAttention")
@pytest.mark.parametrize("tokens", [1, 37])
def test_onnx_runtime_computes_the_delta_rule(tokens):
    draw, rule = Draw(), load_records()["chunk_gated_delta_rule"]
    arguments = call(draw, 2, tokens, 3, 3, 16, 24, initial_state=draw.normal(2, 3, 16, 24))
    got = checks.name_results(rule, onnx_runtime.delta_rule_peers(arguments)["ONNX Runtime"](), arguments)
    checks.assert_results(rule, arguments, got, checks.run_reference(rule, arguments))


def test_without_onnx_runtime_there_is_no_peer(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert onnx_runtime.obstacle() == "onnxruntime is not installed"
    assert onnx_runtime.delta_rule_peers(call(Draw(), 1, 1, 1, 1, 8, 8)) == {}


def test_a_quantised_weight_counts_as_the_bytes_that_it_holds():
    x, weight = torch.randn(1, 256), tegula.pack_weight(torch.randn(128, 256), quantize="int4")
    measured = measure(load_records()["linear"], Benchmark("int4", dict(x=x, weight=weight), 1, None), seconds=0)
    assert measured.bytes == x.nbytes + weight.nbytes + 128 * 4
