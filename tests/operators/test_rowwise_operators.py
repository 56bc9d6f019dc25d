"""What the norms and activations promise beyond the generic checks."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tegula
from tegula.testing import checks
from tegula.testing.accuracy import same_bits
from tegula.testing.inputs import TYPE_CHOICES, Draw, map_tensors
from tegula.testing.layouts import LAYOUTS
from tegula.testing.record import load_records

pytestmark = pytest.mark.usefixtures("instruction_set")


def check_all(x, other, weight):
    records = load_records()
    checks.check_values(records["rms_norm"], dict(x=x, weight=weight))
    checks.check_values(records["rms_norm_gated"], dict(x=x, gate=other, weight=weight))
    checks.check_values(records["swiglu"], dict(x=x, up=other))
    checks.check_values(records["add_rms_norm"], dict(x=x, residual=other, weight=weight))
    checks.check_values(records["layer_norm"], dict(x=x, weight=weight))


@given(
    rows=st.lists(st.integers(0, 4), max_size=4),
    width=st.integers(0, 140),
    types=st.sampled_from(list(TYPE_CHOICES)),
    layout=st.sampled_from([torch.clone, *LAYOUTS]),
)
def test_any_shape(rows, width, types, layout):
    draw = Draw(types)
    inputs = dict(x=draw.normal(*rows, width), other=draw.normal(*rows, width), weight=draw.normal(width))
    check_all(**map_tensors(layout, inputs))


def test_nan_and_infinity_stay_in_their_row(types):
    draw = Draw(types)
    x = draw.normal(5, 21)
    x[1, 0], x[3, 20] = math.nan, math.inf
    check_all(x, draw.normal(5, 21), draw.normal(21))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_swiglu_of_every_half_precision_number(dtype):
    x = torch.arange(-(2**15), 2**15).short().view(dtype)
    checks.check_values(load_records()["swiglu"], dict(x=x, up=torch.ones_like(x)))


@pytest.mark.parametrize("width", [2, 99, 8192])
def test_a_large_mean_costs_layer_norm_no_digits(width):
    checks.check_values(load_records()["layer_norm"], dict(x=Draw().normal(4, width) + 1e6))


def test_add_rms_norm_is_rms_norm_of_the_unrounded_sum(types):
    draw = Draw(types)
    x, residual, weight = draw.normal(9, 333), draw.normal(9, 333), draw.normal(333)
    total = x.float() + residual.float()
    want = tegula.rms_norm(total, weight).to(x.dtype), total.to(x.dtype)
    assert all(map(same_bits, tegula.add_rms_norm(x, residual, weight), want))


@pytest.mark.parametrize("norm", ["rms_norm", "layer_norm"])
def test_a_quantising_norm_gives_the_bits_of_dynamic_quant(norm, types):
    draw = Draw(types)
    x, residual, weight = draw.normal(70, 4099), draw.normal(70, 4099), draw.normal(4099)
    total = x.float() + residual.float()
    want = *tegula.dynamic_quant(getattr(tegula, norm)(total, weight)), total.to(x.dtype)
    got = getattr(tegula, f"{norm}_quant")(x, weight, residual=residual)
    assert len(got) == 3
    assert all(map(same_bits, got, want))


@pytest.mark.parametrize("norm", [tegula.rms_norm, tegula.layer_norm])
def test_a_refusal_shows_a_tiny_number(norm):
    with pytest.raises(ValueError, match="eps must be at least 0, got -1e-08"):
        norm(torch.ones(2, 8), eps=-1e-8)
