"""`tegula new-op`, and the package that it writes."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from kit_helpers import ROOT, TEGULA, attempt, install_beside, succeed

from tegula import _native


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """soft_sign, installed in the folder `site` beside it."""
    parent = tmp_path_factory.mktemp("my operators")
    succeed(*TEGULA, "new-op", "soft_sign", cwd=parent)
    status, output = install_beside(parent / "soft_sign")
    assert status == 0, output
    return parent / "soft_sign"


def test_the_package_passes_its_own_tests(project):
    assert "5 passed" in succeed(sys.executable, "-m", "pytest", cwd=project, PYTHONPATH=project.with_name("site"))


def test_it_can_be_timed(project):
    words = ["bench", "soft_sign", "--seconds=0.01", "--json"]
    [result] = json.loads(succeed(*TEGULA, *words, PYTHONPATH=project.with_name("site")))["results"]
    assert result["operator"] == "soft_sign"


def refusal_after_edit(project, tmp_path, file, old, new):
    site = shutil.copytree(project.with_name("site"), tmp_path / "site")
    path = site / "soft_sign" / "lib" / file
    path.write_bytes(path.read_bytes().replace(old.encode(), new.encode()))
    status, output = attempt(*TEGULA, "verify", "soft_sign", PYTHONPATH=site)
    assert status == 1
    return output


def test_a_package_of_another_build_is_refused(project, tmp_path):
    output = refusal_after_edit(project, tmp_path, "build.json", _native.build_info().build_id, "0")
    assert output.startswith("tegula verify: cannot load soft_sign: soft_sign was built for another build of Tegula")


def test_a_misspelt_schema_is_refused(project, tmp_path):
    """PyTorch may first log where its parser stopped."""
    output = refusal_after_edit(project, tmp_path, "libtegula_soft_sign.so", "(Tensor x", "(Tenser x")
    complaint = "soft_sign has a schema that PyTorch cannot read, in soft_sign/op"
    assert output.splitlines()[-1].startswith(f"tegula verify: cannot load soft_sign: {complaint}")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_every_file_is_written_under_the_new_name(run, folder):
    run("new-op", "new_op_2")
    template = ROOT / "examples" / "new_op"
    files = [path.relative_to(template) for path in template.rglob("*") if path.is_file() and path.suffix != ".pyc"]
    assert Path(".gitignore") in files
    for file in files:
        wanted = (template / file).read_text().replace("new_op", "new_op_2").replace("NewOp", "NewOp2")
        assert (folder / "new_op_2" / str(file).replace("new_op", "new_op_2")).read_text() == wanted


@pytest.mark.parametrize(
    ("name", "complaint"),
    [
        *((name, "lower_snake_case") for name in ["", "my-op", "MyOp", "2x", "a/b", "..", "a b", "é", "a\n", "a" * 61]),
        *((name, "another meaning") for name in ["lambda", "switch", "bridge", "name", "rms_norm_torch"]),
        *((name, "Tegula already has") for name in ["swiglu", "delta_rule", "attend", "check_swiglu"]),
        *((name, "a Python module") for name in ["json", "numpy", "tegula"]),
    ],
)
def test_a_bad_name_writes_nothing(run, folder, name, complaint):
    assert complaint in run("new-op", name, status=1).err
    assert list(folder.iterdir()) == []


def test_what_is_there_is_kept(run, folder):
    (folder / "mine").mkdir()
    (folder / "mine" / "README.md").write_text("notes")
    assert "./mine already exists" in run("new-op", "mine", status=1).err
    assert [path.read_text() for path in (folder / "mine").iterdir()] == ["notes"]
