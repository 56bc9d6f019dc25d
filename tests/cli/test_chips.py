"""The commands that take --soc."""

import csv
import json

import pytest
import torch

import tegula
from tegula import silu
from tegula.gemm import ascend

NINE_FAMILIES = {
    "basic_matmul",
    "grouped_matmul",
    "grouped_matmul_slice_m",
    "quant_matmul",
    "ascend950_basic_matmul",
    *(f"optimized_matmul_{each}" for each in ("without_padding", "padding_a_only", "padding_b_only", "padding_ab")),
}


def trials(run, *words):
    results = json.loads(run("gemm", "tune", "--json", *words).out)["results"]
    return [trial for result in results for trial in result["instances"]]


def test_ops_names_each_target_and_how_it_was_checked(run):
    targets = {each["name"]: each["targets"] for each in json.loads(run("ops", "--json").out)}
    assert targets["matmul"]["ascend950"] == targets["quant_matmul"]["ascend910_93"] == "run on the simulator"
    assert "ascend950" not in targets["quant_matmul"]
    assert targets["linear"] == {"cpu": "run on hardware"}
    assert "never on hardware" in run("ops").out


def test_verify_checks_on_the_simulator(run, monkeypatch):
    [result] = json.loads(run("verify", "--soc=Ascend950", "silu", "--json").out)["results"]
    assert (result["device"], result["failures"]) == ("simulator", [])
    monkeypatch.setattr(tegula, "silu", lambda x: silu(x) * 1.01)
    assert "FAILED" in run("verify", "--soc=ascend950", "silu", status=1).out


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["verify", "--soc=z80"], "--soc must be ascend910b"),
        (["verify", "--soc=ascend950", "quant_matmul"], "kernels for that chip, got quant_matmul"),
        (["verify", "--soc=ascend950", "--isa=avx2"], "neither --isa nor --device"),
        (["gemm", "list", "--soc=ascend950", "--kernels=12_quant"], "Its families are: ascend950_basic_matmul"),
        (["gemm", "tune", "--soc=ascend910b", "--model=x"], "--model does not go with --soc"),
        (["gemm", "tune", "--soc=ascend910b", "--kernels=padding_ab"], "a must be of a stride that needs padding"),
        (["gemm", "tune", "--soc=ascend950", "--group_count=2"], "no such instance of ascend950"),
    ],
)
def test_bad_input_is_explained(run, words, complaint):
    assert complaint in run(*words, status=1).err


def test_a_default_build_has_all_nine_families(run):
    listed = [
        each
        for soc in ("ascend910b", "ascend950")
        for each in json.loads(run("gemm", "list", "--json", f"--soc={soc}").out)
    ]
    assert {each["family"] for each in listed} == NINE_FAMILIES
    for family in ("basic_matmul", "ascend950_basic_matmul"):
        assert {each["a"] for each in listed if each["family"] == family} >= {"fp16:any", "bf16:any"}


@pytest.mark.parametrize(
    ("n", "k", "family"),
    [
        (512, 768, "without_padding"),
        (512, 700, "padding_a_only"),
        (600, 768, "padding_b_only"),
        (600, 700, "padding_ab"),
    ],
)
def test_each_optimized_family_takes_the_strides_that_it_is_for(run, n, k, family):
    found = trials(run, "--soc=ascend910b", "--kernels=06_optimized", "--m=450", f"--n={n}", f"--k={k}")
    [correct] = [trial for trial in found if trial["status"] != "refused"]
    assert family in correct["name"]
    assert correct["status"] == "correct"
    repacked = 450 * k * (k % 256 > 0) + n * k * (n % 256 > 0)
    assert correct["bytes_stored"] == 2 * (450 * n + repacked)


@pytest.mark.parametrize(
    ("soc", "kernels"),
    [("ascend910b", "00_basic*bf16"), ("ascend910b", "grouped*fp16"), ("ascend910b", "quant"), ("ascend950", "bf16")],
)
def test_swizzled_tiles_cover_a_product(run, soc, kernels):
    found = trials(run, f"--soc={soc}", f"--kernels={kernels}", "--m=1030", "--n=1100", "--k=70", "--group_count=3")
    assert {trial["status"] for trial in found} == {"correct"}


def test_the_tuner_reports_bytes_and_no_time(run, tmp_path):
    out = run("gemm", "tune", "--soc=ascend910b", "--m=64", "--n=64", "--k=96", "--B=row", f"--output={tmp_path}/t").out
    assert "knows no times" in out
    with (tmp_path / "t.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["description"].startswith("basic")]
    assert {(row["bytes_loaded"], row["bytes_stored"]) for row in rows} == {(str(2 * 2 * 64 * 96), str(2 * 64 * 64))}
    assert not [column for column in rows[0] if "duration" in column]


def test_the_tuner_fails_on_a_wrong_result(run, monkeypatch):
    monkeypatch.setattr(ascend, "_multiply", lambda work: torch.zeros_like(work.c))
    assert "gave wrong results" in run("gemm", "tune", "--soc=ascend950", "--m=8", "--n=8", "--k=8", status=1).err
