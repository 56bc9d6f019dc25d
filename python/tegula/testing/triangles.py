"""Matrices whose triangles are hard to invert in one way or another. They draw on PyTorch's global generator."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor


def _products_of_keys(count: int, n: int, shared: float) -> Tensor:
    """The cosine between two keys is near shared^2 / (shared^2 + 1)."""
    keys = F.normalize(shared * torch.randn(count, 1, 128) + torch.randn(count, n, 128), dim=-1)
    return keys @ keys.mT


# Each takes a count and a size.
TRIANGLES: dict[str, Callable[[int, int], Tensor]] = {
    "Independent keys": lambda count, n: torch.rand(count, n, 1) * _products_of_keys(count, n, 0),
    "Correlated keys, beta 0.9": lambda count, n: 0.9 * _products_of_keys(count, n, 3),
    "Correlated keys, beta 1.9": lambda count, n: 1.9 * _products_of_keys(count, n, 3),
    "All ones": lambda count, n: torch.ones(count, n, n),
    "All 1.9": lambda count, n: torch.full((count, n, n), 1.9),
    "All 1.99": lambda count, n: torch.full((count, n, n), 1.99),
    "U(0, 0.5)": lambda count, n: 0.5 * torch.rand(count, n, n),
    "U(-1, 1)": lambda count, n: 2 * torch.rand(count, n, n) - 1,
}


def relative_error(got: Tensor, exact: Tensor) -> float:
    """In the Frobenius norm, of the worst matrix. NaN counts as infinite."""
    errors = (got.double() - exact).norm(dim=(-2, -1)) / exact.norm(dim=(-2, -1))
    return float(errors.nan_to_num(torch.inf, torch.inf).max())
