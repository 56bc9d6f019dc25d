"""What `make dist` built: as files, and installed elsewhere beside the oldest and the newest Python and torch."""

import json
import os
import re
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.wheel

ROOT = Path(__file__).parents[2]


def output_of(*command, cwd=None):
    variables = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}
    done = subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel():
    [found] = ROOT.glob("dist/*.whl")
    return found


def pythons():
    """Those on the PATH and those of pyenv, by their minor version. A shim that names no installation is left out."""
    pyenv = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser()
    folders = [*map(Path, os.get_exec_path()), *pyenv.glob("versions/*/bin")]
    found = {}
    for path in (path for folder in folders for path in folder.glob("python3.*")):
        minor = re.fullmatch(r"python3\.(\d+)", path.name)
        if minor and subprocess.run([path, "-c", "import ensurepip"], capture_output=True).returncode == 0:
            found.setdefault(int(minor[1]), path)
    return found


@pytest.fixture(scope="module", params=["oldest", "newest"])
def tools(request, wheel):
    """The bin folder of a new environment that has the wheel. It takes gigabytes, so none is left behind."""
    found, is_oldest = pythons(), request.param == "oldest"
    assert 10 in found, "put python3.10 on the PATH"
    assert max(found) > 10, "put a newer Python on the PATH too"
    with tempfile.TemporaryDirectory(prefix="tegula-wheel-") as folder:
        output_of(found[10 if is_oldest else max(found)], "-m", "venv", folder)
        tools = Path(folder) / "bin"
        output_of(tools / "pip", "install", "--no-compile", wheel, "torch==2.10.*" if is_oldest else "torch")
        yield tools


def test_one_wheel_serves_every_python(wheel):
    assert re.fullmatch(r"tegula-[^-]+-py3-none-manylinux_[\w.]+\.whl", wheel.name)


def test_auditwheel_had_no_library_to_add(wheel):
    """It would copy in any that manylinux does not promise, PyTorch's aside."""
    with zipfile.ZipFile(wheel) as archive:
        assert [name for name in archive.namelist() if ".libs/" in name and not name.endswith("/")] == []


def test_no_file_names_a_folder_of_this_machine(wheel):
    folders = {ROOT, sys.prefix, sys.base_prefix, Path.home(), tempfile.gettempdir()}
    pattern = re.compile(b"|".join(rb"(?<![\w.}])" + re.escape(os.fsencode(f"{folder}/")) for folder in folders))
    with zipfile.ZipFile(wheel) as archive:
        assert [name for name in archive.namelist() if pattern.search(archive.read(name))] == []


def test_the_sdist_holds_the_tracked_files_and_no_others():
    [sdist] = ROOT.glob("dist/*.tar.gz")
    with tarfile.open(sdist) as archive:
        names = {member.name.partition("/")[2] for member in archive if member.isfile()}
    assert names - {"PKG-INFO"} == set(output_of("git", "ls-files", "-z", cwd=ROOT).rstrip("\0").split("\0"))


def test_the_kernels_pass(tools):
    info = json.loads(output_of(tools / "tegula", "info", "--json", cwd=tools))
    print(f"Python {info['python']}, torch {info['torch']}")
    report = json.loads(output_of(tools / "tegula", "verify", "--json", cwd=tools))
    assert report["passed"]
    assert {each["instruction_set"] for each in report["results"]} == set(info["instruction_sets"])


def test_torch_compile_works_with_the_triton_that_torch_brings(tools):
    script = "import torch; print(torch.compile(lambda x: 2 * x + 1)(torch.ones(3)).sum().item())"
    assert output_of(tools / "python", "-c", script, cwd=tools).split() == ["9.0"]


def test_a_cpp_program_links_to_it(tools, tmp_path):
    package = output_of(tools / "tegula", "cmake-dir", cwd=tools).strip()
    output_of("cmake", "-S", ROOT / "examples" / "cpp", "-B", tmp_path, f"-Dtegula_DIR={package}")
    output_of("cmake", "--build", tmp_path)
    assert output_of(tmp_path / "layer").split() == ["-2", "-2", "10", "26"]


def test_a_new_operator_installs_as_its_readme_says(tools, tmp_path):
    output_of(tools / "tegula", "new-op", "soft_sign", cwd=tmp_path)
    output_of(tools / "pip", "install", ".[test]", cwd=tmp_path / "soft_sign")
    assert "5 passed" in output_of(tools / "pytest", cwd=tmp_path / "soft_sign")
