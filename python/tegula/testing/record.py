"""The description of one operator, and the scan that finds them all."""

import functools
import importlib
import inspect
import pkgutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

import torch

from tegula._cuda import CudaKernel, cuda_kernels
from tegula.testing import records
from tegula.testing.inputs import Arguments, Draw


@dataclass(frozen=True)
class Invalid:
    """A call that must be refused."""

    culprit: str
    """The argument that the error must name."""
    arguments: Arguments


def spoil(valid: Arguments, **bad_values: list[Any]) -> Iterator[Invalid]:
    """The calls made by replacing one argument of a valid call with one of its bad values."""
    for name, values in bad_values.items():
        for value in values:
            yield Invalid(name, {**valid, name: value})


@dataclass(frozen=True)
class Benchmark:
    """A call worth timing. Its byte count is that of its arguments and results, each moved once."""

    label: str
    arguments: Arguments
    operations: int
    """Floating-point operations that the maths needs, whatever the kernel does. A multiply-add is two."""
    pytorch: Callable[[], Any] | None
    """The same work as a PyTorch user would write it, unless that takes minutes. Each peer gets our result, from the
    same tensors."""
    other_peers: Mapping[str, Callable[[], Any]] = field(default_factory=dict)
    backward_cost: float = 2.0
    """The operations of the backward pass over those of the forward. A product's two gradients cost twice itself."""
    comparable: Callable[[torch.Tensor], torch.Tensor] = lambda result: result
    """What a peer must match of a result, if it may break ties in another order."""


@dataclass(frozen=True)
class BackwardKernel:
    """Says that an operator's gradients are native, and how exact each can be. Autograd gives the reference."""

    terms: Callable[[Arguments, str], int]
    """The length of the sums behind one element of the named argument's gradient."""
    cancelled: Callable[[Arguments, str], torch.Tensor | float] = lambda _arguments, _name: 0.0
    """The size of their terms, for incoming gradients of size 1, where the gradient is much smaller by its maths."""
    declines: Callable[[Arguments], bool] = lambda _: False
    """Whether PyTorch computes some of a call's gradients, to its own accuracy."""


@dataclass(frozen=True)
class Record:
    """What an operator computes, accepts and refuses, and how to time it."""

    name: str
    """Its path under its package."""
    summary: str
    """Its line in the operator table."""
    reference: Callable[..., Any]
    """Takes the operator's arguments by name, floats as float64. It shares no code with the operator."""
    samples: Callable[[Draw], Iterable[Arguments]]
    """Valid calls: awkward sizes, empty inputs, every option. Layouts and types are varied by the checks."""
    invalid: Callable[[Draw], Iterable[Invalid]]
    """Bad shapes and values. Bad types and devices are derived from the samples."""
    benchmarks: Callable[[], Iterable[Benchmark]]
    terms: Callable[[Arguments], int] = lambda _: 0
    """The length of the sums behind one element of the result, from which the tolerance follows."""
    midway_error: Callable[[Arguments], torch.Tensor | float] = lambda _: 0.0
    """A bound on what each element may lose, if the operator is documented to round a value on the way."""
    result_types: Callable[[Arguments], tuple[torch.dtype, ...]] | None = None
    """The type of each returned tensor, where floats do not all take the first parameter's."""
    mutates: tuple[str, ...] = ()
    """The arguments that are written in place."""
    unwrap: Callable[[Any], Any] = lambda result: result
    """Turns an opaque result into tensors."""
    backward: BackwardKernel | None = None
    gpu_benchmarks: Callable[[torch.device], Iterable[Benchmark]] = lambda _: ()
    """Cases far larger than a GPU's cache, and some as small as one step of decoding, drawn on that device."""
    wraps: str | None = None
    """The operator that does all its work, if that is another."""
    promotes: bool = False
    """Whether it takes integers and doubles too, as PyTorch's function of that name does."""
    has_derivatives: bool = True
    """If not, asking for one is an error."""
    is_variant: bool = False
    """Whether it shares all but its arithmetic with another operator, so that quick tests check only its values."""
    first_tensor: str | None = None
    """The main input, if that is not the first parameter."""
    sized_by_values: Callable[[Arguments], bool] = lambda _: False
    """Whether a call's shapes depend on what its tensors hold, so that the meta device cannot tell them."""
    only_selects: bool = False
    """Its floats are rows of its inputs, at indices that the kernel finds. So gradients need no fallback."""
    is_sampler: bool = False
    """Whether it draws from a seed. Its peers then agree only in distribution, and it has no plain form."""
    package: str = "tegula"
    """The module that exports it."""

    @property
    def short_name(self) -> str:
        """The name that its errors, its library and the command line use."""
        return self.name.rpartition(".")[2]

    @property
    def function(self) -> Callable[..., Any]:
        function: Callable[..., Any] = attrgetter(self.name)(importlib.import_module(self.package))
        return function

    @property
    def operator(self) -> Callable[..., Any]:
        """The function, taking even its positional-only arguments by name."""
        function = self.function
        parameters = inspect.signature(function).parameters.values()
        positional = [each.name for each in parameters if each.kind is each.POSITIONAL_ONLY]

        def by_name(**arguments: Any) -> Any:
            return function(*[arguments.pop(name) for name in positional], **arguments)

        return by_name if positional else function

    @property
    def cuda_kernel(self) -> CudaKernel | None:
        """Whether or not this build has it. Looking the function up loads the module that declares it."""
        return cuda_kernels.get(self.wraps or self.function.__name__)

    @property
    def family(self) -> str:
        return self.reference.__module__.rpartition(".")[2].replace("_", " ")

    @property
    def main_input(self) -> str:
        return self.first_tensor or next(iter(inspect.signature(self.function).parameters))


@functools.cache
def load_records() -> Mapping[str, Record]:
    """All records by short name, family after family."""
    found: dict[str, Record] = {}
    for entry in pkgutil.iter_modules(records.__path__):
        names = vars(importlib.import_module(f"{records.__name__}.{entry.name}"))
        for value in [*names.values(), *names.get("RECORDS", ())]:
            if isinstance(value, Record) and found.setdefault(value.short_name, value) is not value:
                raise ValueError(f"two records describe {value.short_name}")
    return found
