"""What the records of the stages cannot say: that they chain into the rules, and how they meet extreme gates."""

import contextlib
import itertools
import re
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch._dynamo.testing import CompileCounterWithBackend

from tegula._operator import plain_pytorch
from tegula.compat import pto_kernels as pto
from tegula.testing import checks
from tegula.testing.accuracy import same_bits
from tegula.testing.inputs import Draw, in_float64, map_tensors
from tegula.testing.record import load_records
from tegula.testing.records.linear_attention import gated_delta_rule
from tegula.testing.records.rule_stages import Problem

STAGES = [name for name, record in load_records().items() if record.family == "rule stages"]
SCORING_STAGES = ["pto_gdn_scaled_dot_kkt", "pto_gdn_chunk_o", "pto_kda_kkt", "pto_kda_chunk_o"]

each_rule = pytest.mark.parametrize("kda", [False, True], ids=["GDN", "KDA"])
each_route = pytest.mark.parametrize("route", [contextlib.nullcontext, plain_pytorch], ids=["native", "plain"])


def layer(lengths, kda, strongest_gate, types="fp32"):
    """Two value heads share each key head, and beta reaches 2."""
    draw, tokens = Draw(types), sum(lengths)
    gates = Draw().uniform(tokens, 4, *[24] * kda, low=-0.3, high=0.1)
    gates[..., ::2] *= strongest_gate / 0.3
    return dict(
        q=draw.unit_vectors(tokens, 2, 24),
        k=draw.unit_vectors(tokens, 2, 24),
        v=draw.normal(tokens, 4, 40),
        # Multiples of 1/256 sum exactly in fp32. Otherwise the rounding of G would outweigh any stage's own error.
        g=(gates.clamp_max(0.1) * 256).round() / 256,
        beta=draw.uniform(tokens, 4, high=2.0),
        initial_state=draw.normal(len(lengths), 4, 24, 40),
        cu_seqlens=torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32),
    )


def chain(q, k, v, g, beta, initial_state, cu_seqlens, chunk):
    sizes = dict(batch_size=len(cu_seqlens) - 1, seq_len=0, cu_seqlens=cu_seqlens)
    count = dict(total_chunks=int(((cu_seqlens.diff() + chunk - 1) // chunk).sum()))
    carried = dict(initial_state=initial_state, chunk_size=chunk, **count, **sizes)
    ones = torch.ones(chunk, chunk)

    def inverse(lower):
        return pto.pto_tri_inv_rec_unroll(lower[None], cu_seqlens, is_bsnd_format=True, is_lower=True)[0]

    if g.dim() == 2:
        sums = pto.pto_gdn_chunk_cumsum(g, chunk_size=chunk, **sizes).T
        lower = pto.pto_gdn_scaled_dot_kkt(k, beta.T, sums, ones.tril(-1), **sizes)
        w, u = pto.pto_gdn_wy_fast(k, v, beta.T, sums, inverse(lower), **sizes)
        states, corrected, final = pto.pto_chunk_h(k, w, u, sums, **carried)
        return pto.pto_gdn_chunk_o(q, k, corrected, states.flatten(0, 1), sums, ones.tril(), **sizes), final
    q, k, sums = (x.transpose(0, 1) for x in (q, k, pto.pto_kda_gate_cumsum(g, chunk_size=chunk, **sizes)))
    lower = pto.pto_kda_kkt(k, sums, beta.T, chunk_size=chunk, **sizes)
    u, w = pto.pto_kda_wy(k, v, sums, beta.T, inverse(lower), **sizes)
    states, corrected, final = pto.pto_kda_chunk_h(k, w, u, sums, output_final_state=True, **carried)
    return pto.pto_kda_chunk_o(q, k, corrected, states, sums, ones.tril(), **count, **sizes), final


def recurrence(q, k, v, g, beta, **rest):
    gate = {"g" if g.dim() == 2 else "gk": g[None]}
    out, final = gated_delta_rule(
        q[None], k[None], v[None], beta=beta[None], scale=1.0, output_final_state=True, **gate, **rest
    )
    return out[0], final


def assert_near(results, exact, tolerance):
    for got, want in zip(results, exact, strict=True):
        assert (got.double() - want).norm() <= tolerance * want.norm()


@each_rule
@each_route
@pytest.mark.parametrize("strongest_gate", [0.3, 3.0, 100.0])
@pytest.mark.parametrize("chunk", [20, 128])
def test_the_stages_chain_into_the_recurrence(kda, route, strongest_gate, chunk):
    x = layer([131, 0, 1, 40], kda, strongest_gate)
    with route():
        assert_near(chain(**x, chunk=chunk), recurrence(**in_float64(x)), 1e-6)


@each_rule
@pytest.mark.parametrize("types", ["bf16", "fp16"])
def test_a_chain_in_half_precision_loses_only_its_roundings(kda, types):
    x = layer([131, 40], kda, 3.0, types)
    assert_near(chain(**x, chunk=128), recurrence(**in_float64(x)), 2 * torch.finfo(x["k"].dtype).eps)


@each_rule
@pytest.mark.filterwarnings("ignore::tegula.FallbackWarning")
def test_gradients_pass_through_a_chain_with_strong_gates(kda):
    def gradients(function, x):
        leaves = [each.requires_grad_() for each in x.values() if each.is_floating_point()]
        return torch.autograd.grad(sum(each.sin().sum() for each in function(**x)), leaves)

    x = layer([45, 3], kda, 100.0)
    want = gradients(recurrence, in_float64(x))
    assert_near(gradients(lambda **x: chain(**x, chunk=40), x), want, 1e-5)


@each_route
@pytest.mark.parametrize("name", SCORING_STAGES)
def test_a_decay_that_underflows_may_grow_back(name, route):
    """G dips by 200 for a while. No factor of the decay across that dip is a float, but the decay is."""
    record, call = load_records()[name], Problem((60,), 1, 2, 20, 8, 64).call(Draw(), name)
    sums = call.get("G", call.get("G_cs"))
    sums.mul_(256).round_().div_(256)[:, 13:35] -= 200
    # Decays from inside the dip to beyond it are infinite. The mask hides them, or else only the rows before count.
    if mask := {"Msk", "Mask"} & set(call):
        call[mask.pop()][35:, 13:35] = 0
    with route():
        got, want = (run(record, call)["result 0"] for run in (checks.run_operator, checks.run_reference))
    if name == "pto_kda_kkt":
        got[35:, :, 13:35] = want[35:, :, 13:35] = 0
    assert_near([got], [want], 1e-6)


@each_route
@pytest.mark.parametrize("name", ["pto_gdn_wy_fast", "pto_kda_wy"])
def test_columns_past_a_short_chunk_are_not_read(name, route):
    record, call = load_records()[name], Problem((9, 3), 1, 2, 8, 8, 16, dense=True).call(Draw(), name)
    inverse = call.get("A", call.get("INV"))
    inverse[:9, :, 9:] = inverse[9:, :, 3:] = torch.nan
    with route():
        checks.check_values(record, call)


@settings(max_examples=15)
@given(
    problem=st.builds(
        Problem,
        lengths=st.lists(st.integers(0, 50), min_size=1, max_size=4).filter(lambda each: sum(each) > 8).map(tuple),
        key_heads=st.sampled_from([1, 2]),
        heads=st.sampled_from([2, 6]),
        key_width=st.integers(1, 40),
        value_width=st.integers(1, 70),
        chunk=st.integers(1, 50),
        dense=st.booleans(),
        with_states=st.booleans(),
    )
)
def test_any_sizes(problem, instruction_set):
    for name in STAGES:
        with checks.context(name):
            checks.check_values(load_records()[name], problem.call(Draw("mixed"), name))


@pytest.mark.parametrize("name", STAGES)
def test_the_plain_form_needs_no_values_for_sequences_of_one_length(name):
    record, call = load_records()[name], Problem((21, 21), 1, 2, 8, 5, 18).call(Draw(), name)
    with plain_pytorch():
        foretold = checks.name_results(record, record.operator(**map_tensors(lambda x: x.to("meta"), call)), call)
    assert [x.shape for x in foretold.values()] == [x.shape for x in checks.run_reference(record, call).values()]


def test_results_come_in_upstreams_containers():
    containers = dict(pto_gdn_wy_fast=list, pto_kda_wy=tuple, pto_chunk_h=tuple, pto_kda_chunk_h=tuple)
    for name, container in containers.items():
        assert type(getattr(pto, name)(**Problem((3,), 1, 1, 2, 2, 128).call(Draw(), name))) is container


@each_route
@pytest.mark.parametrize("name", STAGES)
def test_any_tensor_of_one_element_means_no_cu_seqlens(name, route):
    record, call = load_records()[name], Problem((3, 3), 1, 1, 2, 2, 2).call(Draw(), name)
    with route():
        for absent in (None, torch.zeros(1), torch.ones(1, 1, dtype=torch.bool)):
            got = checks.run_operator(record, call | dict(cu_seqlens=absent))
            checks.assert_same_bits(got, checks.run_operator(record, call))


@pytest.mark.parametrize("name", STAGES)
def test_an_absent_cu_seqlens_may_be_on_another_device(name):
    record, call = load_records()[name], Problem((3, 3), 1, 1, 2, 2, 2).call(Draw(), name)
    on_meta = map_tensors(lambda x: x.to("meta"), call) | dict(cu_seqlens=torch.zeros(1))
    assert all(x.is_meta for x in checks.name_results(record, record.operator(**on_meta), call).values())


@pytest.mark.parametrize("lengths", [(10,), (5, 5), (3, 7)])
@pytest.mark.parametrize("name", ["pto_kda_kkt", "pto_kda_wy", "pto_kda_chunk_h", "pto_kda_chunk_o"])
def test_keys_in_the_other_rules_layout_are_pointed_out(name, lengths):
    call = Problem(lengths, 3, 3, 4, 4, 4).call(Draw(), name)
    call |= {each: call[each].transpose(0, 1) for each in ("Q", "K") if each in call}
    with pytest.raises(ValueError, match=re.escape("is read as [HK, T, K] = [10, 3, 4]")):
        getattr(pto, name)(**call)


@each_route
@pytest.mark.parametrize(
    ("count", "message"),
    [
        (2, "NC the number of chunks, which is at least 3 for T = 10, N = 2 and C = 4, got [4, 5, 6]"),
        (5, "NC the number of chunks, which is at most 4 for T = 10, N = 2 and C = 4, got [10, 5, 6]"),
        (4, "S must be right for 3 chunks, got a count of 4"),
    ],
)
def test_a_wrong_number_of_chunks_is_explained(count, message, route):
    call = Problem((3, 7), 2, 2, 5, 6, 4).call(Draw(), "pto_gdn_chunk_o")
    with route(), pytest.raises(ValueError, match=re.escape(message)):
        pto.pto_gdn_chunk_o(**call | dict(S=torch.zeros(2 * count, 5, 6)))


@pytest.mark.parametrize("name", ["pto_chunk_h", "pto_kda_chunk_h"])
def test_a_compiled_stage_asks_for_total_chunks(name):
    call = Problem((3,), 1, 1, 2, 2, 128).call(Draw(), name)
    del call["total_chunks"]
    torch.compiler.reset()
    with pytest.raises(ValueError, match=f"{name}: total_chunks must be given"):
        torch.compile(getattr(pto, name), backend="aot_eager")(**call)


def test_the_example_in_the_docs_is_the_rule():
    page = (Path(__file__).parents[2] / "docs" / "pto-kernels.md").read_text()
    x = {}
    with torch.random.fork_rng():
        torch.manual_seed(0)
        exec(page.split("```python")[2].partition("```")[0], x)
    inputs = (x[name][None].double() for name in ("q", "k", "v", "g"))
    out, final = gated_delta_rule(
        *inputs, beta=x["beta"][None].double(), cu_seqlens=x["cu_seqlens"], output_final_state=True
    )
    assert_near([x["out"], x["final_states"]], [out[0], final], 1e-5)


def test_one_graph_serves_every_length():
    def stages(g, k, w, u, batch_size, seq_len):
        sizes = dict(batch_size=batch_size, seq_len=seq_len)
        sums = pto.pto_gdn_chunk_cumsum(g, **sizes).T
        return pto.pto_chunk_h(k, w, u, sums, total_chunks=batch_size * ((seq_len + 127) // 128), **sizes)[1]

    torch.compiler.reset()
    backend, draw = CompileCounterWithBackend("aot_eager"), Draw()
    compiled = torch.compile(stages, fullgraph=True, dynamic=True, backend=backend)
    for batch, tokens in [(2, 19), (3, 5), (5, 130)]:
        x = (-draw.uniform(batch * tokens, 4), *draw.unit_vectors(3, batch * tokens, 4, 8).unbind(), batch, tokens)
        assert same_bits(compiled(*x), stages(*x))
    assert backend.frame_count == 1
