"""torch_mlu_ops' norms, activations and rotary embedding, against their definitions in float64."""

import itertools

import pytest
import torch
import torch.nn.functional as F

from tegula.compat import torch_mlu_ops as tmo
from tegula.testing import checks
from tegula.testing.accuracy import assert_accurate
from tegula.testing.inputs import Draw


def assert_codes(codes, exact):
    assert codes.dtype == torch.int8
    assert (codes - exact.clamp(-128, 127)).abs().max() < 0.501


def assert_dynamic_codes(codes, scales, exact):
    assert_accurate(scales, exact.abs().amax(-1) / 127, 64)
    assert_codes(codes, exact / scales[..., None])


@pytest.mark.parametrize("types", ["fp32", "bf16"])
@pytest.mark.parametrize("output", ["float", "static", "dynamic", "smoothed"])
@pytest.mark.parametrize(("adapter", "norm"), [("fused_rms_norm", F.rms_norm), ("fused_layer_norm", F.layer_norm)])
def test_norms_with_every_choice_of_arguments(adapter, norm, output, types):
    draw, is_dynamic = Draw(types), output in ("dynamic", "smoothed")
    x, optional = draw.normal(2, 3, 40), [draw.normal(2, 3, 40), *draw.normal(3, 40)]
    quant_scale = draw.uniform(40, low=20, high=90) if output in ("static", "smoothed") else None
    for *given, before, after in itertools.product([False, True], repeat=6):
        residual, gamma, beta, bias = (each if wanted else None for each, wanted in zip(optional, given, strict=True))
        h = x.double() + sum(each.double() for each in (residual, bias) if each is not None)
        y = norm(h, (40,), None if gamma is None else gamma.double(), eps=1e-3) + (0 if beta is None else beta)
        z = y if quant_scale is None else y * quant_scale

        got = getattr(tmo, adapter)(x, residual, gamma, beta, bias, 1e-3, before, quant_scale, None, is_dynamic, after)
        assert isinstance(got, tuple) == (before or is_dynamic or after)
        first, *rest = got if isinstance(got, tuple) else [got]
        if is_dynamic:
            assert_dynamic_codes(first, rest.pop(before), z)
        elif output == "static":
            assert_codes(first, z)
        else:
            rest.insert(0, first)
        for result, exact in zip(rest, [y] * (output == "float") + [h] * before + [y] * after, strict=True):
            assert result.dtype == x.dtype
            assert_accurate(result, exact, 40)


def test_a_norm_may_overwrite_its_input_and_still_return_it():
    x = Draw().normal(3, 8)
    original = x.clone()
    normed, before = tmo.fused_rms_norm(x, None, None, None, None, 1e-6, True, out=x)
    assert normed is x
    assert torch.equal(before, original)
    assert_accurate(x, F.rms_norm(original.double(), (8,), eps=1e-6), 8)


@pytest.mark.parametrize("is_gated", [False, True])
@pytest.mark.parametrize(
    ("mode", "options", "function"),
    [
        ("silu", {}, F.silu),
        ("gelu", {}, F.gelu),
        ("gelu", dict(gelu_approximate="tanh"), lambda x: F.gelu(x, approximate="tanh")),
        ("quick_gelu", {}, lambda x: x * (1.702 * x).sigmoid()),
        ("swish", dict(active_coef=0.5), lambda x: x * (0.5 * x).sigmoid()),
    ],
)
def test_activations(mode, options, function, is_gated, types):
    draw = Draw(types)
    x, smooth = draw.normal(2, 3, 20), draw.normal(10 if is_gated else 20)
    exact = function(x[..., :10].double()) * x[..., 10:] if is_gated else function(x.double())
    got = tmo.active(x, mode, is_gated, **options)
    assert got.dtype == x.dtype
    assert_accurate(got, exact, 2)
    if "gelu_approximate" not in options:
        got = tmo.per_token_smooth_quantize(x, smooth, act_mode=mode, is_gated=is_gated, **options)
        assert_dynamic_codes(*got, exact * smooth)


def test_each_expert_smooths_its_own_tokens():
    draw = Draw("bf16")
    x, smooth = draw.normal(5, 20), draw.normal(3, 20)
    got = tmo.per_token_smooth_quantize(x, smooth, None, torch.tensor([2, 0, 3], dtype=torch.int32))
    assert_dynamic_codes(*got, x.double() * smooth[[0, 0, 2, 2, 2]])


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("ids", ["none", "starts", "discrete"])
def test_rotary(packed, ids):
    draw, lengths = Draw(), [4, 0, 2] if packed else [2, 2, 2]
    tokens = [(sequence, place) for sequence, length in enumerate(lengths) for place in range(length)]
    shape, cu_seqlens = ((6,), torch.tensor([0, 4, 4, 6]).int()) if packed else ((3, 2), None)
    starts = [3, 1, 7] if ids == "starts" else [0, 0, 0]
    positions = [8, 0, 5, 5, 2, 1] if ids == "discrete" else [starts[sequence] + place for sequence, place in tokens]
    position_ids = {"starts": torch.tensor(starts), "discrete": torch.tensor(positions).int().view(shape)}.get(ids)

    for interleaved, dynamic_ntk, is_inverse in itertools.product([False, True], repeat=3):
        angles = draw.normal(3, 9, 4)
        angles = angles.repeat_interleave(2, -1) if interleaved else angles.repeat(1, 1, 2)
        table = angles if dynamic_ntk else angles[0]
        qkv = draw.normal(*shape, 5, 12)
        want = qkv.double().view(6, 5, 12)
        for token, (sequence, _), position in zip(want, tokens, positions, strict=True):
            x, angle = token[:3, :8], angles[sequence * dynamic_ntk, position].double() * (-1 if is_inverse else 1)
            pairs = torch.stack([-x[:, 1::2], x[:, ::2]], -1).flatten(1)
            turned = pairs if interleaved else torch.cat([-x[:, 4:], x[:, :4]], 1)
            x.copy_(x * angle.cos() + turned * angle.sin())

        qk = qkv[..., :3, :]
        call = (qk, table.sin(), table.cos(), position_ids, cu_seqlens, interleaved, ids == "discrete", dynamic_ntk, 4)
        elsewhere = tmo.apply_rotary(*call, torch.empty_like(qk), is_inverse)
        assert tmo.apply_rotary(*call, is_inverse=is_inverse) is qk
        assert torch.equal(elsewhere, qk)
        assert_accurate(qkv.view(6, 5, 12), want, 2)


NORM = dict(
    x=torch.ones(3, 8), residual=None, gamma=None, beta=None, bias=None, eps=1e-6, store_output_before_norm=True
)
ACTIVE = dict(input=torch.ones(3, 7), act_mode="silu", is_gated=False)
QUANTIZE = dict(x=torch.ones(3, 8), smooth=torch.ones(8))
ROTARY = dict(
    input=torch.ones(3, 1, 8),
    sin_cache=torch.ones(5, 8),
    cos_cache=torch.ones(5, 8),
    position_ids=None,
    cu_seqlens=torch.tensor([0, 3]),
    interleaved=False,
    discrete=False,
    dynamic_ntk=False,
    max_seqlen=3,
)


@pytest.mark.parametrize(
    ("adapter", "call", "culprit"),
    [
        ("fused_rms_norm", NORM | dict(quant_type=torch.float8_e4m3fn), "quant_type"),
        ("fused_rms_norm", NORM | dict(bias=torch.ones(1)), "bias"),
        ("fused_layer_norm", NORM | dict(residual=torch.ones(8)), "residual"),
        ("fused_layer_norm", NORM | dict(out=torch.ones(3, 8).half()), "out"),
        ("active", ACTIVE | dict(act_mode="relu"), "act_mode"),
        ("active", ACTIVE | dict(active_coef=2.0), "active_coef"),
        ("active", ACTIVE | dict(gelu_approximate="tanh"), "gelu_approximate"),
        ("active", ACTIVE | dict(is_gated=True), "is_gated"),
        ("per_token_smooth_quantize", QUANTIZE | dict(zero=torch.ones(8)), "zero"),
        ("per_token_smooth_quantize", QUANTIZE | dict(smooth=torch.ones(3, 8)), "smooth"),
        ("per_token_smooth_quantize", QUANTIZE | dict(token_count=torch.tensor([1, 1])), "token_count"),
        ("apply_rotary", ROTARY | dict(cu_seqlens=torch.tensor([0, 2])), "cu_seqlens"),
        ("apply_rotary", ROTARY | dict(cu_seqlens=None), "input"),
        ("apply_rotary", ROTARY | dict(discrete=True), "position_ids"),
        ("apply_rotary", ROTARY | dict(dynamic_ntk=True), "cos_cache"),
        ("apply_rotary", ROTARY | dict(position_ids=torch.tensor([3])), "positions"),
        ("apply_rotary", ROTARY | dict(position_ids=torch.tensor([-1]), is_inverse=True), "positions"),
    ],
)
def test_refusals(adapter, call, culprit):
    with checks.unchanged(call), pytest.raises(ValueError, match=rf"tegula\.{adapter}: {culprit} must be"):
        getattr(tmo, adapter)(**call)
