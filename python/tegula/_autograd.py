"""Lets autograd call an operator's backward kernel.

The backward operator is `NAME_backward(gradients of the results..., the forward's arguments..., int needed)`. Bit i of
`needed` asks for the gradient of the i-th differentiable argument, and it returns the list of those asked for.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor

Arguments = dict[str, Any]

# Other subclasses know PyTorch's operators, and not ours.
ORDINARY_TYPES = (Tensor, torch.nn.Parameter, FakeTensor, FunctionalTensor)


@dataclass(frozen=True)
class Backward:
    """Describes a backward operator. Operators that compute the same from the same arguments may share one."""

    name: str
    differentiable: tuple[str, ...]
    """The arguments whose gradients it can give, in the order of the bits of `needed`."""
    declines: Callable[[Arguments], bool] | None = None
    """Whether a call is beyond it, and so runs as plain PyTorch."""
    uncopied: Callable[[Arguments], Collection[str]] = lambda _arguments: ()
    """The arguments that the plain form keeps as they are. It keeps only what it derives from the others, so callers
    may overwrite those before the backward pass, and they are copied."""
    unread: Callable[[Arguments, Collection[str]], Collection[str]] = lambda _arguments, _needed: ()
    """The arguments of which these gradients need only the shape and type. Their memory is not kept."""
    added: str | None = None
    """An argument that is just added to the first result. It gets that result's gradient, with no kernel or copy."""
    layouts: Mapping[str, Callable[[Tensor], Tensor]] = field(default_factory=dict)
    """For each gradient that is not contiguous, what makes an empty one from its argument."""

    def asked(self, needed: int) -> list[str]:
        return [name for bit, name in enumerate(self.differentiable) if needed >> bit & 1]


def if_fp32(*names: str) -> Callable[[Arguments], Collection[str]]:
    """For `Backward.uncopied`, where the plain form keeps `x.float()` for the sake of x's own gradient."""

    def uncopied(arguments: Arguments) -> list[str]:
        given = [(name, arguments[name]) for name in names if arguments[name] is not None]
        return [name for name, x in given if x.dtype == torch.float32 and x.requires_grad]

    return uncopied


def empty_like_matrices(x: Tensor) -> Tensor:
    """For `Backward.layouts`. A gradient that is transposed if its argument is can be accumulated with no copy."""
    if x.dim() < 2 or x.stride(-2) != 1 or x.stride(-1) <= 1:
        return x.new_empty(x.shape)
    return x.new_empty(x.mT.shape).mT


class Derivative:
    """An operator, joined to its backward operator."""

    def __init__(self, kernel: Any, plain: Callable[..., Any], backward: Backward) -> None:
        schema = kernel._schema
        self.backward, self._plain = backward, plain
        self._names = [argument.name for argument in schema.arguments]
        self._keywords = [argument.name for argument in schema.arguments if argument.kwarg_only]
        self._defaults = {argument.name: argument.default_value for argument in schema.arguments}
        self._results = len(schema.returns)
        seeds = getattr(torch.ops.tegula, backward.name).default._schema.arguments[: self._results]
        self.optional_seeds = [isinstance(seed.type, torch.OptionalType) for seed in seeds]

    def bind(self, args: Sequence[Any], kwargs: Arguments) -> Arguments:
        """All arguments by name, in the schema's order."""
        return {**self._defaults, **dict(zip(self._names, args, strict=False)), **kwargs}

    def invoke(self, function: Callable[..., Any], arguments: Arguments) -> Any:
        positional = [value for name, value in arguments.items() if name not in self._keywords]
        return function(*positional, **{name: arguments[name] for name in self._keywords})

    def serves(self, args: Sequence[Any], kwargs: Arguments) -> bool:
        """Whether the backward operator gives all the gradients that this call needs."""
        arguments = self.bind(args, kwargs)
        for name, value in arguments.items():
            if isinstance(value, Tensor):
                if not value.is_cpu or type(value) not in ORDINARY_TYPES:
                    return False
                if value.requires_grad and name not in (*self.backward.differentiable, self.backward.added):
                    return False
        return self.backward.declines is None or not self.backward.declines(arguments)

    def record(self, forward: Callable[..., Any], backward: Callable[..., Any], arguments: Arguments) -> Any:
        """Runs `forward`, and leaves `backward` in the graph."""
        tensors = {name: value for name, value in arguments.items() if isinstance(value, Tensor)}
        unread = self.backward.unread(arguments, [name for name, x in tensors.items() if x.requires_grad])
        unsaved, uncopied = {*unread, self.backward.added}, self.backward.uncopied(arguments)
        for name, x in tensors.items():
            # Autograd refuses to save what was made in inference mode.
            if name not in unsaved and (name not in uncopied or x.is_inference()):
                arguments[name] = x.clone()
        return NativeGradients.apply((self, forward, backward), *arguments.values())

    def _split(self, args: Sequence[Any]) -> tuple[Sequence[Tensor | None], Arguments, list[str]]:
        return args[: self._results], self.bind(args[self._results : -1], {}), self.backward.asked(args[-1])

    def fake_backward(self, *args: Any) -> list[Tensor]:
        _, arguments, asked = self._split(args)
        layouts = self.backward.layouts
        return [layouts.get(name, lambda x: x.new_empty(x.shape))(arguments[name]) for name in asked]

    def plain_backward(self, *args: Any) -> list[Tensor]:
        """Differentiates the plain form. The result is itself differentiable, and can be batched."""
        seeds, arguments, asked = self._split(args)
        create_graph = torch.is_grad_enabled()
        with torch.enable_grad(), torch.autocast("cpu", enabled=False):
            # Views keep two uses of one tensor apart. Unlike requires_grad_(), a Parameter is allowed under vmap.
            inputs = {
                name: x.view_as(x) if x.requires_grad else torch.nn.Parameter(x)
                for name, x in ((name, arguments[name]) for name in asked)
            }
            results = _as_tuple(self.invoke(self._plain, arguments | inputs))
        pairs = [(y, seed) for y, seed in zip(results, seeds, strict=True) if seed is not None and y.requires_grad]
        if not pairs:
            return [torch.zeros_like(x) for x in inputs.values()]
        outputs, seeds = zip(*pairs, strict=True)
        return list(
            torch.autograd.grad(outputs, [*inputs.values()], seeds, create_graph=create_graph, materialize_grads=True)
        )


def _as_tuple(results: Any) -> tuple[Tensor, ...]:
    return (results,) if isinstance(results, Tensor) else tuple(results)


def _zeros(shape: torch.Size, dtype: torch.dtype) -> Tensor:
    return torch.zeros((), dtype=dtype, device="cpu").expand(shape)


class NativeGradients(torch.autograd.Function):
    """Saves inputs alone, so callers may change the results in place."""

    @staticmethod
    def forward(ctx: Any, passes: tuple[Derivative, Any, Any], *values: Any) -> Any:
        derivative, forward, ctx.run_backward = passes
        backward, arguments = derivative.backward, derivative.bind(values, {})
        results = derivative.invoke(forward, arguments)

        needed = [name for name, needs in zip(arguments, ctx.needs_input_grad[1:], strict=True) if needs]
        tensors = {name: value for name, value in arguments.items() if isinstance(value, Tensor)}
        for name in (*backward.unread(arguments, needed), *filter(None, [backward.added])):
            tensors[name] = _zeros(tensors[name].shape, tensors[name].dtype)
        ctx.save_for_backward(*tensors.values())
        ctx.set_materialize_grads(False)
        ctx.derivative, ctx.tensor_names, ctx.arguments = derivative, [*tensors], arguments | dict.fromkeys(tensors)
        ctx.needed = sum(1 << bit for bit, name in enumerate(backward.differentiable) if name in needed)
        ctx.outlines = [(result.shape, result.dtype) for result in _as_tuple(results)]
        return results

    @staticmethod
    def backward(ctx: Any, *incoming: Tensor | None) -> tuple[Tensor | None, ...]:
        derivative: Derivative = ctx.derivative
        given = [seed for seed in incoming if seed is not None]
        if not given:
            return (None,) * len(ctx.needs_input_grad)
        arguments = ctx.arguments | dict(zip(ctx.tensor_names, ctx.saved_tensors, strict=True))

        seeds = [seed if seed is None or seed.layout == torch.strided else seed.to_dense() for seed in incoming]
        for index, (seed, optional) in enumerate(zip(incoming, derivative.optional_seeds, strict=True)):
            if seed is None and not optional:
                seeds[index] = _zeros(*ctx.outlines[index])
            elif seed is not None and optional and seed.numel() == 0:
                seeds[index] = None  # An empty result stands for one that was not asked for.

        batched = any(map(torch._C._functorch.is_legacy_batchedtensor, given))
        run = derivative.plain_backward if batched else ctx.run_backward
        computed = run(*seeds, *arguments.values(), ctx.needed) if ctx.needed else []
        gradients = dict(zip(derivative.backward.asked(ctx.needed), computed, strict=True))
        if derivative.backward.added:
            gradients[derivative.backward.added] = incoming[0]
        return None, *map(gradients.get, arguments)
