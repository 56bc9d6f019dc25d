"""The checks are worth only what they catch, so each is shown a faulty operator."""

import itertools
import math

import pytest
import torch

import tegula
from tegula import rms_norm
from tegula.testing import checks, gradient_checks
from tegula.testing.accuracy import assert_accurate
from tegula.testing.inputs import Draw
from tegula.testing.record import Invalid, load_records


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_one_rounding_passes_and_two_do_not(dtype):
    a, b = Draw().normal(2, 1000).double()
    assert_accurate((a * b).to(dtype), a * b)
    with pytest.raises(AssertionError, match="is wrong in"):
        assert_accurate((a.to(dtype) * b).to(dtype), a * b)


@pytest.mark.parametrize(
    ("got", "exact"),
    [
        (math.nan, 1.0),
        (1.0, math.nan),
        (math.inf, 1.0),
        (3e38, math.inf),
        (-math.inf, math.inf),
        (1.00001, 1.0),
        (0.0, 1e-20),
    ],
)
def test_a_single_wrong_element_fails(got, exact):
    rest = [1.0] * 1000
    with pytest.raises(AssertionError, match=r"1 of 1001 elements: at \[1000\]"):
        assert_accurate(torch.tensor([*rest, got]), torch.tensor([*rest, exact], dtype=torch.float64))


def test_integers_must_be_equal():
    with pytest.raises(AssertionError, match="is wrong in"):
        assert_accurate(torch.tensor([2**40]), torch.tensor([2**40 + 1]))


def ignores_strides(x):
    return rms_norm(x.as_strided(x.shape, (x.shape[1], 1)))


def takes_stride_0_for_dense(x):
    return rms_norm(x.as_strided(x.shape, [stride or 1 for stride in x.stride()]))


def writes_its_input(x):
    return x.copy_(rms_norm(x))


def wavers(x, calls=itertools.count()):  # noqa: B008
    return rms_norm(x) * (1 + next(calls) % 2 * 2**-23)


@pytest.mark.parametrize(
    ("check", "faulty", "message"),
    [
        (checks.check_values, lambda x: rms_norm(x, eps=1e-4), "is wrong in"),
        (checks.check_values, lambda x: rms_norm(x).double(), "expected torch.float32"),
        (checks.check_values, lambda x: rms_norm(x)[None], "has shape"),
        (checks.check_values, lambda x: (rms_norm(x), None), "among 2 results"),
        (checks.check_values, writes_its_input, "memory of x was overwritten"),
        (checks.check_values, wavers, "from one call to the next"),
        (checks.check_layouts, ignores_strides, "sliced: result 0 is wrong"),
        (checks.check_broadcasts, takes_stride_0_for_dense, "x broadcast along axis 0"),
        (checks.check_thread_counts, lambda x: rms_norm(x) * (torch.get_num_threads() != 3), "3 threads"),
    ],
)
def test_a_faulty_operator_fails(monkeypatch, check, faulty, message):
    monkeypatch.setattr(tegula, "rms_norm", faulty)
    with pytest.raises(AssertionError, match=message):
        check(load_records()["rms_norm"], dict(x=Draw().normal(5, 70)))


def with_spoilt_gradient(spoil):
    """rms_norm, where `spoil` changes the incoming gradient. It is also told whether x needs one."""

    def faulty(x, weight):
        out = rms_norm(x, weight)
        if out.requires_grad:
            out.register_hook(lambda seed: spoil(seed, x.requires_grad))
        return out

    return faulty


@pytest.mark.parametrize(
    ("check", "spoil", "message"),
    [
        (gradient_checks.check_values, lambda seed, _: seed * (1 + 1e-5), "the gradient of x is wrong"),
        (gradient_checks.check_values, lambda seed, _: seed.mul_(2), "memory of gradient of result 0 was overwritten"),
        (gradient_checks.check_subsets, lambda seed, needs_x: seed * needs_x, "only weight needed"),
        (gradient_checks.check_layouts, lambda seed, _: seed * seed.is_contiguous(), "incoming gradients sliced"),
        (gradient_checks.check_layouts, lambda seed, _: seed * (0 not in seed.stride()), "broadcast along axis 0"),
        (gradient_checks.check_thread_counts, lambda seed, _: seed * (torch.get_num_threads() != 3), "3 threads"),
    ],
)
def test_a_faulty_gradient_fails(monkeypatch, check, spoil, message):
    monkeypatch.setattr(tegula, "rms_norm", with_spoilt_gradient(spoil))
    with pytest.raises(AssertionError, match=message):
        check(load_records()["rms_norm"], dict(x=Draw().normal(5, 70), weight=Draw().normal(70)))


@pytest.mark.parametrize(("width", "message"), [(8, "a bad x was accepted"), (7, "the error for a bad x reads")])
def test_a_refusal_must_happen_and_name_its_argument(width, message):
    with pytest.raises(AssertionError, match=message):
        checks.check_refusal(load_records()["rms_norm"], Invalid("x", dict(x=torch.ones(8), weight=torch.ones(width))))
