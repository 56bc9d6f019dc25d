"""Tegula's operators on their Ascend kernels. Any finding of the checker fails a test, and so does any warning."""

import functools
import re
import subprocess
import threading

import pytest
import torch

import tegula
from tegula import _native, _operator, ascend
from tegula._compiler import find_compiler
from tegula.ascend._library import options_for
from tegula.ascend._simulate import simulation
from tegula.ascend._target import Chip
from tegula.compat import pto_kernels
from tegula.testing import ascend as cases
from tegula.testing import checks
from tegula.testing.inputs import Draw
from tegula.testing.record import load_records
from tegula.testing.records import linear_attention
from tegula.testing.triangles import TRIANGLES, relative_error

pytestmark = pytest.mark.filterwarnings("error::tegula.ascend.KernelWarning")

SOCS = ["ascend910b", "ascend950"]
RECORDS = load_records()
each_soc = pytest.mark.parametrize("soc", SOCS)
# All that the kernels may decline among the records' samples.
DECLINED = re.compile(r"matmul: b must be \w+ like a|recurrent\w+: (gk|gv|beta) must|swiglu: x must be contiguous")
KERNELS = _native.installed_file("kernels")


def check(name, soc, cores=None, **arguments):
    record = RECORDS[name]
    with ascend.simulate(soc, cores=cores) as reports:
        got = checks.run_operator(record, arguments)
    checks.assert_results(record, arguments, got, checks.run_reference(record, arguments))
    return reports


@pytest.mark.parametrize(
    ("soc", "name"), [(soc, name) for soc in SOCS for name, record in RECORDS.items() if cases.has_kernel(record, soc)]
)
def test_each_operator_passes_its_record(soc, name):
    # The host's code is the same for both chips, so each takes one of its two kinds of check.
    kinds = cases.value_cases, cases.layout_cases if soc == "ascend950" else cases.refusal_cases
    if RECORDS[name].is_variant:
        kinds = kinds[:1]
    declined, count = [], 0
    for _, case in (case for kind in kinds for case in kind(RECORDS[name], soc)):
        count += 1
        try:
            case()
        except ascend.UnsupportedError as refusal:
            declined.append(str(refusal))
    assert [each for each in declined if not DECLINED.search(each)] == []
    assert len(declined) < count / 3


@each_soc
@pytest.mark.parametrize(("width", "types"), [(64, "bf16"), (128, "fp16")])
def test_the_delta_rule_chains_its_stages_over_ragged_sequences(soc, width, types):
    draw = Draw(types)
    packed = dict(cu_seqlens=torch.tensor([0, 130, 130, 331]), initial_state=draw.normal(3, 4, width, width))
    arguments = linear_attention.call(draw, 1, 331, 2, 4, width, width, use_qk_l2norm_in_kernel=True, **packed)
    reports = check("chunk_gated_delta_rule", soc, cores=3, **arguments)
    stages = ["chunk_cumsum", "chunk_scores", "inverse_by_products", "chunk_wy", "chunk_states", "chunk_output"]
    assert [report.kernel for report in reports] == ["delta_inputs", *stages]
    assert all(report.blocks == 3 and report.instructions["M"] for report in reports[2:])


@each_soc
def test_a_gate_of_minus_infinity_forgets_the_state(soc):
    arguments = linear_attention.call(Draw(), 1, 100, 1, 1, 64, 64)
    arguments["g"][0, [5, 63, 70]] = -torch.inf
    check("chunk_gated_delta_rule", soc, **arguments)


@each_soc
@pytest.mark.parametrize("n", [64, 128])
@pytest.mark.parametrize("keys", ["Correlated keys, beta 0.9", "Correlated keys, beta 1.9", "All ones"])
def test_the_default_inverse_is_accurate_on_correlated_keys_in_fp16(soc, n, keys):
    m = TRIANGLES[keys](3, n).half()
    exact = torch.linalg.inv(torch.eye(n) + m.double().tril(-1))
    with ascend.simulate(soc) as reports:
        got = tegula.unit_tri_inv(m)
    assert reports[0].instructions["M"]
    assert relative_error(got, exact) <= 1.1 * relative_error(exact.half(), exact)


@each_soc
@pytest.mark.parametrize("n", [65, 129, 256])
@pytest.mark.parametrize("method", ["column_sweep", "recursive"])
@pytest.mark.parametrize("upper", [False, True])
def test_inverses_of_several_tiles(soc, n, method, upper):
    check("unit_tri_inv", soc, cores=1, m=Draw().uniform(3, n, n, low=-1 / n, high=1 / n), method=method, upper=upper)


@each_soc
@pytest.mark.parametrize("length", [1025, 4096, 9001])
def test_norms_of_rows_that_take_several_passes(soc, length):
    x, residual = Draw("fp16").normal(2, 5, length)
    weight, bias = Draw().normal(2, length)
    check("layer_norm", soc, cores=1, x=x.float() + 1000, weight=weight, bias=bias)
    check("add_rms_norm", soc, cores=1, x=x, residual=residual, weight=weight)
    check("dynamic_quant", soc, cores=1, x=x)


@each_soc
def test_work_is_spread_over_all_cores(soc):
    cubes, draw = Chip.named(soc).cube_cores, Draw("fp16")
    assert check("silu", soc, x=draw.normal(300_000))[0].blocks == 2 * cubes
    assert check("rms_norm", soc, x=draw.normal(60, 2000))[0].blocks == 2 * cubes
    assert check("matmul", soc, a=draw.normal(400, 40), b=draw.normal(40, 256))[0].blocks == cubes
    assert check("unit_tri_inv", soc, m=draw.normal(30, 8, 8, scale=0.1))[0].blocks == cubes


@each_soc
def test_a_product_takes_a_stride_beyond_16_bits_and_many_batch_axes(soc):
    draw = Draw("fp16")
    check("matmul", soc, a=draw.normal(20, 70_000)[:, 3:300], b=draw.normal(5, 70_000)[:, :297].T)
    check("matmul", soc, a=draw.normal(2, 1, 3, 1, 5, 7), b=draw.normal(4, 1, 2, 7, 3))


@each_soc
def test_a_kernel_guards_against_values_that_a_chip_cannot_check(soc):
    chip, draw = Chip.named(soc), Draw()
    with simulation(chip, options_for(chip, cores=1), checks_values=False) as reports:
        gathered = pto_kernels.pto_csr_gather(torch.ones(4), torch.tensor([1, -1, 2**40, 3]), torch.arange(3.0))
        for ends in ([0, 2**40, 90], [-5, 90, 10**6], [0, 90, -1]):
            tegula.chunk_gated_delta_rule(
                **linear_attention.call(draw, 1, 90, 1, 1, 8, 8, cu_seqlens=torch.tensor(ends))
            )
        if not chip.is_a5:
            tegula.grouped_matmul(draw.normal(9, 4), draw.normal(3, 4, 5), torch.tensor([7, -2, 99]))
    assert gathered.tolist() == [1, 0, 0, 0]
    assert len(reports) > 20


@pytest.mark.parametrize(
    ("soc", "call", "complaint"),
    [
        ("ascend910b", lambda x: tegula.linear(x, x), "tegula.linear: there is no Ascend kernel"),
        ("ascend910b", lambda x: tegula.unit_tri_inv(torch.eye(257)), "at most 256 rows on Ascend, got 257"),
        ("ascend910b", lambda x: tegula.matmul(x, x.half()), "b must be float32 like a on Ascend, got float16"),
        (
            "ascend910b",
            lambda x: tegula.chunk_kda(**linear_attention.call(Draw(), 1, 2, 1, 1, 4, 4, kda=True)),
            "g must",
        ),
        ("ascend910b", lambda x: tegula.geglu(x.requires_grad_()), "would run as plain PyTorch"),
        ("ascend950", lambda x: tegula.grouped_matmul(x, x[None], torch.tensor([4])), "this chip has no instance"),
    ],
)
def test_what_no_kernel_takes_is_refused_by_name(soc, call, complaint):
    with ascend.simulate(soc) as reports, pytest.raises(ascend.UnsupportedError, match=complaint):
        call(torch.ones(4, 4))
    assert reports == []


def test_a_call_that_a_kernel_declines_on_a_device_runs_as_pytorch(monkeypatch, not_yet_warned):
    m = torch.randn(257, 257) / 257
    with ascend.simulate(), monkeypatch.context() as patch:
        patch.setattr(_operator._routing, "forbid_plain", False)
        with pytest.warns(tegula.FallbackWarning, match="at most 256 rows on Ascend, got 257, so it runs as plain"):
            got = tegula.unit_tri_inv(m)
    torch.testing.assert_close(got, tegula.unit_tri_inv(m))


def compile_against(folder, pto_inst, *arguments):
    """With a stand-in for the vendor's headers."""
    for name, text in {"pto/pto-inst.hpp": pto_inst, "runtime/rt.h": "int rtGetC2cCtrlAddr(void*, void*);"}.items():
        (folder / name).parent.mkdir()
        (folder / name).write_text(f"#pragma once\n{text}\n")
    command = [*find_compiler().command, "-std=c++17", f"-I{folder}", f"-I{KERNELS}", *arguments]
    return subprocess.check_output(command, text=True)


def test_the_arguments_of_a_kernel_are_device_code_whatever_it_includes_first(tmp_path):
    text = compile_against(tmp_path, "#define AICORE [aicore]", "-E", "-P", KERNELS / "scan/prefix_sum/ascend.cpp")
    assert re.search(r"\[aicore\] constexpr Index least", text)


@each_soc
def test_a_subnormal_scale_is_zero_as_on_the_cpu(soc):
    x = torch.tensor([2.6e-43, 1e-38, 1.4e-36, 1.6e-36])[:, None] * torch.tensor([1, -1, 0.25])
    with ascend.simulate(soc):
        got = tegula.dynamic_quant(x)
    torch.testing.assert_close(got, tegula.dynamic_quant(x), atol=0, rtol=1e-6)


@each_soc
@pytest.mark.parametrize("name", ["swiglu", "geglu"])
def test_the_halves_of_a_gate_may_be_single_columns(soc, name):
    check(name, soc, x=Draw("fp16").normal(3, 21, 2))


def test_a_compiled_graph_copies_and_refuses_as_an_eager_call_does():
    x, compiled = torch.randn(9, 20).T, functools.partial(torch.compile, backend="aot_eager", fullgraph=True)
    with ascend.simulate() as reports:
        got = compiled(tegula.rms_norm)(x)
        with pytest.raises(ascend.UnsupportedError, match="unit_tri_inv: the matrices must be of at most 256 rows"):
            compiled(tegula.unit_tri_inv)(torch.eye(257))
    assert len(reports) == 1
    torch.testing.assert_close(got, tegula.rms_norm(x))


def test_rows_too_far_apart_for_a_transfer_are_copied():
    x = torch.empty(2**29 + 8).as_strided((2, 8), (2**29, 1)).normal_()
    with ascend.simulate(), pytest.raises(RuntimeError, match="less than 2 GiB apart"):
        torch.ops.tegula.silu.direct(x)
    with ascend.simulate():
        got = tegula.silu(x)
    torch.testing.assert_close(got, tegula.silu(x))


def test_the_host_reads_no_tiles_in_a_kernel(tmp_path):
    files = [*KERNELS.glob("*/*/ascend*.cpp"), KERNELS / "gemm/ascend/repack.cpp", next(KERNELS.glob("gemm/i*/*.cpp"))]
    without_launches = "#define AICORE\n#define __global__\n#define __clang_analyzer__"
    compile_against(tmp_path, without_launches, "-fsyntax-only", *sorted(set(files)))


def test_no_product_goes_to_the_matrix_unit(monkeypatch):
    monkeypatch.setattr(_native, "_matrix_unit_dtypes", [torch.float16])
    assert check("matmul", "ascend910b", a=Draw("fp16").normal(99, 8), b=Draw("fp16").normal(8, 8))


def test_simulations_nest_end_and_stay_on_their_thread():
    x = torch.randn(9)
    with ascend.simulate("ascend910b") as outer:
        with pytest.raises(KeyError), ascend.simulate("ascend950") as inner:  # noqa: PT012
            tegula.silu(x)
            raise KeyError
        thread = threading.Thread(target=tegula.silu, args=[x])
        thread.start()
        thread.join()
        tegula.gelu(x)
    tegula.silu(x)
    assert len(outer) == len(inner) == 1


def test_what_a_launch_raises_reaches_the_caller():
    x = torch.randn(1 << 22)
    with ascend.simulate(cores=1, timeout=1e-9), pytest.raises(ascend.KernelError, match="seconds"):
        tegula.gelu(x)


@pytest.mark.parametrize("options", [dict(soc="cuda"), dict(cores=0), dict(timeout=-1)])
def test_bad_options_are_refused_at_once(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} must be"):
        ascend.simulate(**options)


def test_a_report_counts_the_bytes_moved():
    [report] = check("swiglu", "ascend910b", x=Draw("fp16").normal(7, 600))
    assert (report.bytes_loaded, report.bytes_stored) == (7 * 600 * 2, 7 * 300 * 2)
