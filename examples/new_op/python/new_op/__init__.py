"""An operator for PyTorch, on Tegula."""

import torch

from tegula import kit

__all__ = ["new_op"]

kit.load(__name__)


# The body serves other devices, gradients, and the shapes that torch.compile needs.
@kit.native("new_op")
def new_op(x: torch.Tensor, beta: float = 1.0) -> torch.Tensor:
    """Returns x / (1 + beta * |x|)."""
    wide = x.float()
    return (wide / (1 + beta * wide.abs())).to(x.dtype)
