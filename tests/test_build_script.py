"""build.sh, in a copy of the checkout whose path has a space. Only the slow test compiles anything."""

import os
import platform
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tegula import _native

ROOT = Path(__file__).parents[1]
SOURCES = ["build.sh", "CMakeLists.txt", "LICENSE", "Makefile", "README.md", "pyproject.toml"]
OPERATORS = sorted(name for names in _native.build_info().libraries.values() for name in names)


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    for variable in ["SOC", "WERROR", "MAKEFLAGS"]:
        monkeypatch.delenv(variable, raising=False)
    copy = tmp_path / "a checkout"
    for folder in ["cmake", "ops", "python", "src"]:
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
