"""Triton kernels on the simulator. Any finding or warning of the checker fails a test."""

import importlib
import re

import model_kernels as kernels
import pytest
import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from random_kernels import Writer, arguments, as_triton
from triton.language.extra import libdevice
from triton.runtime.errors import OutOfResources

from tegula import _native, ascend
from tegula.triton import CompileError

pytestmark = pytest.mark.filterwarnings("error::tegula.ascend.KernelWarning")
SOCS = ["ascend910b", "ascend950"]
each_soc = pytest.mark.parametrize("soc", SOCS)


def simulated(soc, function, *operands):
    """With so few cores, each runs several programs."""
    with ascend.simulate(soc, cores=2) as reports:
        return function(*operands), reports


def assert_near(got, exact, tolerance=None):
    tolerance = tolerance or {torch.float32: 1e-5, torch.float16: 1e-3, torch.bfloat16: 8e-3}[got.dtype]
    torch.testing.assert_close(got.double(), exact.double(), rtol=tolerance, atol=tolerance * exact.abs().max().item())


@each_soc
def test_add_touches_only_what_it_must(soc):
    x, y = torch.randn(2, 9001).bfloat16()
    (got, compiled), [report] = simulated(soc, kernels.add, x, y)
    assert torch.equal(got, x + y)
    assert (report.bytes_loaded, report.bytes_stored) == (2 * x.nbytes, x.nbytes)
    assert "Memory<" in compiled.asm["cpp"]
    assert "never on hardware" in compiled.asm["cpp"]


@each_soc
def test_softmax(soc):
    x = torch.randn(7, 200)[:, 3:134]
    assert_near(simulated(soc, kernels.softmax, x)[0], x.double().softmax(-1))


@each_soc
def test_layer_norm(soc):
    x, (weight, bias) = torch.randn(5, 700).half(), torch.randn(2, 700)
    assert_near(simulated(soc, kernels.layer_norm, x, weight, bias)[0], F.layer_norm(x.float(), [700], weight, bias))


@pytest.mark.parametrize(
    ("soc", "dtype", "is_transposed"), [(SOCS[0], torch.float16, False), (SOCS[1], torch.bfloat16, True)]
)
def test_a_masked_product_with_an_epilogue(soc, dtype, is_transposed):
    a, b, bias = torch.randn(130, 75).to(dtype), torch.randn(75, 150).to(dtype), torch.randn(150)
    got, [report] = simulated(soc, kernels.relu_of_product, a, b.T.contiguous().T if is_transposed else b, bias)
    assert_near(got, (a.double() @ b.double() + bias).relu())
    assert report.instructions["M"]
    # No tile went lane by lane.
    assert report.instructions["MTE2"] < 1000


@each_soc
def test_attention(soc):
    q, k, v = torch.randn(3, 3, 150, 64).half()
    exact = F.scaled_dot_product_attention(q.double(), k.double(), v.double(), is_causal=True)
    assert_near(simulated(soc, kernels.causal_attention, q, k, v)[0], exact)


@each_soc
def test_the_kernels_of_liger(soc):
    liger = importlib.import_module("liger_kernel.transformers.functional")

    def block(norm, gate, *inputs):
        x, y, weight = leaves = [each.clone().requires_grad_() for each in inputs]
        result = gate(norm(x * 1, weight), y * 1)
        return torch.cat([each.flatten() for each in (result.clone(), *torch.autograd.grad(result.sum(), leaves))])

    inputs = (*torch.randn(2, 9, 70), torch.randn(70))
    got, reports = simulated(soc, block, lambda x, w: liger.liger_rms_norm(x, w, 1e-6), liger.liger_swiglu, *inputs)
    assert_near(got, block(lambda x, w: F.rms_norm(x, [70], w, 1e-6), lambda x, y: F.silu(x) * y, *inputs))
    assert len(reports) == 4


@pytest.mark.parametrize("seed", [*range(4), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(4, 100))])
def test_random_kernels_give_the_bits_of_the_cpu(tmp_path, seed):
    source = Writer(seed).source()
    kernel = as_triton(source, tmp_path / f"kernel{seed}.py")
    for draw in range(seed, seed + 3):
        expected, got = arguments(draw), arguments(draw)
        kernel[(3,)](*expected)
        with ascend.simulate(SOCS[seed % 2], cores=1):
            kernel[(3,)](*got)
        assert torch.equal(got[3], expected[3]), f"{got[4:]}\n{source}"


@triton.jit
def functions_kernel(x, out, N: tl.constexpr):
    at = tl.arange(0, N)
    v = tl.load(x + at)
    size = tl.abs(v)
    results = (
        tl.exp2(v),
        tl.log2(size),
        tl.rsqrt(size),
        libdevice.tanh(v),
        tl.erf(v),
        tl.sin(v * 90),
        tl.cos(v),
        tl.floor(v),
        tl.ceil(v),
        -v,
        tl.fma(v, v, size),
        v.to(tl.bfloat16),
        v.to(tl.int32),
        v % 3,
        (v > 0) ^ (v > 1),
        tl.argmax(v, 0) + at // 3,
        tl.exp(tl.min(v, 0)) + v,
    )
    for place in tl.static_range(len(results)):
        tl.store(out + place * N + at, results[place])


@each_soc
def test_functions_and_casts_match_the_cpu(soc):
    x, (expected, got) = 4 * torch.randn(256), torch.zeros(2, 17, 256)
    functions_kernel[(1,)](x, expected, 256)
    simulated(soc, functions_kernel[(1,)], x, got, 256)
    torch.testing.assert_close(got, expected, rtol=2e-6, atol=5e-7)


@triton.jit
def powers_kernel(x, out, N: tl.constexpr):
    at = tl.arange(0, N)
    power = tl.exp2(tl.load(x + at))
    tl.store(out + at, power)
    tl.store(out + N + at, tl.log2(power))


@pytest.mark.parametrize("soc", [SOCS[0], pytest.param(SOCS[1], marks=pytest.mark.slow)])
def test_exp2_and_log2_are_exact_at_powers_of_two(soc):
    x, got = torch.cat([torch.arange(-125.0, 128), torch.tensor([-torch.inf, torch.inf, torch.nan])]), torch.empty(512)
    simulated(soc, powers_kernel[(1,)], x, got, 256)
    torch.testing.assert_close(got, torch.cat([x.double().exp2().float(), x]), rtol=0, atol=0, equal_nan=True)


@triton.jit
def orbit_kernel(x, out):
    at = tl.arange(0, 8)
    z = tl.load(x + at)
    for _ in tl.static_range(4):
        z = tl.fma(z, z, -1.0)
        z = tl.fma(z, 0.5, z)
        z = tl.fma(-0.75, z, z)
    tl.store(out + at, z)


@pytest.mark.slow
def test_a_repeated_operand_is_computed_once():
    x, (expected, got) = torch.rand(8), torch.zeros(2, 8)
    orbit_kernel[(1,)](x, expected)
    compiled, _ = simulated(SOCS[0], orbit_kernel[(1,)], x, got)
    assert_near(got, expected)
    assert compiled.asm["cpp"].count(" mul(") == 12


@triton.jit
def to_unsigned_kernel(x, out):
    tl.store(out + tl.arange(0, 2), tl.load(x + tl.arange(0, 2)).to(tl.uint64))


@pytest.mark.slow
def test_floats_reach_the_upper_half_of_uint64():
    got = torch.zeros(2, dtype=torch.uint64)
    simulated(SOCS[0], to_unsigned_kernel[(1,)], torch.tensor([2.5, 3.0 * 2**62]), got)
    assert got.tolist() == [2, 3 << 62]


@triton.jit
def follow_kernel(table, starts, out, count, WIDTH: tl.constexpr):
    if tl.program_id(0) >= count:
        return
    cols, row, steps = tl.arange(0, WIDTH), tl.load(starts + tl.program_id(0)), 0
    own = out + tl.program_id(0) * WIDTH + cols
    while tl.max(tl.load(own), 0) < 3:
        tl.store(own, tl.load(own) + tl.load(table + (row + steps) % 5 * WIDTH + cols))
        steps += 1


@each_soc
def test_control_flow_that_depends_on_data_and_loads_that_follow_stores(soc):
    table, starts, (expected, got) = torch.rand(5, 16), torch.tensor([4, 0, 2**40]), torch.zeros(2, 3, 16)
    follow_kernel[(4,)](table, starts, expected, 3, 16)
    simulated(soc, follow_kernel[(4,)], table, starts, got, 3, 16)
    assert torch.equal(got, expected)


@triton.jit
def merge_sums(largest, total, other_largest, other_total):
    new = tl.maximum(largest, other_largest)
    return new, total * tl.exp(largest - new) + other_total * tl.exp(other_largest - new)


@triton.jit
def log_sum_kernel(x, out):
    row, at = tl.program_id(0), tl.arange(0, 32)
    values = tl.load(x + row * 32 + at)
    if row == 1:
        tl.store(out + row, tl.sum(values, 0))
        return
    largest, total = tl.reduce((tl.load(x + at) + values, tl.full((32,), 1, tl.float32)), 0, merge_sums)
    tl.store(out + row, largest + tl.log(total))


def test_work_before_a_return_and_functions_in_a_reduction():
    x, got = torch.randn(3, 32), torch.empty(3)
    simulated(SOCS[0], log_sum_kernel[(3,)], x, got)
    assert_near(got, torch.where(torch.arange(3) == 1, x.sum(1), (x[0] + x).logsumexp(1)))


@triton.jit
def halved_or_raised(values, row):
    if row % 2:
        return values / 2
    return values + 1


@triton.jit
def guards_kernel(x, count):
    row = tl.program_id(0)
    own = x + row * 16 + tl.arange(0, 16)
    if row >= count:
        tl.store(own, 0.0)
        return
    values = tl.load(own)
    if tl.max(values) < 0:
        tl.store(own, -1.0)
        return
    if row > 2:
        if row == 3:
            return
        values *= 3
    tl.store(own, halved_or_raised(values, row))


def test_returns_whose_ways_meet_again():
    """Triton also merges the tails that look alike."""
    expected = torch.rand(8, 16) - torch.tensor([0, 0, 1, 0, 0, 0, 0, 0])[:, None]
    got = expected.clone()
    guards_kernel[(8,)](expected, 6)
    simulated(SOCS[0], guards_kernel[(8,)], got, 6)
    assert torch.equal(got, expected)


def test_too_many_such_returns_are_refused(tmp_path):
    step = "    if count > {0}:\n        if tl.load(x) > {0}:\n            return\n        tl.store(x + 1, {0})\n"
    source = "def kernel(x, count):\n" + "".join(map(step.format, range(12))) + "    tl.store(x, 2)\n"
    with pytest.raises(CompileError, match=r"many.py:\d+: .+ whose ways meet again"):
        simulated(SOCS[0], as_triton(source, tmp_path / "many.py")[(1,)], torch.zeros(2), 3)


@triton.jit
def outer_sum_kernel(x, out, size, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    inside = (at < size)[:, None] & (at < size)[None, :]
    places = at[:, None] * size + at[None, :]
    tl.store(out + places, tl.load(x + places, mask=inside) + at[:, None] - 2 * at[None, :], mask=inside)


@each_soc
def test_an_elementwise_tile_that_is_too_large_is_split(soc):
    x, y = torch.randn(2, 300_000)
    (got, _), [report] = simulated(soc, kernels.add, x, y, 1 << 18)
    assert torch.equal(got, x + y)
    assert report.peak_bytes["UB"] <= 248 << 10
    square, at, out = torch.randn(500, 500), torch.arange(500), torch.empty(500, 500)
    simulated(soc, outer_sum_kernel[(1,)], square, out, 500, 512)
    assert torch.equal(out, square + at[:, None] - 2 * at)


@triton.jit
def large_tile_kernel(x, scales, out, turns, M: tl.constexpr, N: tl.constexpr, WORK: tl.constexpr):
    rows, cols = tl.arange(0, M), tl.arange(0, N)
    places = rows[:, None] * N + cols[None, :]
    values = tl.load(x + places)
    if WORK == "normalise":
        by_row = tl.load(scales + rows, rows < M - 1, 1.0) * 2 / tl.sum(values, 1)
        values = values * by_row[:, None] + (tl.load(scales + 1 + cols, cols < N - 1, 1.0) * 2)[None, :]
    elif WORK == "transpose":
        places, values = cols[:, None] * M + rows[None, :], tl.trans(values)
    elif WORK == "scan":
        values = tl.cumsum(values, 1)
    elif WORK == "while":
        while turns > 0:
            values, turns = values * 0.5 + 1, turns - 1
    elif turns > 1:
        values += tl.load(out + (rows[:, None] * N + cols[None, :]))
    tl.store(out + places, values)


@pytest.mark.parametrize(
    ("work", "rows", "cols"),
    [
        ("normalise", 256, 256),
        ("normalise", 4, 8192),
        *(pytest.param(work, 256, 256, marks=pytest.mark.slow) for work in ("transpose", "scan", "while", "in place")),
    ],
)
def test_other_work_is_split_along_the_axis_that_it_leaves_alone(work, rows, cols):
    x, scales, expected = torch.rand(rows, cols), torch.rand(cols), torch.rand(rows, cols)
    got = expected.clone()
    large_tile_kernel[(1,)](x, scales, expected, 2, rows, cols, work)
    compiled, _ = simulated(SOCS[0], large_tile_kernel[(1,)], x, scales, got, 2, rows, cols, work)
    assert compiled.metadata.tegula["parts"] > 1
    assert_near(got, expected)


@triton.jit
def two_copies_kernel(x, y, out, other, N: tl.constexpr):
    at = tl.arange(0, N)
    tl.store(out + at, tl.load(x + at))
    tl.store(other + at, tl.load(y + at))


def test_unrelated_tiles_of_one_range_are_split_together():
    with ascend.simulate(SOCS[0]):
        assert two_copies_kernel.warmup(*torch.zeros(4, 1 << 16), 1 << 16, grid=(1,)).metadata.tegula["parts"] > 1


@triton.jit
def scale_kernel(x, N: tl.constexpr, BY_FIRST: tl.constexpr):
    places = x + tl.arange(0, N)
    tl.store(places, tl.load(places) * (tl.load(x) if BY_FIRST else 2))


def test_a_tile_is_not_split_if_one_part_would_load_what_another_stores():
    x = torch.zeros(1 << 16)
    with ascend.simulate(SOCS[0]):
        assert scale_kernel.warmup(x, len(x), False, grid=(1,)).metadata.tegula["parts"] > 1
        with pytest.raises(OutOfResources, match="UB"):
            scale_kernel[(1,)](x, len(x), True)


@triton.jit
def transpose_in_place_kernel(x, N: tl.constexpr):
    places = x + tl.arange(0, N)[:, None] * N + tl.arange(0, N)[None, :]
    tl.store(places, tl.trans(tl.load(places)))


def test_a_tile_is_not_split_if_its_lanes_trade_places_in_memory():
    with pytest.raises(OutOfResources, match="UB"):
        simulated(SOCS[0], transpose_in_place_kernel[(1,)], torch.zeros(256, 256), 256)


def test_other_tiles_that_do_not_fit_are_skipped_by_autotuning():
    with pytest.raises(OutOfResources, match="UB") as caught:
        simulated(SOCS[0], kernels.softmax, torch.randn(2, 40_000))
    assert caught.value.limit == 184 << 10 < 1 << 18 <= caught.value.required

    configs = [triton.Config({"BLOCK": block}) for block in (1 << 16, 256)]
    tuned, x, out = (
        triton.autotune(configs, key=["width"])(kernels.softmax_kernel),
        torch.randn(3, 200),
        torch.empty(3, 200),
    )
    simulated(SOCS[0], tuned[(3,)], x, out, 200, 200)
    assert tuned.best_config is configs[1]
    assert_near(out, x.softmax(-1))


def test_loads_are_buffered_as_far_as_there_is_room():
    def load_slots(block):
        x = torch.randn(block)
        with ascend.simulate(SOCS[0]):
            compiled = kernels.layer_norm_kernel.warmup(x, x, x, x, block, block, grid=(1,))
        return int(re.search(r"Memory<\d+, \d+, (\d)", compiled.asm["cpp"])[1])

    assert [load_slots(block) for block in (256, 8192)] == [4, 2]


@triton.jit
def tally_kernel(x):
    tl.atomic_add(x + tl.arange(0, 8), 1)


def test_what_is_not_covered_is_refused_by_name_and_line():
    line = tally_kernel.fn.__code__.co_firstlineno + 2
    with pytest.raises(CompileError, match=rf"test_on_ascend.py:{line}: tt.atomic_rmw is not supported on Ascend"):
        simulated(SOCS[0], tally_kernel[(1,)], torch.zeros(8))
    with pytest.raises(CompileError, match="not supported on Ascend for f64"):
        simulated(SOCS[0], kernels.softmax, torch.zeros(1, 8, dtype=torch.float64))


def test_a_stray_access_is_a_finding():
    x = torch.zeros(9001).bfloat16()
    with pytest.raises(ascend.KernelError) as caught:
        simulated(SOCS[0], kernels.add, x, x[:9000].clone())
    assert {finding.kind for finding in caught.value.findings} >= {"out_of_bounds"}


def test_the_saved_source_builds_on_its_own(tmp_path):
    with ascend.simulate(SOCS[1]):
        compiled = kernels.add_kernel.warmup(*torch.zeros(3, 16), 5, 64, grid=(1,))
    (path := tmp_path / "add.cpp").write_text(compiled.asm["cpp"])
    library = ascend.load(path, kind="vector", soc=SOCS[1], include_dirs=[_native.installed_file("kernels")])
    assert dir(library) == ["tegula_launch"]


def test_a_kernel_for_the_cpu_may_first_be_launched_under_simulation():
    x, out = torch.ones(16), torch.zeros(16)
    compiled = kernels.add_kernel.warmup(x, x, out, 16, 16, grid=(1,))
    assert simulated(SOCS[0], compiled[(1, 1, 1)], x, x, out, 16, 16)[1] == []
    assert torch.equal(out, 2 * x)


def test_bf16_denormals_do_not_depend_on_the_host(instruction_set):
    x = torch.tensor([1e-38, -3e-39, 1e-40, 0.5] * 2250 + [0]).bfloat16()
    (got, _), _ = simulated(SOCS[0], kernels.add, x, x.roll(4))
    assert torch.equal(got[4:-1], 2 * x[4:-1])
