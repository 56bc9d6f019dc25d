"""The elementary formulas."""

import math

import torch
from torch import Tensor

from tegula.testing.formulas import Domain, Formula

REAL, POSITIVE = Domain((-5, 5)), Domain((0.1, 20))
EXPONENT = Domain((-5, 5), (1e-30, 200))


def cbrt(x: Tensor) -> Tensor:
    return x.sign() * (x.abs().log() / 3).exp()


def kaiser(x: Tensor, beta: Tensor) -> Tensor:
    return (beta * (1 - x * x).sqrt()).i0() / beta.i0()


FORMULAS = [
    Formula("_elementwise.exp", "e^x", torch.exp, [EXPONENT]),
    Formula("special.exp2", "2^x", torch.exp2, [EXPONENT]),
    Formula("_elementwise.sqrt", "The square root", torch.sqrt, [POSITIVE]),
    Formula("_elementwise.rsqrt", "1 / sqrt(x)", torch.rsqrt, [POSITIVE]),
    Formula("_elementwise.cbrt", "The real cube root", cbrt, [POSITIVE]),
    Formula("_elementwise.sin", "The sine", torch.sin, [REAL]),
    Formula(
        "special.sinc",
        "sin(pi x) / (pi x)",
        torch.sinc,
        [Domain((-5, 5), (1e-30, 1e8))],
        lambda x: 1 / (1 + 3 * x.abs()),
    ),
    Formula("special.expit", "1 / (1 + exp(-x))", torch.sigmoid, [EXPONENT]),
    Formula("special.logit", "log(x / (1 - x))", torch.logit, [Domain((0.01, 0.5), (1e-30, 2))]),
    Formula("_elementwise.add", "a + b", torch.add, [REAL, REAL]),
    Formula("_elementwise.mul", "a b", torch.mul, [REAL, REAL]),
    Formula("_elementwise.hypot", "sqrt(a^2 + b^2)", torch.hypot, [REAL, REAL]),
    Formula(
        "_elementwise.logaddexp2",
        "log2(2^a + 2^b)",
        torch.logaddexp2,
        [REAL, REAL],
        lambda a, b: torch.ones_like(a + b),
    ),
    Formula(
        "_elementwise.kaiser",
        "Kaiser's window, from -1 to 1",
        kaiser,
        [Domain((-0.9, 0.9), (1e-9, 1)), Domain((1, 20), (1e-9, 600), edges=(0.0, -2.0, math.nan))],
        lambda x, beta: kaiser(x, beta) * (1 - kaiser(x, beta).log()),
    ),
]
RECORDS = [formula.record(__name__) for formula in FORMULAS]
