"""What the gated delta rule and KDA promise beyond the generic checks."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from delta_rule_helpers import DECAYS, assert_near_in_norm, call_for, gate_shape
from hypothesis import given
from hypothesis import strategies as st

import tegula
from tegula import _native
from tegula._operator import plain_pytorch
from tegula.testing import checks
from tegula.testing.accuracy import same_bits
from tegula.testing.inputs import Draw
from tegula.testing.record import load_records
from tegula.testing.records.linear_attention import call

PER_TOKEN = ("q", "k", "v", "g", "beta")


@pytest.fixture(params=["chunk_gated_delta_rule", "chunk_kda"])
def rule(request):
    """The recurrent forms run the same kernel."""
    return load_records()[request.param]


@pytest.fixture(params=[*_native.instruction_sets(), "plain"])
def route(request):
    with plain_pytorch() if request.param == "plain" else _native.use_instruction_set(request.param):
        yield


def tokens_of(arguments, start, end):
    return {name: arguments[name][:, start:end] for name in PER_TOKEN}


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("decay", DECAYS)
def test_any_decay(rule, decay):
    draw = Draw()
    gates, state = DECAYS[decay](draw.uniform(*gate_shape(rule, 1, 100, 2, 16))), draw.normal(1, 2, 16, 24)
    checks.check_values(rule, call_for(rule, draw, 1, 100, 1, 2, 16, 24, g=gates, initial_state=state))


@pytest.mark.parametrize("decay", DECAYS)
def test_any_decay_in_a_sequence_cut_among_threads(rule, decay):
    draw = Draw()
    gates, state = DECAYS[decay](draw.uniform(*gate_shape(rule, 1, 400, 1, 64))), draw.normal(1, 1, 64, 16)
    arguments = call_for(rule, draw, 1, 400, 1, 1, 64, 16, g=gates, initial_state=state)
    if (rule.name, decay) != ("chunk_kda", "growth"):
        checks.check_thread_counts(rule, arguments)
        return
    # The last outputs are eight times the first.
    with checks.torch_threads(32):
        got = checks.run_operator(rule, arguments)
    assert_near_in_norm(got, checks.run_reference(rule, arguments), rule.terms(arguments))


@pytest.mark.parametrize("option", ["gk", "gv", "beta", "state_v_first", "output_final_state"])
def test_options_in_a_sequence_cut_among_threads(option):
    draw, gates = Draw("mixed"), (1, 700, 1)
    options = dict(
        gk=-0.01 * draw.uniform(*gates, 40),
        gv=-0.01 * draw.uniform(*gates, 40),
        beta=0.1 * draw.uniform(*gates, 40),
        state_v_first=True,
        output_final_state=False,
    )
    arguments = call(
        draw, *gates, 1, 40, 40, g=None, beta=0.1 * draw.uniform(*gates), initial_state=draw.normal(1, 1, 40, 40)
    )
    checks.check_thread_counts(
        load_records()["fused_recurrent_gated_delta_rule"], arguments | {option: options[option]}
    )


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("gate", ["gk", "gv"])
@pytest.mark.parametrize("decay", ["strong", "huge", "weak among total"])
def test_any_decay_per_channel(gate, decay):
    draw = Draw()
    gates = {gate: DECAYS[decay](draw.uniform(1, 40, 2, 20))}
    checks.check_values(load_records()["fused_recurrent_gated_delta_rule"], call(draw, 1, 40, 1, 2, 20, 20, **gates))


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("beta", [0.9, 1.0, 1.9, 2.0])
@pytest.mark.parametrize("spread", [0.0, 0.03, 0.3])
@pytest.mark.parametrize(("tokens", "threads"), [(150, 1), pytest.param(1100, 32, marks=pytest.mark.slow)])
def test_correlated_keys(rule, beta, spread, tokens, threads):
    """Inverting a chunk's triangle by its series loses every digit here."""
    draw, width = Draw(), 32
    k = F.normalize(draw.normal(width) + spread * draw.normal(1, tokens, 1, width), dim=-1)
    gates = dict(g=torch.zeros(gate_shape(rule, 1, tokens, 1, width)), beta=torch.full((1, tokens, 1), beta))
    arguments = call_for(rule, draw, 1, tokens, 1, 1, width, 24, k=k, **gates)
    with checks.torch_threads(threads):
        got = checks.run_operator(rule, arguments)
    exact = checks.run_reference(rule, arguments)
    assert_near_in_norm(got, exact, rule.terms(arguments), beta, tokens)


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize(("key_width", "value_width"), [(128, 128), (32, 7), (16, 200)])
def test_one_head_on_32_threads(rule, key_width, value_width):
    draw = Draw()
    # The gates are so weak that the first tokens still matter to the last.
    options = dict(
        g=-1e-3 * draw.uniform(*gate_shape(rule, 1, 1100, 1, key_width)), beta=0.1 * draw.uniform(1, 1100, 1)
    )
    state = draw.normal(1, 1, key_width, value_width)
    arguments = call_for(rule, draw, 1, 1100, 1, 1, key_width, value_width, **options, initial_state=state)
    with checks.torch_threads(32):
        got, again = checks.run_operator(rule, arguments), checks.run_operator(rule, arguments)
    checks.assert_results(rule, arguments, got, checks.run_reference(rule, arguments))
    checks.assert_same_bits(got, again)


@pytest.mark.parametrize(
    "ends", [[0, 0, 2100, 2100, 2101, 2500], pytest.param([0, 20000, 20001, 33000], marks=pytest.mark.slow)], ids=str
)
def test_long_packed_sequences_on_any_number_of_threads(rule, ends):
    draw = Draw("mixed")
    options = dict(cu_seqlens=torch.tensor(ends), initial_state=draw.normal(len(ends) - 1, 1, 32, 48))
    arguments = call_for(rule, draw, 1, ends[-1], 1, 1, 32, 48, **options, use_qk_l2norm_in_kernel=True)
    checks.check_thread_counts(rule, arguments)


@pytest.mark.parametrize(("threads", "heads"), [(1, 1), (2, 1), (2, 4), (32, 1)])
def test_scratch_memory_is_flat_at_ten_times_the_tokens(rule, threads, heads):
    def peak(tokens):
        arguments = call_for(rule, Draw("bf16"), 1, tokens, heads, heads, 64, 64)
        _native.reset_scratch_peak()
        with checks.torch_threads(threads):
            rule.operator(**arguments)
        return _native.scratch_peak_bytes()

    # With several threads the peak also depends on which tasks fall to the thread that holds the shared buffers.
    assert 0 < peak(40960) <= peak(4096) * (1 if threads == 1 else 1.1)


@pytest.mark.usefixtures("route")
def test_nan_stays_in_its_sequence(rule):
    arguments = call_for(rule, Draw(), 1, 60, 1, 2, 16, 16, cu_seqlens=torch.tensor([0, 21, 26, 60]))
    clean_out, clean_state = rule.operator(**arguments)
    for name in PER_TOKEN:
        arguments[name][:, 21:26] = math.nan
    out, state = rule.operator(**arguments)
    assert out[:, 21:26].isnan().all()
    assert same_bits(out[:, :21], clean_out[:, :21])
    assert same_bits(out[:, 26:], clean_out[:, 26:])
    assert same_bits(state[::2], clean_state[::2])


@pytest.mark.usefixtures("route")
def test_zero_keys_and_queries_normalise_to_zero(rule):
    zeros = torch.zeros(1, 20, 1, 8)
    out, state = rule.operator(
        **call_for(rule, Draw(), 1, 20, 1, 2, 8, 8, q=zeros, k=zeros, use_qk_l2norm_in_kernel=True)
    )
    assert not out.any()
    assert not state.any()


def test_the_older_name_of_state_v_first(rule):
    arguments = call_for(rule, Draw(), 1, 5, 1, 1, 8, 6)
    assert same_bits(
        *(rule.operator(**arguments, **{name: True})[1] for name in ("state_v_first", "transpose_state_layout"))
    )


def test_autocast_changes_nothing(rule, route):
    arguments = call_for(rule, Draw(), 1, 40, 1, 2, 16, 16)
    with torch.autocast("cpu", torch.bfloat16):
        got = checks.run_operator(rule, arguments)
    checks.assert_same_bits(got, checks.run_operator(rule, arguments))


@given(
    lengths=st.lists(st.integers(0, 40), min_size=1, max_size=5),
    key_heads=st.integers(1, 2),
    group=st.integers(1, 3),
    key_width=st.integers(1, 70),
    value_width=st.integers(8, 70),
    threads=st.integers(1, 7),
)
def test_any_packing(rule, lengths, key_heads, group, key_width, value_width, threads):
    draw, sizes = Draw("mixed"), (key_heads * group, key_width, value_width)
    ends = torch.tensor([0, *itertools.accumulate(lengths)])
    arguments = call_for(
        rule, draw, 1, sum(lengths), key_heads, *sizes, cu_seqlens=ends, initial_state=draw.normal(len(lengths), *sizes)
    )
    with checks.torch_threads(threads):
        checks.check_values(rule, arguments)


@given(cuts=st.lists(st.integers(0, 50), max_size=6))
def test_the_state_carries_a_sequence_across_calls(rule, cuts):
    arguments, outs, state = call_for(rule, Draw(), 2, 50, 1, 2, 16, 24), [], None
    for start, end in itertools.pairwise([0, *sorted(cuts), 50]):
        out, state = rule.operator(**tokens_of(arguments, start, end), initial_state=state, output_final_state=True)
        outs.append(out)
    got = checks.name_results(rule, (torch.cat(outs, 1), state), arguments)
    checks.assert_results(rule, arguments, got, checks.run_reference(rule, arguments))


def test_keys_that_would_overflow_a_segment_give_the_result_of_one_thread(rule):
    draw = Draw("fp32")
    q, k, v = (draw.normal(1, 2048, 1, 16, scale=2.0) for _ in range(3))
    v[:, :-8] = 0
    inputs = dict(q=q, k=k, v=v, g=torch.zeros(gate_shape(rule, 1, 2048, 1, 16)), beta=torch.ones(1, 2048, 1))
    results = []
    for threads in (1, 32):
        with checks.torch_threads(threads):
            results.append(rule.operator(**inputs)[0])
    assert results[0].isfinite().all()
    assert same_bits(*results)


def test_a_huge_batch_of_empty_sequences_needs_no_memory(rule):
    q = torch.empty(2**40, 0, 1, 4, requires_grad=True)
    out, _ = rule.operator(q=q, k=q, v=q, g=torch.empty(gate_shape(rule, *q.shape)), beta=q[..., 0])
    assert out.shape == torch.autograd.grad(out, q, out)[0].shape == q.shape


@pytest.mark.parametrize("state_v_first", [False, True])
@pytest.mark.parametrize("has_state", [False, True])
def test_the_intermediate_states_of_packed_sequences(state_v_first, has_state):
    draw = Draw("mixed")
    state = draw.normal(4, 2, 12, 12) if has_state else None
    options = dict(cu_seqlens=torch.tensor([0, 64, 64, 65, 200]), initial_state=state, state_v_first=state_v_first)
    arguments = call(draw, 1, 200, 1, 2, 12, 12, kda=True, return_intermediate_states=True, **options)
    checks.check_values(load_records()["chunk_kda"], arguments)


def test_kda_with_one_gate_for_all_channels_is_the_gated_delta_rule():
    arguments = call(Draw(), 2, 70, 1, 2, 24, 16)
    per_channel = arguments | dict(g=arguments["g"][..., None].expand(-1, -1, -1, 24))
    assert all(map(same_bits, tegula.chunk_kda(**per_channel), tegula.chunk_gated_delta_rule(**arguments)))


def test_a_graph_that_passes_no_lower_bound_still_runs():
    arguments = call(Draw(), 1, 5, 1, 1, 8, 8)
    q, k, v, g, beta = (arguments[name].requires_grad_() for name in PER_TOKEN)
    schema_order = (q, k, v, g, None, None, beta, None, None, None, None, None, False, 0.0, False, True)
    results = torch.ops.tegula.chunk_gated_delta_rule.default(*schema_order), tegula.chunk_gated_delta_rule(**arguments)
    assert same_bits(*(torch.autograd.grad(out.sum(), k)[0] for out, _ in results))
