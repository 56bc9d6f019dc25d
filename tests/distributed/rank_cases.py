"""What each of two ranks runs: `rank_cases.py RANK FOLDER`. It notes how each case ended in FOLDER/RANK.json."""

import datetime
import json
import os
import sys
import traceback
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.distributed as dist

import tegula
from tegula.compat import torch_mlu_ops as tmo
from tegula.distributed import expert_parallel_moe, row_parallel_linear

CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def assert_near(got, want, tolerance=1e-5):
    assert got.shape == want.shape
    assert (got.double() - want.double()).norm() <= tolerance * want.double().norm()


def own(x, dim=-1):
    return x.tensor_split(2, dim)[dist.get_rank()]


def linear_layer(*rows):
    return torch.randn(*rows, 37), torch.randn(24, 37), torch.randn(24)


def expert_layer(tokens):
    weights, ids = tegula.moe_topk(torch.randn(tokens, 6), 3)
    return torch.randn(tokens, 16), torch.randn(6, 20, 16), torch.randn(6, 16, 10), weights, ids


@case
def linear_gives_the_whole_product(rank):
    for rows in [(), (0,), (3,), (2, 301)]:
        x, weight, bias = linear_layer(*rows)
        want = x @ weight.T + bias
        assert_near(row_parallel_linear(own(x), own(weight), bias), want)
        assert_near(row_parallel_linear(own(x), tegula.pack_weight(own(weight)), bias), want)
        with torch.autocast("cpu"):
            half = row_parallel_linear(own(x), own(weight), bias)
        assert half.dtype == torch.bfloat16
        assert_near(half, want, 1e-2)


@case
def linear_sends_each_piece_before_it_computes_the_next(rank):
    x, weight, _ = linear_layer(384)
    spy = mock.Mock(**{"linear.side_effect": tegula.linear, "all_reduce.side_effect": dist.all_reduce})
    with mock.patch("tegula.distributed.linear", spy.linear), mock.patch.object(dist, "all_reduce", spy.all_reduce):
        row_parallel_linear(own(x), own(weight))
    assert [(name, len(args[0])) for name, args, _ in spy.mock_calls[2:]] == [("linear", 128), ("all_reduce", 128)] * 3
    assert all(call.kwargs["async_op"] for call in spy.all_reduce.mock_calls)


@case
def linear_has_first_derivatives_and_refuses_others(rank):
    for rows in (3, 300):
        leaves = x, weight, bias = [each.requires_grad_() for each in linear_layer(rows)]
        want = torch.autograd.grad((x @ weight.T + bias).square().sum(), leaves)
        parts = own(x), own(weight), bias
        got = torch.autograd.grad(row_parallel_linear(*parts).square().sum(), parts, create_graph=True)
        for ours, theirs in zip(got, (own(want[0]), own(want[1]), want[2]), strict=True):
            assert_near(ours, theirs)
        with pytest.raises(RuntimeError, match="differentiate twice"):
            got[0].sum().backward()
    with pytest.raises(RuntimeError, match="forward mode"), torch.autograd.forward_ad.dual_level():
        row_parallel_linear(*parts)


@case
def a_group_of_one_leaves_the_other_rank_out(rank):
    groups, (x, weight, bias), layer = [dist.new_group([0]), dist.new_group([1])], linear_layer(3), expert_layer(4)
    assert_near(row_parallel_linear(x, weight, bias, group=groups[rank]), x @ weight.T + bias)
    assert_near(expert_parallel_moe(*layer, group=groups[rank]), tegula.fused_moe(*layer))
    with pytest.raises(ValueError, match="group must be"):
        row_parallel_linear(x, weight, group=groups[1 - rank])


@case
def experts_serve_each_ranks_own_tokens(rank):
    for cut, quantize, only_the_first in [(7, None, False), (0, "int8", False), (20, None, True)]:
        x, w1, w2, weights, ids = expert_layer(30)
        ids = ids % 3 if only_the_first else ids
        whole = [tegula.pack_weight(w, quantize=quantize) for w in (w1, w2)]
        local = [tegula.pack_weight(own(w, 0), quantize=quantize) for w in (w1, w2)]
        mine = slice(cut, None) if rank else slice(cut)
        want = tegula.fused_moe(x, *whole, weights, ids)
        assert_near(expert_parallel_moe(x[mine], *local, weights[mine], ids[mine]), want[mine])


@case
def experts_serve_replicated_tokens(rank):
    x, w1, w2, weights, ids = expert_layer(12)
    x, weights, ids = (each.unflatten(0, (3, 4)) for each in (x.bfloat16(), weights, ids))
    for replicated in (False, True):
        got = expert_parallel_moe(x, own(w1, 0), own(w2, 0), weights, ids, replicated=replicated)
        assert got.dtype == torch.bfloat16
        assert_near(got, tegula.fused_moe(x, w1, w2, weights, ids), 1e-3)
    with pytest.raises(RuntimeError, match="no gradients"):
        expert_parallel_moe(x.requires_grad_(), own(w1, 0), own(w2, 0), weights, ids)


@case
def one_ranks_bad_argument_raises_on_both(rank):
    def on_rank_1(message):
        return pytest.raises(ValueError, match=message) if rank else pytest.raises(RuntimeError, match="rank 1 of")

    x, weight, bias = linear_layer(3)
    with on_rank_1(r"tegula\.row_parallel_linear: weight must be"):
        row_parallel_linear(x, weight[:, rank:])
    with on_rank_1(r"tegula\.row_parallel_linear: x must be"):
        row_parallel_linear(None if rank else x, weight)
    tokens, w1, w2, weights, ids = expert_layer(5)
    with on_rank_1(r"tegula\.expert_parallel_moe: topk_ids must be within \[0, 6\)"):
        expert_parallel_moe(tokens, own(w1, 0), own(w2, 0), weights, ids + 6 * rank)
    assert_near(row_parallel_linear(own(x), own(weight), bias), x @ weight.T + bias)


@case
def ranks_that_disagree_raise(rank):
    x, weight, _ = linear_layer(3)
    tokens, w1, w2, *choices = expert_layer(5)
    for culprit, call in [
        ("shape", lambda: row_parallel_linear(x[rank:], weight)),
        ("type of x", lambda: row_parallel_linear(x.half() if rank else x, weight)),
        ("experts in w1", lambda: expert_parallel_moe(tokens, w1[rank:], w2[rank:], *choices)),
        ("replicated", lambda: expert_parallel_moe(tokens, w1, w2, *choices, replicated=bool(rank))),
        ("block_m", lambda: tmo.matmul_allreduce(None, x, weight, block_m=1 + rank)),
    ]:
        with pytest.raises(ValueError, match=f"{culprit} must be the same on every rank"):
            call()


@case
def the_mlu_adapters_sum_over_a_group(rank):
    group, (a, b, bias), c = dist.group.WORLD, linear_layer(7), torch.randn(7, 24)
    assert_near(tmo.matmul_allreduce(group, own(a), own(b)), a @ b.T)
    got = tmo.matmul_allreduce(group, own(a), own(b), None if rank else bias, c, 0.5, 3.0, 3)
    assert_near(got, 0.5 * a @ b.T + 2 * 3.0 * c + bias)
    with pytest.raises(ValueError, match="cncl_comm must be"):
        tmo.matmul_allreduce(1234, a, b)

    (x, w1, w2, *_), logits = expert_layer(9), torch.randn(9, 6)
    options = (None, None, x, None, None, None, None, 2, True, True, "silu")
    got = tmo.fused_moe(x, logits, own(w1, 0), own(w2, 0), *options, 3 * rank, 0, group)
    assert_near(got, tmo.fused_moe(x, logits, w1, w2, *options))


@case
def a_rank_that_stalls_times_the_other_out(rank):
    group = dist.new_group()
    if rank == 0:
        dist.distributed_c10d._set_pg_timeout(datetime.timedelta(seconds=0.2), group)
        with pytest.raises(RuntimeError, match="Timed out"):
            row_parallel_linear(*linear_layer(3), group=group)
    dist.barrier()


@case
def a_rank_that_dies_makes_the_other_raise(rank):
    """It dies between two pieces, and so comes last."""
    group, layer = dist.new_group(), linear_layer(256)
    if rank == 1:
        products = iter([tegula.linear, tegula.linear, lambda *_: os._exit(3)])
        with mock.patch("tegula.distributed.linear", lambda *arguments: next(products)(*arguments)):
            row_parallel_linear(*layer)
    with pytest.raises(RuntimeError, match="gloo"):
        row_parallel_linear(*layer)
    with pytest.raises(RuntimeError, match="gloo"):
        expert_parallel_moe(*expert_layer(4), group=group)


def main(rank, folder):
    torch.set_num_threads(1)
    store, timeout = (folder / "store").as_uri(), datetime.timedelta(seconds=30)
    dist.init_process_group("gloo", store, timeout=timeout, world_size=2, rank=rank)
    outcomes = {}
    for name, function in CASES.items():
        torch.manual_seed(0)
        try:
            function(rank)
            outcomes[name] = "passed"
        except (Exception, pytest.fail.Exception):
            outcomes[name] = traceback.format_exc()
        (folder / f"{rank}.json").write_text(json.dumps(outcomes))


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]))
