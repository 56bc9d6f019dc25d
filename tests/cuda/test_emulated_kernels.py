"""The checks of `tegula verify`, on the CUDA kernels under emulation."""

import pytest
from emulation import emulated_gpu
from operator_helpers import check_each

from tegula.testing import checks
from tegula.testing.gpu import kernel_samples
from tegula.testing.inputs import Draw


def run_samples(record, check, types):
    with emulated_gpu():
        check_each(check, record, kernel_samples(record, Draw(types)))


def test_values(record, types):
    run_samples(record, checks.check_values, types)


def test_layouts(record):
    run_samples(record, checks.check_layouts, "mixed")


@pytest.mark.slow
@pytest.mark.parametrize("check", [checks.check_layouts, checks.check_broadcasts])
def test_strides_in_every_type(record, check, types):
    run_samples(record, check, types)
