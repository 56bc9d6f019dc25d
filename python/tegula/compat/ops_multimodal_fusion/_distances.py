"""Distances between rows, and their gradients."""

import torch
from torch import Tensor

from tegula._operator import KERNEL_TYPES, native, under_transform


@native("pdist", fake=lambda x, _: x.new_empty(x.shape[0] * (x.shape[0] - 1) // 2))
def _pdist(x: Tensor, p: float) -> Tensor:
    # torch.pdist needs far less memory, but has no forward mode, and with no rows its backward pass crashes.
    if x.is_meta or under_transform() or x.shape[0] == 0:
        first, second = torch.triu_indices(len(x), len(x), 1, device=x.device)
        distances: Tensor = torch.linalg.vector_norm(x[first].float() - x[second].float(), p, 1)
        return distances.to(x.dtype)
    # PyTorch has no kernel for the half types.
    return torch.pdist(x.float().contiguous(), p).to(x.dtype)


def pdist(x: Tensor, p: float = 2.0) -> Tensor:
    """Returns the p-norm distance of each pair of rows i < j of x [N, D], in row-major order."""
    # These need no power, and PyTorch's kernel is vectorised for them.
    if p in (0, 1, 2, torch.inf) and x.dtype in KERNEL_TYPES:
        if x.dim() == 2 and x.shape[0] == 0:
            return x.sum(1)  # As empty as torch.pdist's result, whose backward pass would crash.
        return torch.pdist(x.float(), p).to(x.dtype)
    return _pdist(x, p)


def _like_rows(_grad: Tensor, rows: Tensor, *_: object) -> Tensor:
    return rows.new_empty(rows.shape)


def _plain_gradient(grad: Tensor, x: Tensor, others: Tensor, p: float, distances: Tensor) -> Tensor:
    """Asking for a derivative of this raises, in PyTorch."""
    if x.is_meta or grad.numel() == 0 or x.numel() == 0:
        return x.new_zeros(x.shape)
    grad, rows, others, distances = (each.float().contiguous() for each in (grad, x, others, distances))
    gradient: Tensor = torch.ops.aten._cdist_backward(grad, rows, others, p, distances)
    return gradient.to(x.dtype)


@native("cdist_backward", fake=_like_rows)
def _cdist_backward(grad: Tensor, x1: Tensor, x2: Tensor, p: float, cdist: Tensor) -> Tensor:
    return _plain_gradient(grad, x1, x2, p, cdist)


@native("pdist_backward", fake=_like_rows)
def _pdist_backward(grad: Tensor, input: Tensor, p: float, pdist_output: Tensor) -> Tensor:
    count = len(input)
    first, second = torch.triu_indices(count, count, 1, device=input.device)

    def square(pairs: Tensor) -> Tensor:
        upper = pairs.new_zeros(count, count).index_put((first, second), pairs)
        return upper + upper.T

    return _plain_gradient(square(grad), input, input, p, square(pdist_output))


def _are_rounded_maxima(distances: Tensor, p: float, grad: Tensor) -> bool:
    """The gradient goes to the difference that equals the distance, and after rounding to a half type none may."""
    return p == torch.inf and distances.dtype in (torch.bfloat16, torch.float16) and distances.shape == grad.shape


def cdist_backward(grad: Tensor, x1: Tensor, x2: Tensor, p: float, cdist: Tensor) -> Tensor:
    """Returns the gradient of x1 [..., M, D], given that of its p-norm distances [..., M, N] from x2 [..., N, D]."""
    if _are_rounded_maxima(cdist, p, grad):
        cdist = torch.cdist(x1.float(), x2.float(), p)
    return _cdist_backward(grad, x1, x2, p, cdist)


def pdist_backward(grad: Tensor, input: Tensor, p: float, pdist_output: Tensor) -> Tensor:
    """Returns the gradient of input [N, D], given that of its `pdist`."""
    if _are_rounded_maxima(pdist_output, p, grad):
        pdist_output = pdist(input.float(), p)
    return _pdist_backward(grad, input, p, pdist_output)
