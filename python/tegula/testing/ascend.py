"""The checks of an operator's Ascend kernels, on the simulator. A finding fails one, even if it is only a warning."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial

from tegula import _npu, ascend
from tegula.ascend._target import Chip
from tegula.testing import checks
from tegula.testing.inputs import TYPE_CHOICES, Arguments, Draw
from tegula.testing.record import Record

Check = Callable[[Record, Arguments], object]


def has_kernel(record: Record, soc: str) -> bool:
    return record.short_name in _npu.OPERATORS[Chip.named(soc).architecture]


def _simulated(check: Callable[[], object], soc: str, cores: int | None) -> None:
    with warnings.catch_warnings(), ascend.simulate(soc, cores=cores):
        warnings.simplefilter("error", ascend.KernelWarning)
        check()


def _check_once(record: Record, arguments: Arguments) -> None:
    got = checks.run_operator(record, arguments)
    checks.assert_results(record, arguments, got, checks.run_reference(record, arguments))


def _cases(check: Check, record: Record, soc: str, types: str, cores: int | None = None) -> Iterator[checks.Case]:
    for arguments, case in checks.cases_of(check, record, record.samples(Draw(types))):
        yield arguments, partial(_simulated, case, soc, cores)


def value_cases(record: Record, soc: str) -> Iterator[checks.Case]:
    """With few cores, each has many tasks and reuses its buffers."""
    for types, cores in zip(TYPE_CHOICES, (1, 3, None, 2), strict=True):
        yield from _cases(_check_once, record, soc, types, cores)


def layout_cases(record: Record, soc: str) -> Iterator[checks.Case]:
    return _cases(checks.check_layouts, record, soc, "fp16", cores=2)


def refusal_cases(record: Record, soc: str) -> Iterator[checks.Case]:
    for invalid in record.invalid(Draw()):
        yield invalid.arguments, partial(_simulated, partial(checks.check_refusal, record, invalid), soc, None)


CASES = (value_cases, layout_cases, refusal_cases)
"""A case raises UnsupportedError if the kernel declines its call."""
