"""The sampler's distribution, its seeds, and logits that are masked, tied or extreme."""

import contextlib
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tegula
from tegula._operator import plain_pytorch
from tegula.testing import checks
from tegula.testing.inputs import Draw
from tegula.testing.record import load_records


@pytest.fixture(params=["kernel", "plain"])
def either_route(request):
    with plain_pytorch() if request.param == "plain" else contextlib.nullcontext():
        yield


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def shares(logits, steps=1000, **options):
    """Each token's probability to within 1 / steps, from evenly spaced numbers in place of random ones."""
    logits, uniform = torch.as_tensor(logits), (torch.arange(steps) + 0.5) / steps
    return tegula.sample(logits.expand(steps, -1), uniform=uniform, **options).bincount(minlength=len(logits)) / steps


FILTERS = [
    dict(temperature=0.6),
    dict(top_k=7),
    dict(top_p=0.8),
    dict(min_p=0.05),
    dict(temperature=1.5, top_k=40, top_p=0.9),
    dict(temperature=2.0, top_k=300, top_p=0.95, min_p=0.1),
]


def warped_probabilities(logits, temperature=1.0, top_k=0, top_p=1.0, min_p=0.0):
    transformers = pytest.importorskip("transformers")
    warpers = [
        transformers.TemperatureLogitsWarper(temperature),
        transformers.TopKLogitsWarper(top_k or len(logits)),
        transformers.TopPLogitsWarper(top_p),
        transformers.MinPLogitsWarper(min_p),
    ]
    return transformers.LogitsProcessorList(warpers)(None, logits[None].double())[0].softmax(0)


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("options", FILTERS, ids=str)
def test_the_filters_are_those_of_transformers(options):
    logits = Draw().normal(1500, scale=2.5)
    got, want = shares(logits, 4000, **options), warped_probabilities(logits, **options)
    assert not got[want == 0].any()
    assert (got.cumsum(0) - want.cumsum(0)).abs().max() < 1 / 4000


@pytest.mark.parametrize("options", FILTERS, ids=str)
def test_seeded_draws_pass_a_chi_squared_test(options):
    logits, draws = Draw().normal(50), 40_000
    expected = draws * warped_probabilities(logits, **options)
    counts = tegula.sample(logits.expand(draws, -1), generator=seeded(), **options).bincount(minlength=50)
    kept = expected > 0
    assert not counts[~kept].any()
    statistic = ((counts - expected).square() / expected)[kept].sum()
    assert torch.special.gammaincc((kept.sum() - 1) / 2, statistic / 2) > 1e-3


def test_a_seed_fixes_the_draws_on_any_number_of_threads():
    logits = Draw("bf16").normal(33, 9001)

    def draw(threads, generator):
        with checks.torch_threads(threads):
            return tegula.sample(logits, top_p=0.9, generator=generator).tolist()

    generator = seeded()
    first = draw(1, generator)
    assert draw(1, generator) != first
    assert draw(2, seeded()) == draw(7, seeded()) == first
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        assert draw(2, None) == first


@pytest.mark.usefixtures("either_route")
@pytest.mark.parametrize(
    ("logits", "options", "want"),
    [
        ([1.0, 3.0, 3.0, 0.0], dict(temperature=0), [0, 1, 0, 0]),
        ([1.0, 3.0, 3.0, 0.0], dict(top_k=1), [0, 0.5, 0.5, 0]),
        ([1.0, 3.0, 3.0, 0.0], dict(top_p=0.0), [0, 0.5, 0.5, 0]),
        ([1.0, 3.0, 3.0, 0.0], dict(min_p=1.0), [0, 0.5, 0.5, 0]),
        ([1.0, 3.0, 2.0, 0.0], dict(temperature=1e-37), [0, 1, 0, 0]),
        ([1.0, 3.0, -math.inf, 0.0, 5.0], dict(temperature=3e38), [0.25, 0.25, 0, 0.25, 0.25]),
        ([-math.inf, 0.0, -math.inf, 0.0], dict(top_k=3, top_p=0.999), [0, 0.5, 0, 0.5]),
        ([math.inf, 3e38, math.inf, 0.0], dict(top_k=3), [0.5, 0, 0.5, 0]),
        ([-3e38, 3e38, -1e30, 3e38], dict(top_k=3, top_p=0.9), [0, 0.5, 0, 0.5]),
        ([-2e-38, -1.5e-38], dict(top_k=1), [0, 1]),
        ([-math.inf, torch.finfo().min, -math.inf], dict(top_k=2, top_p=0.5), [0, 1, 0]),
    ],
)
def test_ties_and_extremes(logits, options, want):
    assert shares(logits, **options).tolist() == want


@pytest.mark.usefixtures("either_route")
def test_the_ends_of_the_interval_never_draw_a_masked_token():
    logits = torch.full((2, 3000), -math.inf)
    logits[:, [700, 701, 2100]] = 0
    assert tegula.sample(logits, uniform=torch.tensor([0.0, 1.0])).tolist() == [700, 2100]


@pytest.mark.usefixtures("instruction_set")
@given(
    vocabulary=st.sampled_from([1, 31, 33, 513, 20_000]),
    order=st.sampled_from(["random", "ascending", "mostly masked"]),
    types=st.sampled_from(["fp32", "bf16"]),
    top_k=st.sampled_from([0, 1, 2, 30, 1000, 15_000]),
    top_p=st.sampled_from([1.0, 0.03, 0.71, 0.97]),
    scale=st.sampled_from([0.01, 1.0, 30.0]),
)
def test_any_logits(vocabulary, order, types, top_k, top_p, scale):
    draw = Draw(types)
    logits = draw.normal(3, vocabulary, scale=scale)
    if order == "ascending":
        logits = logits.sort().values
    elif order == "mostly masked":
        logits[:, torch.arange(vocabulary) % 97 > 0] = -math.inf
    call = dict(logits=logits, uniform=Draw().uniform(3), top_k=top_k, top_p=top_p)
    checks.check_values(load_records()["sample"], call)


@pytest.mark.filterwarnings("error")
def test_logits_that_need_gradients_still_reach_the_kernel():
    assert tegula.sample(torch.eye(3, requires_grad=True), temperature=0).tolist() == [0, 1, 2]


def test_a_compiled_call_draws_afresh():
    compiled = torch.compile(lambda logits: tegula.sample(logits, top_k=50), fullgraph=True, backend="aot_eager")
    assert not torch.equal(compiled(torch.zeros(64, 100)), compiled(torch.zeros(64, 100)))


def test_a_refusal_shows_a_tiny_number():
    with pytest.raises(ValueError, match=r"top_p must be in \[0, 1\], got -1e-08"):
        tegula.sample(torch.zeros(1, 4), top_p=torch.tensor([-1e-8]))
