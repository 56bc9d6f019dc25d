"""The same values, laid out in memory in ways that a kernel must not mind."""

from collections.abc import Callable

import torch
from torch import Tensor


def memory_of(x: Tensor) -> Tensor:
    """All the bytes of its storage, gaps included."""
    return torch.empty(0, dtype=torch.uint8, device=x.device).set_(x.untyped_storage())


def _poison(shape: list[int], like: Tensor) -> Tensor:
    """Memory that spoils any result it reaches."""
    if like.dtype == torch.bool:
        return like.new_ones(shape)
    is_inexact = like.is_floating_point() or like.is_complex()
    return like.new_full(shape, torch.nan if is_inexact else torch.iinfo(like.dtype).max)


def sliced(x: Tensor) -> Tensor:
    """The inside of a larger tensor: rows are dense, but misaligned and apart."""
    return _poison([size + 2 for size in x.shape], x)[(slice(1, -1),) * x.dim()].copy_(x)


def spread(x: Tensor) -> Tensor:
    """No stride is 1."""
    return _poison([*x.shape, 2], x)[..., 1].copy_(x)


def transposed(x: Tensor) -> Tensor:
    """Dense, with the last two axes swapped in memory."""
    return x.mT.contiguous().mT if x.dim() > 1 else x


def reversed_axes(x: Tensor) -> Tensor:
    """The first axis is the dense one."""
    order = list(reversed(range(x.dim())))
    return sliced(x.permute(order)).permute(order)


LAYOUTS: tuple[Callable[[Tensor], Tensor], ...] = (sliced, spread, transposed, reversed_axes)


def broadcast(x: Tensor, axis: int) -> Tensor:
    """Stride 0 along one axis. It repeats the value of median size, so that norms stay near what they were."""
    if x.numel() == 0 or x.dim() == 0:
        return x
    axis %= x.dim()
    return sliced(x.gather(axis, x.abs().median(axis, keepdim=True).indices)).expand_as(x)
