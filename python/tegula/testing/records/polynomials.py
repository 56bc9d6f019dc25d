"""The orthogonal polynomials. Two of neighbouring degrees have no zero in common, so together they give an envelope."""

import math

import torch
from torch import Tensor

from tegula.testing.formulas import Domain, Formula

DEGREE = Domain((0, 12), (0.3, 24), is_signed=False, is_whole=True, edges=(-1.0, -0.5, 0.0, 1.0, 2.7, 3.0, math.nan))


def _polynomial(name: str, summary: str, low: float, high: float) -> Formula:
    function = getattr(torch.special, name)

    def envelope(x: Tensor, n: Tensor) -> Tensor:
        below = function(x, n - 1).abs() * (n.sqrt() if "hermite" in name else 1)
        return (function(x, n).abs() + below) * (1 + n / 4)  # type: ignore[no-any-return]

    domains = [Domain((low, high), (1e-6, 1.2 * high)), DEGREE]
    return Formula(f"special.{name}", summary, function, domains, envelope, has_derivatives=False)


FORMULAS = [
    *(_polynomial(f"chebyshev_polynomial_{kind}", f"Chebyshev's {kind.upper()}", -1, 1) for kind in "tuvw"),
    *(_polynomial(f"shifted_chebyshev_polynomial_{kind}", f"{kind.upper()} at 2x - 1", 0, 1) for kind in "tuvw"),
    _polynomial("hermite_polynomial_h", "The physicists' Hermite polynomials", -4, 4),
    _polynomial("hermite_polynomial_he", "The probabilists' Hermite polynomials", -6, 6),
    _polynomial("laguerre_polynomial_l", "Laguerre's polynomials", 0, 20),
    _polynomial("legendre_polynomial_p", "Legendre's polynomials", -1, 1),
]
RECORDS = [formula.record(__name__) for formula in FORMULAS]
