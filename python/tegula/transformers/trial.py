"""Trying a replacement against the forward that it would replace.

A class name promises little: releases change what a class does, and so do configuration flags. A trial runs both
forwards on a stand-in, which has the module's class and settings but small seeded weights, since real ones may be
huge, or (all zeros, all ones) hide a difference.
"""

import zlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from tegula._fresh_thread import on_fresh_thread

DIFFERENT_RESULT = "its forward computes something else"


class _Unhooked(nn.Module):
    """Global hooks are meant for the user's modules."""

    def __call__(self, *args: Any) -> Any:
        return self.forward(*args)


class _Projection(_Unhooked, nn.Linear): ...


class _Norm(_Unhooked, nn.RMSNorm): ...


def noise(name: str, *shape: int) -> Tensor:
    """Normal values, seeded by the name so that two tensors of one shape differ. Leaves the global generator alone."""
    generator = torch.Generator().manual_seed(zlib.crc32(name.encode()))
    return torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu")


def rows_of_every_scale(width: int) -> Tensor:
    """Small rows show the epsilon, and large ones a clamp."""
    rows = noise("rows", 3, width)
    return rows * rows.new_tensor([[1e-3], [1.0], [1e2]])


def stand_in(module: nn.Module, **children: nn.Module) -> Any:
    """A shallow copy with noise for its own parameters, and these children in place of its own."""
    twin = resized(module)
    twin._modules = {**module._modules, **children}
    return twin


def resized(module: nn.Module, **shapes: tuple[int, ...]) -> Any:
    """A shallow copy with noise for its own parameters, of which some take these shapes."""
    twin = object.__new__(type(module))
    vars(twin).update(vars(module))
    twin._parameters = {
        name: None if parameter is None else nn.Parameter(noise(name, *shapes.get(name, parameter.shape)))
        for name, parameter in module._parameters.items()
    }
    return twin


def projections(**shapes: tuple[int, int]) -> dict[str, nn.Module]:
    """Linear layers by name, from their (inputs, outputs)."""
    layers: dict[str, nn.Module] = {}
    for name, (inputs, outputs) in shapes.items():
        layers[name] = _Projection(inputs, outputs, bias=False, device="meta")
        layers[name].weight = nn.Parameter(noise(name, outputs, inputs))
    return layers


def norm(name: str, width: int, eps: float) -> nn.RMSNorm:
    layer = _Norm(width, eps, device="meta")
    layer.weight = nn.Parameter(noise(name, width))
    return layer


def compare(run_both: Callable[[], tuple[Any, Any]]) -> str | None:
    """Runs a trial that returns our result and the module's own, and says what went wrong, if anything."""
    return on_fresh_thread(lambda: _verdict(run_both))


def _verdict(run_both: Callable[[], tuple[Any, Any]]) -> str | None:
    try:
        with torch.no_grad():
            ours, own = run_both()
            if ours.shape != own.shape or ours.dtype != own.dtype:
                return DIFFERENT_RESULT
            return None if ((ours - own).norm(dim=-1) <= 1e-2 * own.norm(dim=-1)).all() else DIFFERENT_RESULT
    except Exception as error:  # Code that has changed under us can fail in any way.
        return f"a trial of its forward raised {type(error).__name__}: {error}"
