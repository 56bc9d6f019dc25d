"""build.sh, in a copy of the checkout whose path has a space. Only the slow tests compile anything."""

import json
import os
import platform
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tegula import _native
from tegula.ascend._target import Chip
from tegula.gemm.ascend import instances

ROOT = Path(__file__).parents[1]
SOURCES = ["build.sh", "CMakeLists.txt", "LICENSE", "Makefile", "README.md", "pyproject.toml"]
OPERATORS = sorted(name for names in _native.build_info().libraries.values() for name in names)


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    for variable in list(os.environ):
        if variable.startswith(("SOC", "WERROR", "MAKEFLAGS", "CATLASS_", "ASCEND_", "BASE_MODE", "PTO_")):
            monkeypatch.delenv(variable)
    copy = tmp_path / "a checkout"
    for folder in ["cmake", "examples", "ops", "python", "src"]:
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in SOURCES:
        shutil.copy(ROOT / file, copy)
    return copy


def make_venv(checkout, **scripts):
    """A .venv that seems complete, and whose tools are these shell commands."""
    tools = checkout / ".venv" / "bin"
    tools.mkdir(parents=True)
    for name, script in {"pip": "exit 1", **scripts}.items():
        (tools / name).write_text(f"#!/bin/sh\n{script}\n")
        (tools / name).chmod(0o755)
    (checkout / ".venv" / "build.group").touch()


@pytest.fixture
def calls(checkout):
    """Replaces the build tools, and returns a function that lists their calls."""
    record = 'printf "%s\\t" "$@" >> calls; echo >> calls'
    make_venv(checkout, cmake=record, python=f"{record}; mkdir -p dist; touch dist/tegula-9-py3-none-linux.whl")
    return lambda: [line.rstrip("\t").split("\t") for line in (checkout / "calls").read_text().splitlines()]


def build(checkout, *arguments, **variables):
    command = [checkout / "build.sh", *arguments]
    return subprocess.run(command, cwd=checkout.parent, env=os.environ | variables, capture_output=True, text=True)


def advised_wheel(result):
    assert result.returncode == 0, result.stdout + result.stderr
    *command, wheel = shlex.split(result.stdout.split("Install it with:")[1])
    assert command == ["pip", "install"]
    return Path(wheel)


@pytest.mark.parametrize("flag", ["-h", "--help"])
def test_help_lists_targets_and_operators(checkout, flag):
    result = build(checkout, flag)
    assert result.returncode == 0
    targets, operators = result.stdout.split("Targets:")[1].split("Operators:")
    assert targets.split()[0] == "cpu"
    assert sorted(operators.split()) == OPERATORS
    assert not (checkout / ".venv").exists()


@pytest.mark.parametrize(
    ("arguments", "complaint", "choice"),
    [
        (["--soc=z80"], "unknown target 'z80'", "cpu"),
        (["--soc=c.u"], "unknown target 'c.u'", "cpu"),
        (["--soc="], "unknown target ''", "cpu"),
        (["--soc"], "unknown target ''", "cpu"),
        (["--ops=swiglu,rms"], "unknown operator 'rms'", "rms_norm_gated"),
        (["--ops=*"], "unknown operator '*'", "swiglu"),
        (["--ops="], "unknown operator ''", "swiglu"),
        (["--kernels=splitc"], "matches 'splitc'", "splitk_matmul"),
        (["--kernels", "$(touch x)"], "matches '$(touch x)'", "basic_matmul"),
        (["--kernels=43_ascend950_basic_matmul"], "It belongs to", "ascend950"),
        (["--kernels="], "--kernels needs a name", "basic_matmul"),
        (["--fast"], "unknown flag '--fast'", "--ops"),
        (["swiglu"], "unknown flag 'swiglu'", "--soc"),
    ],
)
def test_bad_input_gets_the_valid_choices(checkout, arguments, complaint, choice):
    result = build(checkout, *arguments)
    assert result.returncode == 2
    assert choice in result.stderr.split(complaint)[1]
    assert not (checkout / ".venv").exists()


@pytest.mark.parametrize(
    ("arguments", "variable", "target", "reason"),
    [
        ([], "", "cpu", "the default"),
        ([], "Chip9", "chip9", "from the variable SOC"),
        (["--soc=CHIP9"], "cpu", "chip9", "from --soc"),
        (["--soc", "Cpu"], "z80", "cpu", "from --soc"),
    ],
)
def test_each_row_of_the_table_is_a_target_with_its_own_folder(checkout, calls, arguments, variable, target, reason):
    with (checkout / "cmake" / "targets.txt").open("a") as table:
        table.write("chip9  made up for this test\n")
    assert f"Target: {target} ({reason})" in build(checkout, *arguments, SOC=variable).stdout
    [pip] = calls()
    assert {f"-Cbuild-dir=build/{target}", f"-Ccmake.define.TEGULA_SOC={target}"} <= set(pip)


def test_a_filter_reaches_one_build_alone(checkout, calls):
    build(checkout, "--kernels=basic*fp32,splitk", "--kernels", "08_grouped_matmul")
    build(checkout)
    filtered, whole = calls()
    assert "-Ccmake.define.TEGULA_GEMM_KERNELS=basic*fp32,splitk,08_grouped_matmul" in filtered
    assert "-Ccmake.define.TEGULA_GEMM_KERNELS=" in whole


@pytest.mark.usefixtures("calls")
def test_one_wheel_is_left_and_named(checkout):
    (checkout / "dist").mkdir()
    (checkout / "dist" / "tegula-0-py3-none-linux.whl").touch()
    wheel = advised_wheel(build(checkout))
    assert list((checkout / "dist").iterdir()) == [wheel]


def test_operators_rebuild_only_their_libraries(checkout, calls):
    result = build(checkout, "--ops=rms_norm_gated,pack_weight,rms_norm")
    assert calls()[-1] == ["--build", "build/cpu", "--target", "tegula_rms_norm", "tegula_linear"]
    assert "make install" in result.stdout.split("stale")[1]
    assert not (checkout / "dist").exists()


def test_a_name_of_the_catalogue_builds_its_operator_or_nothing(checkout, calls):
    result = build(checkout, "--ops=take,abs")
    assert (result.returncode, result.stdout.count("needs no build")) == (0, 2)
    assert "no kernel for ascend950" in build(checkout, "--ops=poisson", "--soc=ascend950").stdout
    assert not (checkout / "calls").exists()

    assert "take runs on PyTorch" in build(checkout, "--ops=swi_glu,take", "--ops", "igamma").stdout
    assert calls()[-1][3:] == ["tegula_swiglu", "tegula_formulas"]
    build(checkout, "--ops=abs", "--soc=ascend910b", "--sim")
    assert calls()[-1][3:] == ["tegula_absolute"]


@pytest.mark.parametrize("arguments", [[], ["--ops=swiglu"]])
def test_a_failed_build_fails_the_script(checkout, arguments):
    make_venv(checkout, cmake="exit 3", python="exit 3")
    result = build(checkout, *arguments)
    assert result.returncode == 3
    assert "Built" not in result.stdout


@pytest.mark.slow
def test_the_wheel_works_without_the_checkout(checkout, tmp_path):
    """Its one GEMM family is for groups, so the general instance must compute the product."""
    make_venv(checkout, python=f'exec {shlex.quote(sys.executable)} "$@"')
    wheel = advised_wheel(build(checkout, "--kernels=08_grouped_matmul"))
    assert wheel.name.endswith(f"-py3-none-linux_{platform.machine()}.whl")

    site = tmp_path / "site"
    subprocess.run([sys.executable, "-m", "pip", "install", "--no-deps", "--target", site, wheel], check=True)
    shutil.rmtree(checkout)
    # Without the site module, an editable install cannot redirect the import.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(site), *sys.path])}
    code = (
        "import tegula, torch; from tegula.gemm import manifest; x = torch.tensor([-3.0, 3.0]);"
        "print(tegula.__file__, tegula.rms_norm(x, eps=0).tolist(), tegula.matmul(x, x).item(),"
        "*sorted({each.family for each in manifest.instances()}))"
    )
    output = subprocess.check_output([sys.executable, "-S", "-c", code], env=environment, text=True)
    assert output.strip() == f"{site / 'tegula' / '__init__.py'} [-1.0, 1.0] 18.0 general_matmul grouped_matmul"


@pytest.fixture
def toolkit(tmp_path):
    """A stand-in for CANN, whose bisheng records its arguments and writes an empty library."""
    root = tmp_path / "a toolkit"
    (root / "include" / "pto").mkdir(parents=True)
    (root / "include" / "pto" / "pto-inst.hpp").touch()
    compiler = root / "compiler" / "ccec_compiler" / "bin" / "bisheng"
    compiler.parent.mkdir(parents=True)
    compiler.write_text('#!/bin/bash\nprintf "%s\\n" "$@" > "${@: -1}.arguments"; touch "${@: -1}"\n')
    compiler.chmod(0o755)
    return root


@pytest.mark.parametrize(
    ("arguments", "variables", "complaint"),
    [
        (["--soc=ascend950"], {}, "neither ASCEND_HOME_PATH nor ASCEND_CANN_PACKAGE_PATH is set. --sim builds"),
        (["--soc=ascend950"], {"ASCEND_CANN_PACKAGE_PATH": "/no where"}, "no bisheng in '/no where'"),
        ([], {"SOC_VERSION": "Ascend910B4"}, "ascend910b needs the CANN toolkit"),
        ([], {"SOC_VERSION": "Ascend310P3"}, "unknown target 'ascend310p3' (from the variable SOC_VERSION)"),
        ([], {"CATLASS_ARCH": "3510"}, "ascend950 needs the CANN toolkit"),
        ([], {"CATLASS_ARCH": "a2"}, "CATLASS_ARCH must be 2201 or 3510"),
        ([], {"CATLASS_LIBRARY_KERNELS": "00_basic_matmul"}, "ascend910b needs the CANN toolkit"),
        (["--sim"], {"CATLASS_LIBRARY_KERNELS": "43_ascend950_basic_matmul"}, "It belongs to: ascend950"),
        (["--soc=ascend950", "--sim", "--kernels=12_quant"], {}, "It belongs to: ascend910b, ascend910_93"),
        (["--soc=ascend910b", "--sim", "--kernels=_"], {}, "a build takes 10000"),
        (["--soc=ascend910b", "--sim"], {"CATLASS_ARCH": "3510"}, "but ascend910b (from --soc) is 2201"),
        (["--soc=ascend910b", "--sim"], {"BASE_MODE": "fast"}, "BASE_MODE must be MEMORY or REGISTER"),
        (["--soc=ascend910b", "--sim", "--ops=swiglu,linear"], {}, "linear has no kernel for ascend910b"),
        (["--soc=ascend950", "--sim", "--ops=quant_matmul"], {}, "quant_matmul has no kernel for ascend950"),
        (["--sim"], {}, "--sim needs an Ascend chip"),
    ],
)
def test_a_build_for_a_chip_stops_at_once(checkout, arguments, variables, complaint):
    result = build(checkout, *arguments, **variables)
    assert (result.returncode, complaint in result.stderr) == (2, True), result.stderr
    assert not (checkout / ".venv").exists()


@pytest.mark.parametrize(("architecture", "soc"), [("2201", "ascend910b"), ("3510", "ascend950")])
def test_the_script_knows_the_operators_of_a_chip(checkout, architecture, soc):
    listed = build(checkout, f"--soc={soc}", "--ops=linear").stderr.split("These have:")[1]
    assert sorted(listed.replace(",", " ").split()) == sorted(_native.build_info().ascend_operators[architecture])


@pytest.mark.parametrize(
    ("soc", "target"),
    [
        ("Ascend910b4", "ascend910b"),
        ("ascend910B4-1", "ascend910b"),
        ("Ascend910_9382", "ascend910_93"),
        ("Ascend950PR_9599", "ascend950"),
    ],
)
def test_a_model_builds_its_chip_and_tags_the_wheel(checkout, calls, toolkit, soc, target):
    result = build(checkout, f"--soc={soc}", ASCEND_HOME_PATH=toolkit.name, BASE_MODE="register")
    assert "never run on hardware" in result.stdout
    defines = [f"SOC={target}", "SIM=OFF", f"ASCEND_TOOLKIT={toolkit}", "BASE_MODE=REGISTER"]
    assert {f"-Cwheel.build-tag=0_{target}", *(f"-Ccmake.define.TEGULA_{each}" for each in defines)} <= set(calls()[-1])


def test_a_build_for_the_simulator_takes_the_filter_of_catlass(checkout, calls):
    build(checkout, "--sim", CATLASS_LIBRARY_KERNELS="catlass_gemm_12_quant_matmul")
    wanted = ["build-dir=build/ascend910b-sim", "wheel.build-tag=0_ascend910b_sim", "cmake.define.TEGULA_SIM=ON"]
    wanted.append("cmake.define.TEGULA_GEMM_KERNELS=catlass_gemm_12_quant_matmul")
    assert {f"-C{each}" for each in wanted} <= set(calls()[-1])


A2_FLAGS = "-std=c++17 --npu-arch=dav-2201"
A5_FLAGS = (
    "-std=gnu++17 --cce-aicore-arch=dav-c310 "
    "-mllvm -cce-aicore-stack-size=0x8000 -mllvm -cce-aicore-function-stack-size=0x8000"
)


@pytest.mark.parametrize(
    ("soc", "base_mode", "flags"),
    [
        ("ascend910b", "", f"-DMEMORY_BASE {A2_FLAGS}"),
        ("ascend910_93", "REGISTER", f"-DREGISTER_BASE {A2_FLAGS}"),
        ("ascend950", "", f"-DREGISTER_BASE {A5_FLAGS}"),
    ],
)
def test_bisheng_gets_the_flags_of_its_chip(checkout, toolkit, soc, base_mode, flags):
    defines = dict(SOC=soc, TORCH="OFF", ASCEND_TOOLKIT=toolkit, BASE_MODE=base_mode)
    cmake, folder = Path(sys.executable).with_name("cmake"), checkout / "build"
    cmake = cmake if cmake.exists() else "cmake"
    subprocess.run(
        [cmake, "-S", checkout, "-B", folder, *(f"-DTEGULA_{k}={v}" for k, v in defines.items())], check=True
    )
    subprocess.run([cmake, "--build", folder, "--target", "tegula_tri_inv_kernels", "tegula_gemm_kernels"], check=True)

    library = folder / "lib/ascend/linear_attention/tri_inv/ascend_sweep.so"
    includes = [toolkit / each for each in ("include", "pkg_inc", "pkg_inc/runtime", "pkg_inc/profiling")]
    assert Path(f"{library}.arguments").read_text().splitlines() == [
        *f"-xcce -O2 -fPIC -shared -Wno-ignored-attributes {flags}".split(),
        *(f"-I{each}" for each in [*includes, checkout / "src", checkout / "ops"]),
        *map(str, [checkout / "ops/linear_attention/tri_inv/ascend_sweep.cpp", "-o", library]),
    ]
    built = {each.stem for each in folder.glob("lib/ascend/gemm/instances/*.so")}
    assert built == {each.name for each in instances(Chip.named(soc))}


@pytest.mark.slow
def test_a_wheel_for_the_simulator_runs_filtered_instances_with_no_compiler(checkout, tmp_path):
    """The depth of these in L1 is no multiple of that in L0."""
    make_venv(checkout, python=f'exec {shlex.quote(sys.executable)} "$@"')
    kernels = "00_basic*_48x144x176_48x144x48,02_grouped*_144x128x144_144x128x32,12_quant*_128x160x160_128x160x96"
    wheel = advised_wheel(build(checkout, "--soc=Ascend910B3", "--sim", f"--kernels={kernels}"))
    assert "-0_ascend910b_sim-py3-none-" in wheel.name

    site = tmp_path / "site"
    subprocess.run([sys.executable, "-m", "pip", "install", "--no-deps", "--target", site, wheel], check=True)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(site), *sys.path]), "CXX": "none"}
    tune = ["gemm", "tune", "--soc=ascend910b", f"--kernels={kernels}", "--m=300", "--n=310", "--k=525", "--json"]
    results = json.loads(subprocess.check_output([sys.executable, "-S", "-m", "tegula", *tune], env=environment))
    assert [trial["status"] for each in results["results"] for trial in each["instances"]] == ["correct"] * 3
