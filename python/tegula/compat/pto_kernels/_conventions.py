"""What the functions of pto-kernels have in common."""

import contextlib
from typing import Any

import torch
from torch import Tensor

# The default of cu_seqlens.
ABSENT = torch.zeros(1, device="cpu")


def unless_absent(cu_seqlens: Tensor | None) -> Tensor | None:
    """Any tensor of one element stands for no cu_seqlens."""
    return None if isinstance(cu_seqlens, Tensor) and cu_seqlens.numel() == 1 else cu_seqlens


def fake_like_first(*args: Any, **_: Any) -> Tensor:
    first: Tensor = args[0]
    return first.new_empty(first.shape)


def fake_in_fp32(*args: Any, **_: Any) -> Tensor:
    return fake_like_first(*args).float()


def product(a: Tensor, b: Tensor) -> Tensor:
    """In fp32, even under autocast."""
    with contextlib.nullcontext() if a.is_meta else torch.autocast(a.device.type, enabled=False):
        return a.float() @ b.float()
