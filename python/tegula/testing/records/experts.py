"""Records of routing, of the steps around the experts' products, and of the fused layer."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

import tegula
from tegula.testing.inputs import Arguments, Draw, in_float64
from tegula.testing.record import Benchmark, Invalid, Record, spoil


def _choices(draw: Draw, tokens: tuple[int, ...], k: int, experts: int) -> Tensor:
    """Distinct for each token."""
    return draw.codes(*tokens, experts).argsort(stable=True)[..., :k].contiguous()


def _with(indices: Tensor, last: int) -> Tensor:
    changed = indices.clone()
    changed.view(-1)[-1] = last
    return changed


def _best(merits: dict[int, float], count: int) -> list[int]:
    def rank(place: int) -> tuple[bool, float]:
        return (False, 0.0) if math.isnan(merits[place]) else (True, -merits[place])

    return sorted(merits, key=rank)[:count]


def moe_topk(
    logits: Tensor,
    k: int,
    scoring: str = "softmax",
    renormalize: bool = False,
    num_groups: int = 1,
    topk_groups: int | None = None,
    score_bias: Tensor | None = None,
    route_scale: float = 1.0,
) -> tuple[Tensor, Tensor]:
    scores = logits.softmax(-1) if scoring == "softmax" else logits.sigmoid()
    merits = logits if score_bias is None else scores + score_bias
    size, summed = logits.shape[-1] // num_groups, 2 if scoring == "sigmoid" and score_bias is not None else 1

    def choose(row: list[float]) -> list[int]:
        groups = [{each: row[each] for each in range(group * size, (group + 1) * size)} for group in range(num_groups)]
        totals = {number: sum(row[each] for each in _best(group, summed)) for number, group in enumerate(groups)}
        kept = sorted(_best(totals, topk_groups or num_groups))
        return _best({each: row[each] for number in kept for each in groups[number]}, k)

    rows = merits.reshape(logits.shape[:-1].numel(), logits.shape[-1]).tolist()
    ids = torch.tensor([*map(choose, rows)], dtype=torch.int64).view(*logits.shape[:-1], k)
    weights = scores.gather(-1, ids)
    return route_scale * (weights / weights.sum(-1, keepdim=True) if renormalize else weights), ids


def moe_topk_samples(draw: Draw) -> Iterator[Arguments]:
    for shape, k in [((5, 35), 3), ((1,), 1), ((2, 3, 8), 8), ((150, 128), 8), ((0, 8), 2), ((3, 4), 0), ((3, 0), 0)]:
        yield dict(logits=draw.normal(*shape, scale=2.0), k=k)
    for scoring in ("softmax", "sigmoid"):
        call = dict(logits=draw.normal(9, 60), k=5, scoring=scoring)
        yield call | dict(renormalize=True, route_scale=2.5)
        for num_groups, topk_groups in [(6, 2), (60, 7)]:
            grouped = call | dict(num_groups=num_groups, topk_groups=topk_groups)
            yield grouped
            yield grouped | dict(score_bias=draw.normal(60, scale=0.1), renormalize=True)
        special = draw.normal(4, 20)
        special[0, 2:], special[1, 17], special[2, ::2], special[2, 1::2] = -math.inf, math.nan, -0.0, 0.0
        yield dict(logits=special, k=4, scoring=scoring, num_groups=4, topk_groups=2)


def moe_topk_invalid(draw: Draw) -> Iterator[Invalid]:
    return spoil(
        dict(logits=draw.normal(3, 12), k=2, num_groups=4, topk_groups=2),
        logits=[draw.normal()],
        k=[-1, 7, "two"],
        scoring=["tanh", None],
        num_groups=[0, 5],
        topk_groups=[0, 5],
        score_bias=[draw.normal(4), draw.normal(3, 12)],
        route_scale=[math.nan, math.inf],
    )


def moe_topk_benchmarks() -> Iterator[Benchmark]:
    def case(tokens: int) -> Benchmark:
        logits = Draw().normal(tokens, 128)

        def pytorch() -> tuple[Tensor, Tensor]:
            weights, ids = logits.softmax(-1).topk(8)
            return weights / weights.sum(-1, keepdim=True), ids.int()

        call = dict(logits=logits, k=8, renormalize=True)
        return Benchmark(f"8 of 128, T={tokens}", call, operations=4 * logits.numel(), pytorch=pytorch)

    yield case(2048)
    yield case(1)


def moe_sort(topk_ids: Tensor, num_experts: int) -> tuple[Tensor, Tensor, Tensor]:
    choices = sorted((id_, token, rank) for token, ids in enumerate(topk_ids.tolist()) for rank, id_ in enumerate(ids))
    rows = torch.empty(topk_ids.shape, dtype=torch.int32)
    for row, (_, token, rank) in enumerate(choices):
        rows[token, rank] = row
    ends = [int((topk_ids <= expert).sum()) for expert in range(num_experts)]
    return torch.tensor([token for _, token, _ in choices]).int(), rows, torch.tensor(ends).int()


def moe_sort_samples(draw: Draw) -> Iterator[Arguments]:
    for tokens, k, experts in [(9, 2, 5), (1, 3, 40), (70, 4, 4), (0, 2, 3), (3, 0, 0)]:
        yield dict(topk_ids=_choices(draw, (tokens,), k, experts), num_experts=experts)
    yield dict(topk_ids=torch.ones(4, 3, dtype=torch.int32), num_experts=3)


def moe_sort_invalid(draw: Draw) -> Iterator[Invalid]:
    ids = _choices(draw, (3,), 2, 5)
    return spoil(
        dict(topk_ids=ids, num_experts=5),
        topk_ids=[_with(ids, -1), _with(ids, 5), _with(ids, 2**32), ids[0], ids.float(), ids.to_sparse()],
        num_experts=[-1, 2**31],
    )


def moe_sort_benchmarks() -> Iterator[Benchmark]:
    ids = _choices(Draw(), (2048,), 8, 128)

    def pytorch() -> tuple[Tensor, ...]:
        order = ids.flatten().argsort(stable=True)
        offs = ids.flatten().bincount(minlength=128).cumsum(0)
        return (order // 8).int(), order.argsort().view_as(ids).int(), offs.int()

    yield Benchmark("8 of 128, T=2048", dict(topk_ids=ids, num_experts=128), operations=ids.numel(), pytorch=pytorch)


def moe_expand(x: Tensor, tokens: Tensor) -> Tensor:
    return x[tokens]


def moe_expand_samples(draw: Draw) -> Iterator[Arguments]:
    for count, width, rows in [(5, 35, 12), (1, 1, 3), (40, 600, 90), (0, 8, 0), (3, 0, 2)]:
        yield dict(x=draw.normal(count, width), tokens=draw.codes(rows).long() % max(count, 1))
    yield dict(x=draw.normal(4, 9), tokens=torch.tensor([3, 0, 3], dtype=torch.int32))


def moe_expand_invalid(draw: Draw) -> Iterator[Invalid]:
    tokens = torch.tensor([2, 0, 1, 1])
    return spoil(
        dict(x=draw.normal(3, 8), tokens=tokens),
        x=[draw.normal(8), draw.normal(3, 2, 4)],
        tokens=[_with(tokens, -1), _with(tokens, 3), tokens[None], tokens.float(), tokens.to("meta")],
    )


def moe_expand_benchmarks() -> Iterator[Benchmark]:
    x, tokens = Draw("bf16").normal(512, 2048), moe_sort(_choices(Draw(), (512,), 8, 128), 128)[0]
    yield Benchmark("bf16 512x8x2048", dict(x=x, tokens=tokens), 0, pytorch=lambda: x.index_select(0, tokens))


def moe_combine(y: Tensor, topk_weights: Tensor, rows: Tensor, residual: Tensor | None = None) -> Tensor:
    token, rank = (rows >= 0).nonzero().T
    start = y.new_zeros(len(rows), y.shape[1]) if residual is None else residual
    return start.index_add(0, token, topk_weights[token, rank, None] * y[rows[token, rank]])


def moe_combine_samples(draw: Draw) -> Iterator[Arguments]:
    for tokens, k, width in [(5, 2, 35), (1, 1, 1), (30, 8, 300), (0, 2, 8), (3, 0, 8), (3, 2, 0)]:
        rows = _choices(draw, (), tokens * k, tokens * k).view(tokens, k)
        call = dict(y=draw.normal(tokens * k, width), topk_weights=draw.uniform(tokens, k), rows=rows)
        yield call
        yield call | dict(rows=rows.where(rows % 3 > 0, -1).int(), residual=draw.normal(tokens, width))


def moe_combine_invalid(draw: Draw) -> Iterator[Invalid]:
    rows = torch.arange(6).view(3, 2)
    return spoil(
        dict(y=draw.normal(6, 8), topk_weights=draw.uniform(3, 2), rows=rows),
        y=[draw.normal(8), draw.normal(3, 2, 8)],
        topk_weights=[draw.uniform(6)],
        rows=[_with(rows, -2), _with(rows, 6), rows.flatten(), rows.T, rows.float()],
        residual=[draw.normal(8), draw.normal(6, 8)],
    )


def moe_combine_benchmarks() -> Iterator[Benchmark]:
    draw = Draw("bf16")
    y, weights, rows = draw.normal(4096, 2048), draw.uniform(512, 8), moe_sort(_choices(draw, (512,), 8, 128), 128)[1]
    call = dict(y=y, topk_weights=weights, rows=rows)
    yield Benchmark("bf16 512x8x2048", call, 2 * y.numel(), pytorch=lambda: (weights[..., None] * y[rows]).sum(1))


def _hidden(x: Tensor, w1: Tensor) -> Tensor:
    """Of every expert, for every token."""
    gate, up = torch.einsum("...h,eih->...ei", x, w1).tensor_split(2, -1)
    return gate * gate.sigmoid() * up


def _mix(hidden: Tensor, w2: Tensor, topk_weights: Tensor, ids: Tensor) -> Tensor:
    shares = (topk_weights[..., None] * (ids[..., None] == torch.arange(len(w2)))).sum(-2)
    return torch.einsum("...ei,ehi->...h", shares[..., None] * hidden, w2)


def fused_moe(
    x: Tensor, w1: Tensor, w2: Tensor, topk_weights: Tensor, topk_ids: Tensor, first_expert: int = 0, **_: object
) -> Tensor:
    return _mix(_hidden(x, w1), w2, topk_weights, topk_ids - first_expert)


def fused_moe_midway_error(call: Arguments) -> Tensor | float:
    """With a bf16 x, each term of the second product may be off by one rounding to bf16."""
    if call["x"].dtype != torch.bfloat16:
        return 0.0
    exact = in_float64(call)
    ids, roundoff = exact["topk_ids"] - call.get("first_expert", 0), torch.finfo(torch.bfloat16).eps / 2
    return roundoff * _mix(_hidden(exact["x"], exact["w1"]).abs(), exact["w2"].abs(), exact["topk_weights"].abs(), ids)


def _layer(draw: Draw, tokens: tuple[int, ...], k: int, experts: int, width: int, inner: int) -> Arguments:
    return dict(
        x=draw.normal(*tokens, width),
        w1=draw.normal(experts, 2 * inner, width, scale=max(width, 1) ** -0.5),
        w2=draw.normal(experts, width, inner, scale=max(inner, 1) ** -0.5),
        topk_weights=draw.uniform(*tokens, k, low=0.5),
        topk_ids=_choices(draw, tokens, k, experts),
    )


def _packed(call: Arguments, quantize: str | None, **options: Any) -> Arguments:
    return call | {name: tegula.pack_weight(call[name], quantize=quantize, **options) for name in ("w1", "w2")}


def fused_moe_samples(draw: Draw) -> Iterator[Arguments]:
    yield _layer(draw, (19,), 2, 7, 24, 20)
    yield _layer(draw, (), 3, 4, 135, 70)
    yield _layer(draw, (2, 30), 2, 3, 70, 131)
    for tokens, k, width, inner in [(0, 2, 8, 4), (3, 0, 8, 4), (3, 2, 0, 4), (3, 2, 8, 0)]:
        yield _layer(draw, (tokens,), k, 3, width, inner)
    # The up rows start inside a panel.
    for tokens, quantize in itertools.product((2, 50), (None, "int8", "int4")):
        yield _packed(_layer(draw, (tokens,), 2, 3, 70, 75), quantize, group_size=32)
    part = dict(topk_ids=draw.codes(9, 3).int() % 6, first_expert=2, num_experts=6, out_dtype=torch.float32)
    yield _layer(draw, (9,), 3, 3, 24, 20) | part


def fused_moe_invalid(draw: Draw) -> Iterator[Invalid]:
    valid = _layer(draw, (3,), 2, 5, 8, 6)
    w1, w2, ids = valid["w1"], valid["w2"], valid["topk_ids"]
    return spoil(
        valid,
        x=[draw.normal()],
        w1=[w1[0], w1[None], w1[:, 1:], w1.mT, tegula.pack_weight(w1[0]), tegula.pack_weight(w1.mT, quantize="int8")],
        w2=[w2[0], w2[1:], w2.mT, tegula.pack_weight(w2[0]), tegula.pack_weight(w2[..., 1:])],
        topk_weights=[draw.uniform(), draw.uniform(2, 2), draw.uniform(6)],
        topk_ids=[_with(ids, -1), _with(ids, 5), _with(ids, 2**32), ids[:, :1], ids.float(), ids.to("meta")],
        first_expert=[-1, 1],
        num_experts=[4],
        out_dtype=[torch.float64, "float32"],
    )


def fused_moe_benchmarks() -> Iterator[Benchmark]:
    def case(tokens: int, k: int, experts: int, width: int, inner: int) -> Benchmark:
        call = _layer(Draw("bf16"), (tokens,), k, experts, width, inner)
        x, w1, w2, weights, ids = call.values()

        def pytorch() -> Tensor:
            out = torch.zeros_like(x)
            for expert in ids.unique().tolist():
                token, rank = (ids == expert).nonzero().T
                gate, up = F.linear(x[token], w1[expert]).chunk(2, -1)
                out.index_add_(0, token, F.linear(F.silu(gate) * up, w2[expert]) * weights[token, rank, None])
            return out

        label = f"bf16 {k} of {experts}, {tokens}x{width}x{inner}"
        return Benchmark(label, call, operations=6 * tokens * k * width * inner, pytorch=pytorch)

    yield case(512, 2, 16, 1024, 512)
    yield case(1, 8, 8, 2048, 768)


MOE_TOPK = Record(
    "moe_topk",
    "Chooses each token's experts, by softmax or sigmoid and in groups",
    moe_topk,
    moe_topk_samples,
    moe_topk_invalid,
    moe_topk_benchmarks,
    terms=lambda call: call["logits"].shape[-1],
    result_types=lambda _: (torch.float32, torch.int32),
)
MOE_SORT = Record(
    "moe_sort",
    "Orders the tokens' choices by expert",
    moe_sort,
    moe_sort_samples,
    moe_sort_invalid,
    moe_sort_benchmarks,
)
MOE_EXPAND = Record(
    "moe_expand",
    "Copies each token to its experts' rows",
    moe_expand,
    moe_expand_samples,
    moe_expand_invalid,
    moe_expand_benchmarks,
)
MOE_COMBINE = Record(
    "moe_combine",
    "Adds up each token's rows, by their weights",
    moe_combine,
    moe_combine_samples,
    moe_combine_invalid,
    moe_combine_benchmarks,
    terms=lambda call: call["rows"].shape[1] + 1,
)
FUSED_MOE = Record(
    "fused_moe",
    "Routed SwiGLU experts, with float or quantised weights",
    fused_moe,
    fused_moe_samples,
    fused_moe_invalid,
    fused_moe_benchmarks,
    # The errors of the gate's and the up's sums both reach each term of the second product.
    terms=lambda call: 4 * call["x"].shape[-1] + call["topk_ids"].shape[-1] * call["w2"].shape[-1],
    midway_error=fused_moe_midway_error,
    result_types=lambda call: (call.get("out_dtype", call["x"].dtype),),
)
