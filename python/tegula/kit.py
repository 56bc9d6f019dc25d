"""For a package of someone's own operators, such as `tegula new-op` writes."""

import functools
from collections.abc import Callable
from typing import Any

from tegula import _native, _npu, _operator
from tegula._autograd import Backward
from tegula.testing.inputs import Draw
from tegula.testing.record import BackwardKernel, Benchmark, Invalid, Record, spoil

__all__ = [
    "Backward",
    "BackwardKernel",
    "Benchmark",
    "Draw",
    "Invalid",
    "Record",
    "load",
    "native",
    "spoil",
]


@functools.cache  # The package may be reloaded, and its libraries cannot be.
def load(package: str) -> None:
    """Loads the libraries that `tegula_add_operators()` built for a package, which add to `torch.ops.tegula`."""
    try:
        build = _native.build_info(package)
    except FileNotFoundError:
        raise ImportError(f"{package} has no libraries here; build and install it with pip") from None
    if build.build_id != _native.build_info().build_id:
        raise ImportError(f"{package} was built for another build of Tegula; build and install it again")
    _native.load_operators(package)
    _npu.add_kernels(build.ascend_operators, _native.installed_file("kernels", package))


def native(
    name: str, *, fake: Callable[..., Any] | None = None, backward: Backward | None = None
) -> Callable[[_operator.Function], _operator.Function]:
    """Makes a function run `torch.ops.tegula.NAME`, whose schema must have the same arguments and defaults.

    The function's body, in plain PyTorch, serves other devices and the derivatives that `backward` does not give.
    Unless `fake` is given, it also tells torch.compile the shapes and types of the results, which are then contiguous.
    """
    return _operator.native(name, fake=fake, backward=backward)
