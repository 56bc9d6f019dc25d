"""Each kind of op, against PyTorch."""

# ruff: noqa: RUF005 - Triton cannot unpack into a tuple

import pytest
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice
from triton.tools.tensor_descriptor import TensorDescriptor

from tegula import _native
from tegula.testing.accuracy import assert_accurate

both_paths = pytest.mark.parametrize("per_lane", [False, True])


@triton.jit
def mapped(function: tl.constexpr, outs, ins, N: tl.constexpr):
    at = tl.arange(0, N)
    results = function(*[tl.load(each + at) for each in ins])
    for place in tl.static_range(len(outs)):
        tl.store(outs[place] + at, results[place])


def apply(function, expected, *inputs, **options):
    """Returns tensors like the expected ones."""
    outs = tuple(torch.empty_like(each) for each in expected)
    mapped[(1,)](function, outs, inputs, len(inputs[0]), **options)
    return outs


def assert_equal(got, expected):
    torch.testing.assert_close(list(got), list(expected), rtol=0, atol=0, equal_nan=True)


@triton.jit
def integer_ops(a, b):
    shift = b & 7
    return (
        a + b,
        a * b,
        a // b,
        a % b,
        a ^ b,
        a << shift,
        a >> shift,
        tl.maximum(a, b),
        tl.abs(a),
        a < b,
        a.to(tl.float32),
    )


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64])
def test_integers_wrap_and_divide_towards_zero(dtype):
    a, b = torch.randint(torch.iinfo(dtype).min + 1, torch.iinfo(dtype).max, (2, 64), dtype=dtype)
    b = b >> torch.randint(8 * dtype.itemsize - 1, (64,)).to(dtype) | 1
    shift, quotient = b & 7, a.div(b, rounding_mode="trunc")
    expected = [
        a + b,
        a * b,
        quotient,
        a.fmod(b),
        a ^ b,
        a << shift,
        a >> shift,
        a.maximum(b),
        a.abs(),
        a < b,
        a.float(),
    ]
    assert_equal(apply(integer_ops, expected, a, b), expected)


@both_paths
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_no_divisor_traps(dtype, per_lane):
    a, b = torch.full((16,), torch.iinfo(dtype).min, dtype=dtype), torch.tensor([0, -1, 2, 1] * 4, dtype=dtype)
    quotients = apply(integer_ops, [a] * 3, a, b, per_lane=per_lane)[2]
    assert torch.equal(quotients[b > 0], a[b > 0] // b[b > 0])


@triton.jit
def conversions(x, half, brain, e4, e5):
    towards_zero = x.to(tl.float16, fp_downcast_rounding="rtz")
    narrow = x.to(tl.float16), x.to(tl.bfloat16), x.to(tl.float8e4nv), x.to(tl.float8e5), towards_zero
    return narrow + (half.to(tl.float32), brain.to(tl.float32), e4.to(tl.float32), e5.to(tl.float32))


def test_conversions_are_exact_for_every_code(instruction_set):
    codes = torch.arange(1 << 16).to(torch.int16)
    every = [codes.view(torch.float16), codes.view(torch.bfloat16)]
    every += [codes.char().view(dtype) for dtype in (torch.float8_e4m3fn, torch.float8_e5m2)]
    x = every[0].float() * torch.tensor([1, 1 + 2**-11, 1 + 2**-12, 1 - 2**-20]).repeat_interleave(1 << 14)
    e4, e5 = (x.clamp(-torch.finfo(each.dtype).max, torch.finfo(each.dtype).max).to(each.dtype) for each in every[2:])
    inward = torch.where(x.half().abs() > x.abs(), x.half().nextafter(torch.zeros(()).half()), x.half())
    expected = [x.half(), x.bfloat16(), e4, e5, inward, *(each.float() for each in every)]
    assert_equal(
        [each.float() for each in apply(conversions, expected, x, *every)], [each.float() for each in expected]
    )


@triton.jit
def functions(x):
    size = tl.abs(x)
    built_in = (
        tl.exp(x),
        tl.exp2(x),
        tl.log(size),
        tl.log2(size),
        tl.sqrt(size),
        tl.rsqrt(size),
        tl.erf(x),
        tl.sin(x),
        tl.floor(x),
        tl.ceil(x),
    )
    special = (
        libdevice.erfinv(x / 64),
        libdevice.erfcx(size),
        libdevice.cyl_bessel_i1(x),
        libdevice.normcdfinv(size / 64),
    )
    return (
        built_in
        + special
        + (
            libdevice.tanh(x),
            libdevice.pow(size, 0.75),
            libdevice.rint(x),
            libdevice.log1p(size),
            libdevice.ldexp(x, 3),
        )
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_functions_are_accurate(dtype):
    x = (torch.randn(4096) * torch.logspace(-4, 1, 4096)).clamp(-60, 60).to(dtype)
    exact, size, special = x.double(), x.double().abs(), torch.special
    expected = [exact.exp(), exact.exp2(), size.log(), size.log2(), size.sqrt(), size.rsqrt(), exact.erf(), exact.sin()]
    expected += [exact.floor(), exact.ceil(), (exact / 64).erfinv(), special.erfcx(size), special.i1(exact)]
    expected += [special.ndtri(size / 64), exact.tanh(), size**0.75, exact.round(), size.log1p(), exact * 8]
    for place, (got, wanted) in enumerate(zip(apply(functions, [x] * len(expected), x), expected, strict=True)):
        assert_accurate(
            got, wanted, name=f"function {place}"
        ) if dtype == torch.float32 else torch.testing.assert_close(got, wanted, rtol=1e-12, atol=0)


@triton.jit
def special_values(a, b):
    keeping = tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)
    return tl.maximum(a, b), keeping, a != b, a <= b, libdevice.isnan(a), libdevice.isinf(a), a * 0.5, -a


def test_nan_infinity_and_denormals():
    values = torch.tensor([torch.nan, torch.inf, -torch.inf, 0, 1e-40, -1, 2, 3e38])
    a, b = torch.cartesian_prod(values, values).T.contiguous()
    expected = [a.fmax(b), a.maximum(b), a != b, a <= b, a.isnan(), a.isinf(), a * 0.5, -a]
    assert_equal(apply(special_values, expected, a, b), expected)


@triton.jit
def _affine(scale, shift, next_scale, next_shift):
    return scale * next_scale, shift * next_scale + next_shift


@triton.jit
def _halve_if_even(x):
    if x % 2 == 0:
        return x // 2
    return x


@triton.jit
def rearrangements(x):
    square = tl.reshape(x, (8, 8))
    even, odd = tl.split(tl.reshape(x, (32, 2)))
    spread = tl.broadcast_to(tl.argmax(square, 0)[None, :] + tl.argmin(square, 1)[:, None], (8, 8))
    recurrence = tl.associative_scan((x % 3, x), 0, _affine)[1]
    moved = (
        tl.sort(x),
        tl.flip(x, 0),
        tl.interleave(odd, even),
        tl.cat(odd, even),
        tl.gather(x, x % 64, 0),
        tl.ravel(tl.trans(square)),
    )
    return moved + (
        tl.histogram(x, 64),
        tl.ravel(spread),
        recurrence,
        tl.ravel(tl.cumsum(square, 0, reverse=True)),
        tl.map_elementwise(_halve_if_even, x),
    )


@both_paths
def test_ops_in_which_lanes_meet(per_lane):
    x = torch.randint(70, (64,), dtype=torch.int32)
    square, (even, odd), total = x.view(8, 8), x.view(32, 2).T, 0
    expected = [x.sort().values, x.flip(0), torch.stack([odd, even], 1), torch.cat([odd, even]), x[x % 64], square.T]
    expected += [x.bincount(minlength=70)[:64], square.argmax(0) + square.argmin(1)[:, None]]
    expected += [
        torch.tensor([total := total * (each % 3) + each for each in x.tolist()]),
        square.flip(0).cumsum(0).flip(0),
    ]
    expected = [each.flatten().int() for each in [*expected, torch.where(x % 2 == 0, x // 2, x)]]
    assert_equal(apply(rearrangements, expected, x, per_lane=per_lane), expected)


@triton.jit
def from_a_long_axis(indices):
    return (tl.gather(tl.arange(0, 512), indices, 0),)


def test_a_gather_takes_unsigned_bytes_for_indices():
    indices = torch.arange(256)
    assert_equal(apply(from_a_long_axis, [indices], indices.byte()), [indices])


@triton.jit
def running_sums(x):
    return tl.cumsum(x, 0), tl.ravel(tl.broadcast_to(tl.sum(tl.reshape(x, (4096, 2)), 0)[None, :], (4096, 2)))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_sums_of_half_types_are_rounded_once(dtype):
    x = torch.ones(8192, dtype=dtype)
    expected = [x.float().cumsum(0).to(dtype), x * 4096]
    assert_equal(apply(running_sums, expected, x), expected)


@triton.jit
def _first_above(x, limit):
    if limit > 3:
        return x * 0
    return tl.where(x > limit, x, -1)


@triton.jit(noinline=True)
def _twice(n):
    return 2 * n


@triton.jit
def control_flow(out, n):
    at = tl.arange(0, 32)
    a, b, steps = at, at * at, 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        a, b, steps = b, a + _first_above(at, steps % 5), steps + 1
    for turn in range(steps, 0, -3):
        if turn % 2 == 0:
            b += _twice(turn)
    tl.store(out + at, a - b)


@both_paths
@pytest.mark.parametrize("n", [7, 27])
def test_loops_branches_and_calls(n, per_lane):
    out = torch.empty(32, dtype=torch.int32)
    control_flow[(1,)](out, n, per_lane=per_lane)
    at = torch.arange(32)
    a, b, steps = at, at * at, 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        a, b, steps = b, a + (at.where(at > steps % 5, -1) if steps % 5 <= 3 else 0), steps + 1
    assert torch.equal(out, (a - b - sum(2 * turn for turn in range(steps, 0, -3) if turn % 2 == 0)).int())


@triton.jit
def _by_way(x, way):
    if way == 0:
        return x + 1
    if way == 2:
        return x * 2
    return x - 5


@triton.jit
def many_returns(x, way):
    at = x + tl.arange(0, 64)
    tl.store(at, _by_way(tl.load(at), way))


def test_each_return_of_a_function_may_give_a_tensor():
    for way, expected in ((0, 4), (2, 6), (3, -2)):
        x = torch.full((64,), 3)
        many_returns[(1,)](x, way)
        assert (x == expected).all()


@triton.jit
def product(a, b, c, B: tl.constexpr, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    left = tl.reshape(tl.load(a + tl.arange(0, B * M * K)), (B, M, K))
    item, row, col = tl.arange(0, B)[:, None, None], tl.arange(0, N)[None, :, None], tl.arange(0, K)[None, None, :]
    right = tl.permute(tl.load(b + (item * N + row) * K + col), (0, 2, 1))
    at = tl.reshape(tl.arange(0, B * M * N), (B, M, N))
    tl.store(c + at, tl.dot(left, right, tl.load(c + at), out_dtype=c.dtype.element_ty))


@pytest.mark.parametrize(
    ("dtype", "total", "sizes"),
    [
        (torch.float32, torch.float32, (2, 8, 4, 32)),
        (torch.bfloat16, torch.float32, (1, 32, 64, 16)),
        (torch.float16, torch.float16, (2, 16, 16, 16)),
        (torch.float8_e4m3fn, torch.float32, (1, 16, 32, 32)),
        (torch.float64, torch.float64, (1, 4, 16, 8)),
        (torch.int8, torch.int32, (1, 2, 16, 4096)),
    ],
)
def test_products(dtype, total, sizes):
    batch, m, n, k = sizes
    lowest, highest = (120, 128) if dtype == torch.int8 else (-7, 8)
    a, b, c = (torch.randint(lowest, highest, (batch, *shape)).double() for shape in [(m, k), (n, k), (m, n)])
    got = c.to(total, copy=True)
    product[(1,)](a.to(dtype), b.to(dtype), got, *sizes)
    assert torch.equal(got.double(), a @ b.mT + c)


@triton.jit
def scaled_product(a, scales, b, c):
    rows, at = tl.arange(0, 16)[:, None], tl.arange(0, 32)[None, :]
    left, factors = tl.load(a + rows * 32 + at), tl.load(scales + rows * 2 + tl.arange(0, 2)[None, :])
    right = tl.load(b + tl.arange(0, 64)[:, None] * 32 + at)
    tl.store(c + rows * 32 + at, tl.dot_scaled(left, factors, "e2m1", right, None, "bf16"))


def test_a_product_of_scaled_four_bit_floats():
    codes, exponents = torch.randint(16, (16, 64)), torch.randint(-2, 3, (16, 2))
    sizes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    b, c = torch.randint(-4, 5, (64, 32)).bfloat16(), torch.empty(16, 32)
    scaled_product[(1,)]((codes[:, ::2] | codes[:, 1::2] << 4).byte(), (exponents + 127).byte(), b, c)
    assert torch.equal(c, (torch.cat([sizes, -sizes])[codes] * 2.0 ** exponents.repeat_interleave(32, 1)) @ b.float())


@triton.jit
def atomics(sums, halves, extremes, lock, tally, tickets):
    pid, at = tl.program_id(0), tl.arange(0, 8)
    tl.atomic_add(sums + at % 4, 1.0, mask=at < 7)
    tl.atomic_add(halves, 0.5)
    tl.atomic_max(extremes + at, (pid - 500 * at).to(tl.float32))
    tl.store(tickets + tl.atomic_add(tally + 1, 1), 1)
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    tl.store(tally, tl.load(tally) + pid)
    tl.atomic_xchg(lock, 0)


def test_atomics_hold_between_threads():
    sums, halves, extremes = torch.zeros(4), torch.zeros(1).half(), torch.full((8,), -torch.inf)
    lock, tally, tickets = (torch.zeros(size, dtype=torch.int32) for size in (1, 2, 2000))
    atomics[(2000,)](sums, halves, extremes, lock, tally, tickets)
    assert (sums.tolist(), halves.item()) == ([4000, 4000, 4000, 2000], 1000)
    assert torch.equal(extremes, 1999 - 500 * torch.arange(8.0))
    assert tally.tolist() == [sum(range(2000)), 2000]
    assert tickets.all()


@triton.jit
def shift_and_transpose(x, square):
    at = tl.arange(0, 64)
    tl.store(x + at + 1, tl.load(x + at) * 2)
    places = square + at[:, None] * 64 + at[None, :]
    tl.store(places, tl.trans(tl.load(places)))


def test_a_store_may_overlap_the_load_that_it_is_fused_with():
    x, square = torch.randn(65), torch.randn(64, 64)
    expected = torch.cat([x[:1], x[:64] * 2]), square.T.clone()
    shift_and_transpose[(1,)](x, square)
    assert_equal([x, square], expected)


@triton.jit
def through_descriptors(source, out, pair, flag):
    target = tl.make_tensor_descriptor(out, [20, 24], [24, 1], [16, 16])
    corner = [16 * tl.program_id(0), 16 * tl.program_id(2)]
    target.store(corner, source.load(corner) * pair[0] + pair[1] + flag + tl.num_programs(2))


def test_descriptors_tuples_and_a_grid_of_three_axes():
    x, out = torch.randn(20, 24), torch.empty(20, 24)
    through_descriptors[(2, 1, 2)](
        TensorDescriptor.from_tensor(x, [16, 16]), out, (0.5, -3), True, num_warps=16, waves_per_eu=2
    )
    torch.testing.assert_close(out, x * 0.5)


def test_each_instruction_set_gets_its_own_code():
    x, libraries = torch.arange(64, dtype=torch.int32), set()
    for name in _native.instruction_sets():
        with _native.use_instruction_set(name):
            libraries.add(mapped[(1,)](integer_ops, (x.clone(),) * 3, (x, x + 1), 64).asm["so"])
    assert len(libraries) == len({name.removesuffix("_bf16") for name in _native.instruction_sets()})
