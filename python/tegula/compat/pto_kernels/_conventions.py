"""What the functions of pto-kernels have in common."""

import torch
from torch import Tensor

# The default of cu_seqlens.
ABSENT = torch.zeros(1, device="cpu")


def unless_absent(cu_seqlens: Tensor | None) -> Tensor | None:
    """Any tensor of one element stands for no cu_seqlens."""
    return None if isinstance(cu_seqlens, Tensor) and cu_seqlens.numel() == 1 else cu_seqlens
