"""Makes a quantised model refuse what it cannot do, before anything has been written or changed.

The weights would refuse too, but only half-way: with the embeddings moved or overwritten, or a config file saved. So
each module above one gains instance attributes that shadow these methods, bound as `dispatch` is.
"""

import functools
import traceback
from typing import Any

import torch
from torch import nn

from tegula.transformers.quantised_parameter import QuantisedParameter, quantised_parameters, refuse

_ADAPTER_CODE = ("peft.", "transformers.integrations.peft")


def refuse_if_quantised(action: str, module: nn.Module) -> None:
    for weight in module.parameters():
        if isinstance(weight, QuantisedParameter):
            refuse(action, weight.label)


def _save_to_state_dict(module: nn.Module, /, *args: Any) -> None:
    """peft saves and loads only its adapters, but finds them in the whole state dict."""
    callers = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None))
    if not any(caller.startswith(_ADAPTER_CODE) for caller in callers):
        refuse_if_quantised("save the weights", module)
    type(module)._save_to_state_dict(module, *args)


def _save_pretrained(module: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A model with peft adapters saves only those."""
    is_peft = any(ancestor.__module__.startswith("peft.") for ancestor in type(module).__mro__)
    if not (is_peft or getattr(module, "_hf_peft_config_loaded", False)):
        refuse_if_quantised("save the weights", module)
    return type(module).save_pretrained(module, *args, **kwargs)


def _load_from_state_dict(module: nn.Module, state: dict[str, Any], prefix: str, /, *args: Any) -> None:
    for name, weight in quantised_parameters(module).items():
        if prefix + name in state:
            refuse("load new values", weight.label)
    type(module)._load_from_state_dict(module, state, prefix, *args)


def _apply(module: nn.Module, convert: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Behind `to` and its kin. A change of type only changes what a quantised weight says it has."""
    if not (probe := convert(torch.empty(0, dtype=torch.float32, device="cpu"))).is_cpu:
        refuse_if_quantised(f"move the model to the {probe.device.type} device", module)
    parameters: dict[str, Any] = module._parameters
    own = {name: weight for name, weight in parameters.items() if isinstance(weight, QuantisedParameter)}
    parameters.update(dict.fromkeys(own))
    try:
        return type(module)._apply(module, convert, *args, **kwargs)
    finally:
        for name, weight in own.items():
            dtype = convert(torch.empty(0, dtype=weight.dtype, device="cpu")).dtype
            parameters[name] = weight if dtype == weight.dtype else weight.as_parameter(dtype, weight.requires_grad)


_GUARDS: dict[str, Any] = {
    "_save_to_state_dict": _save_to_state_dict,
    "save_pretrained": _save_pretrained,
    "_load_from_state_dict": _load_from_state_dict,
    "_apply": _apply,
}


def guard(module: nn.Module) -> None:
    for name, function in _GUARDS.items():
        if hasattr(type(module), name):
            vars(module).setdefault(name, functools.partial(function, module))


def unguard(module: nn.Module) -> None:
    for name, function in _GUARDS.items():
        if getattr(vars(module).get(name), "func", None) is function:
            del vars(module)[name]
