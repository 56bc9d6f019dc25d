"""Chooses a replacement for each module of a model, installs them, and takes them out again."""

import functools
import inspect
import sys
import warnings
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any, TypeVar

from torch import nn

from tegula._cuda import on_driven_gpu
from tegula.transformers.attention import Attention
from tegula.transformers.experts import Experts
from tegula.transformers.gated_delta import GatedDelta
from tegula.transformers.guards import refuse_if_quantised, unguard
from tegula.transformers.kda import Kda
from tegula.transformers.linear import Linear, TransposedLinear
from tegula.transformers.lora import Lora
from tegula.transformers.mlp import GatedMlp
from tegula.transformers.norms import GatedNorm, ScaledNorm, SigmoidGatedNorm, TorchNorm, ZeroCentredNorm
from tegula.transformers.quantisation import check_scheme, exchange, quantised_copies
from tegula.transformers.quantised_parameter import quantised_parameters
from tegula.transformers.replacement import (
    STATE,
    Replacement,
    dispatch,
    has_instance_forward,
    is_dispatch,
    standing_obstacle,
)

Model = TypeVar("Model", bound=nn.Module)

# A module gets the first kind that covers it and passes its trial.
KINDS = (
    Linear,
    TransposedLinear,
    Lora,
    ScaledNorm,
    ZeroCentredNorm,
    GatedNorm,
    SigmoidGatedNorm,
    TorchNorm,
    GatedMlp,
    Experts,
    GatedDelta,
    Kda,
    Attention,
)

TESTED_RELEASES = "5.2 to 5.27"
FOREIGN_FORWARD = "other code has replaced its forward"


def accelerate(model: Model, *, quantize: str | None = None, skip: Iterable[str] = ()) -> Model:
    """Makes a model run on Tegula's kernels. Changes it in place and returns it.

    Covers attention, gated-delta and KDA layers, routed experts, any linear layer, and the norms, MLPs and rotary
    embeddings of Llama's kin.
    Modules keep their classes, names and weights. Each runs its own forward whenever the kernels cannot stand in for
    it: after a move to another device, for example. Training runs on the kernels too, apart from attention, rotary
    embeddings and float experts. A second call chooses afresh.

    On a GPU that a build for cuda drives, linear layers, attention, experts and all calls that need gradients stay
    with PyTorch.

    Args:
        model: Any `torch.nn.Module`.
        quantize: "int8" or "int4" quantises the weights of the linear layers and routed experts, and frees their float
            values for good. The model can then no longer be restored, saved or moved to another device. Embeddings, a
            head that is tied to them, adapters, and routers that are no `nn.Linear` stay as they are.
        skip: Globs of module names, as `named_modules` gives them. Those modules and their children are left alone.

    Raises:
        RuntimeError: A gated-delta layer does not work as in the releases of transformers that Tegula knows. The
            model is unchanged.
        ValueError: A weight cannot be quantised, or is already quantised in another way. The model is unchanged.
    """
    check_model("accelerate", model)
    skipped = skipped_modules(model, skip)
    check_scheme(model, quantize, skipped)
    choices = {module: choose(name, module, skipped) for name, module in model.named_modules()}
    copies = quantised_copies(model, choices, quantize) if quantize else []
    if quantize and not copies and not quantised_parameters(model):
        warnings.warn("tegula.accelerate: the model has no weight that can be quantised", stacklevel=2)
    for module, choice in choices.items():
        uninstall(module)
        if choice is not None:
            vars(module)[STATE] = choice
        if isinstance(choice, Replacement) and not has_instance_forward(module):
            vars(module)["forward"] = functools.partial(dispatch, module)
    if quantize:
        exchange(model, copies)
    return model


def restore(model: Model) -> Model:
    """Undoes `accelerate`, and returns the model. A model that is not accelerated is left as it is.

    Raises:
        RuntimeError: The model has quantised weights. It is unchanged.
    """
    check_model("restore", model)
    refuse_if_quantised("restore the model", model)
    for module in model.modules():
        uninstall(module)
        unguard(module)
    return model


def check_model(function: str, model: object) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"tegula.{function}: model must be a torch.nn.Module, got {type(model).__name__}")


def skipped_modules(model: nn.Module, skip: Any) -> set[int]:
    """The ids of the modules that the globs name, under any of their names, and of all their children."""
    patterns = list(skip) if isinstance(skip, Iterable) and not isinstance(skip, str) else [skip]
    named = list(model.named_modules(remove_duplicate=False))
    skipped: set[int] = set()
    for pattern in patterns:
        if not isinstance(pattern, str):
            raise TypeError(f"tegula.accelerate: skip must be globs of module names, got {type(pattern).__name__}")
        matches = [module for name, module in named if fnmatchcase(name, pattern)]
        if not matches:
            raise ValueError(f"tegula.accelerate: skip must be globs that match a module's full name, got {pattern!r}")
        skipped.update(id(child) for module in matches for child in module.modules())
    return skipped


def choose(name: str, module: nn.Module, skipped: set[int]) -> Replacement | str | None:
    """The module's replacement, the reason why it gets none, or None if Tegula has nothing for its class."""
    kinds = [kind for kind in KINDS if kind.covers(module)]
    if not kinds:
        return None
    if id(module) in skipped:
        return "skip names it"
    if has_instance_forward(module) and not reaches_dispatch(module):
        return FOREIGN_FORWARD
    undriven = {parameter.device.type for parameter in module.parameters() if not on_driven_gpu(parameter)}
    if elsewhere := undriven - {"cpu"}:
        return f"it is on the {min(elsewhere)} device"
    for kind in kinds:
        try:
            replacement = kind(module)
            if any(id(module._modules.get(child)) in skipped for child in replacement.absorbs):
                return "skip names a child that would be fused into it"
            if obstacle := standing_obstacle(replacement, module):
                return obstacle
            mismatch = "other code has patched its class" if is_patched(module) else replacement.mismatch(module)
        except (AttributeError, KeyError, TypeError) as error:
            mismatch = f"it is not built as expected ({type(error).__name__}: {error})"
        if mismatch is None:
            return replacement
    if kind.essential:
        raise RuntimeError(
            f"tegula.accelerate: {type(module).__name__} in transformers {sys.modules['transformers'].__version__} "
            f"does not match the internals of the supported releases, {TESTED_RELEASES}: {mismatch}. Install one of "
            f"those, or leave such layers out with skip=['*{name.rpartition('.')[2]}']. The model is unchanged."
        )
    return mismatch


def is_patched(module: nn.Module) -> bool:
    """Goes by where the code lives, since `functools.wraps` copies a function's name and module."""
    home: str = getattr(type(module).forward, "__globals__", {}).get("__name__", "")
    # The last decorates for transformers.
    return not home.startswith(("torch.nn.", "transformers.", "peft.", "kernels."))


def reaches_dispatch(module: nn.Module) -> bool:
    """Whether the module's forward is ours, or a wrapper of ours, such as a device hook added since."""
    return is_dispatch(inspect.unwrap(module.forward, stop=is_dispatch))


def uninstall(module: nn.Module) -> None:
    """Someone else's wrapper stays. It still calls `dispatch`, which without a replacement only passes the call on."""
    attributes = vars(module)
    attributes.pop(STATE, None)
    if is_dispatch(attributes.get("forward")):
        del attributes["forward"]
