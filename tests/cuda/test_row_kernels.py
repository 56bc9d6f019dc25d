"""The paths of the CUDA norms and swiglu that the records' samples leave out, under emulation."""

import pytest
import torch
from emulation import emulated_gpu
from hypothesis import given
from hypothesis import strategies as st

from tegula.testing import checks
from tegula.testing.inputs import TYPE_CHOICES, Draw
from tegula.testing.record import load_records

PACKET = 8  # elements, in the half types
each_norm = pytest.mark.parametrize("name", ["rms_norm", "rms_norm_gated"])


def check(name, **arguments):
    with emulated_gpu():
        checks.check_values(load_records()[name], arguments)


def check_norm(name, x, gate, weight):
    check(name, x=x, weight=weight, **({"gate": gate} if name == "rms_norm_gated" else {}))


def padded(x, padding):
    """The same values, with NaN after each dimension, so that no two dimensions merge."""
    whole = x.new_full([size + 1 for size in x.shape[:-1]] + [x.shape[-1] + padding], torch.nan)
    return whole[tuple(map(slice, x.shape))].copy_(x)


@each_norm
@pytest.mark.parametrize("weight_type", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("x_type", ["fp32", "bf16", "fp16"])
def test_packets_take_a_weight_of_any_type(name, x_type, weight_type):
    draw = Draw(x_type)
    check_norm(name, draw.normal(5, 72), draw.normal(5, 72), Draw(weight_type, seed=1).normal(72))


@each_norm
@pytest.mark.parametrize("spoilt", ["x", "gate", "weight"])
def test_one_misaligned_argument_rules_out_packets(name, spoilt):
    draw = Draw("bf16")
    tensors = dict(x=draw.normal(3, 64), gate=draw.normal(3, 64), weight=draw.normal(64))
    tensors[spoilt] = draw.normal(tensors[spoilt].numel() + 1)[1:].view_as(tensors[spoilt])
    check_norm(name, **tensors)


@each_norm
@pytest.mark.parametrize("element", [1, PACKET])
def test_teams_of_every_size(name, element):
    draw = Draw("bf16")
    for packets in [
        size + more for size in (1, 2, 4, 8, 16, 32, 64, 128, 256, 1024, 4096, 8192) for more in (-1, 0, 1)
    ]:
        shape = (130 if packets < 10 else 3, packets * element)
        check_norm(name, draw.normal(*shape), draw.normal(*shape), draw.normal(shape[1]))


@pytest.mark.slow
def test_a_row_of_more_segments_than_a_block_has_threads():
    length = 1025 * 8192 + 1
    check("rms_norm", x=Draw().normal(length) * torch.linspace(0, 1, length) ** 64)  # The end weighs most.


@pytest.mark.parametrize("name", ["rms_norm_gated", "swiglu"])
@given(
    leading=st.lists(st.integers(1, 3), max_size=6),
    packets=st.integers(1, 5),
    paddings=st.tuples(*[st.sampled_from([None, 1, PACKET])] * 2),
    types=st.sampled_from(list(TYPE_CHOICES)),
)
def test_each_argument_has_its_own_strides(name, leading, packets, paddings, types):
    draw = Draw(types)
    tensors = [draw.normal(*leading, packets * PACKET) for _ in paddings]
    x, other = (x if padding is None else padded(x, padding) for x, padding in zip(tensors, paddings, strict=True))
    check(name, x=x, **{"up" if name == "swiglu" else "gate": other})
