"""What every operator owes its caller, on every instruction set."""

import functools
import inspect
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from operator_helpers import check_each, check_far_offsets, one_sample_per_option, results_of, untouched_memory

import tegula
from tegula.testing import checks
from tegula.testing.inputs import Draw, describe
from tegula.testing.record import load_records

STRUCTURAL_CHECKS = [checks.check_layouts, checks.check_broadcasts, checks.check_thread_counts]


def test_every_public_operator_has_a_record():
    # torch_mlu_ops has no kernel of its own, and tests/compat checks it.
    modules = [tegula, tegula.special, tegula.compat.pto_kernels]
    functions = {name for each in modules for name in each.__all__ if inspect.isfunction(getattr(each, name))}
    assert functions - {"accelerate", "acceleration_report", "psi", "restore"} <= set(load_records())


def test_samples_include_empty_inputs(record):
    assert any(sample[record.main_input].numel() == 0 for sample in record.samples(Draw()))


def test_values(record, types, instruction_set):
    check_each(checks.check_values, record, record.samples(Draw(types)))


@pytest.mark.parametrize("check", STRUCTURAL_CHECKS)
def test_with_mixed_types(check, record, instruction_set):
    check_each(check, record, record.samples(Draw("mixed", seed=1)))


@pytest.mark.slow
@pytest.mark.parametrize("check", STRUCTURAL_CHECKS)
def test_in_every_type(check, record, types, instruction_set):
    check_each(check, record, record.samples(Draw(types, seed=2)))


def test_refusals(record):
    for invalid in checks.invalid_calls(record):
        with checks.context(describe(invalid.arguments)):
            checks.check_refusal(record, invalid)


def test_an_unknown_option_raises(record):
    with pytest.raises(TypeError, match="no_such_option"):
        record.operator(**next(iter(record.samples(Draw()))), no_such_option=True)


def test_python_threads_get_the_same_bits(record, instruction_set):
    samples = list(record.samples(Draw("mixed")))
    run = functools.partial(results_of, record.operator, record)
    alone = [run(sample) for sample in samples]
    with ThreadPoolExecutor(4, initializer=torch.set_num_threads, initargs=[torch.get_num_threads()]) as pool:
        together = list(pool.map(run, samples * 3))
    for first, second in zip(alone * 3, together, strict=True):
        checks.assert_same_bits(first, second)


def test_offsets_beyond_32_bits(record):
    check = functools.partial(check_far_offsets, memory=untouched_memory("cpu"))
    check_each(check, record, one_sample_per_option(record, "bf16"))
