"""What the records' mild samples leave out: hard triangles, every method at every size, and large matrices."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tegula
from tegula.compat import pto_kernels
from tegula.testing.accuracy import assert_accurate, same_bits
from tegula.testing.checks import torch_threads
from tegula.testing.inputs import Draw
from tegula.testing.records.inverse import mild, strict
from tegula.testing.records.inverse import unit_tri_inv as reference
from tegula.testing.triangles import TRIANGLES, relative_error

METHODS = ["auto", "column_sweep", "recursive", "newton_schulz", "neumann"]

each_method = pytest.mark.parametrize("method", METHODS)
each_triangle = pytest.mark.parametrize("upper", [False, True], ids=["lower", "upper"])


def exact_inverse(m, upper):
    """Unlike elimination with pivoting, this stays accurate when the inverse is huge."""
    identity = torch.eye(m.shape[-1], dtype=torch.float64)
    return torch.linalg.solve_triangular(m.double(), identity, upper=upper, unitriangular=True)


@given(
    n=st.integers(1, 140),
    count=st.sampled_from([1, 3, 21]),
    upper=st.booleans(),
    method=st.sampled_from(METHODS),
    types=st.sampled_from(["fp32", "bf16", "fp16"]),
)
def test_only_the_strict_triangle_is_read(instruction_set, n, count, upper, method, types):
    m = mild(Draw(types), count if n < 40 else 2, n, n)
    spoilt = m.where(strict(torch.ones(n, n), upper).bool(), torch.nan)
    got = tegula.unit_tri_inv(spoilt, upper=upper, method=method)
    assert_accurate(got, reference(m.double(), upper), n)
    assert same_bits(got, tegula.unit_tri_inv(m, upper=upper, method=method))


@each_method
@each_triangle
@pytest.mark.parametrize("n", [5, 40])
def test_the_other_triangle_stays_zero_beside_nan(method, upper, n):
    got = tegula.unit_tri_inv(torch.full((20, n, n), torch.nan), upper=upper, method=method)
    assert not strict(got, not upper).any()


@each_triangle
@pytest.mark.parametrize("name", TRIANGLES)
@pytest.mark.parametrize("method", ["auto", "recursive", "newton_schulz"])
def test_hard_triangles(method, name, upper):
    torch.manual_seed(0)
    for n in (7, 128):
        m = TRIANGLES[name](20 if n < 16 else 2, n)
        m = m.mT if upper else m
        error = relative_error(tegula.unit_tri_inv(m, upper=upper, method=method), exact_inverse(m, upper))
        assert error <= 2e-5


def test_the_series_has_every_power():
    """The inverse's corner is the last power of a matrix with one diagonal."""
    for n in (2, 3, 32, 33, 129):
        m = -torch.ones(n - 1).diag(-1)
        assert torch.equal(tegula.unit_tri_inv(m, method="neumann"), torch.ones(n, n).tril())
        assert torch.equal(pto_kernels.pto_tri_inv_trick(m.T.half()), torch.ones(n, n).triu())


@each_method
@each_triangle
def test_large_matrices_on_any_number_of_threads(method, upper):
    n = 401 if method in ("newton_schulz", "neumann") else 803
    m = mild(Draw(), n, n)
    got = tegula.unit_tri_inv(m, upper=upper, method=method)
    assert_accurate(got, exact_inverse(m, upper), n)
    with torch_threads(5):
        assert_accurate(tegula.unit_tri_inv(m, upper=upper, method=method), exact_inverse(m, upper), n)


@each_triangle
def test_gradient_of_a_large_matrix(upper):
    m, seed = mild(Draw(), 403, 403).requires_grad_(), Draw(seed=1).normal(403, 403)
    (got,) = torch.autograd.grad(tegula.unit_tri_inv(m, upper=upper), m, seed)
    inverse = exact_inverse(m.detach(), upper)
    assert_accurate(got, strict(-inverse.T @ seed.double() @ inverse.T, upper), 3 * 403)


@each_triangle
@pytest.mark.parametrize("n", [180, 512])
def test_the_gradient_is_as_stable_as_substitution(upper, n):
    """With the result's corner as the loss, the gradient is the product of one row and one column of the inverse."""
    m, seed = torch.full((n, n), 1.99, requires_grad=True), torch.zeros(n, n)
    seed[(0, -1) if upper else (-1, 0)] = 1
    (got,) = torch.autograd.grad(tegula.unit_tri_inv(m, upper=upper), m, seed)
    inverse = exact_inverse(m.detach(), upper)
    assert relative_error(got, strict(-inverse.T @ seed.double() @ inverse.T, upper)) <= 2e-6


def test_a_tiny_scale_is_refused_by_its_value():
    with pytest.raises(ValueError, match=r"scale_value must .*, got 1e-09"):
        pto_kernels.pto_tri_inv_ns(torch.zeros(2, 2), scale_value=1e-9)


def test_a_cpu_tensor_of_one_element_means_no_cu_seqlens_on_any_device():
    m = torch.empty(2, 10, 3, 4, device="meta")
    assert pto_kernels.pto_tri_inv_rec_unroll(m, torch.zeros(1), True).shape == m.shape


@pytest.mark.parametrize("name", ["pto_tri_inv", "pto_tri_inv_rec_unroll"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_ones_invert_exactly(name, dtype):
    got = getattr(pto_kernels, name)(torch.ones(2, 128, 128, dtype=dtype))
    assert torch.equal(got.double(), reference(torch.ones(2, 128, 128).double(), upper=name != "pto_tri_inv"))
