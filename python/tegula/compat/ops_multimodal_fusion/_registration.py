"""Offers functions as torch.ops.ops_multimodal_fusion.NAME, with schemas that follow from their annotations."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from tegula.compat.ops_multimodal_fusion._arguments import Sizes

_SCHEMA_TYPES = {
    Tensor: "Tensor",
    Tensor | None: "Tensor?",
    Sequence[Tensor]: "Tensor[]",
    list[Tensor]: "Tensor[]",
    tuple[Tensor, Tensor]: "(Tensor, Tensor)",
    bool: "bool",
    int: "int",
    int | None: "int?",
    Sequence[int]: "int[]",
    Sizes: "int[1]",  # It takes a list of any length, or one number.
    float: "float",
    float | None: "float?",
    Sequence[float]: "float[]",
    str: "str",
}

_library = torch.library.Library("ops_multimodal_fusion", "FRAGMENT")


def _declaration(parameter: inspect.Parameter) -> str:
    declared, default = f"{_SCHEMA_TYPES[parameter.annotation]} {parameter.name}", parameter.default
    if default is parameter.empty:
        return declared
    return f"{declared}={list(default) if isinstance(default, tuple) else default}"


def register(name: str, function: Callable[..., Any]) -> None:
    """As a composite, so that gradients, fake tensors and other devices are served by whatever the function calls."""
    if hasattr(torch.ops.ops_multimodal_fusion, name):
        raise ImportError(f"tegula: another package has already defined torch.ops.ops_multimodal_fusion.{name}")
    signature = inspect.signature(function)
    parameters = ", ".join(map(_declaration, signature.parameters.values()))
    _library.define(f"{name}({parameters}) -> {_SCHEMA_TYPES[signature.return_annotation]}")
    _library.impl(name, function, "CompositeImplicitAutograd")
