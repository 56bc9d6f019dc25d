"""Checks and conventions that several families share."""

import functools
from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor

from tegula._operator import Function, autocast_operand

Sizes = int | Sequence[int]
"""One size for each dimension, or one for all."""


def listed(sizes: Sizes | None) -> list[int]:
    if sizes is None:
        return []
    return list(sizes) if isinstance(sizes, Sequence) else [sizes]


def long_indices(indices: Tensor) -> Tensor:
    """For the functions of PyTorch that take no int32."""
    return indices.long() if indices.dtype == torch.int32 else indices


def follows_autocast(product: Function) -> Function:
    @functools.wraps(product)
    def call(*args: Any, **kwargs: Any) -> Any:
        return product(*map(autocast_operand, args), **{key: autocast_operand(value) for key, value in kwargs.items()})

    return cast(Function, call)
