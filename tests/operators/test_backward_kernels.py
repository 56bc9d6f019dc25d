"""What every backward kernel owes its caller, on every instruction set."""

import pytest
from operator_helpers import NativeCalls, check_each

from tegula.testing import gradient_checks
from tegula.testing.gradient_checks import STRUCTURAL_CHECKS, differentiable, draw_seeds, gradient_samples, gradients_of
from tegula.testing.inputs import Draw

pytestmark = [pytest.mark.filterwarnings("error::tegula.FallbackWarning"), pytest.mark.usefixtures("not_yet_warned")]


def test_values(trainable, types, instruction_set):
    check_each(gradient_checks.check_values, trainable, gradient_samples(trainable, Draw(types)))


@pytest.mark.parametrize("check", STRUCTURAL_CHECKS)
def test_with_mixed_types(check, trainable):
    """On the active instruction set. The next test has the others."""
    check_each(check, trainable, gradient_samples(trainable, Draw("mixed", seed=1)))


@pytest.mark.slow
@pytest.mark.parametrize("check", STRUCTURAL_CHECKS)
def test_in_every_type(check, trainable, types, instruction_set):
    check_each(check, trainable, gradient_samples(trainable, Draw(types, seed=2)))


@pytest.mark.usefixtures("own_kernels")
def test_the_backward_kernel_is_what_runs(trainable):
    def check(record, arguments):
        seeds = draw_seeds(record, arguments)
        with NativeCalls() as native:
            gradients_of(record.operator, record, arguments, seeds, differentiable(record, arguments))
        assert any(name.endswith("_backward") for name in native.names)

    check_each(check, trainable, gradient_samples(trainable, Draw()))
