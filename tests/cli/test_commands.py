"""The command line as a user meets it. Nothing here depends on how long anything takes."""

import dataclasses
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import tegula
from tegula import _native, swiglu
from tegula.bench import limits
from tegula.cli import _shared, main
from tegula.testing import onnx_runtime
from tegula.testing.inputs import Draw
from tegula.testing.record import Benchmark, load_records


@pytest.fixture
def small_benchmarks(monkeypatch):
    """Gives swiglu one tiny case, and the memory probe little to read."""
    x, up = Draw().normal(2, 4, 100)
    case = Benchmark("tiny", dict(x=x, up=up), 2000, lambda: torch.nn.functional.silu(x) * up)
    record = dataclasses.replace(load_records()["swiglu"], benchmarks=lambda: [case])
    monkeypatch.setattr(_shared, "load_records", lambda: {"swiglu": record})
    monkeypatch.setattr(limits, "UNCACHED_BYTES", 1 << 20)


@pytest.fixture
def faulty_swiglu(monkeypatch):
    monkeypatch.setattr(tegula, "swiglu", lambda x, up=None, dim=-1: swiglu(x, up, dim=dim) * 1.01)


@pytest.mark.parametrize("command", ["info", "ops", "verify", "bench"])
def test_help(capsys, command):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert "--json" in capsys.readouterr().out


@pytest.mark.parametrize(
    "words", [[], ["fly"], ["info", "--js"], ["ops", "--json", "--markdown"], ["bench", "--threads=x"]]
)
def test_bad_usage(capsys, words):
    with pytest.raises(SystemExit, match="2"):
        main(words)
    assert "usage: tegula" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["verify", "rmsnorm"], "did you mean rms_norm"),
        (["bench", "zzz"], "`tegula ops` lists them"),
        (["verify", "--isa", "mmx"], _native.instruction_sets()[0]),
        (["bench", "pack_weight", "--backward"], "native gradients, got pack_weight"),
        (["bench", "--threads", "0"], "--threads must be"),
        (["bench", "--threads", "1000000"], "--threads must be"),
        (["bench", "--seconds", "nan"], "--seconds must be"),
        (["bench", "--plot", "linear"], "--plot must end in"),
        (["bench", "--plot", "no/such/folder/roofline.png"], "folder that exists"),
    ],
)
def test_a_bad_value_gets_one_line(run, words, message):
    out, err = run(*words, status=1)
    assert not out
    assert err.startswith(f"tegula {words[0]}: ")
    assert message in err
    assert err.count("\n") == 1


def test_info(run):
    facts = json.loads(run("info", "--json").out)
    assert facts["instruction_set"] in facts["instruction_sets"] == _native.instruction_sets()
    assert facts["threads"] == torch.get_num_threads()
    table = run("info").out
    assert facts["build_id"] in table
    assert " \n" not in table


def test_python_dash_m_with_a_forced_instruction_set():
    slowest = _native.instruction_sets()[0]
    command = [sys.executable, "-m", "tegula", "info", "--json"]
    done = subprocess.run(command, env=os.environ | {"TEGULA_ISA": slowest}, capture_output=True, check=True)
    assert json.loads(done.stdout)["instruction_set"] == slowest


def test_ops_lists_every_operator(run):
    operators = {each["name"]: each for each in json.loads(run("ops", "--json").out) if "operator" not in each}
    assert list(operators) == list(load_records())
    assert operators["linear"]["cpu"] == "native"
    assert set(operators) <= set(run("ops").out.split())


def test_ops_gives_the_route_of_each_name_of_the_catalogue(run):
    rows = [each for each in json.loads(run("ops", "--json").out) if "operator" in each]
    routes = {each["name"].removeprefix("ops_multimodal_fusion."): each for each in rows}
    assert sorted(routes) == sorted(tegula.compat.ops_multimodal_fusion.__all__)
    assert (routes["swi_glu"]["operator"], routes["swi_glu"]["cpu"]) == ("swiglu", "native")
    assert (routes["take"]["operator"], routes["take"]["cpu"], routes["take"]["targets"]) == (None, "PyTorch", {})
    assert routes["abs"]["cpu"] == "PyTorch"
    assert "ascend910b" in routes["abs"]["targets"]
    assert set(routes) <= set(run("ops").out.split("ops_multimodal_fusion")[1].replace(",", " ").split())


def test_the_operator_table_in_the_docs_is_current(run):
    page = (Path(__file__).parents[2] / "docs" / "operators.md").read_text()
    assert f"\n\n{run('ops', '--markdown').out}\n" in page, "paste the output of `tegula ops --markdown`"


def test_verify_covers_every_instruction_set(run):
    before = _native.active_instruction_set()
    report = json.loads(run("verify", "swiglu", "--json").out)
    assert report["passed"]
    assert [each["instruction_set"] for each in report["results"]] == _native.instruction_sets()
    assert all(each["checks"] > 0 and not each["failures"] for each in report["results"])
    assert _native.active_instruction_set() == before


@pytest.mark.parametrize("prefix", ["", "compat.pto_kernels.", "tegula.compat.pto_kernels."])
def test_a_compat_function_goes_by_its_name_or_its_path(run, prefix):
    name = prefix + "pto_gdn_chunk_cumsum"
    report = json.loads(run("verify", name, "--isa", _native.active_instruction_set(), "--json").out)
    assert [each["operator"] for each in report["results"]] == ["pto_gdn_chunk_cumsum"]


def test_progress_goes_to_a_terminal_on_stderr(run, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    out, err = run("verify", "pack_weight", "--isa", _native.active_instruction_set(), "--json")
    assert json.loads(out)["passed"]
    assert "pack_weight on" in err


@pytest.mark.usefixtures("faulty_swiglu")
def test_verify_names_the_call_that_fails(run):
    out, _ = run("verify", "swiglu", "--isa", _native.active_instruction_set(), status=1)
    assert "FAILED" in out
    assert "swiglu(x=fp32[5, 35], up=fp32[5, 35])" in out


@pytest.mark.usefixtures("small_benchmarks")
class TestBench:
    def test_backward(self, run):
        (result,) = json.loads(run("bench", "--backward", "--seconds", 0, "--json").out)["results"]
        assert (result["operations"], result["bytes"]) == (3 * 2000, 8 * 400 * 4)
        assert list(result["peers"]) == ["PyTorch"]

    def test_json(self, run):
        before = torch.get_num_threads()
        report = json.loads(run("bench", "--threads", 1, "--seconds", 0, "--json").out)
        (result,) = report["results"]
        assert (report["machine"]["threads"], torch.get_num_threads()) == (1, before)
        assert (result["operator"], result["case"], result["bytes"]) == ("swiglu", "tiny", 3 * 400 * 4)
        assert list(result["peers"]) == ["PyTorch"]
        best_seconds = 2000 / report["limits"]["operations_per_second"]
        assert result["share_of_fma_limit"] == pytest.approx(best_seconds / result["seconds"])

    @pytest.mark.parametrize(("name", "start"), [("roofline.png", b"\x89PNG"), ("roofline.svg", b"<?xml")])
    def test_table_and_plot(self, run, tmp_path, name, start):
        out, _ = run("bench", "--seconds", 0, "--plot", tmp_path / name)
        assert {"swiglu", "tiny", "PyTorch"} <= set(out.split())
        assert (tmp_path / name).read_bytes().startswith(start)

    def test_a_plot_that_cannot_be_written_loses_no_result(self, run, tmp_path):
        (tmp_path / "taken.png").mkdir()
        out, err = run("bench", "--seconds", 0, "--plot", tmp_path / "taken.png", status=1)
        assert "tiny" in out
        assert "cannot write" in err

    def test_plot_without_matplotlib(self, run, monkeypatch):
        monkeypatch.setitem(sys.modules, "matplotlib", None)
        assert "needs matplotlib" in run("bench", "--plot", status=1).err

    @pytest.mark.usefixtures("faulty_swiglu")
    def test_a_wrong_result_is_not_timed(self, run):
        out, err = run("bench", "--seconds", 0, "--json", status=1)
        assert json.loads(out)["results"] == []
        assert "swiglu and PyTorch disagree" in err


@pytest.mark.slow
def test_every_backward_pass_agrees_with_pytorchs(run):
    report = json.loads(run("bench", "--backward", "--seconds", 0, "--json").out)
    assert {"linear", "causal_conv1d_fn", "swiglu"} <= {each["operator"] for each in report["results"]}


@pytest.mark.slow
def test_every_benchmark_agrees_with_its_peers(run, tmp_path):
    report = json.loads(run("bench", "--seconds", 0, "--json", "--plot", tmp_path / "roofline.png").out)
    assert {each["operator"] for each in report["results"]} == set(load_records())
    assert any("ONNX Runtime" in each["peers"] for each in report["results"]) == (onnx_runtime.obstacle() is None)
