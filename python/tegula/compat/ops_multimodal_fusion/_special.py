"""The special functions and polynomials, all from `tegula.special`."""

from collections.abc import Callable

import torch
from torch import Tensor

from tegula import _elementwise, special
from tegula._operator import refuse


def _of_x(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    def adapter(x: Tensor) -> Tensor:
        return function(x)

    adapter.__name__, adapter.__doc__ = function.__name__, function.__doc__
    return adapter


def _of_x_and_n(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[[Tensor, Tensor], Tensor]:
    def adapter(x: Tensor, n: Tensor) -> Tensor:
        return function(x, n)

    adapter.__name__, adapter.__doc__ = function.__name__, function.__doc__
    return adapter


airy_ai = _of_x(special.airy_ai)
bessel_j0 = _of_x(special.bessel_j0)
bessel_j1 = _of_x(special.bessel_j1)
bessel_y0 = _of_x(special.bessel_y0)
bessel_y1 = _of_x(special.bessel_y1)
modified_bessel_k0 = _of_x(special.modified_bessel_k0)
modified_bessel_k1 = _of_x(special.modified_bessel_k1)
scaled_modified_bessel_k0 = _of_x(special.scaled_modified_bessel_k0)
scaled_modified_bessel_k1 = _of_x(special.scaled_modified_bessel_k1)
spherical_bessel_j0 = _of_x(special.spherical_bessel_j0)
digamma = _of_x(special.digamma)
entr = _of_x(special.entr)
erfcx = _of_x(special.erfcx)
logndtr = _of_x(special.log_ndtr)

chebyshev_polynomial_t = _of_x_and_n(special.chebyshev_polynomial_t)
chebyshev_polynomial_u = _of_x_and_n(special.chebyshev_polynomial_u)
chebyshev_polynomial_v = _of_x_and_n(special.chebyshev_polynomial_v)
chebyshev_polynomial_w = _of_x_and_n(special.chebyshev_polynomial_w)
shifted_chebyshev_polynomial_t = _of_x_and_n(special.shifted_chebyshev_polynomial_t)
shifted_chebyshev_polynomial_u = _of_x_and_n(special.shifted_chebyshev_polynomial_u)
shifted_chebyshev_polynomial_v = _of_x_and_n(special.shifted_chebyshev_polynomial_v)
shifted_chebyshev_polynomial_w = _of_x_and_n(special.shifted_chebyshev_polynomial_w)
hermite_polynomial_h = _of_x_and_n(special.hermite_polynomial_h)
hermite_polynomial_he = _of_x_and_n(special.hermite_polynomial_he)
laguerre_polynomial_l = _of_x_and_n(special.laguerre_polynomial_l)
legendre_polynomial_p = _of_x_and_n(special.legendre_polynomial_p)


def zeta(x: Tensor, q: Tensor) -> Tensor:
    """Returns Hurwitz's zeta function, the sum of (q + k)^-x over k from 0."""
    return special.zeta(x, q)


def igamma(a: Tensor, x: Tensor) -> Tensor:
    """Returns the regularised lower incomplete gamma function P(a, x)."""
    return special.gammainc(a, x)


def igammac(a: Tensor, x: Tensor) -> Tensor:
    """Returns the regularised upper incomplete gamma function Q(a, x)."""
    return special.gammaincc(a, x)


def polygamma(x: Tensor, n: int) -> Tensor:
    """Returns the n-th derivative of digamma. PyTorch takes n first."""
    return special.polygamma(n, x)


def kaiserwindow(x: Tensor, beta: float, window_length: int, periodic: bool = False) -> Tensor:
    """Returns Kaiser's window at the positions x, from 0 to window_length - 1, or to window_length if periodic."""
    if window_length < 0:
        refuse("kaiserwindow", "window_length", "at least 0", window_length)
    if window_length <= 1:
        return torch.ones_like(x)
    last = window_length if periodic else window_length - 1
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    # A half type may have rounded the last position up, out of the window.
    places = (2 * wide.masked_fill((x == last) & (wide > last), last) - last) / last
    window = _elementwise.kaiser(places, beta)
    return window.to(x.dtype) if x.is_floating_point() else window
