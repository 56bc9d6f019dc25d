"""What the backward pass of the delta rules promises beyond the generic checks."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from delta_rule_helpers import DECAYS, assert_near_in_norm, call_for, gate_shape
from hypothesis import given
from hypothesis import strategies as st

from tegula import _native
from tegula.testing import checks, gradient_checks
from tegula.testing.accuracy import same_bits
from tegula.testing.inputs import Draw, in_float64
from tegula.testing.record import load_records

pytestmark = [pytest.mark.filterwarnings("error::tegula.FallbackWarning"), pytest.mark.usefixtures("not_yet_warned")]


@pytest.fixture(params=["chunk_gated_delta_rule", "chunk_kda"], scope="module")
def rule(request):
    return load_records()[request.param]


def gradients(rule, arguments, *, exact=False):
    seeds, names = gradient_checks.draw_seeds(rule, arguments), gradient_checks.differentiable(rule, arguments)
    if exact:
        return gradient_checks.gradients_of(rule.reference, rule, in_float64(arguments), in_float64(seeds), names)
    return gradient_checks.gradients_of(rule.operator, rule, arguments, seeds, names)


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("decay", DECAYS)
def test_any_decay(rule, decay):
    draw = Draw()
    gates, state = DECAYS[decay](draw.uniform(*gate_shape(rule, 1, 50, 2, 16))), draw.normal(1, 2, 16, 24)
    gradient_checks.check_values(rule, call_for(rule, draw, 1, 50, 1, 2, 16, 24, g=gates, initial_state=state))


def test_a_strong_gate_among_weak_ones_keeps_the_digits_of_its_tiny_gradient(rule):
    arguments = call_for(rule, Draw(), 1, 60, 1, 4, 16, 16)
    arguments["g"][:, [5, 16, 47]] = -40
    got, exact = (gradients(rule, arguments, exact=exact)["g"][:, [5, 16, 47]] for exact in (False, True))
    assert exact.abs().max() < 1e-15
    assert (got - exact).norm() <= 2e-6 * exact.norm()


@pytest.mark.parametrize("beta", [0.0, 1.0, 1.9])
def test_correlated_keys(rule, beta):
    draw = Draw()
    k = F.normalize(draw.normal(32) + 0.3 * draw.normal(1, 100, 1, 32), dim=-1)
    gates = dict(g=torch.zeros(gate_shape(rule, 1, 100, 1, 32)), beta=torch.full((1, 100, 1), beta))
    arguments = call_for(rule, draw, 1, 100, 1, 1, 32, 24, k=k, **gates)
    got, exact = gradients(rule, arguments), gradients(rule, arguments, exact=True)
    assert_near_in_norm(got, exact, rule.backward.terms(arguments, "k"), beta, 100)


@pytest.mark.parametrize("scale", [0.0, 1e-20, -3.0])
def test_any_scale_of_normalised_queries(rule, scale):
    gradient_checks.check_values(
        rule, call_for(rule, Draw(), 1, 9, 1, 2, 8, 8, scale=scale, use_qk_l2norm_in_kernel=True)
    )


@pytest.mark.parametrize("ends", [[0, 700], [0, 0, 540, 541, 830]], ids=str)
def test_sequences_cut_among_threads(rule, ends):
    draw, gates = Draw("mixed"), gate_shape(rule, 1, ends[-1], 2, 20)
    # The gates are so weak that the first tokens still matter to the last.
    gate = dict(
        use_gate_in_kernel=True, A_log=draw.uniform(2, low=-7, high=-6), dt_bias=draw.normal(math.prod(gates[2:]))
    )
    options = dict(g=draw.normal(*gates), beta=0.1 * draw.uniform(*gates[:3]), use_qk_l2norm_in_kernel=True)
    packing = dict(cu_seqlens=torch.tensor(ends), initial_state=draw.normal(len(ends) - 1, 2, 20, 40))
    arguments = call_for(rule, draw, 1, ends[-1], 1, 2, 20, 40, **gate, **options, **packing)
    gradient_checks.check_thread_counts(rule, arguments)


@given(
    lengths=st.lists(st.integers(0, 40), min_size=1, max_size=4),
    key_heads=st.integers(1, 2),
    group=st.integers(1, 3),
    key_width=st.integers(8, 70),
    value_width=st.integers(8, 70),
    threads=st.integers(1, 7),
)
def test_any_packing(rule, lengths, key_heads, group, key_width, value_width, threads):
    draw, sizes = Draw("mixed"), (key_heads * group, key_width, value_width)
    packing = dict(cu_seqlens=torch.tensor([0, *itertools.accumulate(lengths), sum(lengths) + 9]))
    state = draw.normal(len(lengths) + 1, *sizes)
    arguments = call_for(rule, draw, 1, sum(lengths) + 9, key_heads, *sizes, **packing, initial_state=state)
    with checks.torch_threads(threads):
        gradient_checks.check_values(rule, arguments)


def test_nan_stays_in_its_sequence(rule):
    arguments = call_for(rule, Draw(), 1, 60, 1, 2, 12, 12, cu_seqlens=torch.tensor([0, 21, 26, 60]))
    clean = gradients(rule, arguments)
    for name in clean:
        arguments[name][:, 21:26] = math.nan
    for name, gradient in gradients(rule, arguments).items():
        assert same_bits(gradient[:, :21], clean[name][:, :21])
        assert same_bits(gradient[:, 26:], clean[name][:, 26:])


def test_keys_that_no_value_head_reads_have_gradients_of_zero(rule):
    with _native.poisoned_memory():
        got = gradients(rule, call_for(rule, Draw("mixed"), 2, 40, 3, 0, 8, 8))
    assert not got["q"].any()
    assert not got["k"].any()


def test_training_keeps_no_more_than_the_inputs(rule):
    arguments, saved = call_for(rule, Draw(), 1, 100, 1, 2, 16, 16), []
    arguments["v"].requires_grad_()
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None):
        rule.operator(**arguments)
    assert [x.shape for x in saved] == [x.shape for x in arguments.values() if torch.is_tensor(x)]


def test_scratch_memory_is_a_few_vectors_for_each_token(rule):
    def peak(tokens):
        _native.reset_scratch_peak()
        with checks.torch_threads(1):
            gradients(rule, call_for(rule, Draw("bf16"), 1, tokens, 2, 2, 128, 128))
        return _native.scratch_peak_bytes()

    # A key, an error, and a share of the state that 128 tokens have between them.
    assert 0 < (peak(4096) - peak(1024)) / 3072 <= 3.1 * 128 * 4
