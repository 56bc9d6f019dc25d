"""Joins an operator's plain PyTorch form to its native kernel, and chooses between them at each call."""

import contextlib
import functools
import inspect
import re
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, TypeVar, cast

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake
from torch.autograd import forward_ad
from torch.utils._python_dispatch import _disable_current_modes

from tegula import _npu  # It loads the libraries, which define torch.ops.tegula.
from tegula._autograd import Backward, Derivative
from tegula._cuda import CudaKernel, declined, register_cuda_kernel

Function = TypeVar("Function", bound=Callable[..., Any])

KERNEL_TYPES = (torch.float32, torch.bfloat16, torch.float16)


class FallbackWarning(UserWarning):
    """Some work runs as plain PyTorch, and so more slowly than on Tegula's kernels."""


class _Routing(threading.local):
    force_plain = False
    forbid_plain = False


# The key under which every fallback for the sake of gradients warns.
GRADIENTS = "gradients"

_library = torch.library.Library("tegula", "FRAGMENT")
_routing = _Routing()
_warned: set[str] = set()
_backward_operators: dict[str, Callable[..., Any]] = {}


def warn_once(key: str, message: str, stacklevel: int = 3) -> None:
    # A warning would break the graph.
    if not torch.compiler.is_compiling() and key not in _warned:
        _warned.add(key)
        warnings.warn(message, FallbackWarning, stacklevel=stacklevel)


@contextlib.contextmanager
def plain_pytorch() -> Iterator[None]:
    """Makes this thread's operators run as plain PyTorch, with no warning."""
    previous, _routing.force_plain = _routing.force_plain, True
    try:
        yield
    finally:
        _routing.force_plain = previous


@contextlib.contextmanager
def kernels_only() -> Iterator[None]:
    """Makes this thread's eager calls raise where they would run as plain PyTorch."""
    previous, _routing.forbid_plain = _routing.forbid_plain, True
    try:
        yield
    finally:
        _routing.forbid_plain = previous


def on_pytorch(operator: Any, *arguments: Any) -> Tensor:
    """Hands one call of a `native` function to its plain form, for a product that PyTorch does faster."""
    if torch.compiler.is_compiling():
        return cast(Tensor, operator.__wrapped__(*arguments))
    if _npu.is_simulating():
        return cast(Tensor, operator(*arguments))
    with plain_pytorch():
        return cast(Tensor, operator(*arguments))


def autocast_operand(argument: Any) -> Any:
    """Casts as autocast does for a product."""
    if isinstance(argument, Tensor) and argument.is_floating_point() and argument.dtype != torch.float64:
        device = argument.device.type
        if device != "meta" and torch.is_autocast_enabled(device):
            return argument.to(torch.get_autocast_dtype(device))
    return argument


def under_transform() -> bool:
    """Forward mode and torch.func hide their derivatives from requires_grad."""
    return forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active()


def needs_gradients(*arguments: object) -> bool:
    """Whether autograd may have to see through a call with these arguments."""
    if under_transform():
        return True
    if torch.is_grad_enabled():
        for argument in arguments:
            if isinstance(argument, Tensor) and argument.requires_grad:
                return True
    return False


def has_values(x: Tensor) -> bool:
    """Whether Python may branch on what x holds."""
    is_traced = torch.compiler.is_compiling() or is_fake(x)  # torch 2.10 also fakes while it is not compiling.
    return not (x.is_meta or is_traced or torch._C._are_functorch_transforms_active())


def refuse(operator: str, argument: str, requirement: str, got: object) -> NoReturn:
    raise ValueError(f"tegula.{operator}: {argument} must be {requirement}, got {got}")


def check_float_type(operator: str, argument: str, dtype: torch.dtype | None) -> torch.dtype:
    """The dispatcher would take a number for a type, and C++ cannot name every type."""
    if dtype is None or dtype not in KERNEL_TYPES:
        refuse(operator, argument, "float32, bfloat16 or float16", repr(dtype))
    return dtype


def _obstacle(arguments: tuple[Any, ...]) -> str | None:
    """What keeps a call from the CPU kernel: GRADIENTS, or the type of another device. Every call pays for this."""
    if under_transform():
        return GRADIENTS
    recording, device = torch.is_grad_enabled(), None
    for argument in arguments:
        if argument is not None and isinstance(argument, Tensor):
            if recording and argument.requires_grad:
                return GRADIENTS
            if not argument.is_cpu:
                device = argument.device.type
    return device


def _all_on_cpu(*arguments: object) -> bool:
    return all(argument.is_cpu for argument in arguments if isinstance(argument, Tensor))


def _public(name: str) -> str:
    return name.replace("_packed", "").removesuffix("_quantised")


def _fake_from(plain: Callable[..., Any]) -> Callable[..., Any]:
    def fake(*args: Any, **kwargs: Any) -> Any:
        result = plain(*args, **kwargs)
        if isinstance(result, Tensor):
            return result.new_empty(result.shape)
        return tuple(tensor.new_empty(tensor.shape) for tensor in result)

    return fake


def _on_one_device(name: str, fake: Callable[..., Any]) -> Callable[..., Any]:
    """Without this, a mix of CPU and meta tensors would run the fake and return uninitialised memory."""

    def checked(*args: Any, **kwargs: Any) -> Any:
        devices = {str(argument.device) for argument in (*args, *kwargs.values()) if isinstance(argument, Tensor)}
        if len(devices) > 1:
            refuse(name, "all tensors", "on one device", " and ".join(sorted(devices)))
        return fake(*args, **kwargs)

    return checked


def check_arguments(name: str, plain: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Runs the native operator's checks alone, and rewords the dispatcher's complaints as ours."""
    try:
        getattr(torch.ops.tegula, f"check_{name}").default(*args, **kwargs)
    except RuntimeError as error:
        _raise_if_refusal(error)
        try:
            inspect.signature(plain).bind(*args, **kwargs)
        except TypeError as mismatch:
            raise TypeError(f"tegula.{_public(name)}: {mismatch}") from None
        found = re.search(r"type '(.+?)' for argument '(\w+)' but instead found type '(.+?)'", str(error))
        if found is None:
            raise
        raise TypeError(f"tegula.{_public(name)}: {found[2]} must be of type {found[1]}, got {found[3]}") from None


def _check_outlines(name: str, plain: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """`check_arguments` for traced and transformed tensors, which C++ cannot read. It adds no guard on a size."""

    def outline(value: Any) -> Any:
        if isinstance(value, Tensor):
            return torch.empty([*map(outline, value.shape)], dtype=value.dtype, device="meta")
        return value.node.hint if isinstance(value, torch.SymInt | torch.SymFloat) else value

    sizes = [size for value in (*args, *kwargs.values()) if isinstance(value, Tensor) for size in value.shape]
    if any(outline(size) is None for size in sizes):
        return  # It depends on data.
    with _disable_current_modes(), torch._C._DisableFuncTorch():
        check_arguments(name, plain, tuple(map(outline, args)), {key: outline(value) for key, value in kwargs.items()})


def _raise_if_refusal(error: RuntimeError) -> None:
    # Newer releases of torch turn every C++ exception into a RuntimeError.
    if re.match(r"tegula\.\w+: \w+ must be ", str(error)):
        raise ValueError(str(error)) from None


def _is_recorded() -> bool:
    """Whether a tracer or a mode is watching, which must see the overload that has the autograd route."""
    return bool(torch._C._len_torch_dispatch_stack() or torch._C._is_tracing())


def _warn_of_fallback(name: str, obstacle: str, limit: str | None = None) -> None:
    """`limit` says which calls a kernel that does exist leaves out."""
    lack = "needs gradients" if obstacle == GRADIENTS else f"has no {obstacle} kernel"
    key, lack = (limit, f"{lack} for {limit}") if limit else (obstacle, lack)
    warn_once(key, f"tegula.{_public(name)} {lack}, so it runs as plain PyTorch", stacklevel=4)


def _backward_operator(derivative: Derivative) -> Callable[..., Any]:
    """It is an operator like any other, so its plain form takes over when it needs gradients in turn."""
    name = derivative.backward.name
    if name not in _backward_operators:
        _backward_operators[name] = native(name, fake=derivative.fake_backward)(derivative.plain_backward)
    return _backward_operators[name]


def _autograd_route(
    name: str, kernel: Any, plain: Callable[..., Any], derivative: Derivative | None, composite: bool
) -> Callable[..., Any]:
    """Gradients are recorded here, where graphs find them too, even one that was made without gradients."""
    backward = derivative and _backward_operator(derivative)

    def below_autograd(keys: Any, *args: Any, **kwargs: Any) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            keys = keys & torch._C._after_autograd_keyset
            try:
                return kernel.redispatch(keys, *args, **kwargs)
            except RuntimeError as error:
                # A compiled graph comes here without passing through the operator's function.
                if not (_npu.is_simulating() and _npu.is_own(error)):
                    raise
                return _npu.retry(_public(name), error, functools.partial(kernel.redispatch, keys), args, kwargs)

    def route(keys: Any, *args: Any, **kwargs: Any) -> Any:
        if not needs_gradients(*args, *kwargs.values()):
            return below_autograd(keys, *args, **kwargs)
        if derivative and backward and not under_transform() and derivative.serves(args, kwargs):
            return derivative.record(functools.partial(below_autograd, keys), backward, derivative.bind(args, kwargs))
        if not composite:
            _check_outlines(name, plain, args, kwargs)
            _warn_of_fallback(name, GRADIENTS)
        return plain(*args, **kwargs)

    return route


def native(
    name: str,
    *,
    fake: Callable[..., Any] | None = None,
    backward: Backward | None = None,
    composite: bool = False,
    cuda: CudaKernel | None = None,
) -> Callable[[Function], Function]:
    """Makes a function run `torch.ops.tegula.NAME`, whose schema must have the same arguments and defaults.

    The function's body, in plain PyTorch, serves other devices and the derivatives that `backward` does not give.
    Unless `fake` is given, it also tells torch.compile the shapes and types of the results, which are then contiguous.
    A `composite` body leaves its work, and so its gradients and its warnings, to other operators.
    `cuda` says that the operator has a CUDA kernel, which a build for that target then uses.
    """
    kernel, direct = getattr(torch.ops.tegula, name).default, getattr(torch.ops.tegula, name).direct
    mutated = [(index, argument.name) for index, argument in enumerate(kernel._schema.arguments) if argument.is_write]

    runs_on_gpu = cuda and register_cuda_kernel(name, cuda)

    def decorate(plain: Function) -> Function:
        derivative = Derivative(kernel, plain, backward) if backward else None
        for overload in (kernel, direct):
            torch.library.register_fake(overload, _on_one_device(name, fake or _fake_from(plain)), lib=_library)
        _library.impl(name, _autograd_route(name, kernel, plain, derivative, composite), "Autograd", with_keyset=True)

        def differentiate(derivative: Derivative, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            try:
                if _is_recorded():
                    return kernel(*args, **kwargs)
                return derivative.record(direct, _backward_operator(derivative), derivative.bind(args, kwargs))
            except RuntimeError as error:
                _raise_if_refusal(error)
                if not _npu.is_own(error):
                    raise
                return _npu.retry(_public(name), error, kernel, args, kwargs)

        def after_ascend_declines(error: RuntimeError, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            try:
                return _npu.retry(_public(name), error, kernel if _is_recorded() else direct, args, kwargs)
            except _npu.UnsupportedError as refusal:
                if _routing.forbid_plain:
                    raise
                reason = str(refusal)
            warn_once(reason.partition(", got ")[0], f"{reason}, so it runs as plain PyTorch", stacklevel=4)
            return plain(*args, **kwargs)

        @functools.wraps(plain)
        def call(*args: Any, **kwargs: Any) -> Any:
            obstacle = _obstacle((*args, *kwargs.values()) if kwargs else args)
            if obstacle == "cuda" and runs_on_gpu and runs_on_gpu(args, kwargs):
                obstacle = None
            compiling = torch.compiler.is_compiling()
            if obstacle == "npu" and not compiling and _npu.serves(name, (*args, *kwargs.values())):
                obstacle = None
            forced = not compiling and _routing.force_plain

            if obstacle or forced:
                if not compiling:
                    check = _check_outlines if torch._C._are_functorch_transforms_active() else check_arguments
                    check(name, plain, args, kwargs)
                elif not composite and not under_transform() and _all_on_cpu(*args, *kwargs.values()):
                    return kernel(*args, **kwargs)  # Its autograd route checks, which traced Python cannot.
                if forced:
                    return plain(*args, **kwargs)
                if derivative is not None and not under_transform() and derivative.serves(args, kwargs):
                    return differentiate(derivative, args, kwargs)
                if obstacle and obstacle != "meta":
                    if not compiling and _routing.forbid_plain:
                        kind = _npu.UnsupportedError if _npu.is_simulating() else RuntimeError
                        raise kind(f"tegula.{_public(name)} would run as plain PyTorch, because of {obstacle}")
                    if not compiling and not composite:
                        limit = declined(name, args, kwargs) if obstacle == "cuda" and runs_on_gpu else None
                        _warn_of_fallback(name, obstacle, limit)
                    return plain(*args, **kwargs)

            if compiling:
                return kernel(*args, **kwargs)
            try:
                result = (kernel if _is_recorded() else direct)(*args, **kwargs)
            except RuntimeError as error:
                _raise_if_refusal(error)
                if _npu.is_own(error):
                    return after_ascend_declines(error, args, kwargs)
                check_arguments(name, plain, args, kwargs)
                raise
            for index, keyword in mutated:
                written = args[index] if index < len(args) else kwargs.get(keyword)
                if written is not None:
                    torch.autograd.graph.increment_version(written)
            return result

        # torch.compile counts recompilations by code object, so operators must not share one.
        call.__code__ = call.__code__.replace(co_name=name)  # type: ignore[attr-defined]
        return cast(Function, call)

    return decorate
