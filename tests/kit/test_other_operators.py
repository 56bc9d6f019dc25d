"""Packages whose operators are not the template's: the manual's example, and one that calls a kernel of Tegula's."""

import re
import shutil
import sys

import pytest
from kit_helpers import ROOT, install_beside, succeed

PAGE = (ROOT / "docs" / "adding-an-operator.md").read_text()

IMPORTS = """
from collections.abc import Iterator
from dataclasses import replace
from torch import Tensor
from tegula.kit import *
Arguments = dict
"""

NORMED = """
#include "norm/rms_norm/kernel.h"
#include "torch/call.h"

namespace tegula::bridge {
namespace {

Tensor normed(const Tensor& x) {
  Call call("normed");
  call.expect_floats("x", x);
  Tensor out = Call::empty(shape_of(x), Call::dtype_of(x));
  Call::launch(rms_norm, {.x = call.rows(x), .out = call.rows(out), .eps = 0});
  return out;
}

TEGULA_OPERATOR(normed, "(Tensor x) -> Tensor");

}  // namespace
}  // namespace tegula::bridge
"""


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.fixture
def project(run, tmp_path, monkeypatch):
    """The package softcap, with no operator yet."""
    monkeypatch.chdir(tmp_path)
    run("new-op", "softcap")
    shutil.rmtree("softcap/ops")
    write(tmp_path / "softcap/python/softcap/__init__.py", f"{IMPORTS}load(__name__)\n")
    return tmp_path / "softcap"


def add_normed(project, arguments, source=NORMED):
    write(project / "ops/norm/normed/op.cpp", source)
    write(project / "ops/norm/normed/CMakeLists.txt", f"tegula_add_op({arguments})")


def test_the_manuals_operator_works_beside_one_that_calls_tegula(project):
    files = re.findall(r"(?ms)^`(ops/[^`]+)`[^\n]*:\n\n```\w+\n(.*?)^```", PAGE)
    for path, text in files:
        write(project / path, text)
    function, record = re.findall(r"(?ms)^```python\n(.*?)^```", PAGE)
    write(project / "python/softcap/__init__.py", f"{IMPORTS}load(__name__)\n{function}")
    write(project / "python/softcap/record.py", f"{IMPORTS}{record}RECORD = replace(SOFTCAP, package='softcap')")
    add_normed(project, "OPERATORS normed DEPENDS rms_norm")
    status, output = install_beside(project)
    assert status == 0, output

    script = """
import importlib, softcap, tegula.cli, torch
importlib.reload(softcap)
assert tegula.cli.main(["verify", "softcap"]) == 0
assert tegula.cli.main(["bench", "softcap", "--seconds=0"]) == 0
x = torch.randn(3, 40)
assert torch.equal(torch.ops.tegula.normed(x), tegula.rms_norm(x, eps=0.0))
"""
    succeed(sys.executable, "-c", script, PYTHONPATH=project.with_name("site"))


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("OPERATORS normed DEPEND rms_norm", "got: DEPEND"),
        pytest.param("OPERATORS normed DEPENDS gelu", "got gelu. They are: swiglu", marks=pytest.mark.slow),
        pytest.param("OPERATORS normed", "undefined reference to `tegula::rms_norm'", marks=pytest.mark.slow),
    ],
)
def test_a_wrong_dependence_stops_the_build(project, arguments, complaint):
    add_normed(project, arguments)
    status, output = install_beside(project)
    assert status != 0
    assert complaint in " ".join(output.split())


def test_a_taken_name_is_refused_though_unlisted_and_keeps_its_kernel(project):
    add_normed(project, "OPERATORS normed DEPENDS rms_norm", NORMED.replace("normed", "swiglu"))
    status, output = install_beside(project)
    assert status == 0, output

    script = """
import pytest, tegula, torch
x = torch.randn(3, 40)
before = tegula.swiglu(x)
for _ in range(2):
    with pytest.raises(ImportError, match="softcap defines swiglu, which torch.ops.tegula already has"):
        import softcap
assert torch.equal(tegula.swiglu(x), before)
"""
    succeed(sys.executable, "-c", script, PYTHONPATH=project.with_name("site"))
