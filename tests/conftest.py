import os
import sys
import tempfile

import hypothesis
import pytest
import torch

# Importing tegula reads the tuning file. The user's own must not choose the kernels here, nor be written to.
_cache = tempfile.TemporaryDirectory(prefix="tegula-tests-")
os.environ["TEGULA_CACHE_DIR"] = _cache.name
os.environ["TRITON_CACHE_DIR"] = f"{_cache.name}/triton-own"
# transformers would run on flash-linear-attention, which takes minutes to tune itself.
sys.modules.setdefault("fla", None)

from tegula import _native, _operator
from tegula.cli import main
from tegula.gemm import manifest, tuning_file
from tegula.testing.checks import run_reference
from tegula.testing.inputs import TYPE_CHOICES, Draw, is_float_tensor
from tegula.testing.record import load_records

# The same examples on every run. An instruction set stays active across a test's examples, as it should.
hypothesis.settings.register_profile(
    "tegula",
    derandomize=True,
    deadline=None,
    max_examples=40,
    suppress_health_check=[hypothesis.HealthCheck.function_scoped_fixture, hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("tegula")


@pytest.fixture(params=_native.instruction_sets())
def instruction_set(request):
    """Runs the test on each instruction set that this CPU has."""
    with _native.use_instruction_set(request.param):
        yield request.param


@pytest.fixture(
    params=[pytest.param(name, marks=[pytest.mark.slow] * record.is_variant) for name, record in load_records().items()]
)
def record(request):
    """Runs the test for each operator."""
    return load_records()[request.param]


@pytest.fixture(params=[name for name, record in load_records().items() if record.backward])
def trainable(request):
    """Runs the test for each operator that has a backward kernel."""
    return load_records()[request.param]


@pytest.fixture
def gives_floats(record):
    """Skips an operator whose results are all indices, and so have no derivative."""
    if not any(map(is_float_tensor, run_reference(record, next(iter(record.samples(Draw())))).values())):
        pytest.skip("it gives no floats")
    if not record.has_derivatives:
        pytest.skip("it has no derivatives")


@pytest.fixture(params=list(TYPE_CHOICES))
def types(request):
    """Runs the test in each float type, and with them mixed."""
    return request.param


@pytest.fixture
def run(capsys):
    """Runs a `tegula` command in this process, and returns what it printed."""

    def run(*words, status=0):
        assert main([str(word) for word in words]) == status
        return capsys.readouterr()

    return run


@pytest.fixture
def tuning_path(monkeypatch, tmp_path):
    """The tuning file, in a folder of this test's own that does not exist yet. No winner outlives the test."""
    monkeypatch.setenv("TEGULA_CACHE_DIR", str(tmp_path / "cache"))
    yield tuning_file.path()
    manifest.set_winners([])


@pytest.fixture
def not_yet_warned(monkeypatch):
    """Warnings that come once in a process come once more."""
    monkeypatch.setattr(_operator, "_warned", set())


@pytest.fixture
def own_kernels():
    """Naming an instruction set keeps every product on our kernels, also where the CPU has a matrix unit."""
    with _native.use_instruction_set(_native.active_instruction_set()):
        yield


@pytest.fixture
def matrix_unit(monkeypatch):
    """Pretends that the CPU has AMX for bf16."""
    monkeypatch.setattr(_native, "has_matrix_unit", lambda dtype=torch.bfloat16: dtype == torch.bfloat16)
