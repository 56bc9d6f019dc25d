"""How a faster forward stands in for a module's own, and when it steps aside.

An accelerated module gains two instance attributes: `forward`, which is `dispatch` bound to it, and `_tegula`, its
`Replacement`. Neither holds a tensor or a child, so every call sees the module as it is then. The binding is a
`functools.partial` because deepcopy and pickle rebind one to the new module, and Dynamo traces through it.
"""

import functools
import inspect
import re
from abc import abstractmethod
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.modules.module import _global_forward_hooks, _global_forward_pre_hooks

from tegula._cuda import IS_BUILT, on_driven_gpu
from tegula._operator import GRADIENTS, needs_gradients, under_transform, warn_once

# Holds the module's Replacement, or the reason why accelerate gave it none.
STATE = "_tegula"

TENSOR_TYPES = (Tensor, nn.Parameter)
FLOAT_TYPES = (torch.bfloat16, torch.float32, torch.float16)
UNFIT_WEIGHTS = "its weights are not plain fp32, bf16 or fp16 parameters on the CPU" + " or a recent GPU" * IS_BUILT


class Replacement:  # Not an ABC, whose isinstance is slow enough to show in every token.
    """A forward on Tegula's operators for one kind of module."""

    operators: ClassVar[str]  # for the report
    essential: ClassVar[bool] = False  # whether a mismatch is an error, since the model would stay slow without it
    elementwise: ClassVar[bool] = False  # whether torch.compile fuses its work with its neighbours' on a GPU
    quantisable: ClassVar[tuple[str, ...]] = ()  # the parameters that `run` also takes quantised
    transposed = False  # whether those are [..., K, N]
    absorbs: tuple[str, ...] = ()  # the children that `run` does not call

    def __init__(self, module: nn.Module) -> None:
        self.owner = forward_owner(module)
        self.own_forward = type(module).forward
        # In transformers 5.13 to 5.15 a decorator hides the signature, and only its closure has the real one.
        outer = inspect.unwrap(self.own_forward)
        declared = inspect.getclosurevars(outer).nonlocals.get("forward_func", outer)
        self.argument_names = tuple(inspect.signature(declared).parameters)[1:]

    def __getstate__(self) -> dict[str, Any]:
        """That decorator also keeps pickle from finding the forward by name."""
        return {**vars(self), "own_forward": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, own_forward=vars(state["owner"])["forward"])

    @staticmethod
    @abstractmethod
    def covers(module: nn.Module) -> bool:
        """Whether the module is of this kind, going by its class."""

    def obstacle(self, module: Any) -> str | None:
        """Why the module must run its own forward just now. Asked at every call, so it has to be cheap."""
        return None

    def gpu_obstacle(self, module: Any) -> str | None:
        """The same for a module with no other obstacle, when it is on a GPU."""
        return "on a GPU its products stay with PyTorch"

    def describe(self, module: Any) -> str:
        """What it runs, for the report."""
        return self.operators

    def mismatch(self, module: Any) -> str | None:
        """How the module's own forward differs from `run`. Asked once, and only of a module with no obstacle."""
        return None

    @abstractmethod
    def run(self, module: Any, x: Tensor, /, *args: Any, **kwargs: Any) -> Tensor | None:
        """The module's result, or None, before any side effect, to leave these arguments to its own forward."""


def dispatch(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    """The forward of every accelerated module."""
    own_forward = type(module).forward
    replacement = module.__dict__.get(STATE)
    if isinstance(replacement, Replacement) and replacement.own_forward is own_forward:
        if not args and replacement.argument_names[0] in kwargs:
            args = (kwargs.pop(replacement.argument_names[0]),)
        if args and fits(args[0]) and replacement.obstacle(module) is None:
            if args[0].is_cuda and not gains_on_gpu(replacement, module, args, kwargs):
                return own_forward(module, *args, **kwargs)
            if torch.is_grad_enabled() and under_transform():
                warn_once(GRADIENTS, "tegula.accelerate: under torch.func or in forward mode, modules run on PyTorch")
            elif (result := replacement.run(module, *args, **kwargs)) is not None:
                return result
    return own_forward(module, *args, **kwargs)


def gains_on_gpu(replacement: Replacement, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """There are no backward kernels for a GPU, and the operators' plain forms are no faster than the module's own."""
    if replacement.gpu_obstacle(module) is not None or (replacement.elementwise and torch.compiler.is_compiling()):
        return False
    return not (torch.is_grad_enabled() and needs_gradients(*args, *kwargs.values(), *module.parameters()))


def is_on_gpu(module: nn.Module) -> bool:
    return any(map(on_driven_gpu, module.parameters()))


def standing_obstacle(replacement: Replacement, module: nn.Module) -> str | None:
    """Why the module must run its own forward where its weights now lie."""
    return replacement.obstacle(module) or (replacement.gpu_obstacle(module) if is_on_gpu(module) else None)


def fits(tensor: Any) -> bool:
    """Whether the kernels can read this. A subclass gives its bytes a meaning of its own, so it never fits."""
    return (
        type(tensor) in TENSOR_TYPES
        and (tensor.is_cpu or on_driven_gpu(tensor))
        and tensor.dtype in FLOAT_TYPES
        and tensor.layout is torch.strided
        and not tensor.is_nested
    )


def has_fit_weights(module: nn.Module) -> bool:
    """Pruning and parametrising take a name out of `_parameters`; reading the attribute instead would run them."""
    return fits(module._parameters.get("weight")) and has_fit_bias(module)


def has_fit_bias(module: nn.Module) -> bool:
    parameters = module._parameters
    if "bias" not in parameters:
        return "bias" not in module.__dict__ and "parametrizations" not in module._modules
    return parameters["bias"] is None or fits(parameters["bias"])


def has_instance_forward(module: nn.Module) -> bool:
    """Removing a device hook leaves the class's own method on the instance, which does not count."""
    forward = module.__dict__.get("forward")
    return forward is not None and getattr(forward, "__func__", None) is not type(module).forward


def is_dispatch(forward: object) -> bool:
    return isinstance(forward, functools.partial) and forward.func is dispatch


def is_watched(module: nn.Module) -> bool:
    """Whether anyone would notice if this module were no longer called."""
    return has_hooks(module) or has_instance_forward(module)


def has_hooks(module: nn.Module) -> bool:
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or _global_forward_hooks
        or _global_forward_pre_hooks
    )


def forward_owner(module: nn.Module) -> type:
    """The class whose forward the module runs. A subclass that overrides it is a different kind of module."""
    return next(ancestor for ancestor in type(module).__mro__ if "forward" in vars(ancestor))


def is_llama_or_qwen(module: nn.Module, suffix: str) -> bool:
    """Whether the forward is that of a class with this suffix, from the models that are built like Llama."""
    owner = forward_owner(module)
    family = r"transformers\.models\.(m?llama4?|mistral|mixtral|smollm3|qwen\w+|kimi_linear|glm5_next|bailing_hybrid)\."
    return owner.__name__.endswith(suffix) and re.match(family, owner.__module__) is not None
