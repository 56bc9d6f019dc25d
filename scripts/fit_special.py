"""Writes ops/special/formulas/fits.h: the polynomials and constants of the special functions, fitted against mpmath."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import mpmath as mp
import numpy as np
from fit_polynomials import minimax, sample
from mpmath import besseli, besselj, besselk, bessely, exp, log, mpf, pi, sqrt

Function = Callable[[mpf], mpf]

HEADER = Path(__file__).parents[1] / "ops/special/formulas/fits.h"
# A quarter of fp32's rounding error.
TOLERANCE = 1.5e-8


def literal(number: float) -> str:
    return f"{np.format_float_scientific(np.float32(number), trim='0')}f"


def fit(
    name: str, meaning: str, target: Function, low: float, high: float, *, centre: float = 0, unit: float = 0
) -> str:
    """The shortest polynomial in x - centre within the tolerance, relative to the target or else to `unit`."""
    nodes, values = sample(target, low, high, 160)
    scales = np.full_like(values, 1 / unit) if unit else 1 / np.abs(values)
    for terms in range(2, 20):
        coefficients, error = minimax(nodes - centre, values, scales, terms)
        if error < TOLERANCE:
            shift = f", of x {'-' if centre > 0 else '+'} {abs(centre)}" if centre else ""
            listed = ", ".join(map(literal, coefficients))
            return (
                f"// {meaning}, on [{low:.3g}, {high:.3g}]{shift}\n"
                f"TEGULA_FORMULA Value {name}(In x) {{ return polynomial(x, {listed}); }}"
            )
    raise ValueError(f"no short polynomial fits {name}")


def pieces(number: mpf, widths: list[int]) -> Iterator[mpf]:
    """They add up to the number, and each has that many significant bits."""
    for width in widths:
        with mp.workprec(width):
            piece = +number
        yield piece
        number -= piece


def constants(name: str, number: mpf, widths: list[int]) -> str:
    parts = [f"{name}{index} = {literal(float(piece))}" for index, piece in enumerate(pieces(number, widths))]
    return f"inline constexpr float {', '.join(parts)};"


def of_root(function: Function) -> Function:
    return lambda square: function(sqrt(square))


def of_inverse(function: Function, power: float = 1) -> Function:
    return lambda t: function(t ** (-1 / mpf(power)))


def hankel(order: int, x: mpf) -> mp.mpc:
    """J + iY, without its leading phase and decay."""
    return mp.hankel1(order, x) * mp.expj(pi * (2 * order + 1) / 4 - x) * sqrt(x)


def airy_wave(x: mpf) -> mp.mpc:
    """Bi(-x) + i Ai(-x), likewise."""
    return mp.mpc(mp.airybi(-x), mp.airyai(-x)) * mp.expj(-2 * x * sqrt(x) / 3 - pi / 4) * sqrt(sqrt(x))


def temme_coefficients(count: int, terms: int = 40) -> Iterator[Function]:
    """Of Q's uniform expansion, as series in eta, where eta^2 / 2 = mu - log(1 + mu)."""
    mu = [mpf(0), mpf(1)]  # from mu mu' = eta (1 + mu)
    for n in range(2, terms + 2):
        mu.append((mu[n - 1] - sum((n + 1 - k) * mu[k] * mu[n + 1 - k] for k in range(2, n))) / (n + 1))
    inverse = [mpf(1)]  # eta / mu
    for n in range(1, terms + 1):
        inverse.append(-sum(mu[k + 1] * inverse[n - k] for k in range(1, n + 1)))
    series = inverse[1:]
    for _ in range(count):
        yield lambda eta, series=series: mp.polyval(series[::-1], eta)  # type: ignore[misc]
        # The derivative over eta, plus the multiple of 1 / mu that cancels its pole.
        series = [(n + 2) * series[n + 2] - series[1] * inverse[n + 1] for n in range(len(series) - 2)]


def elementary() -> Iterator[str]:
    yield constants("kPi", +pi, [11, 11, 11, 24])
    yield fit("sine", "sin(pi r) / r, where x = r^2", of_root(lambda r: mp.sinpi(r) / r), 0, 0.503**2)
    yield fit("power_of_two_rest", "(2^x - 1) / x", lambda x: (2**x - 1) / x, -0.5, 0.5, unit=1.4)
    yield fit("expm1", "expm1(x) / x", lambda x: mp.expm1(x) / x, -0.5, 0.5)
    yield fit(
        "erfcx", "erfcx(2 / x - 2) / x", lambda t: exp((2 / t - 2) ** 2) * mp.erfc(2 / t - 2) / t, 0, 1, centre=0.5
    )


def bessel(n: int) -> Iterator[str]:
    def reduced(name: str, meaning: str, function: Function, end: float, unit: float = 0) -> str:
        meaning = f"({meaning}) / r" if n else meaning
        return fit(f"{name}{n}", f"{meaning}, where x = r^2", of_root(lambda r: function(r) / r**n), 0, end, unit=unit)

    pole = ["", " + 2 / (pi r)", "", " - 1 / r"][n::2]
    yield reduced("j", f"J{n}(r)", lambda r: besselj(n, r), 4)
    yield reduced("i", f"I{n}(r)", lambda r: besseli(n, r), 1)
    regular_y: Function = lambda r: bessely(n, r) - 2 / pi * (log(r) * besselj(n, r) - n / r)  # noqa: E731
    regular_k: Function = lambda r: besselk(n, r) + (-1) ** n * log(r) * besseli(n, r) - n / r  # noqa: E731
    yield reduced("y", f"Y{n}(r) - 2 / pi log(r) J{n}(r){pole[0]}", regular_y, 4, unit=0.3)
    yield reduced("k", f"K{n}(r) {'+-'[n]} log(r) I{n}(r){pole[1]}", regular_k, 1, unit=0.4)
    wave = f"J{n} + iY{n} at r = 1 / x"
    modulus, phase = of_inverse(lambda r: abs(hankel(n, r))), of_inverse(lambda r: mp.arg(hankel(n, r)) * r / pi)
    yield fit(f"modulus{n}", f"sqrt(r) times the modulus of {wave}", modulus, 0, 0.5, centre=0.25)
    yield fit(f"phase{n}", f"r / pi times the phase of {wave}, less its limit", phase, 0, 0.5, centre=0.25, unit=0.6)
    far = of_inverse(lambda r: besselk(n, r) * exp(r) * sqrt(r), 0.5)
    yield fit(f"k{n}_far", f"K{n}(r) exp(r) sqrt(r), where r = 1 / x^2", far, 0, 1, centre=0.5)


def kaiser_and_airy() -> Iterator[str]:
    yield fit("i0_wide", "I0(8 sqrt(x))", lambda x: besseli(0, 8 * sqrt(x)), 0, 1)
    yield fit(
        "i0_far",
        "I0(r) exp(-r) sqrt(r), where r = 8 / x",
        lambda x: besseli(0, 8 / x) * exp(-8 / x) * sqrt(8 / x),
        0,
        1,
    )
    yield constants("kTwoThirds", mpf(2) / 3, [24, 24])
    yield constants("kTwoThirdsOverPi", 2 / (3 * pi), [24, 24])
    yield fit("airy", "Ai(x)", mp.airyai, -2, 1, centre=-0.5)
    right = of_inverse(lambda r: mp.airyai(r) * exp(2 * r * sqrt(r) / 3) * sqrt(sqrt(r)), 0.5)
    yield fit("airy_right", "Ai(r) without its decay, where r = 1 / x^2", right, 0, 1, centre=0.5)
    modulus, phase = (
        of_inverse(lambda r: abs(airy_wave(r)), 1.5),
        of_inverse(lambda r: mp.arg(airy_wave(r)) * r**1.5 / pi, 1.5),
    )
    yield fit(
        "airy_modulus", "The modulus of Ai(-r) without its decay, where x = r^-1.5", modulus, 0, 2**-1.5, centre=0.175
    )
    yield fit(
        "airy_phase", "Its phase in half turns, less its limit, over x", phase, 0, 2**-1.5, centre=0.175, unit=0.9
    )


def gamma() -> Iterator[str]:
    root = mp.findroot(mp.digamma, 1.46) - 1
    yield fit("gammaln", "gammaln(1 + x) / (x (x - 1))", lambda x: mp.loggamma(1 + x) / (x * (x - 1)), 0, 2, centre=1)
    stirling = of_inverse(lambda r: r * (mp.loggamma(r) - (r - 0.5) * log(r) + r - log(2 * pi) / 2))
    yield fit("stirling", "The error of Stirling's formula at 1 / x, over x", stirling, 0, 1, centre=0.5, unit=1)
    yield constants("kDigammaRoot", root, [24, 24])
    yield fit("digamma", "digamma(1 + x) / (x - its root)", lambda x: mp.digamma(1 + x) / (x - root), 0, 1, centre=0.5)
    yield fit(
        "digamma_far",
        "r (log(r) - digamma(r)), where r = 1 / x",
        of_inverse(lambda r: r * (log(r) - mp.digamma(r))),
        0,
        0.5,
    )
    yield fit(
        "atanh_rest",
        "2 (atanh(s) - s) / s^3, where x = s^2",
        of_root(lambda s: 2 * (mp.atanh(s) - s) / s**3),
        0,
        0.54**2,
        unit=3,
    )
    for index, series in enumerate(temme_coefficients(5)):
        yield fit(f"temme{index}", f"Temme's c{index}(x)", series, -1, 1, unit=12**index)


def main() -> None:
    mp.mp.dps = 70
    inverse_pi = ", ".join(literal(float(piece)) for piece in pieces(2**48 / pi, [12] * 13))
    fits = "\n\n".join([*elementary(), *bessel(0), *bessel(1), *kaiser_and_airy(), *gamma()])
    HEADER.write_text(
        f"#pragma once\n\n"
        f"// Written by scripts/fit_special.py. Each polynomial is the shortest within {TOLERANCE:.1e}.\n\n"
        '#include "special/formulas/value.h"\n\n'
        f"// Times 2^48.\n#define TEGULA_PIECES_OF_INVERSE_PI {inverse_pi}\n\n"
        f"namespace tegula::TEGULA_PLACE::formulas::fits {{\n\n{fits}\n\n"
        "}  // namespace tegula::TEGULA_PLACE::formulas::fits\n"
    )
    subprocess.run([Path(sys.executable).with_name("clang-format"), "-i", HEADER], check=True)


if __name__ == "__main__":
    main()
