"""What the records of the formulas leave out. Most of their generic checks are among the slow tests."""

import functools
import math

import mpmath
import numpy as np
import pytest
import torch
from operator_helpers import check_each

import tegula
from tegula import _elementwise, special
from tegula.testing import checks
from tegula.testing.accuracy import assert_accurate, same_bits
from tegula.testing.inputs import Draw
from tegula.testing.record import load_records
from tegula.testing.records import elementwise, polynomials
from tegula.testing.records import special as functions

FORMULAS = [*elementwise.FORMULAS, *functions.FORMULAS, *polynomials.FORMULAS]


def test_every_formula_passes_its_record(instruction_set):
    for formula in FORMULAS:
        record = load_records()[formula.name]
        check_each(checks.check_values, record, record.samples(Draw()))


@pytest.mark.parametrize("formula", FORMULAS, ids=lambda formula: formula.name)
def test_an_element_does_not_depend_on_its_neighbours(formula):
    record = load_records()[formula.name]
    *_, sweep = record.samples(Draw())
    order = sweep["input"].argsort()
    in_order = {name: x[order] if isinstance(x, torch.Tensor) else x for name, x in sweep.items()}
    assert same_bits(record.operator(**sweep)[order].nan_to_num(), record.operator(**in_order).nan_to_num())


@pytest.mark.parametrize(
    ("name", "exact", "low", "high"),
    [
        ("airy_ai", mpmath.airyai, -9, 3),
        ("bessel_j0", mpmath.j0, -15, 15),
        ("bessel_j1", mpmath.j1, -15, 15),
        ("bessel_y0", lambda x: mpmath.bessely(0, x), 0.5, 15),
        ("bessel_y1", lambda x: mpmath.bessely(1, x), 0.5, 15),
    ],
)
def test_the_references_that_sum_a_series(name, exact, low, high):
    x = torch.linspace(low, high, 61, dtype=torch.float64)
    expected = x.new_tensor([float(exact(each)) for each in x.tolist()])
    torch.testing.assert_close(load_records()[name].reference(input=x), expected, rtol=0, atol=1e-10)


def test_the_phase_is_right_for_any_float(instruction_set):
    x = torch.logspace(4, 38.5, 60)
    exact = torch.tensor([float(mpmath.j0(each)) for each in x.tolist()], dtype=torch.float64)
    assert_accurate(special.bessel_j0(x) * x.sqrt(), exact * x.double().sqrt(), cancelled=1.0)


def test_the_incomplete_gamma_of_a_large_shape():
    a = torch.tensor([12.0, 30.0, 1e3, 1e5])[:, None]
    x = a + a.sqrt() * torch.tensor([-3.0, -0.5, 0.0, 1.0, 3.0])
    pairs = zip(a.expand_as(x).flatten().tolist(), x.flatten().tolist(), strict=True)
    exact = torch.tensor([float(mpmath.gammainc(*pair, regularized=True)) for pair in pairs], dtype=torch.float64)
    assert_accurate(special.gammaincc(a, x).flatten(), exact, cancelled=functions.tail(exact))


def test_denormals_are_not_zero(instruction_set):
    x = torch.tensor([1e-40, 3e-45])
    for name in ("bessel_y0", "modified_bessel_k0", "gammaln"):
        assert_accurate(getattr(special, name)(x), getattr(torch.special, name)(x.double()))


def test_high_degrees_stay_accurate_near_the_ends_and_never_hang():
    x = torch.tensor([1.0, 1 - 2**-20, 0.9999, -0.9999, -1.0])
    assert (special.chebyshev_polynomial_t(x, 3001) - (3001 * x.double().acos()).cos()).abs().max() < 1e-5
    assert special.legendre_polynomial_p(x, torch.tensor([[2e6], [1e30], [math.inf]])).isnan().all()


@pytest.mark.parametrize(
    ("x", "n"),
    [
        (torch.rand(5).bfloat16(), 301),
        (torch.rand(5).half(), torch.tensor(3.0, dtype=torch.float64)),
        (torch.rand(5).half(), torch.arange(5)),
        (torch.arange(2), torch.arange(3)[:, None]),
        (torch.tensor([True, False]), 2),
        (0.3, torch.arange(4)),
        (torch.tensor(0.3), 4),
    ],
)
def test_operands_are_promoted_as_in_pytorch(x, n):
    got = special.legendre_polynomial_p(x, n)
    assert got.dtype == torch.atan2(*map(torch.as_tensor, (x, n))).dtype
    assert_accurate(got, torch.special.legendre_polynomial_p(*(torch.as_tensor(each).double() for each in (x, n))), 301)


@pytest.mark.usefixtures("not_yet_warned")
def test_doubles_run_on_pytorch_and_say_so():
    x = torch.rand(5, dtype=torch.float64)
    with pytest.warns(tegula.FallbackWarning, match="float64"):
        assert torch.equal(special.zeta(2, x), torch.special.zeta(2, x))


def test_out_is_filled_resized_or_refused():
    x, empty = torch.rand(2, 3), torch.empty(0)
    expected = special.entr(x)
    assert special.entr(x, out=empty) is empty
    assert torch.equal(empty, expected)
    assert torch.equal(special.entr(x, out=x), expected)
    for bad in (torch.zeros(3, 2), torch.zeros(2, 3, dtype=torch.int32), [0]):
        with pytest.raises(ValueError, match=r"tegula\.entr: out must be"):
            special.entr(x, out=bad)


@pytest.mark.parametrize("eps", [None, -1.0, 0.0, 2.0**-10, 0.75])
def test_logit_clamps_as_pytorch_does(eps):
    x = torch.tensor([-1.0, 0.0, 1e-9, 0.3, 0.5 + 2**-20, 0.9, 1.0, 2.0, math.nan])
    assert_accurate(special.logit(x, eps), torch.logit(x.double(), eps))


def test_polygamma_of_the_lowest_and_highest_orders():
    x = torch.tensor([30.0, 60.0, -2.5])
    assert torch.equal(special.polygamma(0, x), special.psi(x))
    exact = torch.tensor([float(mpmath.psi(150, each)) for each in x[:2].tolist()], dtype=torch.float64)
    assert_accurate(special.polygamma(150, x[:2]), exact, cancelled=exact.abs() * 150 / 8)


@pytest.mark.filterwarnings("ignore::tegula.FallbackWarning")
def test_a_missing_derivative_is_an_error():
    x = torch.rand(3, requires_grad=True)
    with pytest.raises(NotImplementedError, match=r"tegula\.airy_ai has no derivative"):
        special.airy_ai(x)
    torch.testing.assert_close(torch.autograd.grad(_elementwise.cbrt(-x).sum(), x)[0], -(x ** (-2 / 3)) / 3)


@pytest.mark.filterwarnings("ignore::tegula.FallbackWarning")
def test_vmap_hides_no_missing_derivative():
    x, batched = torch.tensor([0.3, 0.4]), torch.vmap(lambda each: special.legendre_polynomial_p(each, 2))
    torch.testing.assert_close(batched(x), special.legendre_polynomial_p(x, 2))
    torch.testing.assert_close(torch.func.grad(lambda w: (w * batched(x)).sum())(x), batched(x))
    for differentiate in (
        lambda: (batched(x.clone().requires_grad_()) + 1).sum().backward(),
        lambda: torch.func.grad(lambda y: (batched(y) + y).sum())(x),
        lambda: torch.func.jvp(batched, (x,), (x,)),
    ):
        with pytest.raises(NotImplementedError, match="legendre_polynomial_p has no derivative"):
            differentiate()


@pytest.mark.filterwarnings("ignore::tegula.FallbackWarning")
@pytest.mark.parametrize("function", [lambda module, x: module.digamma(x), lambda module, x: module.polygamma(1, x)])
def test_nested_transforms_give_pytorchs_derivatives(function):
    def derivatives(module, x):
        of_x = functools.partial(function, module)
        return torch.func.jvp(torch.vmap(of_x), (x,), (x,))[1], torch.func.hessian(lambda y: of_x(y).sum())(x)

    x = torch.tensor([1.0, 2.5])
    torch.testing.assert_close(derivatives(special, x), derivatives(torch.special, x.double()), check_dtype=False)


@pytest.mark.filterwarnings("ignore::tegula.FallbackWarning")
def test_a_tiny_eps_holds_with_gradients_too():
    x = torch.tensor([0.0, 0.4, 1.0], requires_grad=True)
    torch.testing.assert_close(special.logit(x, 1e-20), special.logit(x.detach(), 1e-20))


def test_pytorchs_keywords_and_numpys_scalars():
    x = torch.tensor([0.3, 0.9])
    expected = special.legendre_polynomial_p(x, 2)
    assert torch.equal(special.legendre_polynomial_p(x=x, n=np.int64(2)), expected)
    assert torch.equal(special.legendre_polynomial_p(input=x, n=np.float32(2)), expected)
    assert torch.equal(special.airy_ai(x=x), special.airy_ai(x))
    assert torch.equal(special.polygamma(np.int64(2), x), special.polygamma(2, x))
    assert torch.equal(special.logit(x, np.float32(-1)), special.logit(x))
    with pytest.raises(TypeError, match="multiple values"):
        special.airy_ai(x=x, input=x)


@pytest.mark.filterwarnings("ignore::tegula.FallbackWarning")
@pytest.mark.parametrize("transform", [torch.vmap, torch.func.functionalize])
@pytest.mark.parametrize("function", [special.airy_ai, functools.partial(special.polygamma, 1)], ids=["airy", "poles"])
def test_a_transform_changes_no_value(transform, function):
    x = torch.tensor([-2.0, 0.0, 0.5, math.inf, -math.inf])
    torch.testing.assert_close(transform(function)(x), function(x), equal_nan=True)
