"""Special functions and orthogonal polynomials, with torch.special's names and signatures. See docs/special.md."""

import functools
import math
from typing import Any, cast

import torch
from torch import Tensor

from tegula._formulas import Operand, evaluate, python_number, widened, write_out
from tegula._operator import Function, refuse, under_transform, warn_once

__all__ = [
    "airy_ai",
    "bessel_j0",
    "bessel_j1",
    "bessel_y0",
    "bessel_y1",
    "chebyshev_polynomial_t",
    "chebyshev_polynomial_u",
    "chebyshev_polynomial_v",
    "chebyshev_polynomial_w",
    "digamma",
    "entr",
    "erfcx",
    "exp2",
    "expit",
    "gammainc",
    "gammaincc",
    "gammaln",
    "hermite_polynomial_h",
    "hermite_polynomial_he",
    "laguerre_polynomial_l",
    "legendre_polynomial_p",
    "log_ndtr",
    "logit",
    "modified_bessel_k0",
    "modified_bessel_k1",
    "polygamma",
    "psi",
    "scaled_modified_bessel_k0",
    "scaled_modified_bessel_k1",
    "shifted_chebyshev_polynomial_t",
    "shifted_chebyshev_polynomial_u",
    "shifted_chebyshev_polynomial_v",
    "shifted_chebyshev_polynomial_w",
    "sinc",
    "spherical_bessel_j0",
    "zeta",
]

_HIGHEST_ORDER = 170


def _also_named_x(function: Function) -> Function:
    """For the functions whose `input` PyTorch calls `x`."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if "x" in kwargs and not args:
            args = (kwargs.pop("x"),)
        return function(*args, **kwargs)

    # torch.compile counts recompilations by code object.
    call.__code__ = call.__code__.replace(co_name=function.__name__)  # type: ignore[attr-defined]
    return cast(Function, call)


@_also_named_x
def airy_ai(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Airy's function Ai."""
    return evaluate("airy_ai", out, input=input)


def bessel_j0(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Bessel's function of the first kind, of order 0."""
    return evaluate("bessel_j0", out, input=input)


def bessel_j1(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Bessel's function of the first kind, of order 1."""
    return evaluate("bessel_j1", out, input=input)


def bessel_y0(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Bessel's function of the second kind, of order 0."""
    return evaluate("bessel_y0", out, input=input)


def bessel_y1(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Bessel's function of the second kind, of order 1."""
    return evaluate("bessel_y1", out, input=input)


@_also_named_x
def spherical_bessel_j0(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """sin(x) / x."""
    return evaluate("spherical_bessel_j0", out, input=input)


def modified_bessel_k0(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The modified Bessel function of the second kind, of order 0."""
    return evaluate("modified_bessel_k0", out, input=input)


def modified_bessel_k1(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The modified Bessel function of the second kind, of order 1."""
    return evaluate("modified_bessel_k1", out, input=input)


@_also_named_x
def scaled_modified_bessel_k0(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """exp(x) K0(x)."""
    return evaluate("scaled_modified_bessel_k0", out, input=input)


@_also_named_x
def scaled_modified_bessel_k1(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """exp(x) K1(x)."""
    return evaluate("scaled_modified_bessel_k1", out, input=input)


def gammaln(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The logarithm of the gamma function's magnitude."""
    return evaluate("gammaln", out, input=input)


def digamma(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The derivative of `gammaln`."""
    return evaluate("digamma", out, input=input)


def entr(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """-x log(x), which is 0 at 0 and -inf below."""
    return evaluate("entr", out, input=input)


def erfcx(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """exp(x^2) erfc(x)."""
    return evaluate("erfcx", out, input=input)


def log_ndtr(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The logarithm of the standard normal distribution function."""
    return evaluate("log_ndtr", out, input=input)


def exp2(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """2^x."""
    return evaluate("exp2", out, input=input)


def expit(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """1 / (1 + exp(-x))."""
    return evaluate("expit", out, input=input)


def sinc(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """sin(pi x) / (pi x)."""
    return evaluate("sinc", out, input=input)


def logit(input: Tensor, eps: float | None = None, *, out: Tensor | None = None) -> Tensor:
    """log(x / (1 - x)), after x is clamped to [eps, 1 - eps]."""
    eps = python_number(eps)
    is_unbounded = eps is None or (isinstance(eps, float | int) and eps < 0)
    return evaluate("logit", out, input=input, eps=-math.inf if is_unbounded else eps)


def polygamma(n: int, input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The n-th derivative of `digamma`."""
    n = python_number(n)
    if not isinstance(n, int) or n < 0:
        refuse("polygamma", "n", "a whole number from 0 on", repr(n))
    if n > _HIGHEST_ORDER:
        warn_once("high polygamma", f"tegula.polygamma runs as plain PyTorch above the order {_HIGHEST_ORDER}")
        return write_out("polygamma", torch.special.polygamma(n, input), out)
    # The operator's plain form takes a tensor of orders, and so goes through zeta, which has no forward mode.
    if under_transform() and isinstance(input, Tensor) and input.is_floating_point():
        result = torch.special.polygamma(n, widened(input)).to(input.dtype)
        if n == 1:
            result = result.masked_fill((input <= 0) & (input.frac() == 0), math.inf)
        return write_out("polygamma", result, out)
    return digamma(input, out=out) if n == 0 else evaluate("polygamma", out, input=input, n=n)


def zeta(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """Hurwitz's zeta function: the sum of (other + k)^-input, for k from 0 on."""
    return evaluate("zeta", out, input=input, other=other)


def gammainc(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The regularised lower incomplete gamma function of the shape `input`, at `other`."""
    return evaluate("gammainc", out, input=input, other=other)


def gammaincc(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The regularised upper incomplete gamma function of the shape `input`, at `other`."""
    return evaluate("gammaincc", out, input=input, other=other)


@_also_named_x
def chebyshev_polynomial_t(input: Operand, n: Operand, *, out: Tensor | None = None) -> Tensor:
    """Chebyshev's polynomial of the first kind."""
    return evaluate("chebyshev_polynomial_t", out, input=input, n=n)


@_also_named_x
def chebyshev_polynomial_u(input: Operand, n: Operand, *, out: Tensor | None = None) -> Tensor:
    """Chebyshev's polynomial of the second kind."""
    return evaluate("chebyshev_polynomial_u", out, input=input, n=n)


@_also_named_x
def chebyshev_polynomial_v(input: Operand, n: Operand, *, out: Tensor | None = None) -> Tensor:
    """Chebyshev's polynomial of the third kind."""
    return evaluate("chebyshev_polynomial_v", out, input=input, n=n)


@_also_named_x
def chebyshev_polynomial_w(input: Operand, n: Operand, *, out: Tensor | None = None) -> Tensor:
    """Chebyshev's polynomial of the fourth kind."""
    return evaluate("chebyshev_polynomial_w", out, input=input, n=n)


@_also_named_x
def shifted_chebyshev_polynomial_t(input: Operand, n: Operand, *, out: Tensor | None = None) -> Tensor:
    """Chebyshev's polynomial of the first kind, at 2x - 1."""
    return evaluate("shifted_chebyshev_polynomial_t", out, input=input, n=n)


@_also_named_x
def shifted_chebyshev_polynomial_u(input: Operand, n: Operand, *, out: Tensor | None = None) -> Tensor:
    """Chebyshev's polynomial of the second kind, at 2x - 1."""
    return evaluate("shifted_chebyshev_polynomial_u", out, input=input, n=n)


@_also_named_x
def shifted_chebyshev_polynomial_v(input: Operand, n: Operand, *, out: Tensor | None = None) -> Tensor:
    """Chebyshev's polynomial of the third kind, at 2x - 1."""
    return evaluate("shifted_chebyshev_polynomial_v", out, input=input, n=n)


@_also_named_x
def shifted_chebyshev_polynomial_w(input: Operand, n: Operand, *, out: Tensor | None = None) -> Tensor:
    """Chebyshev's polynomial of the fourth kind, at 2x - 1."""
    return evaluate("shifted_chebyshev_polynomial_w", out, input=input, n=n)


@_also_named_x
def hermite_polynomial_h(input: Operand, n: Operand, *, out: Tensor | None = None) -> Tensor:
    """The physicists' Hermite polynomial."""
    return evaluate("hermite_polynomial_h", out, input=input, n=n)


@_also_named_x
def hermite_polynomial_he(input: Operand, n: Operand, *, out: Tensor | None = None) -> Tensor:
    """The probabilists' Hermite polynomial."""
    return evaluate("hermite_polynomial_he", out, input=input, n=n)


@_also_named_x
def laguerre_polynomial_l(input: Operand, n: Operand, *, out: Tensor | None = None) -> Tensor:
    """Laguerre's polynomial."""
    return evaluate("laguerre_polynomial_l", out, input=input, n=n)


@_also_named_x
def legendre_polynomial_p(input: Operand, n: Operand, *, out: Tensor | None = None) -> Tensor:
    """Legendre's polynomial."""
    return evaluate("legendre_polynomial_p", out, input=input, n=n)


psi = digamma
