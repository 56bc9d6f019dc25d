"""What the norms and swiglu promise beyond the generic checks."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tegula.testing import checks
from tegula.testing.inputs import TYPE_CHOICES, Draw, map_tensors
from tegula.testing.layouts import LAYOUTS
from tegula.testing.record import load_records

pytestmark = pytest.mark.usefixtures("instruction_set")


def check_all_three(x, other, weight):
    records = load_records()
    checks.check_values(records["rms_norm"], dict(x=x, weight=weight))
    checks.check_values(records["rms_norm_gated"], dict(x=x, gate=other, weight=weight))
    checks.check_values(records["swiglu"], dict(x=x, up=other))


@given(
    rows=st.lists(st.integers(0, 4), max_size=4),
    width=st.integers(0, 140),
    types=st.sampled_from(list(TYPE_CHOICES)),
    layout=st.sampled_from([torch.clone, *LAYOUTS]),
)
def test_any_shape(rows, width, types, layout):
    draw = Draw(types)
    inputs = dict(x=draw.normal(*rows, width), other=draw.normal(*rows, width), weight=draw.normal(width))
    check_all_three(**map_tensors(layout, inputs))


def test_nan_and_infinity_stay_in_their_row(types):
    draw = Draw(types)
    x = draw.normal(5, 21)
    x[1, 0], x[3, 20] = math.nan, math.inf
    check_all_three(x, draw.normal(5, 21), draw.normal(21))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_swiglu_of_every_half_precision_number(dtype):
    x = torch.arange(-(2**15), 2**15).short().view(dtype)
    checks.check_values(load_records()["swiglu"], dict(x=x, up=torch.ones_like(x)))
