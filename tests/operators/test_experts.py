"""What the records of the expert operators leave out: large calls, the one rounding on the way, and the chain."""

import pytest
import torch
from torch.nn import functional as F

import tegula
from tegula.testing import checks
from tegula.testing.accuracy import same_bits
from tegula.testing.inputs import Draw
from tegula.testing.record import load_records


def layer(types, tokens, k, experts, width, inner):
    draw = Draw(types)
    topk_weights, topk_ids = tegula.moe_topk(draw.normal(tokens, experts), k, renormalize=True)
    w1, w2 = draw.normal(experts, 2 * inner, width, scale=width**-0.5), draw.normal(experts, width, inner, scale=0.1)
    return dict(x=draw.normal(tokens, width), w1=w1, w2=w2, topk_weights=topk_weights, topk_ids=topk_ids)


def by_steps(x, w1, w2, topk_weights, topk_ids):
    tokens, rows, offs = tegula.moe_sort(topk_ids, len(w1))
    hidden = tegula.swiglu(tegula.grouped_matmul(tegula.moe_expand(x, tokens).float(), w1.mT, offs))
    return tegula.moe_combine(tegula.grouped_matmul(hidden.to(x.dtype).float(), w2.mT, offs), topk_weights, rows)


@pytest.mark.parametrize(
    "sizes",
    [(2500, 2, 3, 16, 24), (3, 2, 3, 600, 530), (1400, 1, 9, 40, 8)],
    ids=["several blocks", "several strips", "many experts"],
)
@pytest.mark.parametrize("quantize", [False, None, "int4"])
def test_large_calls_on_any_number_of_threads(sizes, quantize):
    call = layer("fp32", *sizes)
    call["topk_ids"][: sizes[0] * 3 // 4] = 1  # More rows than one product takes, and one expert twice for a token.
    if quantize is not False:
        call |= {name: tegula.pack_weight(call[name], quantize=quantize) for name in ("w1", "w2")}
    checks.check_thread_counts(load_records()["fused_moe"], call)


@pytest.mark.parametrize("types", ["fp32", "bf16"])
@pytest.mark.parametrize("tokens", [1, 30, 400])
def test_the_steps_add_up_to_the_fused_layer(types, tokens, instruction_set):
    """In bf16 this is far tighter than the record, which cannot know which way a value was rounded."""
    call = layer(types, tokens, 2, 4, 96, 200)
    got, want = tegula.fused_moe(**call, out_dtype=torch.float32), by_steps(**call)
    assert (got - want).norm() <= (1e-4 if types == "bf16" else 1e-6) * want.norm()


def test_experts_that_no_token_chose_are_not_read():
    call = layer("bf16", 9, 2, 5, 32, 16)
    call["topk_ids"] %= 3
    want = tegula.fused_moe(**call)
    call["w1"][3:], call["w2"][3:] = torch.nan, torch.nan
    assert same_bits(tegula.fused_moe(**call), want)


def test_a_bad_token_spoils_no_other():
    call = layer("bf16", 9, 2, 3, 32, 16)
    want = tegula.fused_moe(**call)
    call["x"][0] = torch.nan
    got = tegula.fused_moe(**call)
    assert got[0].isnan().all()
    assert same_bits(got[1:], want[1:])


def test_autocast_casts_only_the_tokens():
    call = layer("fp32", 9, 2, 3, 32, 16)
    with torch.autocast("cpu"):
        got = tegula.fused_moe(**call)
    assert same_bits(got, tegula.fused_moe(**call | dict(x=call["x"].bfloat16())))


def test_weights_that_sum_to_zero_stay_zero():
    weights, ids = tegula.moe_topk(torch.full((1, 4), -torch.inf), 2, scoring="sigmoid", renormalize=True)
    assert (weights.tolist(), ids.tolist()) == ([[0, 0]], [[0, 1]])


def test_logits_rank_experts_whose_scores_round_to_one_value():
    logits = F.pad(torch.tensor([[30.0, 50.0, 40.0]]), (20, 0))
    assert tegula.moe_topk(logits, 3, scoring="sigmoid")[1].tolist() == [[21, 22, 20]]


def test_int8_rows_are_expanded_too():
    codes, tokens = Draw().codes(7, 5).T, torch.tensor([4, 4, 0])
    assert same_bits(tegula.moe_expand(codes, tokens), codes[tokens])
