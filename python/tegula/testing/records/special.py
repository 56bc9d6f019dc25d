"""The special functions. Those that oscillate or change sign are held to their envelope near each zero."""

import math

import torch
from torch import Tensor, special

from tegula.testing import series
from tegula.testing.formulas import EDGES, Domain, Formula

POSITIVE = Domain((0.1, 20))
WAVE = Domain((0.1, 20), (1e-30, 1e7))
AIRY = Domain((-20, 10), (1e-30, 1e4))
POLYGAMMA = Domain((0.1, 20), (1e-4, 1e5))
SHAPE = Domain((0.1, 20), (1e-6, 1e4), is_signed=False)


def wave(x: Tensor) -> Tensor:
    """From where Y0 has its first zero."""
    return (2 / math.pi / x.abs()).sqrt() * (x.abs() > 0.5)


def airy_wave(x: Tensor) -> Tensor:
    return torch.where(x < -1, (math.pi * (-x).sqrt()).rsqrt(), 0)


def reflected(x: Tensor) -> Tensor:
    """The logarithm that a reflection adds to its pole."""
    return torch.where(x < 0, 1 + (1 - x).log(), 0)


def zeta_envelope(s: Tensor, q: Tensor) -> Tensor:
    """A power magnifies its base's rounding, and the terms on the two sides of a pole may cancel."""
    nearest = torch.where(q < 0, 2 * (q - q.round()).abs().pow(-s), 0)
    return torch.fmax(special.zeta(s, q).abs(), nearest) * (1 + s / 8)


def polygamma(n: int, x: Tensor) -> Tensor:
    """PyTorch's first order has only nine digits, and misses the poles."""
    return (
        torch.where(x.isinf(), special.polygamma(1, x), special.zeta(2.0, x))
        if n == 1 and x.dtype == torch.float64
        else x.polygamma(n)
    )


def tail(probability: Tensor) -> Tensor:
    """It is an exponential, whose argument is rounded."""
    return probability * (1 - probability.log())


def polygamma_envelope(n: int, x: Tensor) -> Tensor:
    return math.gamma(n + 1) * zeta_envelope(x.new_tensor(n + 1), x)


def _special(name: str, summary: str, *domains: Domain, **options: object) -> Formula:
    return Formula(f"special.{name}", summary, getattr(special, name), domains, **options)  # type: ignore[arg-type]


FORMULAS = [
    Formula("special.airy_ai", "Airy's Ai", series.airy_ai, [AIRY], airy_wave, has_derivatives=False),
    *(Formula(f"special.bessel_j{n}", f"Bessel's J{n}", series.bessel_j(n), [WAVE], wave) for n in (0, 1)),
    *(Formula(f"special.bessel_y{n}", f"Bessel's Y{n}", series.bessel_y(n), [WAVE], wave) for n in (0, 1)),
    _special("spherical_bessel_j0", "sin(x) / x", POSITIVE, has_derivatives=False),
    _special("modified_bessel_k0", "Bessel's K0", POSITIVE),
    _special("modified_bessel_k1", "Bessel's K1", POSITIVE),
    _special("scaled_modified_bessel_k0", "exp(x) K0(x)", POSITIVE, has_derivatives=False),
    _special("scaled_modified_bessel_k1", "exp(x) K1(x)", POSITIVE, has_derivatives=False),
    _special("entr", "-x log(x)", POSITIVE),
    _special("erfcx", "exp(x^2) erfc(x)", Domain((-2, 8))),
    _special("log_ndtr", "The logarithm of the normal distribution function", Domain((-8, 8))),
    _special("gammaln", "The logarithm of the gamma function", POSITIVE, envelope=reflected),
    _special("digamma", "The derivative of gammaln", POSITIVE, envelope=reflected),
    Formula(
        "special.polygamma",
        "The derivatives of digamma",
        polygamma,
        [POLYGAMMA],
        polygamma_envelope,
        orders=(2, 1, 3, 40),
    ),
    _special(
        "zeta",
        "Hurwitz's zeta function",
        Domain((1.5, 8), (1, 100), is_signed=False, edges=EDGES[:-2]),
        Domain((0.1, 20), (1e-6, 1e6)),
        envelope=zeta_envelope,
        has_derivatives=False,
    ),
    _special(
        "gammainc",
        "The regularised lower incomplete gamma function",
        SHAPE,
        SHAPE,
        envelope=lambda a, x: tail(special.gammainc(a, x)),
        has_derivatives=False,
    ),
    _special(
        "gammaincc",
        "The upper one",
        SHAPE,
        SHAPE,
        envelope=lambda a, x: tail(special.gammaincc(a, x)),
        has_derivatives=False,
    ),
]
RECORDS = [formula.record(__name__) for formula in FORMULAS]
