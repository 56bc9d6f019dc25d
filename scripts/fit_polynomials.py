"""Prints the coefficients of the polynomials in src/simd/math.h, lowest power first."""

import math
from collections.abc import Callable

import mpmath
import numpy as np

Function = Callable[[mpmath.mpf], mpmath.mpf]


def sample(function: Function, low: float, high: float, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Chebyshev's nodes, which leave out the ends, and the function there."""
    nodes = low + (high - low) * (1 - np.cos(np.pi * (np.arange(count) + 0.5) / count)) / 2
    return nodes, np.array([float(function(mpmath.mpf(x))) for x in nodes])


def minimax(nodes: np.ndarray, values: np.ndarray, scales: np.ndarray, terms: int) -> tuple[np.ndarray, float]:
    """Minimises the largest weighted error by Lawson's iteration, which reweights a least-squares fit."""
    matrix, wanted = np.vander(nodes, terms, increasing=True) * scales[:, None], values * scales
    emphasis = np.ones_like(nodes)
    for _ in range(200):
        root = np.sqrt(emphasis)
        coefficients = np.linalg.lstsq(matrix * root[:, None], wanted * root, rcond=None)[0]
        errors = np.abs(matrix @ coefficients - wanted)
        emphasis *= errors / (emphasis @ errors)
    return coefficients, errors.max()


def fit(name: str, target: Function, weight: Function, low: float, high: float, terms: int) -> None:
    (nodes, values), (_, scales) = (sample(function, low, high, 1000) for function in (target, weight))
    coefficients, error = minimax(nodes, values, scales, terms)
    listed = ", ".join(f"{np.float32(coefficient):.9g}f" for coefficient in coefficients)
    print(f"{name}: relative error {error:.1e}\n    {listed}")


def scaled_normal_tail(t: mpmath.mpf) -> mpmath.mpf:
    x = 4 * (1 / t - 1)
    return mpmath.ncdf(-x) * mpmath.exp(x * x / 2) / t


def main() -> None:
    mpmath.mp.dps = 40
    exp, sqrt, tanh = mpmath.exp, mpmath.sqrt, mpmath.tanh
    reach = math.log(2) / 2 * 1.001
    fit("exp", lambda r: (exp(r) - 1 - r) / r**2, lambda r: r**2 / exp(r), -reach, reach, 5)
    fit("log", lambda z: (2 * mpmath.atanh(sqrt(z)) / sqrt(z) - 2) / z, lambda z: z / 2, 0, (3 - 2 * 2**0.5) ** 2, 3)
    fit("tanh", lambda z: (tanh(sqrt(z)) / sqrt(z) - 1) / z, lambda z: z * sqrt(z) / tanh(sqrt(z)), 0, 0.625**2, 5)
    fit("normal tail", scaled_normal_tail, lambda t: 1 / scaled_normal_tail(t), 1 / (1 + 15 / 4), 1, 9)


if __name__ == "__main__":
    main()
