"""Checks on the arguments that an adapter handles itself, and its optional destinations."""

from collections.abc import Collection, Sequence

import torch
from torch import Tensor

from tegula._operator import check_float_type, refuse


def expect_shape(operator: str, name: str, tensor: Tensor | None, shape: Sequence[int]) -> None:
    """PyTorch would broadcast some wrong shapes."""
    if tensor is not None and list(tensor.shape) != list(shape):
        refuse(operator, name, f"of shape {list(shape)}", list(tensor.shape))


def expect_floats(operator: str, name: str, tensor: Tensor | None, shape: Sequence[int]) -> None:
    expect_shape(operator, name, tensor, shape)
    if tensor is not None:
        check_float_type(operator, name, tensor.dtype)


def expect_integer_vector(operator: str, name: str, tensor: Tensor) -> None:
    if tensor.dim() != 1 or tensor.dtype not in (torch.int32, torch.int64):
        refuse(operator, name, "a vector of int32 or int64", f"{tensor.dtype} {list(tensor.shape)}")


def expect_one_of(operator: str, name: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        refuse(operator, name, " or ".join(map(repr, choices)), repr(value))


def expect_none(operator: str, name: str, value: object) -> None:
    if value is not None:
        refuse(operator, name, "None", type(value).__name__)


def deliver(operator: str, name: str, destination: Tensor | None, result: Tensor) -> Tensor:
    """Returns the result, in `destination` if the caller gave one."""
    if destination is None:
        return result
    expect_shape(operator, name, destination, result.shape)
    if destination.dtype != result.dtype:
        refuse(operator, name, str(result.dtype), destination.dtype)
    return destination.copy_(result)
