"""The checks of `tegula verify`, on the CUDA kernels under emulation."""

import pytest
from emulation import emulated_gpu

from tegula._cuda import cuda_kernels
from tegula.testing import checks
from tegula.testing.inputs import Draw, describe
from tegula.testing.record import load_records

each_operator = pytest.mark.parametrize("name", [name for name in load_records() if name in cuda_kernels])


def run_samples(name, check, types):
    record = load_records()[name]
    with emulated_gpu():
        for arguments in record.samples(Draw(types)):
            if cuda_kernels[name].takes(arguments[record.main_input]):
                with checks.context(describe(arguments)):
                    check(record, arguments)


@each_operator
def test_values(name, types):
    run_samples(name, checks.check_values, types)


@each_operator
def test_layouts(name):
    run_samples(name, checks.check_layouts, "mixed")


@each_operator
@pytest.mark.slow
@pytest.mark.parametrize("check", [checks.check_layouts, checks.check_broadcasts])
def test_strides_in_every_type(name, check, types):
    run_samples(name, check, types)
