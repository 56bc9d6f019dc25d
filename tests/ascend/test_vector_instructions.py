"""Each vector instruction against PyTorch, on a valid region that is no multiple of any vector."""

import functools
import re

import pytest
import torch
from simulator_helpers import Snippets, outcome

from tegula import _native

ROWS, COLS = 13, 45
TYPES = {"float": torch.float32, "half": torch.float16, "bfloat16_t": torch.bfloat16, "int32_t": torch.int32}


def by_parts(combine):
    return lambda a, b: torch.cat([combine(a[:5], b[:5]), a[5:]])


ARITHMETIC = {"ADD": torch.add, "SUB": torch.sub, "MUL": torch.mul, "MAX": torch.maximum, "MIN": torch.minimum}
COMPARISONS = {"EQ": torch.eq, "NE": torch.ne, "LT": torch.lt, "GT": torch.gt, "LE": torch.le, "GE": torch.ge}
THREE = torch.tensor(3)

# `out` starts as a copy of `a`. `column` and `line` lie on b's first elements.
OF_ANY_TYPE = {
    "TABS(out, b)": lambda a, b: b.abs(),
    "TNEG(out, b)": lambda a, b: -b,
    "TRELU(out, b)": lambda a, b: b.relu(),
    "TMOV(out, b)": lambda a, b: b,
    "TEXPANDS(out, 3)": lambda a, b: torch.full_like(a, 3),
    "TSUBRELU(out, a, b)": lambda a, b: (a - b).relu(),
    "TFMOD(out, a, b)": torch.fmod,
    "TFMODS(out, b, 3)": lambda a, b: b.fmod(3),
    "TREM(out, a, b, tmp)": torch.remainder,
    "TREMS(out, b, 3, tmp)": lambda a, b: b.remainder(3),
    "TPOWS(out, b, 3, tmp)": lambda a, b: b**3,
    "TPRELU(out, b, a, tmp)": lambda a, b: b.where(b > 0, a * b),
    "TLRELU(out, b, 3)": lambda a, b: b.where(b > 0, 3 * b),
    "TADDC(out, a, b, b)": lambda a, b: a + b + b,
    "TSUBC(out, b, a, b)": lambda a, b: b - a + b,
    "TADDSC(out, a, 3, b)": lambda a, b: a + 3 + b,
    "TSUBSC(out, a, 3, b)": lambda a, b: a - 3 + b,
    "TMULADDDST(out, b, b)": lambda a, b: b * b + a,
    "TFUSEDMULADD(out, a, b)": lambda a, b: a * a + b,
    "TFUSEDMULADDRELU(out, a, b)": lambda a, b: (a * a + b).relu(),
    "TAXPY(out, b, 3)": lambda a, b: a + 3 * b,
    "TROWEXPAND(out, b)": lambda a, b: b[:, :1].expand_as(b),
    "TCOLEXPAND(out, line)": lambda a, b: b[:1].expand_as(b),
    "TTRANS(turned, b, tmp); drain(); TTRANS(out, turned, tmp)": lambda a, b: b,
    "TTRI<decltype(out), 0>(out, 2)": lambda a, b: torch.ones_like(a).tril(2),
    "TTRI<decltype(out), 1>(out, -1)": lambda a, b: torch.ones_like(a).triu(-1),
    "TCMPS(mask, b, 3, CmpMode::EQ); drain(); TSELS(out, mask, a, tmp, 3)": lambda a, b: a.where(b == 3, 3),
    **{f"T{name}(out, a, b)": function for name, function in ARITHMETIC.items()},
    **{f"T{name}S(out, b, 3)": lambda a, b, f=f: f(b, THREE) for name, f in ARITHMETIC.items()},
    **{
        f"TROWEXPAND{name}(out, a, column)": lambda a, b, f=f: f(a, b[0, :ROWS, None]) for name, f in ARITHMETIC.items()
    },
    **{f"TCOLEXPAND{name}(out, a, line)": lambda a, b, f=f: f(a, b[:1]) for name, f in ARITHMETIC.items()},
    **{f"TPART{name}(out, a, top)": by_parts(f) for name, f in ARITHMETIC.items() if name != "SUB"},
}

OF_FLOATS = {
    "TEXP(out, b)": lambda a, b: b.exp(),
    "TLOG(out, a)": lambda a, b: a.log(),
    "TSQRT(out, a)": lambda a, b: a.sqrt(),
    "TRSQRT(out, a)": lambda a, b: a.rsqrt(),
    "TRECIP(out, b)": lambda a, b: 1 / b,
    "TDIV(out, a, b)": torch.div,
    "TDIVS(out, b, 3)": lambda a, b: b / 3,
    "TDIVS(out, 3, b)": lambda a, b: 3 / b,
    "TPOW(out, a, b, tmp)": torch.pow,
    "TROWEXPANDDIV(out, a, column, tmp)": lambda a, b: a / b[0, :ROWS, None],
    "TROWEXPANDSUB(out, column, a)": lambda a, b: b[0, :ROWS, None] - a,
    "TROWEXPANDEXPDIF(out, a, column)": lambda a, b: (a - b[0, :ROWS, None]).exp(),
    "TCOLEXPANDDIV(out, a, line)": lambda a, b: a / b[:1],
    "TCOLEXPANDEXPDIF(out, a, line)": lambda a, b: (a - b[:1]).exp(),
    **{
        f"TCMP(mask, a, b, CmpMode::{mode}); drain(); TNEG(a, a); drain(); TSEL(out, mask, a, b, tmp)": (
            lambda a, b, holds=holds: torch.where(holds(a, b), -a, b)
        )
        for mode, holds in COMPARISONS.items()
    },
}

OF_INTEGERS = {
    "TNOT(out, b)": lambda a, b: ~b,
    "TDIV(out, a, b)": lambda a, b: a.div(b, rounding_mode="trunc"),
    "TAND(out, a, b)": torch.bitwise_and,
    "TOR(out, a, b)": torch.bitwise_or,
    "TXOR(out, a, b, tmp)": torch.bitwise_xor,
    "TSHL(out, b, a)": lambda a, b: b << a,
    "TSHR(out, b, a)": lambda a, b: b >> a,
    "TANDS(out, b, 3)": lambda a, b: b & 3,
    "TORS(out, b, 3)": lambda a, b: b | 3,
    "TXORS(out, b, 3, tmp)": lambda a, b: b ^ 3,
    "TSHLS(out, b, 3)": lambda a, b: b << 3,
    "TSHRS(out, b, 1)": lambda a, b: b >> 1,
    "TCI<decltype(out), T, 1>(out, 3)": lambda a, b: torch.cat([3 - torch.arange(COLS)[None], a[1:]]),
    "TGATHER(out, b, a, tmp)": lambda a, b: b[0][a],
    "TROWARGMAX(out, b, tmp)": lambda a, b: torch.cat([b.argmax(1, keepdim=True), a[:, 1:]], 1),
    "TROWARGMIN(out, b, tmp)": lambda a, b: torch.cat([b.argmin(1, keepdim=True), a[:, 1:]], 1),
    "TCOLARGMAX(out, b, tmp)": lambda a, b: torch.cat([b.argmax(0, keepdim=True), a[1:]]),
    "TCOLARGMIN(out, b, tmp)": lambda a, b: torch.cat([b.argmin(0, keepdim=True), a[1:]]),
    "TROWPROD(out, (at<Vec<T, 16, 48, 13, 5>>(4096)), tmp)": lambda a, b: torch.cat(
        [b[:, :5].prod(1, True), a[:, 1:]], 1
    ),
    "TCOLPROD(out, top)": lambda a, b: torch.cat([b[:5].prod(0, True), a[1:]]),
}

for _name, _reduce in {"SUM": torch.sum, "MAX": torch.amax, "MIN": torch.amin}.items():
    OF_ANY_TYPE[f"TROW{_name}(out, b, tmp)"] = lambda a, b, f=_reduce: torch.cat([f(b, 1, True), a[:, 1:]], 1)
    OF_ANY_TYPE[f"TCOL{_name}(out, b)"] = lambda a, b, f=_reduce: torch.cat([f(b, 0, True), a[1:]])

SKELETON = f"""
    using Full = Vec<T, 16, 48, {ROWS}, {COLS}>;
    auto a = at<Full>(0), b = at<Full>(4096), out = at<Full>(8192), tmp = at<Full>(12288);
    auto column = at<Column<T, 16, {ROWS}>>(4096); auto line = at<Vec<T, 1, 48, 1, {COLS}>>(4096);
    auto top = at<Vec<T, 16, 48, 5, {COLS}>>(4096); auto turned = at<Vec<T, 48, 16, {COLS}, {ROWS}>>(16384);
    auto mask = at<Vec<uint8_t, 16, 32, {ROWS}, 6>>(20480);
    load(a, x); load(b, y); load(out, x); drain(); STATEMENT; drain(); store(z, out);"""


def statements_of(name):
    return OF_ANY_TYPE | (OF_FLOATS if TYPES[name].is_floating_point else OF_INTEGERS)


@functools.cache
def snippets_of(name):
    skeleton = f"using T = {name};{SKELETON}"
    return Snippets("vector", {each: skeleton.replace("STATEMENT", each) for each in statements_of(name)})


def assert_computes(folder, name, statement):
    dtype = TYPES[name]
    # Sixteenths keep sums exact in fp32, and make some elements equal.
    step = 1 / 16 if dtype.is_floating_point else 1
    a, b = (torch.randint(1, 40 if dtype.is_floating_point else 9, (2, ROWS, COLS)) * step).to(dtype)
    b = b * torch.randn(ROWS, COLS).sign().to(dtype)
    out = torch.zeros_like(a)
    [report] = outcome(snippets_of(name).launcher(folder, statement), 1, a, b, out)
    assert report.errors + report.warnings == []
    wide = torch.float64 if dtype.is_floating_point else torch.int64
    tolerance = max(torch.finfo(dtype).eps / 2, 3e-7) if dtype.is_floating_point else 0
    expected = statements_of(name)[statement](a.to(wide), b.to(wide))
    torch.testing.assert_close(out.to(wide), expected, rtol=tolerance, atol=0, msg=lambda text: f"{statement}: {text}")


@pytest.mark.parametrize("name", TYPES)
@pytest.mark.usefixtures("instruction_set")
def test_each_instruction_computes_what_pytorch_does(name, folder):
    for statement in statements_of(name):
        assert_computes(folder, name, statement)


def test_every_vector_instruction_has_a_test():
    header = _native.installed_file("include/tegula/ascend/vector.h").read_text()
    declared = set(re.findall(r"(?m)^(?:TEGULA_PTO_\w+\(|void )(T[A-Z]+)\b", header))
    assert len(declared) > 80
    assert declared - set(re.findall(r"\bT[A-Z]+\b", " ".join(OF_ANY_TYPE | OF_FLOATS | OF_INTEGERS))) == {"TCVT"}


def round_away(x):
    return (x.abs() + 0.5).floor() * x.sign()


MODES = {"RINT": torch.round, "ROUND": round_away, "FLOOR": torch.floor, "CEIL": torch.ceil, "TRUNC": torch.trunc}
TARGETS = {**TYPES, "int8_t": torch.int8, "uint8_t": torch.uint8, "int16_t": torch.int16}
CONVERSIONS = Snippets(
    "vector",
    {
        (name, mode): f"""
            auto from = at<Vec<float, 1, 4096>>(0); auto to = at<Vec<{name}, 1, 4096>>(16384); load(from, x); drain();
            TCVT(to, from, RoundMode::CAST_{mode}); drain(); store(z, to); drain();
            TCVT(from, to, RoundMode::CAST_NONE); drain(); store(y, from);"""
        for name in TARGETS
        for mode in MODES
    },
)


@pytest.mark.parametrize("name", TARGETS)
@pytest.mark.parametrize("mode", MODES)
def test_conversions_round_as_told_and_saturate(name, mode, folder):
    dtype, rounded = TARGETS[name], MODES[mode]
    x = torch.randint(-(2**13), 2**13, (4096,)) * 2.0 ** torch.randint(-28, 3, (4096,))
    out, back = torch.zeros(4096, dtype=dtype), torch.zeros(4096)
    CONVERSIONS.launcher(folder, (name, mode))(1, x, back, out)
    if dtype.is_floating_point and dtype != torch.float32:
        info = torch.finfo(dtype)
        unit = 2.0 ** x.double().abs().clamp(min=info.smallest_normal).log2().floor() * info.eps
        expected = rounded(x.double() / unit) * unit
    else:
        limits = (torch.finfo if dtype.is_floating_point else torch.iinfo)(dtype)
        expected = rounded(x.double()).clamp(limits.min, limits.max)
    assert torch.equal(out.double(), expected)
    assert torch.equal(back.double(), expected)


SCALARS = Snippets(
    "vector",
    {
        name: f"for (int each = 0; each < 70000; ++each) {{ {name} one = floats(x)[each]; (({name}*)z)[each] = one; "
        f"floats(y)[each] = one; }}"
        for name in ("half", "bfloat16_t")
    },
)


@pytest.mark.parametrize("name", ["half", "bfloat16_t"])
def test_scalars_of_the_half_types_round_as_pytorch_does(name, folder):
    every = torch.arange(2**16).to(torch.int16).view(TYPES[name]).float()
    ties = torch.randint(-(2**12), 2**12, (70000 - 2**16,)) * 2.0 ** torch.randint(-40, 9, (70000 - 2**16,))
    x = torch.cat([every, ties])
    out, back = torch.zeros(70000, dtype=TYPES[name]), torch.zeros(70000)
    SCALARS.launcher(folder, name, check=False)(1, x, back, out)
    torch.testing.assert_close(out, x.to(out.dtype), rtol=0, atol=0, equal_nan=True)
    torch.testing.assert_close(back, out.float(), rtol=0, atol=0, equal_nan=True)
