"""What the records leave out of attention and the paged cache: random combinations, NaN, and shared memory."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

import tegula
from tegula._operator import plain_pytorch
from tegula.compat import pto_kernels
from tegula.testing import checks
from tegula.testing.inputs import Draw
from tegula.testing.record import load_records
from tegula.testing.records.attention import dense_call, in_int8, paged_call

FLASH, PAGED = load_records()["flash_attention"], load_records()["paged_attention"]
types = st.sampled_from(["fp32", "bf16", "fp16", "mixed"])
heads = st.sampled_from([(1, 1), (3, 3), (4, 2), (5, 1), (18, 1)])
widths = st.sampled_from([(16,), (6, 33), (64, 80)])
reaches = st.sampled_from([-1, -1, 0, 5, 100, 2**63 - 1])
options = st.fixed_dictionaries(
    dict(causal=st.booleans(), window_size=st.tuples(reaches, reaches), softcap=st.sampled_from([0.0, 3.0]))
)


@given(types, st.integers(1, 150), st.integers(1, 500), heads, widths, options, st.sampled_from([1, 2, 7]))
def test_any_dense_call(instruction_set, types, queries, keys, heads, widths, options, threads):
    with checks.torch_threads(threads):
        checks.check_values(FLASH, dense_call(Draw(types), 1, queries, keys, heads, *widths) | options)


@given(
    types, st.lists(st.integers(0, 500), min_size=1, max_size=3), st.integers(1, 9), heads, widths, options, st.data()
)
def test_any_paged_call(instruction_set, types, lengths, queries, heads, widths, options, data):
    draw = Draw(types)
    call = paged_call(draw, lengths, queries, heads, data.draw(st.sampled_from([1, 7, 16, 128])), *widths) | options
    with checks.torch_threads(data.draw(st.sampled_from([1, 7]))):
        checks.check_values(PAGED, in_int8(draw, call) if data.draw(st.booleans()) else call)


@pytest.mark.parametrize("route", [torch.no_grad, plain_pytorch])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int8])
@pytest.mark.parametrize("queries", [1, 30])
def test_unwritten_rows_and_freed_blocks_are_not_read(route, dtype, queries):
    q, k, v = dense_call(Draw("bf16"), 1, queries, 75, (4, 2), 24).values()
    caches = torch.full((2, 5, 2, 16, 24), -128 if dtype == torch.int8 else math.nan, dtype=dtype)
    scales = dict(zip(("k_scale", "v_scale"), torch.full((2, 5, 2, 16), math.nan), strict=True))
    scales = scales if dtype == torch.int8 else {}
    window = (55 - queries, -1)
    with route():
        tegula.write_paged_cache(k[0, 20:], v[0, 20:], *caches, torch.arange(20, 75), **scales)
        table = torch.tensor([[-1, 1, 2, 3, 4, 99]])
        got = tegula.paged_attention(q, *caches, table, torch.tensor([75]), window_size=window, **scales)
    want = tegula.flash_attention(q, k, v, causal=True, window_size=window)
    assert (got.float() - want).norm() < 2e-2 * want.float().norm()


@pytest.mark.parametrize("queries", [2, 40])
def test_nan_in_a_hidden_key_stays_hidden_and_in_a_visible_one_shows(instruction_set, queries):
    call = dense_call(Draw("bf16"), 1, queries, 50, (1, 1), 16) | dict(causal=True, attn_mask=torch.arange(50) > 3)
    clean = tegula.flash_attention(**call)
    call["k"][0, [2, -1]] = math.nan
    got = tegula.flash_attention(**call)
    assert torch.equal(got[:, :-1], clean[:, :-1])
    assert got[:, -1].isnan().all()


@pytest.mark.parametrize("queries", [1, 40])
@pytest.mark.parametrize("offset", [-1e4, 1e4])
def test_scores_far_from_zero(instruction_set, queries, offset):
    call = dense_call(Draw(), 1, queries, 700, (1, 1), 16)
    rising = offset + torch.arange(700.0)
    want = F.scaled_dot_product_attention(*(x.transpose(1, 2).double() for x in call.values()), rising.double()[None])
    assert torch.allclose(tegula.flash_attention(**call, attn_mask=rising).double(), want.transpose(1, 2), atol=5e-3)


def test_the_least_float_is_an_ordinary_bias_as_in_pytorch():
    call = dense_call(Draw(), 1, 20, 9, (1, 1), 8)
    got = tegula.flash_attention(**call, attn_mask=torch.full((20, 9), torch.finfo(torch.float32).min))
    assert torch.allclose(got, call["v"].mean(1, keepdim=True), atol=1e-6)


def test_autocast_casts_as_for_pytorchs_attention():
    call = dense_call(Draw(), 1, 5, 5, (2, 2), 8)
    with torch.autocast("cpu", torch.bfloat16):
        got = tegula.flash_attention(**call)
    assert torch.equal(got, tegula.flash_attention(*(x.bfloat16() for x in call.values())))


def test_the_plain_form_takes_a_long_prompt_in_pieces():
    draw = Draw()
    with plain_pytorch():
        checks.check_values(
            FLASH, dense_call(draw, 1, 1100, 1100, (1, 1), 4) | dict(causal=True, attn_mask=draw.normal(1100))
        )


def test_equal_scores_give_exactly_the_mean_of_ones():
    zeros = torch.zeros(1, 1, 512, 128, dtype=torch.float16)
    assert (pto_kernels.pto_flash_attention(zeros[:, :, :128], zeros, zeros + 1, causal=True) == 1).all()


@pytest.mark.parametrize("dtype", [torch.float16, torch.int8])
@pytest.mark.parametrize("shift", [0, 1])
@given(order=st.permutations(range(6)), sources=st.lists(st.integers(0, 5), max_size=6))
def test_blocks_may_be_copied_within_one_cache(dtype, shift, order, sources):
    cache = torch.arange(7 * 6).view(7, 2, 3).to(dtype)
    pairs, want = torch.tensor([*zip(sources, order, strict=False)], dtype=torch.int32).view(-1, 2), cache.clone()
    want[shift:][pairs[:, 1]] = cache[pairs[:, 0]]
    tegula.copy_blocks(cache[shift:], cache, pairs)
    assert torch.equal(cache, want)


@pytest.mark.parametrize("route", [torch.no_grad, plain_pytorch])
def test_rows_may_come_from_the_caches_that_they_go_to(route):
    caches = Draw().normal(2, 1, 2, 8, 4)
    want = caches.flip(0, 3)
    with route():
        tegula.write_paged_cache(*caches[:, 0].transpose(1, 2).unbind()[::-1], *caches, torch.arange(8).flip(0))
    assert torch.equal(caches, want)


@pytest.mark.parametrize("route", [torch.no_grad, plain_pytorch])
@pytest.mark.parametrize("mask", [None, torch.arange(20) != 17, torch.zeros(3, 1)])
def test_tokens_behind_every_window_are_not_read(route, mask):
    call = dense_call(Draw(), 1, 3, 20, (2, 1), 8) | dict(window_size=(4, 0), attn_mask=mask)
    want = tegula.flash_attention(**call)
    call["k"][:, :13] = call["v"][:, :13] = math.nan
    with route():
        torch.testing.assert_close(tegula.flash_attention(**call), want)
