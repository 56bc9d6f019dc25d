"""Reductions, scans and order statistics along one dimension."""

import math

import torch
from torch import Tensor

from tegula._operator import KERNEL_TYPES, native

ValuesAndIndices = tuple[Tensor, Tensor]

_FEWEST_LINES = 16


def sum(x: Tensor, dim: int, keepdim: bool = False) -> Tensor:
    """Returns the sum along dim."""
    return torch.sum(x, dim, keepdim)


def mean(x: Tensor, dim: int, keepdim: bool = False) -> Tensor:
    """Returns the mean along dim."""
    return torch.mean(x, dim, keepdim)


def any(x: Tensor, dim: int, keepdim: bool = False) -> Tensor:
    """Returns whether some element along dim is not zero."""
    return torch.any(x, dim, keepdim)


def max_dim(x: Tensor, dim: int, keepdim: bool = False) -> ValuesAndIndices:
    """Returns the largest values along dim, and their indices."""
    values, indices = torch.max(x, dim, keepdim)
    return values, indices


def norm(x: Tensor, p: float, dim: int, keepdim: bool = False) -> Tensor:
    """Returns the p-norm along dim."""
    result: Tensor = torch.linalg.vector_norm(x, p, dim, keepdim)
    return result


def _fake_statistic(x: Tensor, dim: int = -1, keepdim: bool = False) -> ValuesAndIndices:
    shape = x.sum(dim, keepdim).shape
    return x.new_empty(shape), x.new_empty(shape, dtype=torch.int64)


def _plain_cumprod(x: Tensor, dim: int) -> Tensor:
    return torch.cumprod(x.float(), dim).to(x.dtype).contiguous()


def _plain_cummax(x: Tensor, dim: int) -> ValuesAndIndices:
    values, indices = torch.cummax(x, dim)
    return values.contiguous(), indices.contiguous()


def _plain_logcumsumexp(x: Tensor, dim: int) -> Tensor:
    # PyTorch's gradient loses digits in fp32, and not every device has doubles.
    wide = x.double() if x.is_cpu else x.to(torch.promote_types(x.dtype, torch.float32))
    return torch.logcumsumexp(wide, dim).to(x.dtype).contiguous()


def _plain_kthvalue(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> ValuesAndIndices:
    """torch.kthvalue may give the index of any of equal values."""
    if x.dim() == 0:
        return x.clone(), x.new_zeros((), dtype=torch.int64)
    return _picked(x, x.argsort(dim=dim, stable=True).narrow(dim, k - 1, 1), dim, keepdim)


def _plain_mode(x: Tensor, dim: int = -1, keepdim: bool = False) -> ValuesAndIndices:
    """torch.mode breaks ties differently on each device, and takes no two NaN for equal."""
    if x.dim() == 0:
        return x.clone(), x.new_zeros((), dtype=torch.int64)
    ranked, order = x.detach().movedim(dim, -1).sort(stable=True)
    before, places = ranked.roll(1, -1), torch.arange(x.shape[dim], device=x.device)
    continues = (ranked == before) | (ranked.isnan() & before.isnan())
    run_lengths = places - places.where(~continues, 0).cummax(-1).values
    return _picked(x, order.gather(-1, run_lengths.argmax(-1, keepdim=True)).movedim(-1, dim), dim, keepdim)


def _picked(x: Tensor, indices: Tensor, dim: int, keepdim: bool) -> ValuesAndIndices:
    values, indices = x.gather(dim, indices).contiguous(), indices.contiguous()
    return (values, indices) if keepdim else (values.squeeze(dim), indices.squeeze(dim))


_cumprod = native("cumprod")(_plain_cumprod)
_cummax = native("cummax")(_plain_cummax)
_logcumsumexp = native("logcumsumexp")(_plain_logcumsumexp)
_kthvalue = native("kthvalue", fake=lambda x, _k, *axis: _fake_statistic(x, *axis))(_plain_kthvalue)
_mode = native("mode", fake=_fake_statistic)(_plain_mode)


def _is_for_pytorch(x: Tensor) -> bool:
    """Integers and doubles. What is no tensor goes on, to be refused."""
    return isinstance(x, Tensor) and x.dtype not in KERNEL_TYPES


def _is_narrow(x: Tensor, dim: int) -> bool:
    """Whether too few lines lie side by side to fill a vector. PyTorch's loop along each is then as fast as any."""
    if not isinstance(x, Tensor) or x.layout != torch.strided or not -x.dim() <= dim < x.dim() or x.numel() == 0:
        return False
    return math.prod(x.shape[dim % x.dim() + 1 :]) < _FEWEST_LINES


def cumprod(x: Tensor, dim: int) -> Tensor:
    """Returns the running product along dim."""
    return torch.cumprod(x, dim) if _is_for_pytorch(x) or _is_narrow(x, dim) else _cumprod(x, dim)


def cummax(x: Tensor, dim: int) -> ValuesAndIndices:
    """Returns the running maximum along dim, and the last index that holds it. NaN is larger than any number."""
    return (_plain_cummax if _is_for_pytorch(x) or _is_narrow(x, dim) else _cummax)(x, dim)


def logcumsumexp(x: Tensor, dim: int) -> Tensor:
    """Returns log(cumsum(exp(x))) along dim, with no overflow on the way."""
    return torch.logcumsumexp(x, dim) if _is_for_pytorch(x) else _logcumsumexp(x, dim)


def kthvalue(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> ValuesAndIndices:
    """Returns the k-th smallest value along dim, counted from 1, and an index that holds it. NaN sorts last."""
    values, indices = torch.kthvalue(x, k, dim, keepdim) if _is_for_pytorch(x) else _kthvalue(x, k, dim, keepdim)
    return values, indices


def mode(x: Tensor, dim: int = -1, keepdim: bool = False) -> ValuesAndIndices:
    """Returns the most frequent value along dim, the smallest if several are, and an index that holds it."""
    values, indices = torch.mode(x, dim, keepdim) if _is_for_pytorch(x) else _mode(x, dim, keepdim)
    return values, indices
