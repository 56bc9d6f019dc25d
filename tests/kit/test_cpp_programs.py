"""find_package(tegula), as a C++ program uses it."""

import shutil

import pytest
from kit_helpers import ROOT, attempt, build_with_cmake, cmake_dir, configure, succeed

from tegula import _native

EXAMPLE = ROOT / "examples" / "cpp"


@pytest.fixture(scope="module")
def package():
    return cmake_dir()


@pytest.fixture
def moved(package, tmp_path):
    """A copy of the installation, at a path with spaces."""
    home = shutil.copytree(package.parents[2], tmp_path / "another place")
    return home / package.relative_to(package.parents[2])


def test_the_example_runs_without_pytorch_and_only_on_its_own_build(moved, tmp_path):
    build_with_cmake(EXAMPLE, tmp_path / "build", moved)
    program = tmp_path / "build" / "layer"
    assert succeed(program).split() == ["-2", "-2", "10", "26"]
    loaded = [line.split()[0] for line in succeed("ldd", program).splitlines()]
    assert "libtegula_rms_norm_standalone.so" in loaded
    assert [name for name in loaded if "torch" in name or "python" in name or "c10" in name] == []

    own = _native.build_info().build_id.encode()
    for library in moved.parents[1].glob("*.so"):
        library.write_bytes(library.read_bytes().replace(own, b"0" * len(own)))
    status, output = attempt(program)
    assert status != 0
    assert "tegula_build_" in output


def test_the_manual_shows_the_example():
    page = (ROOT / "docs" / "cpp.md").read_text()
    assert (EXAMPLE / "CMakeLists.txt").read_text() in page
    assert (EXAMPLE / "layer.cpp").read_text().split("\n\n", 1)[1] in page


def test_the_manual_names_every_folder_of_kernels():
    page = (ROOT / "docs" / "cpp.md").read_text()
    folders = [path.parent.relative_to(ROOT / "ops") for path in ROOT.glob("ops/*/*/kernel.h")]
    assert [folder for folder in folders if f"`{folder}`" not in page] == []


def test_the_installed_headers_include_only_each_other(package):
    root = package.parents[2] / "kernels"
    headers = [root / path.relative_to(ROOT / "ops") for path in ROOT.glob("ops/*/*/kernel.h")]
    headers += [*root.glob("core/*.h"), *root.glob("gemm/*.h"), root / "npu" / "queue.h"]
    includes = [word for header in headers for word in ("-include", header)]
    succeed("c++", "-std=c++20", "-fsyntax-only", "-I", root, *includes, "-xc++", "/dev/null")


def test_a_missing_library_is_named(moved, tmp_path):
    (moved.parents[1] / "libtegula_swiglu_standalone.so").unlink()
    status, output = configure(EXAMPLE, tmp_path / "build", moved)
    assert status != 0
    assert "lib/libtegula_swiglu_standalone.so" in output
