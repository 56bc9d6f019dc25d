"""Samplers on a counter-based generator. A draw depends on the seed and on its place in the result, and on no state."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tegula._fakes import fake_like_first
from tegula._missing_derivative import defers_refusal, refuse_derivative, refuse_if_lost
from tegula._operator import native, under_transform, warn_once


def _like_choices(weights: Tensor, num_samples: int, *_: object) -> Tensor:
    return weights.new_empty((*weights.shape[:-1], num_samples), dtype=torch.int64)


def _sampler(name: str, fake: Callable[..., Tensor] = fake_like_first) -> Callable[..., Tensor]:
    def on_the_cpu(parameter: Tensor, *others: Any) -> Tensor:
        """PyTorch's own samplers would give other draws on each device."""
        if parameter.is_meta:
            return fake(parameter, *others)
        if not parameter.is_cpu:
            warn_once("samplers", f"tegula.{name} has no {parameter.device.type} kernel, so it draws on the CPU", 6)
        moved = [each.detach().cpu() if isinstance(each, Tensor) else each for each in (parameter, *others)]
        draws: Tensor = getattr(torch.ops.tegula, name).direct(*moved)
        return draws.to(parameter.device)

    operator = native(name, fake=fake, composite=True)(on_the_cpu)

    @functools.wraps(operator)
    def without_gradients(*arguments: Any) -> Tensor:
        *parameters, seed = arguments
        # The schema's integers are signed, and half of what torch.seed() gives is not.
        if isinstance(seed, int) and 2**63 <= seed < 2**64:
            seed -= 2**64
        with torch.no_grad():
            return operator(*parameters, seed)

    return without_gradients


_cauchy = _sampler("cauchy")
_exponential = _sampler("exponential")
_geometric = _sampler("geometric")
_log_normal = _sampler("log_normal")
_binomial = _sampler("binomial")
_poisson = _sampler("poisson")
_gamma = _sampler("gamma")
_dirichlet = _sampler("dirichlet")
_multinomial = _sampler("multinomial", _like_choices)


def cauchy(x: Tensor, median: float = 0.0, sigma: float = 1.0, seed: int = 0) -> Tensor:
    """Draws from Cauchy's distribution of half width sigma. x gives only the shape and the type."""
    return _cauchy(x, median, sigma, seed)


def exponential(x: Tensor, lambd: float = 1.0, seed: int = 0) -> Tensor:
    """Draws waiting times of mean 1 / lambd. x gives only the shape and the type."""
    return _exponential(x, lambd, seed)


def geometric(x: Tensor, p: float, seed: int = 0) -> Tensor:
    """Draws the number of trials up to and including the first success. x gives only the shape and the type."""
    return _geometric(x, p, seed)


def log_normal(x: Tensor, mean: float = 1.0, std: float = 2.0, seed: int = 0) -> Tensor:
    """Draws numbers whose logarithms are normal, with this mean and std. x gives only the shape and the type."""
    return _log_normal(x, mean, std, seed)


def binomial(count: Tensor, prob: Tensor, seed: int = 0) -> Tensor:
    """Draws the number of successes in `count` trials. count and prob are floats of one shape."""
    return _binomial(count, prob, seed)


def poisson(x: Tensor, seed: int = 0) -> Tensor:
    """Draws a Poisson count for each mean in x."""
    return _poisson(x, seed)


def _without_derivative(name: str, draws: Tensor, alpha: Tensor) -> Tensor:
    """These draws vary smoothly with alpha, so a caller may well expect a gradient."""
    if under_transform() and not defers_refusal():
        refuse_derivative(name)
    return refuse_if_lost(name, draws, alpha)


def gamma(alpha: Tensor, seed: int = 0) -> Tensor:
    """Draws from the gamma distribution of each shape alpha, at scale 1."""
    return _without_derivative("gamma", _gamma(alpha, seed), alpha)


def dirichlet(alpha: Tensor, seed: int = 0) -> Tensor:
    """Draws shares that sum to 1 for each row of the concentrations alpha [..., K]."""
    return _without_derivative("dirichlet", _dirichlet(alpha, seed), alpha)


def multinomial(x: Tensor, num_samples: int, replacement: bool = False, seed: int = 0) -> Tensor:
    """Draws int64 columns [..., num_samples] in proportion to the weights x [..., K], and never one of weight 0."""
    return _multinomial(x, num_samples, replacement, seed)
