"""What the tests of the delta rules' results and of their gradients share."""

import math

import torch

from tegula.testing.records.linear_attention import call

# Each makes gates from numbers in [0, 1).
DECAYS = {
    "none": lambda u: 0 * u,
    "faint": lambda u: -1e-6 * u,
    "strong": lambda u: -30 * u,
    "into denormals": lambda u: -80 - 30 * u,
    "huge": lambda u: -3e38 * u,
    "total": lambda u: u - math.inf,
    "growth": lambda u: 0.02 * u,
    # A difference of running sums loses the weak gates that follow a strong one.
    "weak among strong": lambda u: torch.where(u < 0.1, -1e4, -0.01 * u),
    "weak among total": lambda u: torch.where(u < 0.1, -math.inf, -0.01 * u),
}


def call_for(rule, draw, *sizes, **options):
    return call(draw, *sizes, kda=rule.name.endswith("kda"), **options)


def gate_shape(rule, *shape):
    """From [B, T, HV, K]."""
    return shape if rule.name.endswith("kda") else shape[:3]


def assert_near_in_norm(got, exact, terms, beta=0.0, tokens=0):
    """The usual error, for results that are too uneven in size to be judged element by element against their mean.

    Correlated keys add to it: each step scales the state along the key by 1 - beta * (k . k), and two roundoffs in that
    product compound for as long as the state remembers, from one step with beta near 1 to all as it nears 2.
    """
    roundoffs = 16 + 2 * math.sqrt(terms) + 2 * beta * (tokens if beta > 1 else 1)
    for name, result in got.items():
        assert (result - exact[name]).norm() <= roundoffs * 2**-24 * exact[name].norm(), name
