"""Which calls on CUDA tensors go to our kernels."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from tegula import _native
from tegula._autograd import ORDINARY_TYPES

OLDEST_CAPABILITY = (8, 0)
# ROCm's devices are called "cuda" too.
IS_BUILT = _native.build_info().target == "cuda" and torch.version.cuda is not None


@dataclass(frozen=True)
class CudaKernel:
    """Says that an operator has a CUDA kernel."""

    widest: int | None = None
    """The most that it takes for the first argument's last dimension. Wider calls run as plain PyTorch."""

    def takes(self, first: Tensor) -> bool:
        return self.widest is None or first.dim() == 0 or first.shape[-1] <= self.widest


cuda_kernels: dict[str, CudaKernel] = {}
"""By operator, whether or not this build has them."""


@functools.cache
def drives(index: int) -> bool:
    """Whether this build has code for one of the machine's GPUs."""
    return IS_BUILT and torch.cuda.get_device_capability(index) >= OLDEST_CAPABILITY


def on_driven_gpu(tensor: Tensor) -> bool:
    # torch.compile warns of a cache that it has to trace through.
    return tensor.is_cuda and (_drives_uncached if torch.compiler.is_compiling() else drives)(tensor.device.index)


def register_cuda_kernel(name: str, kernel: CudaKernel) -> Callable[[Sequence[Any], Mapping[str, Any]], bool] | None:
    """If this build has the kernel, returns the test of whether it serves a call, whose arguments are unchecked."""
    cuda_kernels[name] = kernel
    first_name = getattr(torch.ops.tegula, name).default._schema.arguments[0].name

    def serves(args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
        first = args[0] if args else kwargs.get(first_name)
        if not isinstance(first, Tensor) or not first.is_cuda or not kernel.takes(first):
            return False
        for argument in (*args, *kwargs.values()):
            if isinstance(argument, Tensor) and (type(argument) not in ORDINARY_TYPES or not argument.is_cuda):
                return False
        return on_driven_gpu(first)

    return serves if IS_BUILT else None


def declined(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
    """What a kernel of this build is not for, given a valid call on CUDA tensors that it does not serve."""
    tensors = [argument for argument in (*args, *kwargs.values()) if isinstance(argument, Tensor)]
    for tensor in tensors:
        if type(tensor) not in ORDINARY_TYPES:
            return f"the tensor subclass {type(tensor).__name__}"
    if not all(tensor.is_cuda for tensor in tensors):
        return "a mix of devices"
    if not drives(tensors[0].device.index):
        return "GPUs older than sm_{}{}".format(*OLDEST_CAPABILITY)
    return f"a last dimension above {cuda_kernels[name].widest}"


_drives_uncached = drives.__wrapped__
