"""What the build and the command line say about GPUs, and what the checks for them catch. No GPU is needed."""

import dataclasses
import json
from types import SimpleNamespace

import pytest
import torch

import tegula
from tegula import _cuda, _native, rms_norm
from tegula._operator import kernels_only
from tegula.cli import _devices, main
from tegula.testing import checks
from tegula.testing.gpu import DeviceCopy, check_guards, is_wrong_in_value_alone, on_device
from tegula.testing.inputs import CPU, Draw
from tegula.testing.layouts import LAYOUTS, memory_of
from tegula.testing.record import load_records

BUILD = _native.build_info()
DECLARED = [name for name, record in load_records().items() if record.cuda_kernel]


def test_the_dispatcher_has_exactly_the_declared_kernels():
    operators = [name for name in torch._C._dispatch_get_all_op_names() if name.startswith("tegula::")]
    registered = {name for name in operators if torch._C._dispatch_has_kernel_for_dispatch_key(name, "CUDA")}
    declared = {f"tegula::{name}{overload}" for name in _cuda.cuda_kernels for overload in ("", ".direct")}
    assert registered == (declared if BUILD.target == "cuda" else set())


@pytest.fixture
def pretend(monkeypatch):
    """A build for a target, on a machine with GPUs of these generations."""

    def pretend(target, *majors):
        monkeypatch.setattr(_native, "build_info", lambda: dataclasses.replace(BUILD, target=target))
        monkeypatch.setattr(_cuda, "IS_BUILT", target == "cuda")
        monkeypatch.setattr(_cuda, "drives", lambda index: target == "cuda" and majors[index] >= 8)
        monkeypatch.setattr(torch.version, "cuda", "13.0")
        monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(majors))
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(majors))
        cards = [SimpleNamespace(name=f"Card {major}", major=major, minor=0) for major in majors]
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: cards[device.index])

    return pretend


@pytest.mark.parametrize("command", ["verify", "bench"])
@pytest.mark.parametrize(
    ("machine", "words", "message"),
    [
        (("cuda", 9), ["--device=gpu"], "--device must be cpu, cuda or cuda:N, got 'gpu'"),
        (("cuda", 9), ["--device=cuda:-1"], "--device must be cpu, cuda or cuda:N"),
        (("cuda", 9), ["--device="], "--device must be cpu, cuda or cuda:N"),
        (("cpu", 9), ["--device=cuda"], "needs a build for cuda"),
        (("cuda",), ["--device=cuda"], "needs an NVIDIA GPU"),
        (("cuda", 9), ["--device=cuda:1"], "must be one of cpu, cuda:0 here"),
        (("cuda", 9, 7), ["--device=cuda:1"], "must be sm_80 or newer, got Card 7 (sm_70)"),
        (("cuda", 9), ["swiglu", "linear", "--device=cuda"], "CUDA kernels, got linear"),
    ],
)
def test_a_device_that_cannot_serve_gets_one_line(pretend, capsys, command, machine, words, message):
    pretend(*machine)
    assert main([command, *words]) == 1
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert message in err


@pytest.mark.parametrize("words", [["verify", "--isa", _native.active_instruction_set()], ["bench", "--backward"]])
def test_some_flags_are_for_the_cpu(capsys, words):
    assert main([*words, "--device=cuda"]) == 1
    assert f"{words[1]} is for the CPU" in capsys.readouterr().err


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_info_and_ops_say_what_runs_where(pretend, capsys, target):
    def output(*words):
        assert main(words) == 0
        return capsys.readouterr().out

    pretend(target, 7, 9)
    facts, built = json.loads(output("info", "--json")), target == "cuda"
    assert [(card["name"], card["driven"]) for card in facts["gpus"]] == [("Card 7", False), ("Card 9", built)]
    own = [each for each in json.loads(output("ops", "--json")) if each["family"] != "ops-multimodal-fusion"]
    native = [each["name"] for each in own if each["cuda"] == "native"]
    assert facts["cuda_kernels"] == native == DECLARED * built
    assert "cuda:1, Card 9 (sm_90)" in output("info")
    assert ("cuda:1, Card 9" in output("ops")) == built
    assert _devices.driven_gpus() == [torch.device("cuda", 1)] * built


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_survives_the_move(layout):
    x = layout(Draw("bf16").normal(3, 4, 5))
    copy, view = DeviceCopy(dict(x=x, view=x[1:]), CPU).arguments.values()
    assert copy.data_ptr() != x.data_ptr()
    assert (copy.stride(), copy.storage_offset()) == (x.stride(), x.storage_offset())
    assert torch.equal(memory_of(copy), memory_of(x))
    assert view.data_ptr() == copy[1:].data_ptr()


def writes_a_gap(x):
    memory_of(x)[0] += 1
    return rms_norm(x)


@pytest.mark.parametrize(
    ("check", "faulty", "message"),
    [
        (checks.check_layouts, writes_a_gap, "memory of x was overwritten"),
        (checks.check_values, lambda x: rms_norm(x).to("meta"), "a result is on meta"),
        (check_guards, lambda x: x.as_strided(x.shape, x.stride(), 0).clone(), "result 0 holds NaN"),
    ],
)
def test_a_fault_on_the_device_shows_on_the_host(monkeypatch, check, faulty, message):
    monkeypatch.setattr(tegula, "rms_norm", faulty)
    with pytest.raises(AssertionError, match=message):
        check(on_device(load_records()["rms_norm"], CPU), dict(x=Draw().normal(5, 70)))


def test_the_checks_allow_no_fall_to_plain_pytorch():
    x = Draw().normal(3, 3).requires_grad_()
    with kernels_only(), pytest.raises(RuntimeError, match="pto_tri_inv would run as plain PyTorch"):
        tegula.compat.pto_kernels.pto_tri_inv(x)


def test_only_the_values_of_offsets_escape_refusal():
    record = on_device(load_records()["fused_recurrent_kda"], CPU)
    escaped = [each for each in checks.invalid_calls(record) if is_wrong_in_value_alone(record, each)]
    assert [each.arguments[each.culprit].tolist() for each in escaped] == [
        *([0, 6, 4, 9], [1, 9], [-1, 9], [0, 8], [0, 10], [0, 2**40, 9])
    ]
