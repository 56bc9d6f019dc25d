"""Every name of ops-multimodal-fusion against its definition, as a function and as an operator."""

import functools

import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode

import tegula
from tegula import _native
from tegula.compat import ops_multimodal_fusion as fusion
from tegula.compat.ops_multimodal_fusion._routes import routes
from tegula.testing.catalogue import PACKAGE, integers
from tegula.testing.inputs import Draw, in_float64
from tegula.testing.record import load_records

pytestmark = pytest.mark.filterwarnings("ignore:index_reduce", "ignore::tegula.FallbackWarning")

draw = Draw()
X, Y, POSITIVE, UNIT = draw.normal(4, 6), draw.normal(4, 6), draw.uniform(4, 6, low=0.2, high=5), draw.uniform(4, 6)
WHOLE, COMPLEX, CODES = integers(-9, 10, 4, 6, dtype=torch.int32), torch.complex(X, Y), draw.codes(4, 6)
ROWS, VECTOR, SIGNAL = torch.tensor([2, 0]), draw.normal(6), draw.normal(2, 3, 6)
POOLED2, POOLED3 = (
    F.max_pool2d(draw.normal(1, 2, 4, 6), 2, return_indices=True),
    F.max_pool3d(draw.normal(1, 2, 4, 4, 7), 2, return_indices=True),
)
FIRST, SECOND = torch.tensor([True, False, True, False]), torch.tensor([True, True, False, True])
ROUTES = {route.name: route for route in routes()}


def cell(gates):
    return draw.normal(gates * 6, 6), draw.normal(gates * 6, 6), draw.normal(gates * 6), draw.normal(gates * 6)


def for_each(function):
    return lambda tensors: [function(x) for x in tensors]


def weight_norm(v, g, dim):
    return v * g / (v.norm() if dim == -1 else v.norm(dim=1 - dim, keepdim=True))


def quantised(x):
    scales = x.abs().amax(-1, keepdim=True) / 127
    return (x / scales).round().to(torch.int8), scales.flatten()


def neighbours(coords, *_):
    rows = {tuple(site): row for row, site in enumerate(coords.tolist())}
    shifts = [(down, across) for down in (-1, 0, 1) for across in (-2, 0, 2)]
    return torch.tensor([[rows.get((y + down, x + across), -1) for down, across in shifts] for y, x in rows]).int()


def scattered_products(gathered, filters, k_idx, s_idx, _):
    return torch.einsum("pi,pio->po", gathered, filters[k_idx])[s_idx.argsort()]


# The definition, then the arguments. A name that has a record of its own is checked against that.
CASES = {
    **{name: (getattr(torch, name), X) for name in ("abs", "exp", "exp2", "sin", "sinc", "sigmoid", "frexp")},
    **{name: (getattr(torch, name), POSITIVE) for name in ("sqrt", "rsqrt")},
    **{name: (getattr(torch, name), X, Y) for name in ("add", "mul", "copysign", "hypot", "complex")},
    **{name: (getattr(torch, name), X, 1, True) for name in ("sum", "mean")},
    **{name: (getattr(torch.special, name), POSITIVE) for name in ROUTES if "bessel" in name},
    **{name: (getattr(torch.special, name), POSITIVE) for name in ("airy_ai", "digamma", "entr", "erfcx")},
    **{name: (getattr(torch.special, name), UNIT, torch.arange(6.0)) for name in ROUTES if "polynomial" in name},
    **{
        f"foreach_{name}": (for_each(getattr(torch, name)), [3 * X, VECTOR])
        for name in ("ceil", "floor", "frac", "trunc", "lgamma")
    },
    "logit": (torch.logit, UNIT, 0.25),
    "bitwisenot": (lambda x: -1 - x, WHOLE),
    "gelu": (functools.partial(F.gelu, approximate="tanh"), X),
    "nextafter": (
        lambda x, _: x + 2**-7 * torch.tensor([1, -1]),
        torch.full((2,), 1.5).bfloat16(),
        torch.tensor([2.0, 0]).bfloat16(),
    ),
    "lcm": (torch.lcm, WHOLE, WHOLE.flip(0)),
    "log_add_exp2": (lambda x, y: (2**x + 2**y).log2(), X, Y),
    "logicalxor": (torch.ne, FIRST, SECOND),
    "leftshift": (lambda a, b: a * 2**b, WHOLE, 3),
    "angle": (lambda z: z.imag.atan2(z.real), COMPLEX),
    "polar": (lambda size, angle: size * (1j * angle).exp(), POSITIVE, X),
    "conjphysical": (lambda z: z.real - 1j * z.imag, COMPLEX),
    "zeta": (torch.special.zeta, POSITIVE + 1, POSITIVE.flip(0)),
    "logndtr": (torch.special.log_ndtr, X),
    "igamma": (torch.igamma, POSITIVE, POSITIVE.flip(0)),
    "igammac": (torch.igammac, POSITIVE, POSITIVE.flip(0)),
    "polygamma": (lambda x, n: torch.polygamma(n, x), POSITIVE, 2),
    "kaiserwindow": (
        lambda _, beta, length, periodic: torch.kaiser_window(length, periodic, beta),
        torch.arange(9.0),
        7.0,
        9,
        False,
    ),
    "any": (torch.any, X > 1, 0, False),
    "max_dim": (torch.max, X, 0, False),
    "norm": (lambda x, p, dim, _: (x.abs() ** p).sum(dim) ** (1 / p), X, 3.0, 1, False),
    "max_unpool2d": (F.max_unpool2d, *POOLED2, 2),
    "max_unpool3d": (F.max_unpool3d, *POOLED3, [2, 2, 2], [2, 2, 2], [0, 0, 0], [4, 4, 7]),
    "upsample_nearest1d": (F.interpolate, SIGNAL, 15),
    "upsample_linear1d": (
        lambda x, _, corners, scale: F.interpolate(x, None, scale, "linear", corners),
        SIGNAL,
        [10],
        False,
        1.75,
    ),
    "index_copy": (torch.index_copy, X, 0, ROWS, Y[:2]),
    "index_reduce": (lambda x, *rest: x.index_reduce(*rest[:-1], include_self=False), X, 0, ROWS, Y[:2], "amax", False),
    "put": (torch.put, X, ROWS, VECTOR[:2], True),
    "take": (lambda x, index: x.flatten()[index], X, WHOLE),
    "searchsorted": (lambda row, x, *_: (row <= x[..., None]).sum(-1).int(), X[0].sort().values, X, True, True),
    "tril_indices": (lambda *_: torch.ones(3, 5).tril(1).nonzero().T.int(), 3, 5, 1, True),
    "triu_indices": (lambda *_: torch.ones(3, 5).triu(-1).nonzero().T, 3, 5, -1, False),
    "multi_margin_loss": (
        lambda *a: F.multi_margin_loss(*a[:-1], reduction="none"),
        X,
        torch.arange(4),
        2,
        0.5,
        UNIT[0],
        0,
    ),
    "multilabel_margin_loss": (F.multilabel_margin_loss, X, integers(-1, 6, 4, 6)),
    "addmv": (lambda x, mat, vec, beta, alpha: beta * x + alpha * mat @ vec, Y[:, 0], X, VECTOR, 0.5, 2.0),
    "matrix_exp_util": (torch._compute_linear_combination, draw.normal(6, 2, 3), X),
    "gru_cell": (torch.gru_cell, X, Y, *cell(3)),
    "lstm_cell": (lambda x, h, c, *weights: torch.lstm_cell(x, (h, c), *weights), X, Y, UNIT, *cell(4)),
    "c2_batch_permutation": (lambda x, order: x[order], X, torch.tensor([3, 0, 0, 1])),
    "c2_boolean_unmask": (
        lambda parts: torch.stack([parts[1], parts[3]], 1).flatten(),
        [FIRST, X[0, :2], SECOND, Y[0, :2]],
    ),
    "c2_bucketize": (lambda x, edges: sum(x > edge for edge in edges).int(), X.round(), [-1.0, 0.0, 0.5]),
    "c2_cbrt": (lambda x: x.sign() * x.abs() ** (1 / 3), X),
    "int_repr": (torch.clone, CODES),
    "make_per_tensor_quantized": (lambda x, *_: x, CODES, 0.5, -3),
    "quantized_relu": (torch.clamp_min, CODES, -3),
    "layer_norm": (lambda x, gamma, beta: F.layer_norm(x, [6], gamma, beta, 1e-6), X / 1000, VECTOR, Y[0]),
    "weight_norm": (weight_norm, X, Y[:1], 1),
    "rms_norm_gated": (lambda x, gate, gamma: F.rms_norm(x, [6], gamma, 1e-6) * F.silu(gate), X / 1000, Y, VECTOR),
    "swi_glu": (lambda x: F.silu(x[:, :3]) * x[:, 3:], X),
    "dynamic_quant": (quantised, SIGNAL),
    "get_indice_pairs_subm_lookup": (
        neighbours,
        torch.tensor([[1, 2], [0, 0], [1, 0], [2, 3]]),
        [3, 4],
        [3, 3],
        [1, 2],
        torch.tensor([0, 4, 6, 11]),
        torch.tensor([1, 2, 0, 3]),
    ),
    "indice_conv": (
        scattered_products,
        X,
        draw.normal(3, 6, 2),
        torch.tensor([2, 0, 2, 1]),
        torch.tensor([1, 3, 0, 2]),
        4,
    ),
}
RECORDS = {
    record.short_name: record for record in load_records().values() if record.name == f"{PACKAGE}.{record.short_name}"
}


def widened(value):
    if isinstance(value, list):
        return [widened(each) for each in value]
    return value.double() if isinstance(value, torch.Tensor) and value.is_floating_point() else value


def tensors_of(result):
    return [result] if isinstance(result, torch.Tensor) else list(result)


def assert_matches(got, want):
    for ours, theirs in zip(tensors_of(got), tensors_of(want), strict=True):
        is_inexact = theirs.is_floating_point() or theirs.is_complex()
        torch.testing.assert_close(ours, theirs.to(ours.dtype) if is_inexact else theirs)


def call_of(name):
    """Arguments, keywords, and what they must give."""
    if name in RECORDS:
        keywords = next(iter(RECORDS[name].samples(Draw())))
        return (), keywords, RECORDS[name].reference(**in_float64(keywords))
    definition, *arguments = CASES[name]
    return arguments, {}, definition(*widened(arguments))


class OwnOperators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace == "tegula":
            self.names.add(operator.name().removeprefix("tegula::"))
        return operator(*args, **(kwargs or {}))


def test_there_are_136_names_each_with_a_route_and_one_definition():
    assert len(fusion.__all__) == 136
    assert sorted(fusion.__all__) == sorted(ROUTES) == sorted([*CASES, *RECORDS])


@pytest.mark.parametrize("name", ROUTES)
def test_a_name_computes_its_definition_by_its_route(name):
    arguments, keywords, want = call_of(name)
    unwrap = RECORDS[name].unwrap if name in RECORDS else lambda result: result
    for offered in (fusion, torch.ops.ops_multimodal_fusion):
        with OwnOperators() as reached:
            assert_matches(unwrap(getattr(offered, name)(*arguments, **keywords)), want)
        route = ROUTES[name]
        assert reached.names == ({route.operator} if route.operator and not route.is_only_for_ascend else set())
    if operator := ROUTES[name].operator:
        assert any(operator in names for names in _native.build_info().libraries.values())


@pytest.mark.parametrize(
    "name",
    [
        "abs",
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in ("exp", "sqrt", "rsqrt", "sin", "sigmoid", "add", "mul")
        ),
    ],
)
def test_the_simulator_gets_our_kernel_where_a_cpu_gets_pytorchs(name):
    arguments, _, want = call_of(name)
    with tegula.ascend.simulate("ascend910b") as reports:
        assert_matches(getattr(fusion, name)(*arguments), want)
    assert reports


@pytest.mark.parametrize("name", ["sin", "swi_glu", "digamma", "weight_norm", "lstm_cell", "addmv"])
def test_gradients_pass_through_the_operator(name):
    definition, x, *others = CASES[name]
    got, want = (
        torch.autograd.grad(tensors_of(function(leaf.requires_grad_(), *rest))[0].sin().sum(), leaf)
        for function, leaf, rest in [
            (getattr(torch.ops.ops_multimodal_fusion, name), x.clone(), others),
            (definition, x.double(), widened(others)),
        ]
    )
    assert (got[0] - want[0]).norm() <= 1e-5 * want[0].norm()


def test_operators_compile_as_one_graph():
    def model(x, offsets):
        ops = torch.ops.ops_multimodal_fusion
        padded = ops.nested_add_pad(ops.swi_glu(ops.add(x, ops.exponential(x, seed=3))), offsets, 3)
        return ops.kthvalue(ops.logcumsumexp(padded, 1), 2)

    torch.compiler.reset()
    offsets = torch.tensor([0, 1, 4])
    assert_matches(torch.compile(model, fullgraph=True, backend="aot_eager")(X, offsets), model(X, offsets))


def test_conventions():
    assert_matches(fusion.kaiserwindow(torch.arange(9.0), 5.0, 8, True)[:-1], torch.kaiser_window(8, True, 5.0))
    assert fusion.kaiserwindow(torch.zeros(1), 5.0, 1).tolist() == [1]
    assert_matches(fusion.weight_norm(X, VECTOR[:1], -1), weight_norm(X, VECTOR[0], -1))
    assert fusion.c2_bucketize(torch.tensor([0.1]).half(), [0.09999]).tolist() == [0]
    assert fusion.conjphysical(X).data_ptr() != X.data_ptr()


@pytest.mark.parametrize(
    ("name", "culprit", "arguments"),
    [
        ("c2_batch_permutation", "indices", (X, torch.tensor([0, 1, 2, -1]))),
        ("c2_batch_permutation", "indices", (X, torch.tensor([0, 1, 2, 4]))),
        ("c2_batch_permutation", "indices", (X, ROWS)),
        ("c2_boolean_unmask", "inputs", ([FIRST],)),
        ("c2_boolean_unmask", "masks", ([FIRST, VECTOR, SECOND[:2], VECTOR],)),
        ("c2_boolean_unmask", "values", ([FIRST, VECTOR, SECOND, VECTOR.half()],)),
        ("c2_bucketize", "boundaries", (X, [1.0, 0.0])),
        ("c2_bucketize", "boundaries", (X, [torch.nan])),
        ("dynamic_quant", "symmetric", (X, False)),
        ("int_repr", "x", (X,)),
        ("kaiserwindow", "window_length", (VECTOR, 1.0, -1)),
        ("make_per_tensor_quantized", "scale", (CODES, 0.0, 0)),
        ("make_per_tensor_quantized", "zero_point", (CODES, 1.0, 128)),
        ("matrix_exp_util", "coefficients", (X, X)),
        ("multilabel_margin_loss", "reduction", (X, WHOLE, 3)),
        ("upsample_nearest1d", "scale", (SIGNAL, 4, 0.0)),
        ("upsample_nearest1d", "scale", (SIGNAL, 4, 1e-30)),
        ("weight_norm", "v", (WHOLE, VECTOR, 1)),
        ("weight_norm", "g", (X, VECTOR, 0)),
        ("weight_norm", "dim", (X, VECTOR, 2)),
    ],
)
def test_the_adapters_own_refusals(name, culprit, arguments):
    with pytest.raises(ValueError, match=f"tegula.{name}: {culprit} must be .+, got .+"):
        getattr(fusion, name)(*arguments)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_multiples_of_the_lowest_integer_wrap_round(dtype):
    lowest, highest = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    x, y = torch.tensor([[lowest, lowest, lowest, -4], [highest, 6, 0, 6]], dtype=dtype)
    assert fusion.lcm(x, y).tolist() == fusion.lcm(y, x).tolist() == [lowest, lowest, 0, 12]


def test_boundaries_beyond_an_integer_type_keep_their_order():
    assert fusion.c2_bucketize(torch.tensor([-5, 0, 5]).int(), [-torch.inf, 2.5, 1e10, torch.inf]).tolist() == [1, 1, 2]
    assert fusion.c2_bucketize(torch.tensor([0, 5, 200]).byte(), [-1, 3, 300]).tolist() == [1, 2, 2]


def test_integers_do_not_truncate_the_floats_that_they_meet():
    assert fusion.c2_bucketize(torch.tensor([-1, 0, 1, 2]), [-0.5, 0.5, 1.5]).tolist() == [0, 1, 2, 3]
    assert fusion.matrix_exp_util(torch.tensor([[1, 2]]), torch.tensor([[0.5]])).tolist() == [[0.5, 1.0]]


def test_a_window_ends_where_its_last_position_was_rounded_up():
    last = fusion.kaiserwindow(torch.arange(512.0).bfloat16(), 12.0, 512)[-1]
    assert last == torch.kaiser_window(512, periodic=False, beta=12.0)[-1].bfloat16()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("name", ["multi_margin_loss", "multilabel_margin_loss", "weight_norm"])
def test_the_result_has_the_half_type_of_the_first_argument(name, dtype):
    definition, x, *others = CASES[name]
    got = getattr(fusion, name)(x.to(dtype), *others)
    assert got.dtype == dtype
    assert_matches(got, definition(x.to(dtype).double(), *widened(others)))


def test_the_cube_root_is_vertical_at_zero():
    x = torch.tensor([0.0, -0.0, -8.0], requires_grad=True)
    assert_matches(torch.autograd.grad(fusion.c2_cbrt(x).sum(), x)[0], torch.tensor([torch.inf, torch.inf, 1 / 12]))


def test_indice_conv_follows_autocast():
    _, gathered, filters, *indices = CASES["indice_conv"]
    with torch.autocast("cpu", torch.bfloat16):
        got = fusion.indice_conv(gathered, filters, *indices)
    assert got.dtype == torch.bfloat16
    assert torch.equal(got, fusion.indice_conv(gathered.bfloat16(), filters.bfloat16(), *indices))
