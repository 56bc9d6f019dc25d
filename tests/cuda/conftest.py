import sys
from pathlib import Path

import pytest
from emulation import emulated_gpu

from tegula.cli._devices import driven_gpus
from tegula.testing.inputs import CPU
from tegula.testing.record import load_records

sys.path += [str(Path(__file__).parents[1] / folder) for folder in ("operators", "models")]


@pytest.fixture(params=[name for name, record in load_records().items() if record.cuda_kernel and not record.wraps])
def record(request):
    """Runs the test for each operator that has a CUDA kernel."""
    return load_records()[request.param]


@pytest.fixture
def gpu():
    if not driven_gpus():
        pytest.skip("needs a build for cuda, and a GPU that it drives")
    return driven_gpus()[0]


@pytest.fixture(params=["emulated", "gpu"])
def device(request):
    """Runs the test on the CPU with the CUDA kernels emulated, and on a GPU."""
    if request.param == "gpu":
        yield request.getfixturevalue("gpu")
    else:
        with emulated_gpu():
            yield CPU
