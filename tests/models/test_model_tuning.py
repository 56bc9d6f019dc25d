"""`tegula gemm tune --model`."""

import json
import sys

import pytest
import torch
from tiny_models import FAMILIES, build, prompt

import tegula
from tegula import _native
from tegula.gemm.model_products import DEFAULT_ROWS, model_products
from tegula.transformers import quantised_parameter

pytestmark = pytest.mark.usefixtures("own_kernels")


def saved(folder, model, dtype):
    model.config.dtype = dtype
    model.config.save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize(
    ("family", "quantize"), [*((family, None) for family in FAMILIES), ("gpt2", "int8"), ("qwen3_5_moe", "int4")]
)
def test_the_products_are_those_that_the_accelerated_model_makes(family, quantize, tmp_path, monkeypatch):
    made, linear = set(), tegula.linear

    def spy(x, weight, *arguments, **options):
        assert x.dtype == torch.bfloat16
        if isinstance(weight, tegula.PackedWeight):
            b = f"{weight.quantize}:packed"
        else:
            b = "bf16:column" if weight.stride(1) == 1 else "bf16:row"
        made.add((x.shape[:-1].numel(), *weight.shape, "bf16:row", b))
        return linear(x, weight, *arguments, **options)

    model = build(family, torch.bfloat16)
    products = model_products(saved(tmp_path, model, torch.bfloat16), [21], None, quantize)
    tegula.accelerate(model, quantize=quantize)
    monkeypatch.setattr(tegula, "linear", spy)
    monkeypatch.setattr(quantised_parameter, "linear", spy)
    with torch.no_grad():
        model(prompt(1, 21))
    assert {(each.m, each.n, each.k, str(each.a), str(each.b)) for each in products} == made


def test_by_default_the_head_gets_one_row(tmp_path):
    model = build("gpt2", vocab_size=100)
    products = model_products(saved(tmp_path, model, None), None, None)
    assert [str(each) for each in products if each.n == 100] == ["1 x 100 x 32, A=fp32:row B=fp32:column C=fp32:row"]
    assert tuple(each.m for each in products if each.n == 128) == DEFAULT_ROWS


def test_what_goes_to_a_matrix_unit_is_not_tuned(tmp_path, monkeypatch):
    monkeypatch.setattr(_native, "_matrix_unit_dtypes", [torch.bfloat16])
    assert {each.m for each in model_products(saved(tmp_path, build("llama"), torch.bfloat16), None, None)} == {1}


def test_the_command(run, tuning_path, tmp_path):
    folder = saved(tmp_path, build("llama"), torch.bfloat16)
    out, _ = run("gemm", "tune", "--model", folder, "--m=2", "--A=fp16", "--warm", "--seconds=0", "--json")
    results = json.loads(out)["results"]
    assert {(each["m"], each["b"]) for each in results} == {(2, "fp16:column")}
    assert len(json.loads(tuning_path.read_text())["entries"]) == len(results) == 6


@pytest.mark.parametrize("config", [None, "{", '{"model_type": "unheard_of"}'])
def test_a_folder_without_a_usable_configuration(run, tmp_path, config):
    if config is not None:
        (tmp_path / "config.json").write_text(config)
    assert f"cannot load the configuration of {tmp_path}" in run("gemm", "tune", "--model", tmp_path, status=1).err


def test_a_missing_folder_is_not_looked_for_on_the_hub(run, tmp_path):
    assert "a folder that exists" in run("gemm", "tune", "--model", tmp_path / "missing", status=1).err


def test_without_transformers(run, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert "needs transformers" in run("gemm", "tune", "--model", tmp_path, status=1).err
