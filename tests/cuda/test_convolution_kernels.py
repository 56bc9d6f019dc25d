"""The paths of the CUDA convolution that the records' samples leave out. Under emulation, and on a GPU."""

import itertools

import pytest
import torch

from tegula.testing import checks
from tegula.testing.accuracy import same_bits
from tegula.testing.gpu import on_device
from tegula.testing.inputs import Draw, describe
from tegula.testing.layouts import sliced, transposed
from tegula.testing.record import load_records

FLOATS = ["fp32", "bf16", "fp16"]
each_layout = pytest.mark.parametrize("layout", [torch.clone, transposed], ids=["channels_first", "channels_last"])


def check(name, device, **arguments):
    with checks.context(describe(arguments)):
        checks.check_values(on_device(load_records()[name], device), arguments)


@each_layout
@pytest.mark.parametrize("width", [1, 2, 3, 4])
def test_packets_with_every_option(device, layout, width, types):
    draw, other = Draw(types), Draw("mixed", seed=width)
    for batch, channels, tokens in [(2, 40, 72), (1, 12, 131), (3, 72, 13)]:
        call = dict(x=layout(draw.normal(batch, channels, tokens)), weight=other.normal(channels, width))
        check("causal_conv1d_fn", device, **call)
        call |= dict(bias=other.normal(channels), activation="silu")
        states = other.normal(batch, channels, width - 1)
        check("causal_conv1d_fn", device, **call, initial_states=states, return_final_states=True)
        check("causal_conv1d_update", device, **call, conv_state=other.normal(batch, channels, 5))
        for seq_idx in (
            draw.uniform(batch, tokens, low=-2, high=3).int(),
            draw.uniform(batch, tokens).cumsum(1).long(),
        ):
            check("causal_conv1d_fn", device, **call, seq_idx=seq_idx)


@pytest.mark.parametrize("types", ["fp32", "bf16"])
def test_rows_of_every_length_and_alignment(device, types):
    draw = Draw(types)
    for tokens, layout in itertools.product(range(1, 27), [torch.clone, sliced]):
        check("causal_conv1d_fn", device, x=layout(draw.normal(2, 9, tokens)), weight=draw.normal(9, 4))


@pytest.mark.parametrize("tokens", [1100, 4203])
def test_runs_of_several_loads(device, tokens):
    draw = Draw("bf16")
    call = dict(x=draw.normal(1, tokens, 256).mT, weight=draw.normal(256, 4))
    check("causal_conv1d_fn", device, **call, seq_idx=torch.arange(tokens)[None] // 7)


@each_layout
@pytest.mark.parametrize("width", [1, 3, 4])
@pytest.mark.parametrize("packed", [False, True])
def test_nan_reaches_only_the_tokens_that_see_it(device, layout, width, packed):
    x = Draw("bf16").normal(1, 8, 40)
    x[..., 15:17] = torch.nan
    seq_idx = torch.tensor([[0] * 15 + [1, -1] + [2] * 23]) if packed else None
    check("causal_conv1d_fn", device, x=layout(x), weight=Draw().normal(8, width), seq_idx=seq_idx)


@each_layout
@pytest.mark.parametrize(("x_type", "state_type"), list(itertools.product(FLOATS, FLOATS)))
def test_one_token_in_tiles(device, layout, x_type, state_type):
    draw = Draw(x_type)
    for batch, channels, width, slots in [(11, 136, 4, 3), (1, 264, 4, 4), (8, 8, 2, 1), (3, 24, 3, 12), (2, 8, 1, 13)]:
        state = layout(Draw(state_type, seed=1).normal(batch, channels, slots))
        call = dict(x=draw.normal(batch, channels), weight=draw.normal(channels, width), bias=draw.normal(channels))
        check("causal_conv1d_update", device, **call, conv_state=state, activation="silu" if slots % 2 else None)


def test_a_token_gets_the_same_bits_from_every_kernel(device):
    draw, operators = Draw(), load_records()
    x, weight, bias = (tensor.to(device) for tensor in (draw.normal(2, 16, 24), draw.normal(16, 4), draw.normal(16)))
    convolve, update = operators["causal_conv1d_fn"].operator, operators["causal_conv1d_update"].operator
    whole = convolve(x, weight, bias, activation="silu")
    assert same_bits(whole, convolve(transposed(x), weight, bias, activation="silu"))
    state = x.new_zeros(2, 16, 3)
    pieces = [update(piece, state, weight, bias, "silu") for piece in x.split([1, 9, 2, 1, 11], 2)]
    assert same_bits(whole, torch.cat(pieces, 2))
