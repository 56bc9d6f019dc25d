"""The samplers against their distributions. Seeds are fixed, and a right sampler fails a check once in 10,000 seeds."""

import functools
import math

import pytest
import torch
from torch import distributions

from tegula.compat import ops_multimodal_fusion as fusion
from tegula.testing import variates
from tegula.testing.accuracy import same_bits
from tegula.testing.checks import torch_threads
from tegula.testing.inputs import Draw
from tegula.testing.layouts import LAYOUTS

COUNT = 200_000
SIGNIFICANCE = 1e-4
LARGEST, SMALLEST = torch.finfo().max, torch.finfo().tiny
BLANK = torch.empty(COUNT)


def filled(value, count=COUNT):
    return torch.full((count,), float(value))


def wide(value):
    return torch.tensor(value, dtype=torch.float64)


def is_uniform(probabilities):
    """Kolmogorov and Smirnov's test, of draws that have been through their distribution function."""
    count = probabilities.numel()
    gap = (probabilities.flatten().sort().values - (torch.arange(count) + 0.5) / count).abs().max() + 0.5 / count
    return 2 * math.exp(-2 * count * gap**2) > SIGNIFICANCE


def has_masses(draws, masses):
    """Pearson's test. Outcomes that are expected fewer than 10 times are pooled with those past the last."""
    observed, expected = draws.long().bincount(minlength=len(masses))[: len(masses)], masses * len(draws)
    common = expected >= 10
    observed, expected = (torch.cat([x[common], len(draws) - x[common].sum(0, True)]) for x in (observed, expected))
    statistic = ((observed - expected) ** 2 / expected.clamp_min(1)).sum()
    return torch.special.gammaincc(wide((len(expected) - 1) / 2), statistic / 2) > SIGNIFICANCE


def test_the_generator_gives_its_published_answers():
    """The records hold the kernels to this form of it."""
    assert variates.philox([0] * 4, 0) == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
    assert variates.philox([2**32 - 1] * 4, -1) == [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]
    counter, key = [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344], 0x299F31D0_A4093822
    assert variates.philox(counter, key) == [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1]


def test_the_checks_notice_a_parameter_that_is_slightly_off():
    assert not is_uniform(distributions.Exponential(wide(1.03)).cdf(fusion.exponential(BLANK)))
    assert not has_masses(fusion.poisson(filled(30)), distributions.Poisson(wide(30.2)).log_prob(wide(range(99))).exp())


@pytest.mark.parametrize(
    ("name", "law", "parameters"),
    [
        ("cauchy", distributions.Cauchy, (-2.0, 0.5)),
        ("exponential", distributions.Exponential, (3.0,)),
        ("log_normal", distributions.LogNormal, (1.0, 2.0)),
    ],
)
def test_continuous_distributions(name, law, parameters):
    probabilities = law(*map(wide, parameters)).cdf(getattr(fusion, name)(BLANK, *parameters, seed=1).double())
    assert is_uniform(probabilities)
    for tail in (probabilities, 1 - probabilities):
        assert is_uniform(tail[tail < 0.005] / 0.005)
    cells = (probabilities * 16).long().clamp_max(15)
    assert has_masses(16 * cells[0::2] + cells[1::2], torch.full((256,), 1 / 256))


@pytest.mark.parametrize("p", [0.9, 0.3, 0.002])
def test_geometric(p):
    assert has_masses(fusion.geometric(BLANK, p, seed=2) - 1, p * (1 - p) ** wide(range(9000)))


@pytest.mark.parametrize("mean", [0.01, 1, 9.99, 10, 17, 300, 1e5])
def test_poisson(mean):
    masses = distributions.Poisson(wide(mean)).log_prob(torch.arange(int(1.1 * mean) + 99).double()).exp()
    assert has_masses(fusion.poisson(filled(mean), seed=3), masses)


@pytest.mark.parametrize(("count", "p"), [(1, 0.5), (12, 0.75), (20, 0.5), (99, 0.1), (100, 0.875), (50000, 0.25)])
def test_binomial(count, p):
    masses = distributions.Binomial(count, wide(p)).log_prob(torch.arange(count + 1).double()).exp()
    assert has_masses(fusion.binomial(filled(count), filled(p), seed=4), masses)


@pytest.mark.parametrize("mean", [4, 64])
def test_very_many_unlikely_trials_are_poissons(mean):
    draws = fusion.binomial(filled(2**100), filled(mean * 2**-100), seed=5)
    assert has_masses(draws, distributions.Poisson(wide(mean)).log_prob(wide(range(200))).exp())


@pytest.mark.parametrize("alpha", [0.125, 0.875, 1, 2.5, 1000])
def test_gamma(alpha):
    assert is_uniform(torch.special.gammainc(wide(alpha), fusion.gamma(filled(alpha), seed=6).double()))


def test_huge_parameters_give_normal_draws():
    size, half = 2.0**30, filled(0.5)
    for draws in (
        fusion.poisson(filled(size)),
        fusion.gamma(filled(size)),
        fusion.binomial(filled(4 * size), half) - size,
    ):
        assert is_uniform(torch.special.ndtr((draws.double() - size) / size**0.5))


def test_dirichlet():
    """A share of concentration 1 is beta(1, rest), and so is its part of any group that it belongs to."""
    draws = fusion.dirichlet(torch.tensor([1, 0.25, 3]).expand(COUNT, 3), seed=7).double()
    assert (draws.sum(1) - 1).abs().max() < 2e-7
    assert is_uniform((1 - draws[:, 0]) ** 3.25)
    assert is_uniform((draws[:, 1] / draws[:, :2].sum(1)) ** 0.25)


def test_a_dirichlet_of_tiny_concentrations_picks_a_corner():
    draws = fusion.dirichlet(torch.tensor([1e-30, 3e-30]).expand(COUNT, 2))
    assert (draws.amax(1) == 1).all()
    assert has_masses(draws.argmax(1), wide([0.25, 0.75]))


def test_multinomial():
    weights = torch.tensor([0, 1, 5, 0, 2, 0.5, 0])
    shares = weights.double() / weights.sum()
    draws = fusion.multinomial(weights, COUNT, True, seed=8)
    assert has_masses(draws, shares)
    first, second = fusion.multinomial(weights.expand(COUNT, 7), 2, seed=8).unbind(1)
    pairs = (shares[:, None] * shares / (1 - shares[:, None])).fill_diagonal_(0).flatten()
    assert has_masses(7 * first + second, pairs)
    assert shares[draws].all()
    assert pairs[7 * first + second].all()


def test_extreme_parameters():
    extremes = torch.tensor([SMALLEST, 1e-20, 1e20, LARGEST]).repeat(500, 1)
    assert torch.equal(fusion.poisson(extremes), extremes.floor())
    assert torch.equal(fusion.gamma(extremes), extremes.where(extremes > 1, SMALLEST))
    assert (fusion.dirichlet(extremes)[:, 3] == 1).all()
    assert (fusion.multinomial(extremes, 4) == torch.tensor([3, 2, 1, 0])).all()
    counts = extremes.floor()
    for p in (0.0, 0.5, 1.0):
        assert torch.equal(fusion.binomial(counts, torch.full_like(counts, p)), counts * p)
    assert (fusion.geometric(BLANK, 1.0) == 1).all()
    assert (fusion.geometric(BLANK, 1e-300) >= 1).all()
    assert (fusion.exponential(BLANK) > 0).all()


PARAMETERS = Draw().uniform(70, 301, low=0.1, high=30)
CALLS = {
    **dict.fromkeys(("cauchy", "exponential", "log_normal", "poisson", "gamma", "dirichlet"), (PARAMETERS,)),
    "geometric": (PARAMETERS, 0.1),
    "binomial": (PARAMETERS.square().round(), PARAMETERS / 30),
    "multinomial": (PARAMETERS, 50),
}


@pytest.mark.parametrize("name", CALLS)
def test_draws_depend_on_the_seed_and_the_place_alone(name):
    def draws(change=torch.clone, seed=9):
        return getattr(fusion, name)(*(change(x) if torch.is_tensor(x) else x for x in CALLS[name]), seed=seed)

    want = draws()
    for threads in (1, 3, 16):
        with torch_threads(threads):
            assert same_bits(draws(), want)
    assert all(same_bits(draws(layout), want) for layout in LAYOUTS)
    assert same_bits(draws(lambda x: x[:9]), want[:9])
    for other in (8, 9 + 2**32):
        assert (draws(seed=other) == want).float().mean() < 0.25


@pytest.mark.parametrize("name", ["gamma", "dirichlet"])
def test_a_gradient_is_refused_and_not_dropped(name):
    with pytest.raises(NotImplementedError, match="no derivative"):
        getattr(fusion, name)(torch.ones(3, requires_grad=True))


@pytest.mark.parametrize("name", CALLS)
def test_a_seed_may_take_all_64_bits(name):
    high, negative, low = (getattr(fusion, name)(*CALLS[name], seed=seed) for seed in (2**64 - 5, -5, 2**63 - 5))
    assert same_bits(high, negative)
    assert not same_bits(high, low)


@pytest.mark.parametrize("wrap", [lambda each: each, functools.partial(torch.compile, backend="aot_eager")])
def test_vmap_does_not_hide_that_a_gradient_is_wanted(wrap):
    gradient = torch.func.grad(lambda alpha: torch.vmap(fusion.gamma, randomness="different")(alpha).sum())
    with pytest.raises(NotImplementedError, match="no derivative"):
        wrap(gradient)(torch.ones(1, 2))
