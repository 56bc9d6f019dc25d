"""The GoogleTest tests of tests/kernels, built against the installed libraries."""

import json
import re

import pytest
from kit_helpers import ROOT, attempt, build_with_cmake, cmake_dir, configure

from tegula import _native

SOURCES = ROOT / "tests" / "kernels"
TEXT = "".join(path.read_text() for path in SOURCES.glob("*_test.cpp"))
SUITES = sorted(set(re.findall(r"(?m)^TEST(?:_[FP])?\((\w+),", TEXT)))


@pytest.fixture(scope="module")
def kernel_tests(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kernel tests")
    build_with_cmake(SOURCES, folder, cmake_dir())
    return folder / "kernel_tests"


@pytest.mark.slow
@pytest.mark.parametrize("suite", SUITES)
def test_suite(kernel_tests, tmp_path, suite):
    report = tmp_path / "report.json"
    status, output = attempt(kernel_tests, f"--gtest_filter={suite}.*:*/{suite}.*", f"--gtest_output=json:{report}")
    assert status == 0, output
    assert json.loads(report.read_text())["tests"] > 0


def refusal(package, tmp_path):
    status, output = configure(SOURCES, tmp_path / "build", package)
    assert status != 0
    return " ".join(output.split())


def test_a_missing_installation_is_an_error(tmp_path):
    assert "There is no installed Tegula to test" in refusal(tmp_path, tmp_path)


def test_an_installation_of_other_sources_is_an_error(tmp_path):
    package, own = cmake_dir(), _native.build_info().build_id
    other = tmp_path / "tegula" / "lib" / "cmake" / "tegula"
    other.mkdir(parents=True)
    for file in package.iterdir():
        (other / file.name).write_text(file.read_text().replace(own, "0123456789ab"))
    for library in package.parents[1].glob("*.so"):
        (other.parents[1] / library.name).symlink_to(library)
    (other.parents[2] / "kernels").symlink_to(package.parents[2] / "kernels")
    assert f"is build 0123456789ab, and this checkout is {own}" in refusal(other, tmp_path)
