"""Turns a derivative that would silently be left out into an error."""

from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.autograd import forward_ad


def refuse_derivative(name: str) -> NoReturn:
    raise NotImplementedError(f"tegula.{name} has no derivative; detach its arguments")


class _Refusal(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(_name: str, result: Tensor, *_operands: Tensor) -> Tensor:
        return result.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], _output: Tensor) -> None:
        ctx.operator = inputs[0]

    @staticmethod
    def backward(ctx: Any, *_gradients: Tensor) -> NoReturn:
        refuse_derivative(ctx.operator)

    @staticmethod
    def jvp(ctx: Any, *_tangents: Tensor) -> NoReturn:
        refuse_derivative(ctx.operator)


def defers_refusal() -> bool:
    """Under torch.func a tensor does not tell what the transforms further out want of it, so a refusal must wait.

    It cannot while compiling or functionalising, which take no such autograd function.
    """
    if torch.compiler.is_compiling() or not torch._C._are_functorch_transforms_active():
        return False
    functorch = torch._C._functorch
    return all(layer.key() != functorch.TransformType.Functionalize for layer in functorch.get_interpreter_stack())


def _is_tracked(x: Tensor) -> bool:
    return (torch.is_grad_enabled() and x.requires_grad) or (
        forward_ad._current_level >= 0 and forward_ad.unpack_dual(x).tangent is not None
    )


def refuse_if_lost(name: str, result: Tensor, *operands: Tensor) -> Tensor:
    """Returns the result, unless an operand wants a derivative that it lacks.

    Where a refusal is deferred, the result must be known to have none.
    """
    if defers_refusal():
        return _Refusal.apply(name, result, *operands)  # type: ignore[no-any-return]
    if any(map(_is_tracked, operands)) and not _is_tracked(result):
        refuse_derivative(name)
    return result
