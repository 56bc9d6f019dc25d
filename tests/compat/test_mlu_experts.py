"""torch_mlu_ops' grouped products and expert steps. tests/distributed has the calls that span ranks."""

import pytest
import torch
from torch.nn import functional as F

from tegula.compat import torch_mlu_ops as tmo

COUNTS = torch.tensor([3, 0, 5, 1], dtype=torch.int32)
GROUP_OF_ROW = torch.arange(4).repeat_interleave(COUNTS)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def assert_near(got, want, tolerance=1e-5):
    assert got.shape == want.shape
    assert (got.double() - want.double()).norm() <= tolerance * want.double().norm()


def codes(*shape):
    return torch.randint(-128, 128, shape, dtype=torch.int8)


def test_group_gemm_takes_counts_and_gathers_first():
    a, b, index = torch.randn(4, 12), torch.randn(4, 7, 12), torch.randint(4, (9,)).int()
    c, alpha, beta, bias, d = torch.randn(9, 7), torch.randn(4), torch.randn(4), torch.randn(4, 7), torch.empty(9, 7)
    product = torch.einsum("mk,mnk->mn", a[index], b[GROUP_OF_ROW])
    assert_near(tmo.group_gemm(a, b, COUNTS, index, None, None, None, 9), product)
    assert tmo.group_gemm(a, b.mT, COUNTS, index, c, alpha, beta, 9, bias, d, trans_b=False) is d
    assert_near(d, alpha[GROUP_OF_ROW, None] * product + beta[GROUP_OF_ROW, None] * c + bias[GROUP_OF_ROW])


def test_group_gemm_zeroes_rows_that_no_group_has():
    a, b, c = torch.randn(11, 12).half(), torch.randn(4, 7, 12).half(), torch.full((11, 7), torch.nan)
    got = tmo.group_gemm(a, b, COUNTS, None, c, None, torch.zeros(4), 11)
    assert got.dtype == torch.float16
    assert_near(got, F.pad(torch.einsum("mk,mnk->mn", a[:9].float(), b[GROUP_OF_ROW].float()), (0, 0, 0, 2)), 1e-3)


def test_group_gemm_cuts_the_depth_of_a_matrix():
    a, b, alpha = torch.randn(9, 5), torch.randn(9, 7), torch.randn(4)
    want = torch.stack([alpha[e] * a[e == GROUP_OF_ROW].T @ b[e == GROUP_OF_ROW] for e in range(4)])
    assert_near(tmo.group_gemm(a, b, COUNTS, None, None, alpha, None, 5, trans_a=True, trans_b=False), want)


@pytest.mark.parametrize("parts", [(), (3,)])
def test_smooth_quant_group_gemm(parts):
    a, b, index = codes(4, 12), codes(4, 7, 12), torch.randint(4, (9,))
    a_scale, b_scale, bias = torch.rand(9), torch.rand(*parts, 4, 7) / 1000, torch.randn(4, 7)
    c, alpha, beta = torch.randn(9, 7), torch.randn(4), torch.randn(4)
    scales = b_scale.view(-1, 4, 7).permute(1, 2, 0)
    weight = b * scales.repeat_interleave(12 // scales.shape[-1], -1)
    product = torch.einsum("mk,mnk->mn", a[index] * a_scale[:, None], weight[GROUP_OF_ROW])
    got = tmo.smooth_quant_group_gemm(a, b, COUNTS, index, c, alpha, beta, a_scale, b_scale, torch.float32, 9, bias)
    assert_near(got, alpha[GROUP_OF_ROW, None] * product + beta[GROUP_OF_ROW, None] * c + bias[GROUP_OF_ROW])


@pytest.mark.parametrize("scoring", ["softmax", "sigmoid"])
@pytest.mark.parametrize("normed_by", [None, "topk_logit", "softmax_logit"])
@pytest.mark.parametrize("biased", [False, True])
def test_grouped_routing(scoring, normed_by, biased):
    logits, bias = torch.randn(20, 12), 0.1 * torch.randn(12) * biased
    scores = logits.softmax(-1) if scoring == "softmax" else logits.sigmoid()
    groups = (scores + bias).view(20, 4, 3)
    losers = groups.topk(2 if biased and scoring == "sigmoid" else 1).values.sum(-1).topk(2, largest=False).indices
    want_ids = groups.scatter(1, losers[..., None].expand(-1, -1, 3), -torch.inf).flatten(1).topk(4).indices
    want = scores.gather(1, want_ids)
    if normed_by:
        want = want / (want if normed_by == "topk_logit" else scores).sum(-1, keepdim=True)

    options = (normed_by is not None, 4, 2, None, normed_by or "topk_logit", 2.5)
    weights, ids = getattr(tmo, f"moe_{scoring}_topk")(logits, 4, *options, score_bias=bias if biased else None)
    assert (weights.dtype, ids.dtype) == (torch.float32, torch.int32)
    assert torch.equal(ids, want_ids.int())
    assert_near(weights, 2.5 * want)


def test_gen_idx():
    results = tmo.moe_gen_idx(torch.tensor([[2, 0], [1, 2], [2, 0]]).int(), 4)
    assert [each.tolist() for each in results] == [
        [0, 2, 1, 0, 1, 2],
        [3, 0, 2, 4, 5, 1],
        [2, 1, 3, 0],
        [0, 2, 3, 6, 6],
    ]
    assert {each.dtype for each in results} == {torch.int32}


def dense_layer(x, logits, w1, w2, activate, bias1=0, bias2=0, experts=slice(None)):
    weights, ids = logits.softmax(-1).topk(2)
    shares = torch.zeros_like(logits).scatter(1, ids, weights / weights.sum(-1, keepdim=True))
    results = torch.einsum("tei,ehi->teh", activate(torch.einsum("th,eih->tei", x, w1) + bias1), w2) + bias2
    return (shares[..., None] * results)[:, experts].sum(1)


def swiglu(x):
    gate, up = x.chunk(2, -1)
    return F.silu(gate) * up


@pytest.mark.parametrize(("start", "size"), [(0, 6), (2, 3), (5, 1)])
def test_the_chain_that_engines_build(start, size):
    x, logits, w1, w2 = torch.randn(13, 8), torch.randn(13, 6), torch.randn(6, 10, 8), torch.randn(6, 8, 5)
    bias, residual, local = torch.randn(6, 10), torch.randn(13, 8), slice(start, start + size)
    weights, ids = tmo.moe_softmax_topk(logits, 2, True)
    expand_idx, combine_idx, counts, sums = tmo.moe_gen_idx(ids, 6)
    rows = tmo.moe_expand_input(x, expand_idx, sums, start, size)
    hidden = tmo.group_gemm(rows, w1[local], counts[local], None, None, None, None, 13)
    tmo.moe_active(hidden, "silu", True, hidden[:, :5], bias, sums, start, size)
    results = tmo.group_gemm(hidden[:, :5], w2[local], counts[local], None, None, None, None, 13)
    got = tmo.moe_combine_result(results, weights, combine_idx, residual, sums, start, size)
    assert_near(got, residual + dense_layer(x, logits, w1, w2, swiglu, bias, experts=local))


def test_the_steps_without_a_range_of_experts():
    x, index, weights = torch.randn(3, 8), torch.tensor([2, 0, 1, 1]), torch.rand(2, 2)
    assert torch.equal(tmo.moe_expand_input(x, index), x[index])
    assert_near(tmo.moe_active(x, "gelu", False), F.gelu(x))
    assert_near(
        tmo.moe_combine_result(x, weights, index, None, None, 0, 6), (weights[..., None] * x[index.view(2, 2)]).sum(1)
    )


@pytest.mark.parametrize(
    ("gated", "mode", "biased"), [(True, "silu", False), (True, "silu", True), (False, "gelu", False)]
)
@pytest.mark.parametrize("local", [slice(0, 6), slice(2, 5)])
def test_fused_moe(gated, mode, biased, local):
    x, logits, residual = torch.randn(2, 7, 8), torch.randn(2, 7, 6), torch.randn(2, 7, 8)
    w1, w2 = torch.randn(6, 5 * (1 + gated), 8), torch.randn(6, 8, 5)
    biases = [torch.randn(w.shape[:2]) * biased for w in (w1, w2)]
    given = [bias[local] if biased else None for bias in biases]
    got = tmo.fused_moe(
        x, logits, w1[local], w2[local], *given, residual, *[None] * 4, 2, True, gated, mode, local.start
    )
    want = dense_layer(x.view(14, 8), logits.view(14, 6), w1, w2, swiglu if gated else F.gelu, *biases, local)
    assert_near(got, residual + want.view_as(x))


def test_fused_moe_in_int8():
    x, logits, w1, w2 = torch.randn(9, 32), torch.randn(9, 4), codes(4, 48, 32), codes(4, 32, 24)
    smooth1, smooth2, scale1, scale2 = (
        1 + torch.rand(4, 32),
        1 + torch.rand(4, 24),
        torch.rand(4, 48),
        torch.rand(4, 32),
    )
    got = tmo.fused_moe(x, logits, w1, w2, None, None, None, smooth1, smooth2, scale1, scale2, 2, True, True, "silu")
    floats = w1 * scale1[..., None] * smooth1[:, None], w2 * scale2[..., None] * smooth2[:, None]
    assert_near(got, dense_layer(x, logits, *floats, swiglu), 4 / 127)  # The activations are quantised twice.


X, B, INDEX, SUMS = torch.ones(9, 4), torch.ones(4, 2, 4), torch.arange(9), F.pad(COUNTS.cumsum(0), (1, 0))
QUANTISED = (X.char(), B.char(), COUNTS, None, None, None, None, torch.ones(9), torch.ones(4, 2), torch.float16, 9)
LAYER = (X, X, B, torch.ones(4, 4, 1), None, None, None)


@pytest.mark.parametrize(
    ("culprit", "call"),
    [
        ("group_list", lambda: tmo.group_gemm(X, B, COUNTS + 1)),
        ("group_list", lambda: tmo.group_gemm(X, B, COUNTS - 1)),
        ("expand_idx", lambda: tmo.group_gemm(X, B, COUNTS, INDEX + 1)),
        ("beta", lambda: tmo.group_gemm(X, B, COUNTS, None, X[:, :2])),
        ("quant_flag", lambda: tmo.smooth_quant_group_gemm(*QUANTISED, quant_flag=[4, 8])),
        ("b", lambda: tmo.smooth_quant_group_gemm(X.char(), B.char()[..., :2], *QUANTISED[2:])),
        ("mask", lambda: tmo.moe_softmax_topk(X, 2, mask=X)),
        ("normed_by", lambda: tmo.moe_sigmoid_topk(X, 2, normed_by="sum")),
        ("topk_group", lambda: tmo.moe_softmax_topk(X, 2, topk_group=2)),
        ("topk_ids", lambda: tmo.moe_gen_idx(INDEX[None], 8)),
        ("start_expert_id", lambda: tmo.moe_expand_input(X, INDEX, None, 1, 2)),
        ("expert_size", lambda: tmo.moe_expand_input(X, INDEX, SUMS, 3, 2)),
        ("cusum_token_count", lambda: tmo.moe_expand_input(X, INDEX, 2 * SUMS, 0, 4)),
        ("cusum_token_count", lambda: tmo.moe_active(X, "silu", True, bias=X[:4])),
        ("gather_ids", lambda: tmo.moe_combine_result(X, X[:, :1], INDEX - 1)),
        ("bias", lambda: tmo.moe_combine_result(X, X[:, :1], INDEX, bias=X[:4])),
        ("w1_scale", lambda: tmo.fused_moe(*LAYER, None, None, X, None, 2, True, True, "silu")),
        ("act_mode", lambda: tmo.fused_moe(*LAYER, *[None] * 4, 2, True, True, "tanh")),
        ("start_expert_id", lambda: tmo.fused_moe(*LAYER, *[None] * 4, 2, True, True, "silu", 1)),
        ("cncl_comm", lambda: tmo.fused_moe(*LAYER, *[None] * 4, 2, True, True, "silu", 0, 0, 1234)),
    ],
)
def test_refusals(culprit, call):
    with pytest.raises(ValueError, match=rf"tegula\.\w+: {culprit} must be"):
        call()
