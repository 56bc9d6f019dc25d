"""What the causal convolution promises beyond the generic checks."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

import tegula
from tegula.testing import checks
from tegula.testing.accuracy import assert_accurate
from tegula.testing.inputs import Draw
from tegula.testing.layouts import LAYOUTS, transposed
from tegula.testing.record import load_records

layouts = st.sampled_from([torch.clone, *LAYOUTS])


def integers(*shape, seed=0):
    """Sums of these are exact in any order."""
    return Draw(seed=seed).normal(*shape, scale=3.0).round()


def conv1d(x, weight):
    return F.conv1d(F.pad(x, (weight.shape[1] - 1, 0)).double(), weight[:, None].double(), groups=len(weight)).float()


@pytest.mark.usefixtures("instruction_set")
@given(
    channels=st.integers(1, 70),
    width=st.integers(1, 7),
    lengths=st.lists(st.integers(0, 20), min_size=1, max_size=5).filter(any),
    layout=layouts,
)
def test_a_prompt_and_its_updates_equal_one_convolution(channels, width, lengths, layout):
    x, weight = integers(2, channels, sum(lengths)), integers(channels, width, seed=1)
    prompt, *rest = map(layout, x.split(lengths, -1))
    first, state = tegula.causal_conv1d_fn(prompt, weight, return_final_states=True)
    later = [tegula.causal_conv1d_update(piece, state, weight) for piece in rest]
    assert torch.equal(torch.cat([first, *later], -1), conv1d(x, weight))


@pytest.mark.usefixtures("instruction_set")
@given(width=st.integers(1, 7), lengths=st.lists(st.integers(1, 20), min_size=1, max_size=6), layout=layouts)
def test_packed_sequences_equal_each_alone(width, lengths, layout):
    x, weight = integers(1, 19, sum(lengths)), integers(19, width, seed=1)
    seq_idx = torch.arange(len(lengths)).repeat_interleave(torch.tensor(lengths))[None]
    alone = torch.cat([conv1d(piece, weight) for piece in x.split(lengths, -1)], -1)
    assert torch.equal(tegula.causal_conv1d_fn(layout(x), weight, seq_idx=seq_idx), alone)


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("layout", [torch.clone, transposed])
@pytest.mark.parametrize("neighbour", [1, -1], ids=["sequence", "padding"])
def test_nan_stays_in_its_sequence(layout, neighbour):
    x, seq_idx = integers(1, 19, 40), torch.tensor([[0] * 15 + [neighbour] * 2 + [2] * 23])
    x[..., 15:17] = math.nan
    arguments = dict(x=layout(x), weight=integers(19, 4, seed=1), seq_idx=seq_idx)
    checks.check_values(load_records()["causal_conv1d_fn"], arguments)


def test_one_buffer_may_hold_the_initial_and_the_final_states():
    x, weight, state, outs = integers(2, 19, 12), integers(19, 4, seed=1), torch.zeros(2, 19, 3), []
    for start, end in itertools.pairwise([0, 5, 6, 8, 12]):
        states = dict(initial_states=state, return_final_states=True, final_states_out=state)
        out, returned = tegula.causal_conv1d_fn(x[..., start:end], weight, **states)
        assert returned is state
        outs.append(out)
    assert torch.equal(torch.cat(outs, -1), conv1d(x, weight))


def test_the_result_is_channels_last_if_the_input_is():
    x, weight = torch.ones(2, 19, 12), torch.ones(19, 4)
    assert tegula.causal_conv1d_fn(x, weight).is_contiguous()
    assert tegula.causal_conv1d_fn(transposed(x), weight).mT.is_contiguous()


def test_autograd_notices_that_the_state_was_overwritten():
    state, scale = torch.ones(1, 4, 3), torch.ones((), requires_grad=True)
    loss = (scale * state).sum()
    tegula.causal_conv1d_update(torch.zeros(1, 4), state, torch.ones(4, 4))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.usefixtures("not_yet_warned")
@pytest.mark.filterwarnings("error::tegula.FallbackWarning")
@pytest.mark.parametrize("through", ["final_states_out", "causal_conv1d_update"])
def test_gradients_pass_through_a_state_that_is_overwritten(through):
    draw = Draw()
    x, weight, seed = draw.normal(2, 19, 9).requires_grad_(), draw.normal(19, 4).requires_grad_(), draw.normal(2, 19, 9)
    state = torch.zeros(2, 19, 3)

    def step(piece):
        if through == "causal_conv1d_update":
            return tegula.causal_conv1d_update(piece, state, weight, activation="silu")
        return tegula.causal_conv1d_fn(piece, weight, None, None, state, True, state, "silu")[0]

    got = torch.autograd.grad(torch.cat([step(piece) for piece in x.split([4, 1, 2, 2], 2)], 2), (x, weight), seed)
    exact = [each.detach().double().requires_grad_() for each in (x, weight)]
    whole = load_records()["causal_conv1d_fn"].reference(*exact, activation="silu")
    for ours, theirs in zip(got, torch.autograd.grad(whole, exact, seed.double()), strict=True):
        assert_accurate(ours, theirs, terms=5 + 18)
