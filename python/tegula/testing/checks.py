"""The checks that both `tegula verify` and the test suite run. Each raises AssertionError on a failure."""

import contextlib
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from tegula import _native
from tegula.testing.accuracy import assert_accurate, same_bits
from tegula.testing.inputs import Arguments, Draw, in_float64, is_float_tensor, map_tensors
from tegula.testing.layouts import LAYOUTS, broadcast, memory_of
from tegula.testing.record import Invalid, Record, spoil

Results = dict[str, Tensor | None]
Case = tuple[Arguments, Callable[[], object]]
"""A call, and a check of it that is ready to run."""


def cases_of(check: Callable[..., object], record: Record, samples: Iterable[Arguments]) -> Iterator[Case]:
    return ((arguments, partial(check, record, arguments)) for arguments in samples)


@contextlib.contextmanager
def context(where: str) -> Iterator[None]:
    """Prefixes a failure with where it happened."""
    try:
        yield
    except AssertionError as failure:
        raise AssertionError(f"{where}: {failure}").with_traceback(failure.__traceback__) from None


@contextlib.contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextlib.contextmanager
def unchanged(arguments: Arguments) -> Iterator[None]:
    """Watches whole storages, so that a write into the gaps of a strided tensor shows too."""
    storages = {
        name: memory_of(value)
        for name, value in arguments.items()
        if isinstance(value, Tensor) and value.is_cpu and value.layout == torch.strided
    }
    before = {name: storage.clone() for name, storage in storages.items()}
    yield
    for name, storage in storages.items():
        if not torch.equal(storage, before[name]):
            raise AssertionError(f"the memory of {name} was overwritten")


def name_results(record: Record, returned: Any, arguments: Arguments) -> Results:
    """All that a call produced: what it returned, then what it wrote in place."""
    values = returned if isinstance(returned, tuple | list) else (returned,)
    written = {name: arguments[name] for name in record.mutates if arguments.get(name) is not None}
    return {f"result {index}": value for index, value in enumerate(values)} | written


def run_reference(record: Record, arguments: Arguments) -> Results:
    exact = in_float64(arguments)
    return name_results(record, record.reference(**exact), exact)


def run_operator(record: Record, arguments: Arguments) -> Results:
    """Calls the operator with outputs and scratch memory full of NaN, and puts back what it wrote in place."""
    originals = {name: arguments[name].clone() for name in record.mutates if arguments.get(name) is not None}
    with unchanged(arguments):
        with _native.poisoned_memory():
            returned = record.unwrap(record.operator(**arguments))
        results = map_tensors(torch.clone, name_results(record, returned, arguments))
        for name, original in originals.items():
            arguments[name].copy_(original)
    return results


def assert_results(record: Record, arguments: Arguments, got: Results, exact: Results) -> None:
    """Holds the number, types, shapes and values of the results to the reference's."""
    present, expected = ([name for name, value in each.items() if value is not None] for each in (got, exact))
    if present != expected or len(got) != len(exact):
        raise AssertionError(
            f"the call gave {present} among {len(got)} results, expected {expected} among {len(exact)}"
        )
    for index, (name, result) in enumerate(got.items()):
        wanted = exact[name]
        if result is None or wanted is None:
            continue
        if name in record.mutates:
            dtype = arguments[name].dtype
        elif record.result_types:
            dtype = record.result_types(arguments)[index]
        else:
            dtype = arguments[record.main_input].dtype if wanted.is_floating_point() else wanted.dtype
        if result.dtype != dtype:
            raise AssertionError(f"{name} is {result.dtype}, expected {dtype}")
        assert_accurate(result, wanted, record.terms(arguments), name, midway=record.midway_error(arguments))


def assert_same_bits(first: Results, second: Results) -> None:
    for (name, a), b in zip(first.items(), second.values(), strict=True):
        if a is not None and (b is None or not same_bits(a, b)):
            raise AssertionError(f"{name} differs from one call to the next")


def check_values(record: Record, arguments: Arguments) -> None:
    """The results are the reference's, and a second call gives the same bits."""
    got = run_operator(record, arguments)
    assert_results(record, arguments, got, run_reference(record, arguments))
    assert_same_bits(got, run_operator(record, arguments))


def check_layouts(record: Record, arguments: Arguments) -> None:
    """Strides and storage offsets do not matter, and the gaps are neither used nor written."""
    exact = run_reference(record, arguments)
    for layout in LAYOUTS:
        with context(layout.__name__):
            assert_results(record, arguments, run_operator(record, map_tensors(layout, arguments)), exact)


def check_broadcasts(record: Record, arguments: Arguments) -> None:
    """Any input may have stride 0. Every second one does at a time, so that no product is of two constants."""
    inputs = [name for name, value in arguments.items() if is_float_tensor(value) and name not in record.mutates]
    for names in filter(None, (inputs[0::2], inputs[1::2])):
        for axis in (0, -2, -1):
            expanded = arguments | {name: broadcast(arguments[name], axis) for name in names}
            with context(f"{', '.join(names)} broadcast along axis {axis}"):
                got = run_operator(record, expanded)
                try:
                    assert_results(record, expanded, got, run_reference(record, expanded))
                except AssertionError:
                    # Repeated values, such as one key for all tokens, make errors add up where the bound lets them
                    # cancel. The strides are not to blame if the same values in dense tensors give the same bits.
                    assert_same_bits(got, run_operator(record, map_tensors(Tensor.contiguous, expanded)))


def check_thread_counts(record: Record, arguments: Arguments) -> None:
    """The work is split correctly among one thread, few, an odd number, and more than there is work for."""
    exact = run_reference(record, arguments)
    for count in (1, 2, 3, 32):
        with context(f"{count} threads"):
            with torch_threads(count):
                got = run_operator(record, arguments)
            assert_results(record, arguments, got, exact)


def invalid_calls(record: Record) -> Iterator[Invalid]:
    """The record's own, then a wrong type and a wrong device for each float tensor that any sample passes."""
    yield from record.invalid(Draw())
    seen = set()
    for sample in record.samples(Draw()):
        for name, value in sample.items():
            if is_float_tensor(value) and value.numel() and name not in seen:
                seen.add(name)
                other_types = [] if record.promotes else [value.double(), value.int()]
                yield from spoil(sample, **{name: [*other_types, value.to_sparse(), "a tensor"]})
                if name != record.main_input:
                    yield from spoil(sample, **{name: [value.to("meta")]})


def check_refusal(record: Record, invalid: Invalid) -> None:
    """The call raises an error that names the operator and the argument, and has written nothing."""
    with unchanged(invalid.arguments):
        try:
            record.operator(**invalid.arguments)
        except (ValueError, TypeError) as error:
            wanted = rf"tegula\.{record.short_name}: {invalid.culprit} must .+, got .+"
            if not re.match(wanted, str(error)):
                raise AssertionError(f"the error for a bad {invalid.culprit} reads: {error}") from error
        else:
            raise AssertionError(f"a bad {invalid.culprit} was accepted")
