"""Seeded inputs, and the ways in which the checks convert and describe them."""

import random
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import tegula

Arguments = dict[str, Any]

CPU = torch.device("cpu")
SHORT_NAMES = {torch.float32: "fp32", torch.bfloat16: "bf16", torch.float16: "fp16"}
TYPE_CHOICES = {**{name: (dtype,) for dtype, name in SHORT_NAMES.items()}, "mixed": tuple(SHORT_NAMES)}


class Draw:
    """A seeded source of float tensors. Under "mixed", each tensor takes its own type."""

    def __init__(self, types: str = "fp32", seed: int = 0, device: torch.device = CPU) -> None:
        self.types, self.device = types, device
        self._chooser = random.Random(seed)
        self._generator = torch.Generator(device).manual_seed(seed)

    def _normal(self, shape: tuple[int, ...]) -> Tensor:
        return torch.randn(shape, generator=self._generator, device=self.device)

    def cast(self, values: Tensor) -> Tensor:
        return values.to(self._chooser.choice(TYPE_CHOICES[self.types]))

    def normal(self, *shape: int, scale: float = 1.0) -> Tensor:
        return self.cast(self._normal(shape).mul_(scale))

    def uniform(self, *shape: int, low: float = 0.0, high: float = 1.0) -> Tensor:
        return self.cast(torch.empty(shape, device=self.device).uniform_(low, high, generator=self._generator))

    def codes(self, *shape: int) -> Tensor:
        return torch.randint(-128, 128, shape, dtype=torch.int8, generator=self._generator)

    def unit_vectors(self, *shape: int) -> Tensor:
        return self.cast(torch.nn.functional.normalize(self._normal(shape), dim=-1))


def is_float_tensor(value: object) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


def map_tensors(function: Callable[[Tensor], Any], arguments: Arguments) -> Arguments:
    return {name: function(value) if isinstance(value, Tensor) else value for name, value in arguments.items()}


def unpacked(arguments: Arguments) -> Arguments:
    return {
        name: value.unpack() if isinstance(value, tegula.PackedWeight) else value for name, value in arguments.items()
    }


def in_float64(arguments: Arguments) -> Arguments:
    """Copies for a reference, which may write to them."""
    return map_tensors(
        lambda x: x.to(torch.float64 if x.is_floating_point() else x.dtype, copy=True), unpacked(arguments)
    )


def describe(arguments: Arguments) -> str:
    """A call in one line, such as `x=bf16[5, 70], eps=0.1`."""

    def show(value: object) -> str:
        if isinstance(value, tegula.PackedWeight):
            return f"{value.quantize or 'packed'} {show(value.unpack())}"
        if isinstance(value, Tensor):
            return f"{SHORT_NAMES.get(value.dtype, str(value.dtype).removeprefix('torch.'))}{list(value.shape)}"
        return repr(value)

    return ", ".join(f"{name}={show(value)}" for name, value in arguments.items())
