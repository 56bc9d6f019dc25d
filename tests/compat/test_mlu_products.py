"""torch_mlu_ops' dense products, against their definitions in float64."""

import itertools

import pytest
import torch
import torch.nn.functional as F

from tegula.compat import torch_mlu_ops as tmo
from tegula.testing.accuracy import assert_accurate
from tegula.testing.inputs import Draw

M, N, K = 3, 10, 128
ACTIVATIONS = {"none": lambda x: x, "relu": F.relu, "gelu": F.gelu, "silu": F.silu, "sigmoid": torch.sigmoid}
each_activation = pytest.mark.parametrize(("mode", "act"), ACTIVATIONS.items(), ids=list(ACTIVATIONS))
each_type = pytest.mark.parametrize("types", ["fp32", "bf16"])


def assert_result(got, exact, dtype):
    assert got.dtype == dtype
    assert_accurate(got, exact, K)


@each_type
@each_activation
def test_matmul(mode, act, types):
    draw = Draw(types)
    a, b, bias, c = draw.normal(M, K, scale=0.1), draw.normal(N, K), draw.normal(N), draw.normal(M, N)
    product = a.double() @ b.double().T
    for trans_a, trans_b in itertools.product([False, True], repeat=2):
        operands = (a.T if trans_a else a, b if trans_b else b.T, bias)
        options = dict(act_mode=mode, approximate=False, trans_a=trans_a, trans_b=trans_b)
        assert_result(tmo.matmul(*operands, **options), act(product + bias), a.dtype)
        got = tmo.matmul(*operands, c, alpha=0.5, beta=-2.0, **options)
        assert_result(got, act(0.5 * product - 2 * c + bias), a.dtype)


def test_matmul_keeps_its_type_under_autocast():
    with torch.autocast("cpu"):
        assert tmo.matmul(torch.ones(M, K), torch.ones(N, K)).dtype == torch.float32


def test_matmul_defaults_to_tanh_gelu_and_leaves_c_unread():
    draw = Draw("bf16")
    a, b, output = draw.normal(M, K, scale=0.1), draw.normal(N, K), torch.empty(M, N)
    assert tmo.matmul(a, b, None, torch.full((M, N), torch.nan), "gelu", output=output) is output
    assert_accurate(output, F.gelu(a.double() @ b.double().T, approximate="tanh"), K)


def test_the_scales_of_int8_operands_divide():
    draw, options = Draw(), dict(dtype=torch.float16, a_scale=50.0, b_scale=127.0)
    a, b = draw.codes(2, M, K), draw.codes(2, N, K)
    exact = a.double() @ b.double().mT / (50 * 127)
    assert_result(tmo.matmul(a[0], b[0], **options), exact[0], torch.float16)
    assert_result(tmo.batch_matmul(a, b, **options), exact, torch.float16)


@each_type
def test_batch_matmul(types):
    draw = Draw(types)
    a, b, c = draw.normal(2, M, K), draw.normal(2, N, K), draw.normal(2, M, N)
    product = a.double() @ b.double().mT
    assert_result(tmo.batch_matmul(a, b), product, a.dtype)
    got = tmo.batch_matmul(a.mT, b.mT, c, alpha=0.5, beta=2.0, trans_a=True, trans_b=False)
    assert_result(got, 0.5 * product + 2 * c, a.dtype)


@each_activation
def test_smooth_quant_matmul_adds_c_after_the_activation(mode, act):
    draw = Draw()
    a, b, bias, c = draw.codes(M, K), draw.codes(N, K), draw.normal(N), draw.normal(M, N).half()
    a_scale, b_scale = draw.uniform(M, low=0.5), draw.uniform(N, high=3e-5)
    product = a.double() @ b.double().T * b_scale
    got = tmo.smooth_quant_matmul(a, a_scale, b, b_scale, torch.half, bias, c, mode, 0.5)
    assert_result(got, 0.5 * act(product * a_scale[:, None] + bias) + c, torch.half)
    assert_result(tmo.smooth_quant_matmul(a, None, b, b_scale, torch.half, act_mode=mode), act(product), torch.half)


@each_type
@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("groups", [(), (2,)])
def test_weight_only_quant_matmul(bits, groups, types):
    draw = Draw(types)
    a, bias, c, scale = draw.normal(M, K), draw.normal(N), draw.normal(M, N), draw.normal(N, *groups, scale=0.01)
    codes = draw.codes(N, K) >> (8 - bits)
    b = codes if bits == 8 else codes[:, ::2] & 15 | codes[:, 1::2] << 4
    weight = codes * (scale.repeat_interleave(K // 2, 1) if groups else scale[:, None]).double()
    got = tmo.weight_only_quant_matmul(a, b, scale, None, bias, c, "silu", bits, 0.5, 2.0)
    assert_result(got, 0.5 * F.silu(a.double() @ weight.T + bias) + 2 * c, a.dtype)


@each_activation
def test_ffn_activates_the_projection_named_up(mode, act):
    draw = Draw()
    x, down = draw.normal(2, M, K, scale=0.1), (draw.normal(K, N), draw.normal(K))
    up, gate = ((draw.normal(N, K), draw.normal(N)) for _ in range(2))

    def project(rows, layer):
        return rows.double() @ layer[0].double().T + layer[1]

    hidden = act(project(x, up))
    assert_result(tmo.ffn(x, *up, *down, act_mode=mode), project(hidden, down), x.dtype)
    assert_result(tmo.ffn(x, *up, *down, *gate, mode), project(hidden * project(x, gate), down), x.dtype)


A, B = torch.ones(M, K), torch.ones(N, K)
FLOATS, CODES = dict(a=A, b=B), dict(a=A.char(), b=B.char())
WEIGHT_ONLY = dict(a=A, b=B.char(), scale=torch.ones(N))
FFN = dict(input=A, up_fc_weight=B, up_fc_bias=None, down_proj_weight=B.T, down_proj_bias=None)


@pytest.mark.parametrize(
    ("adapter", "call", "culprit"),
    [
        ("matmul", FLOATS | dict(tile_config={}), "tile_config"),
        ("matmul", FLOATS | dict(act_mode="tanh"), "act_mode"),
        ("matmul", FLOATS | dict(a_scale=2.0), "a_scale"),
        ("matmul", FLOATS | dict(trans_b=False), "b"),
        ("matmul", FLOATS | dict(c=torch.ones(N), beta=1.0), "c"),
        ("matmul", FLOATS | dict(output=torch.ones(2, M, N)), "output"),
        ("matmul", CODES, "dtype"),
        ("batch_matmul", FLOATS, "a"),
        ("batch_matmul", dict(a=A[None], b=B.expand(2, N, K)), "b"),
        ("smooth_quant_matmul", CODES | dict(a_scale=None, b_scale=torch.ones(N), dtype=torch.int8), "dtype"),
        ("weight_only_quant_matmul", WEIGHT_ONLY | dict(zero=torch.ones(N)), "zero"),
        ("weight_only_quant_matmul", WEIGHT_ONLY | dict(quant_bit_size=2), "quant_bit_size"),
        ("weight_only_quant_matmul", WEIGHT_ONLY | dict(quant_bit_size=4), "b"),
        ("weight_only_quant_matmul", WEIGHT_ONLY | dict(scale=torch.ones(N, 3)), "scale"),
        ("ffn", FFN | dict(gate_up_proj_bias=torch.ones(N)), "gate_up_proj_bias"),
        ("ffn", FFN | dict(gate_up_proj_weight=B[:1]), "gate_up_proj_weight"),
    ],
)
def test_refusals(adapter, call, culprit):
    with pytest.raises(ValueError, match=rf"tegula\.{adapter}: {culprit} must be"):
        getattr(tmo, adapter)(**call)
