"""Which calls go to our Ascend kernels, on a chip or on the simulator, and what happens when one declines."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from tegula import _native
from tegula._autograd import ORDINARY_TYPES

_BUILD = _native.build_info()
# How src/npu/queue.cpp starts its errors.
_MARK = "Ascend: "

OPERATORS = {architecture: frozenset(names) for architecture, names in _BUILD.ascend_operators.items()}
"""Those with kernels, for each architecture."""
ON_DEVICE = OPERATORS["3510" if _BUILD.target == "ascend950" else "2201"] if _BUILD.ascend_kernels == "device" else ()
SOURCE_FOLDERS = [_native.installed_file("kernels")]
"""Where the simulator finds the kernels' files."""


def add_kernels(operators: Mapping[str, Sequence[str]], folder: Path) -> None:
    """Those of another package, which only the simulator runs."""
    for architecture, names in operators.items():
        OPERATORS[architecture] |= frozenset(names)
    SOURCE_FOLDERS.append(folder)


class UnsupportedError(ValueError):
    """An operator has no Ascend kernel, or its kernel cannot take this shape or type."""


@dataclass
class Simulation:
    architecture: str
    cube_cores: int
    launch: Callable[[int, int, int, Sequence[Any]], None]
    """Takes a kernel's launcher, its blocks, the address of its arguments, and its regions of memory."""
    reports: Sequence[Any]
    failure: BaseException | None = None
    """What the last launch raised."""


class _State(threading.local):
    simulation: Simulation | None = None


_state = _State()


@contextlib.contextmanager
def simulating(simulation: Simulation) -> Iterator[None]:
    previous, _state.simulation = _state.simulation, simulation
    try:
        yield
    finally:
        _state.simulation = previous


def simulation() -> Simulation | None:
    return _state.simulation


def is_simulating() -> bool:
    return _state.simulation is not None


def serves(name: str, arguments: Sequence[Any]) -> bool:
    """Whether this build has a kernel for a call on torch_npu's tensors."""
    tensors = [argument for argument in arguments if isinstance(argument, Tensor)]
    return name in ON_DEVICE and all(type(each) in ORDINARY_TYPES and each.device.type == "npu" for each in tensors)


def is_own(error: RuntimeError) -> bool:
    return str(error).startswith(_MARK)


def _raise_failure() -> None:
    if _state.simulation and (failure := _state.simulation.failure):
        _state.simulation.failure = None
        raise failure from None


def _dense(value: Any) -> Any:
    return value.contiguous() if isinstance(value, Tensor) else value


def retry(
    name: str, error: RuntimeError, run: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """Follows an error that `is_own`. Kernels decline before they write, and most often because of strides."""
    _raise_failure()
    if any(isinstance(each, Tensor) and not each.is_contiguous() for each in (*args, *kwargs.values())):
        try:
            return run(*map(_dense, args), **{key: _dense(value) for key, value in kwargs.items()})
        except RuntimeError as again:
            if not is_own(again):
                raise
            _raise_failure()
            error = again
    raise UnsupportedError(f"tegula.{name}: {str(error).removeprefix(_MARK).splitlines()[0]}") from None
