"""What the records' samples leave out of the CUDA delta rules: long and wide calls, and numbers at the edges."""

import pytest
import torch
from delta_rule_helpers import DECAYS, assert_near_in_norm
from emulation import SHARED_BYTES, emulated_gpu
from torch.nn import functional as F

from tegula.testing import checks
from tegula.testing.gpu import on_device
from tegula.testing.inputs import Draw
from tegula.testing.record import load_records
from tegula.testing.records.linear_attention import call

CHUNKED, KDA = load_records()["chunk_gated_delta_rule"], load_records()["chunk_kda"]


@pytest.fixture
def rule(device):
    return on_device(CHUNKED, device)


def with_state(draw, batch, tokens, key_heads, heads, key_width, value_width, **options):
    state = Draw(seed=1).normal(batch, heads, key_width, value_width)
    return call(draw, batch, tokens, key_heads, heads, key_width, value_width, **dict(initial_state=state) | options)


@pytest.mark.parametrize("types", ["bf16", "fp16", "fp32"])
@pytest.mark.parametrize("widths", [(64, 16), (96, 40), (128, 144), (256, 72)])
def test_each_width_in_chunks(rule, types, widths):
    checks.check_values(rule, with_state(Draw(types), 1, 45, 1, 1, *widths))


@pytest.mark.parametrize("state_v_first", [False, True])
@pytest.mark.parametrize("widths", [(64, 136), (100, 66), (256, 72), (512, 33)])
@pytest.mark.parametrize("tokens", [1, 2, 19])
def test_each_width_token_by_token(device, tokens, widths, state_v_first):
    """19 tokens lap the ring. The states are dense along one axis, the other, or neither."""
    options = dict(kda=True, state_v_first=state_v_first, use_qk_l2norm_in_kernel=True)
    arguments = with_state(Draw("bf16"), 1, tokens, 1, 1, *widths, **options)
    if state_v_first:
        arguments["initial_state"] = arguments["initial_state"].mT.contiguous()
    checks.check_values(on_device(KDA, device), arguments)


def test_a_long_sequence_and_empty_ones_among_single_tokens(rule):
    ends, draw = torch.tensor([0, 0, 1, 2, 2, 2, 9, 9, 10, 11, 11, 11]), Draw("bf16")
    state = draw.normal(11, 2, 128, 128)
    checks.check_values(rule, call(draw, 1, 11, 1, 2, 128, 128, cu_seqlens=ends, initial_state=state))


def test_a_long_sequence_laps_the_ring_of_chunks(rule):
    checks.check_values(rule, with_state(Draw("bf16"), 1, 550, 1, 1, 64, 32, use_qk_l2norm_in_kernel=True))


@pytest.mark.parametrize("card", SHARED_BYTES)
@pytest.mark.parametrize(("types", "key_width"), [("bf16", 128), ("fp32", 256)])
def test_the_ring_fits_each_card(card, types, key_width):
    with emulated_gpu(card):
        checks.check_values(CHUNKED, with_state(Draw(types), 1, 230, 1, 1, key_width, 16))


def test_a_whole_state_in_one_block():
    with emulated_gpu(multiprocessors=1):
        checks.check_values(CHUNKED, with_state(Draw("bf16"), 1, 40, 1, 1, 128, 128))


def test_packed_sequences_in_chunks(rule):
    ends, draw = torch.tensor([0, 0, 1, 33, 33, 97, 130]), Draw("bf16")
    arguments = call(draw, 1, 130, 1, 2, 32, 16, cu_seqlens=ends, initial_state=draw.normal(6, 2, 16, 32))
    checks.check_values(rule, arguments | dict(state_v_first=True))


@pytest.mark.parametrize("types", ["bf16", "fp16", "fp32"])
def test_many_blocks_of_a_models_size(gpu, types):
    """More blocks than multiprocessors, whose warps really do run side by side."""
    arguments = with_state(Draw(types), 5, 300, 16, 32, 128, 128, use_qk_l2norm_in_kernel=True)
    checks.check_values(on_device(CHUNKED, gpu), arguments)


@pytest.mark.parametrize("tokens", [12, 100])
@pytest.mark.parametrize("decay", DECAYS)
def test_any_decay(rule, decay, tokens):
    draw = Draw()
    checks.check_values(rule, with_state(draw, 1, tokens, 1, 1, 16, 16, g=DECAYS[decay](draw.uniform(1, tokens, 1))))


@pytest.mark.parametrize("beta", [0.9, 1.0, 1.9, 2.0])
@pytest.mark.parametrize("spread", [0.0, 0.03, 0.3])
def test_correlated_keys(rule, beta, spread):
    draw, tokens = Draw(), 150
    k = F.normalize(draw.normal(32) + spread * draw.normal(1, tokens, 1, 32), dim=-1)
    gates = dict(g=torch.zeros(1, tokens, 1), beta=torch.full((1, tokens, 1), beta))
    arguments = call(draw, 1, tokens, 1, 1, 32, 16, k=k, **gates)
    got, exact = checks.run_operator(rule, arguments), checks.run_reference(rule, arguments)
    assert_near_in_norm(got, exact, rule.terms(arguments), beta, tokens)


def test_a_state_is_not_worn_down_by_many_chunks(rule):
    tokens = 3000
    gates = dict(g=torch.full((1, tokens, 1), -1e-5), beta=torch.full((1, tokens, 1), 1e-3))
    arguments = with_state(Draw("bf16"), 1, tokens, 1, 1, 16, 16, **gates)
    got = checks.run_operator(rule, arguments)
    checks.assert_results(rule, arguments, got, checks.run_reference(rule, arguments))


@pytest.mark.parametrize("types", ["bf16", "fp32"])
@pytest.mark.parametrize("power", [-40, 40])
@pytest.mark.parametrize(
    "powers", [dict(q=1), dict(v=1), dict(initial_state=1), dict(beta=-1, k=0.5), dict(q=-1, v=1, initial_state=1)]
)
def test_numbers_far_outside_the_range_of_fp16(rule, types, power, powers):
    arguments = with_state(Draw(types), 1, 70, 1, 1, 16, 16)
    checks.check_values(
        rule, arguments | {name: arguments[name] * 2.0 ** (power * each) for name, each in powers.items()}
    )


@pytest.mark.parametrize("zero", ["q", "k", "v", "beta"])
@pytest.mark.parametrize("normalise", [False, True])
def test_zeros_have_a_scale_too(rule, zero, normalise):
    arguments = call(Draw("bf16"), 1, 70, 1, 1, 16, 16, use_qk_l2norm_in_kernel=normalise)
    arguments["v"] *= 1e6
    arguments[zero][:, :40] = 0
    checks.check_values(rule, arguments)


def test_each_value_channel_has_a_scale_of_its_own(rule):
    arguments, scales = with_state(Draw(), 1, 70, 1, 1, 16, 16), 2.0 ** torch.arange(-40, 40, 5)
    scaled = arguments | {name: arguments[name] * scales for name in ("v", "initial_state")}
    for got, plain in zip(rule.operator(**scaled), rule.operator(**arguments), strict=True):
        assert torch.equal(got, plain * scales)


@pytest.mark.parametrize("name", ["k", "v", "g", "beta"])
def test_nan_reaches_no_other_sequence_and_no_earlier_chunk(rule, name):
    arguments = call(Draw("bf16"), 1, 130, 1, 1, 16, 16, cu_seqlens=torch.tensor([0, 20, 100, 130]))
    clean, clean_state = rule.operator(**arguments)
    arguments[name][:, 60] = torch.nan
    out, state = rule.operator(**arguments)
    assert out[:, 60:100].isnan().all()
    assert state[1].isnan().all()
    assert torch.equal(out[:, :52], clean[:, :52])
    assert torch.equal(out[:, 100:], clean[:, 100:])
    assert torch.equal(state[::2], clean_state[::2])
