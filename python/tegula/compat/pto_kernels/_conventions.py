"""What the functions of pto-kernels have in common."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor

from tegula._cuda import CudaKernel
from tegula._fakes import fake_like_first
from tegula._matmul import plain_product
from tegula._operator import Function, native

# The default of cu_seqlens.
ABSENT = torch.zeros(1, device="cpu")


def unless_absent(cu_seqlens: Tensor | None) -> Tensor | None:
    """Any tensor of one element stands for no cu_seqlens."""
    return None if isinstance(cu_seqlens, Tensor) and cu_seqlens.numel() == 1 else cu_seqlens


def native_on_sequences(
    name: str, *, fake: Callable[..., Any], cuda: CudaKernel | None = None
) -> Callable[[Function], Function]:
    """As `native`, but an absent cu_seqlens is dropped before dispatch, so its device does not count."""

    def decorate(plain: Function) -> Function:
        operator = native(name, fake=fake, cuda=cuda)(plain)
        place = list(inspect.signature(plain).parameters).index("cu_seqlens")

        @functools.wraps(plain)
        def call(*args: Any, **kwargs: Any) -> Any:
            if len(args) > place:
                args = (*args[:place], unless_absent(args[place]), *args[place + 1 :])
            elif "cu_seqlens" in kwargs:
                kwargs["cu_seqlens"] = unless_absent(kwargs["cu_seqlens"])
            return operator(*args, **kwargs)

        # torch.compile counts recompilations by code object.
        call.__code__ = call.__code__.replace(co_name=name)  # type: ignore[attr-defined]
        return cast(Function, call)

    return decorate


def fake_in_fp32(*args: Any, **_: Any) -> Tensor:
    return fake_like_first(*args).float()


def product(a: Tensor, b: Tensor) -> Tensor:
    """In fp32, even under autocast."""
    return plain_product(a, b, torch.float32)
