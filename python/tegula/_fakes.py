"""What several operators' fake forms share."""

from typing import Any

import torch
from torch import Tensor


def fake_like_first(*args: Any, **_: Any) -> Tensor:
    """A contiguous result with the first argument's shape and type."""
    first: Tensor = args[0]
    return first.new_empty(first.shape)


def unknown_size(x: Tensor) -> int:
    """A size that depends on values, so that only the kernel can tell it. x is one of the call's tensors."""
    if type(x) is Tensor:
        raise NotImplementedError("tegula: the size of this result depends on values, and meta tensors have none")
    return torch.library.get_ctx().new_dynamic_size()  # type: ignore[return-value]
