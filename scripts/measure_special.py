"""Prints the table of errors in docs/special.md: each formula against mpmath, over its whole domain."""

import argparse
import contextlib
import dataclasses
import math
from collections.abc import Callable
from operator import attrgetter

import mpmath as mp
import torch
from mpmath import mpf
from torch import Tensor

import tegula
from tegula.testing.formulas import ROUNDOFF, Formula
from tegula.testing.records import elementwise, polynomials, special

TINY, HUGE = torch.finfo(torch.float32).tiny, torch.finfo(torch.float32).max


def chebyshev(kind: str, x: mpf, n: mpf) -> mpf:
    if kind == "t":
        return mp.chebyt(n, x)
    return mp.chebyu(n, x) + {"u": 0, "v": -1, "w": 1}[kind] * (mp.chebyu(n - 1, x) if n else 0)


def erfcx(x: mpf) -> mpf:
    return mp.exp(x * x) * mp.erfc(x) if x < 1e9 else 1 / (x * mp.sqrt(mp.pi))


def log_ndtr(x: mpf) -> mpf:
    return mp.log(erfcx(-x / mp.sqrt(2)) / 2) - x * x / 2 if x < 0 else mp.log1p(-mp.ncdf(-min(x, 50)))


def zeta(s: mpf, q: mpf) -> mpf:
    """mpmath's own is exact only in absolute terms."""
    with mp.workdps(110):
        if q > 0:
            return mp.zeta(s, q) if s * mp.log10(q) < 80 else mp.zeta(s, q, maxprec=10**4)
        part = q - mp.floor(q)
        return mp.zeta(s, part) + (-1) ** s * (mp.zeta(s, 1 - part) - mp.zeta(s, 1 - q))


def polygamma(n: int, x: mpf) -> mpf:
    return mp.psi(n, x) if x > 0 else (-1) ** (n + 1) * mp.factorial(n) * zeta(mpf(n + 1), x)


def incomplete_gamma(a: mpf, x: mpf, *, upper: bool) -> mpf:
    small = mp.gammainc(a, 0, x, regularized=True) if x < a else mp.gammainc(a, x, regularized=True)
    return small if upper != (x < a) else 1 - small


EXACT: dict[str, Callable[..., mpf]] = {
    "exp": mp.exp,
    "exp2": lambda x: 2**x,
    "sqrt": mp.sqrt,
    "rsqrt": lambda x: 1 / mp.sqrt(x),
    "cbrt": lambda x: mp.sign(x) * mp.cbrt(abs(x)),
    "sin": mp.sin,
    "sinc": mp.sincpi,
    "expit": mp.sigmoid,
    "logit": lambda x: mp.log(x / (1 - x)),
    "add": mp.fadd,
    "mul": mp.fmul,
    "hypot": mp.hypot,
    "logaddexp2": lambda a, b: max(a, b) + mp.log(1 + 2 ** -min(abs(a - b), 1000), 2),
    "kaiser": lambda x, beta: mp.besseli(0, beta * mp.sqrt(1 - x * x)) / mp.besseli(0, beta),
    "airy_ai": mp.airyai,
    "bessel_j0": mp.j0,
    "bessel_j1": mp.j1,
    "bessel_y0": lambda x: mp.bessely(0, x),
    "bessel_y1": lambda x: mp.bessely(1, x),
    "spherical_bessel_j0": mp.sinc,
    "modified_bessel_k0": lambda x: mp.besselk(0, x),
    "modified_bessel_k1": lambda x: mp.besselk(1, x),
    "scaled_modified_bessel_k0": lambda x: mp.besselk(0, x) * mp.exp(x),
    "scaled_modified_bessel_k1": lambda x: mp.besselk(1, x) * mp.exp(x),
    "entr": lambda x: -x * mp.log(x),
    "erfcx": erfcx,
    "log_ndtr": log_ndtr,
    "gammaln": lambda x: mp.loggamma(x).real,
    "digamma": mp.digamma,
    "polygamma": polygamma,
    "zeta": zeta,
    "gammainc": lambda a, x: incomplete_gamma(a, x, upper=False),
    "gammaincc": lambda a, x: incomplete_gamma(a, x, upper=True),
    **{f"chebyshev_polynomial_{kind}": lambda x, n, k=kind: chebyshev(k, x, n) for kind in "tuvw"},
    **{f"shifted_chebyshev_polynomial_{kind}": lambda x, n, k=kind: chebyshev(k, 2 * x - 1, n) for kind in "tuvw"},
    "hermite_polynomial_h": lambda x, n: mp.hermite(n, x),
    "hermite_polynomial_he": lambda x, n: mp.hermite(n, x / mp.sqrt(2)) / mp.sqrt(2) ** n,
    "laguerre_polynomial_l": lambda x, n: mp.laguerre(n, 0, x),
    "legendre_polynomial_p": lambda x, n: mp.legendre(n, x),
}
# The records stop short for these, where PyTorch's doubles lose the phase.
WHOLE_RANGE = ("sinc", "bessel_j0", "bessel_j1", "bessel_y0", "bessel_y1")


def operands_of(formula: Formula, count: int) -> list[Tensor]:
    generator, operands = torch.Generator().manual_seed(1), []
    for domain in formula.domains:
        low, high = domain.magnitudes
        wide = (TINY if low <= 1e-30 else low, HUGE if high >= 1e30 or formula.name in WHOLE_RANGE else high)
        operands.append(dataclasses.replace(domain, magnitudes=wide).sweep(count, generator))
    if formula.name.startswith("gammainc"):
        # Far from its shape the function is just 0 or 1.
        a, x = operands
        x[::2] = (a + 4 * a.sqrt() * torch.randn(count, generator=generator)).abs()[::2]
    return operands


def exact_value(name: str, *operands: float) -> float:
    """NaN where it is not defined, or mpmath gives up."""
    with contextlib.suppress(ValueError, ZeroDivisionError, OverflowError, mp.libmp.NoConvergence):
        value = EXACT[name](*(each if isinstance(each, int) else mpf(each) for each in operands))
        return math.nan if value.imag else float(value.real)
    return math.nan


def worst_errors(formula: Formula, count: int) -> tuple[float, ...]:
    """On the CPU and on the simulator, in roundoffs, among the results that are normal numbers."""
    worst = torch.zeros(2, dtype=torch.float64)
    for order in [[each] for each in formula.orders] or [[]]:
        operands = operands_of(formula, count // max(len(formula.orders), 1))
        points = zip(*(each.tolist() for each in operands), strict=True)
        exact = torch.tensor([exact_value(formula.name, *order, *point) for point in points], dtype=torch.float64)
        scale = exact.abs()
        if formula.envelope:
            scale = scale.fmax(formula.envelope(*order, *(each.double() for each in operands)).abs())
        function = attrgetter(formula.path)(tegula)
        with tegula.ascend.simulate("ascend950"):
            simulated = function(*order, *operands)
        errors = (torch.stack([function(*order, *operands), simulated]) - exact).abs() / scale / ROUNDOFF
        is_normal = (exact.abs() >= TINY) & (exact.abs() <= HUGE)
        worst = worst.fmax(errors[:, is_normal].nan_to_num(math.inf, math.inf).amax(1))
    return tuple(worst.tolist())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: all")
    parser.add_argument("--points", type=int, default=2000)
    arguments = parser.parse_args()
    mp.mp.dps = 30
    print("| Function | CPU | Ascend simulator |\n|---|---|---|")
    for formula in [*special.FORMULAS, *polynomials.FORMULAS, *elementwise.FORMULAS]:
        if formula.name in (arguments.names or EXACT):
            on_cpu, simulated = worst_errors(formula, arguments.points)
            print(f"| `{formula.name}` | {on_cpu:.1f} | {simulated:.1f} |", flush=True)


if __name__ == "__main__":
    main()
