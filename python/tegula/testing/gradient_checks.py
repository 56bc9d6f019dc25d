"""The checks of a backward kernel, against autograd through the float64 reference. Each raises AssertionError."""

import itertools
from collections.abc import Callable, Collection, Iterator
from typing import Any

import torch
from torch import Tensor

from tegula import _native
from tegula.testing.accuracy import assert_accurate
from tegula.testing.checks import assert_same_bits, context, torch_threads, unchanged
from tegula.testing.inputs import Arguments, Draw, in_float64, is_float_tensor, map_tensors
from tegula.testing.layouts import LAYOUTS, broadcast
from tegula.testing.record import Record

Seeds = dict[str, Tensor]
"""The gradients of those results that have one, by their place among the results."""


def gradient_samples(record: Record, draw: Draw) -> Iterator[Arguments]:
    """The finite samples that the backward kernel takes."""
    for sample in record.samples(draw) if record.backward else ():
        finite = all(value.isfinite().all() for value in sample.values() if is_float_tensor(value))
        if finite and record.backward and not record.backward.declines(sample):
            yield sample


def differentiable(record: Record, arguments: Arguments) -> list[str]:
    return [name for name, value in arguments.items() if is_float_tensor(value) and name not in record.mutates]


def _results(function: Callable[..., Any], record: Record, arguments: Arguments) -> dict[str, Tensor]:
    written = {name: arguments[name].clone() for name in record.mutates if arguments.get(name) is not None}
    returned = function(**arguments | written)
    values = returned if isinstance(returned, tuple | list) else (returned,)
    return {f"gradient of result {index}": value for index, value in enumerate(values) if value is not None}


def draw_seeds(record: Record, arguments: Arguments) -> Seeds:
    """A result that is copied into an argument is made in the main input's type, and gets its gradient in that too."""
    draw, results = Draw(seed=7), _results(record.operator, record, arguments)
    is_copied = any(arguments.get(name) is not None for name in record.mutates)
    made_in = arguments[record.main_input].dtype if is_copied else torch.float32
    return {name: draw.normal(*y.shape).to(made_in).to(y.dtype) for name, y in results.items()}


def gradients_of(
    function: Callable[..., Any], record: Record, arguments: Arguments, seeds: Seeds, names: Collection[str]
) -> dict[str, Any]:
    leaves = {name: arguments[name].detach().requires_grad_() for name in names}
    results = _results(function, record, arguments | leaves)
    reached = [name for name in seeds if results[name].requires_grad]
    if not reached:
        return map_tensors(torch.zeros_like, leaves)
    outputs, incoming = [results[name] for name in reached], [seeds[name] for name in reached]
    gradients = torch.autograd.grad(outputs, [*leaves.values()], incoming, materialize_grads=True)
    return dict(zip(names, gradients, strict=True))


def _exact(record: Record, arguments: Arguments, seeds: Seeds) -> dict[str, Tensor]:
    names = differentiable(record, arguments)
    return gradients_of(record.reference, record, in_float64(arguments), in_float64(seeds), names)


def _run(record: Record, arguments: Arguments, seeds: Seeds, names: Collection[str] = ()) -> dict[str, Any]:
    with unchanged(arguments | seeds), _native.poisoned_memory():
        return gradients_of(record.operator, record, arguments, seeds, names or differentiable(record, arguments))


def _assert_gradients(record: Record, arguments: Arguments, got: dict[str, Tensor], exact: dict[str, Tensor]) -> None:
    assert record.backward
    for name, gradient in got.items():
        terms, cancelled = record.backward.terms(arguments, name), record.backward.cancelled(arguments, name)
        assert_accurate(gradient, exact[name], terms, f"the gradient of {name}", cancelled)


def _check(record: Record, arguments: Arguments, seeds: Seeds) -> None:
    _assert_gradients(record, arguments, _run(record, arguments, seeds), _exact(record, arguments, seeds))


def check_values(record: Record, arguments: Arguments) -> None:
    """Each gradient is the reference's, and a second call gives the same bits."""
    seeds = draw_seeds(record, arguments)
    got = _run(record, arguments, seeds)
    _assert_gradients(record, arguments, got, _exact(record, arguments, seeds))
    assert_same_bits(got, _run(record, arguments, seeds))


def check_subsets(record: Record, arguments: Arguments) -> None:
    """Any gradient may be the only one asked for or the only one left out, and any result the only one used."""
    seeds, names = draw_seeds(record, arguments), differentiable(record, arguments)
    exact = _exact(record, arguments, seeds)
    for size in sorted({1, len(names) - 1} - {0}):
        for subset in itertools.combinations(names, size):
            with context(f"only {', '.join(subset)} needed"):
                _assert_gradients(record, arguments, _run(record, arguments, seeds, subset), exact)
    for name, seed in seeds.items() if len(seeds) > 1 else ():
        with context(f"only the {name}"):
            # These gradients may fade by orders of magnitude from end to end, so their mean says nothing of any one.
            with_zeros = _run(record, arguments, map_tensors(torch.zeros_like, seeds) | {name: seed})
            for each, gradient in _run(record, arguments, {name: seed}).items():
                if not torch.equal(gradient, with_zeros[each]):
                    raise AssertionError(f"the gradient of {each} is not the one that seeds of zero give")


def check_layouts(record: Record, arguments: Arguments) -> None:
    """Strides do not matter, of the inputs or of the incoming gradients, which `sum` and its kin leave expanded."""
    seeds = draw_seeds(record, arguments)
    exact = _exact(record, arguments, seeds)
    for layout, seed_layout in zip((*LAYOUTS, torch.clone), (torch.clone, *LAYOUTS), strict=True):
        with context(f"inputs {layout.__name__}, incoming gradients {seed_layout.__name__}"):
            got = _run(record, map_tensors(layout, arguments), map_tensors(seed_layout, seeds))
            _assert_gradients(record, arguments, got, exact)
    for axis in (0, -1):
        with context(f"incoming gradients broadcast along axis {axis}"):
            _check(record, arguments, {name: broadcast(seed, axis) for name, seed in seeds.items()})


def check_thread_counts(record: Record, arguments: Arguments) -> None:
    seeds = draw_seeds(record, arguments)
    exact = _exact(record, arguments, seeds)
    for count in (1, 2, 3, 32):
        with context(f"{count} threads"):
            with torch_threads(count):
                got = _run(record, arguments, seeds)
            _assert_gradients(record, arguments, got, exact)


STRUCTURAL_CHECKS = (check_subsets, check_layouts, check_thread_counts)
