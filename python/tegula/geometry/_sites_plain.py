"""The sites of a sparse grid in plain PyTorch. A site's key is its row-major place in the grid."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from tegula._value_checks import check_below


def _steps(sizes: Sequence[int]) -> list[int]:
    return [math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))]


def check_inside(operator: str, name: str, sites: Tensor, sizes: Sequence[int]) -> None:
    for column, size in zip(sites.unbind(1), sizes, strict=True):
        check_below(operator, name, column, size)


def keys_of(sites: Tensor, sizes: Sequence[int]) -> Tensor:
    """For int64 sites [..., D]. One outside the grid gets -1."""
    is_inside = ((sites >= 0) & (sites < sites.new_tensor(sizes))).all(-1)
    return (sites * sites.new_tensor(_steps(sizes))).sum(-1).where(is_inside, -1)


def sites_of(keys: Tensor, sizes: Sequence[int]) -> Tensor:
    return keys[:, None] // keys.new_tensor(_steps(sizes)) % keys.new_tensor(sizes)


def shifts_of(ksize: Sequence[int], dilation: Sequence[int], padding: Sequence[int], device: torch.device) -> Tensor:
    """offset * dilation - padding for each offset of a window, [K, D]."""
    offsets = sites_of(torch.arange(math.prod(ksize), device=device), ksize)
    return offsets * offsets.new_tensor(dilation) - offsets.new_tensor(padding)


def look_up(keys: Tensor, sorted_keys: Tensor, rows: Tensor) -> Tensor:
    """The row that is listed first for each key, or -1."""
    places = torch.searchsorted(sorted_keys.contiguous(), keys.contiguous())
    return F.pad(rows, (0, 1), value=-1)[places].where(F.pad(sorted_keys, (0, 1))[places] == keys, -1)
