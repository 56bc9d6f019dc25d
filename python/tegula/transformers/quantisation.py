"""Chooses the weights of a model that can be quantised, and exchanges them."""

import collections
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor, nn

from tegula._packed_weight import pack_weight
from tegula.transformers.guards import guard
from tegula.transformers.memory import copy_out_of_files, trim_heap
from tegula.transformers.quantised_parameter import QuantisedParameter, quantised_parameters
from tegula.transformers.replacement import STATE, Replacement, fits

SCHEMES = ("int8", "int4")

Choices = Mapping[nn.Module, Replacement | str | None]
"""What `accelerate` has chosen for each module."""


@dataclass(frozen=True)
class Use:
    """One name of a weight."""

    name: str
    module: nn.Module
    key: str

    @property
    def weight(self) -> Any:
        return self.module._parameters[self.key]


def uses_of_matrices(model: nn.Module) -> list[list[Use]]:
    """The parameters of two or more dimensions, with those that share their memory in one list."""
    groups: dict[tuple[str, int], list[Use]] = collections.defaultdict(list)
    for path, module in model.named_modules():
        for key, weight in module._parameters.items():
            if weight is not None and not nn.parameter.is_lazy(weight) and weight.dim() >= 2:
                identity = ("memory", weight.data_ptr()) if fits(weight) and weight.numel() else ("object", id(weight))
                groups[identity].append(Use(f"{path}.{key}".removeprefix("."), module, key))
    return [*groups.values()]


def adapter_modules(model: nn.Module) -> set[nn.Module]:
    """What peft has added in order to train it."""
    holders = [
        module._modules.get(name)
        for module in model.modules()
        for name in getattr(type(module), "adapter_layer_names", ())
    ]
    return {module for holder in holders if holder is not None for module in holder.modules()}


def adapted_in_place(model: nn.Module) -> set[nn.Module]:
    """The layers to whose weights peft adds an adapter's product at each call, as it does for experts."""
    wrappers: list[Any] = [module for module in model.modules() if type(module).__name__ == "ParamWrapper"]
    return {wrapper.get_base_layer() for wrapper in wrappers if type(wrapper).__module__.startswith("peft.")}


def kept_for_peft(model: nn.Module) -> dict[nn.Module, str]:
    reasons = dict.fromkeys(adapted_in_place(model), "peft adds an adapter to its layer's weights at each call")
    return reasons | dict.fromkeys(adapter_modules(model), "it is an adapter's")


def why_float(uses: list[Use], choices: Choices, adapters: Mapping[nn.Module, str]) -> list[str] | None:
    """Why each use of a weight keeps it as it is, or None if it can be quantised."""

    def own_reason(use: Use) -> str | None:
        choice = choices[use.module]
        if isinstance(use.module, nn.Embedding | nn.EmbeddingBag):
            return "it is an embedding"
        if isinstance(choice, str):
            return choice
        if choice is None or use.key not in choice.quantisable:
            return "it is not the weight of a linear layer that Tegula runs"
        return adapters.get(use.module)

    reasons = [own_reason(use) for use in uses]
    if blocked := [use for use, reason in zip(uses, reasons, strict=True) if reason]:
        return [reason or f"it is tied to {blocked[0].name}" for reason in reasons]
    # One packed weight must serve them all.
    if len({(use.weight.shape, use.weight.stride(), use.weight.dtype, type(choices[use.module])) for use in uses}) > 1:
        return ["it is tied to a weight of another layout"] * len(uses)
    return None


def check_scheme(model: nn.Module, quantize: object, skipped: set[int]) -> None:
    """Refuses an unknown scheme, and whatever would need the float values of a weight that is already quantised."""
    if quantize is not None and quantize not in SCHEMES:
        raise ValueError(f"tegula.accelerate: quantize must be None, 'int8' or 'int4', got {quantize!r}")
    for name, weight in quantised_parameters(model).items():
        gone = f"since the float values of {name} have been freed"
        if (scheme := weight.packed.quantize) != quantize:
            raise ValueError(f"tegula.accelerate: quantize must be {scheme!r} again, {gone}, got {quantize!r}")
        if id(model.get_submodule(layer := name.rpartition(".")[0])) in skipped:
            raise ValueError(f"tegula.accelerate: skip must be free of quantised layers, {gone}, got {layer!r}")


def quantised_copies(model: nn.Module, choices: Choices, quantize: str) -> list[tuple[list[Use], QuantisedParameter]]:
    """Changes nothing, so that a failure, such as a lack of memory, leaves the model whole."""
    adapters, copies = kept_for_peft(model), []
    for uses in uses_of_matrices(model):
        if fits(uses[0].weight) and why_float(uses, choices, adapters) is None:
            layer: Any = choices[uses[0].module]
            copies.append((uses, quantised(uses[0].weight, quantize, layer.transposed, uses[0].name)))
    return copies


@torch.inference_mode(False)
def quantised(weight: Tensor, quantize: str, transposed: bool, name: str) -> QuantisedParameter:
    values = weight.detach()
    try:
        packed = pack_weight(values.mT if transposed else values, quantize=quantize)
    except ValueError as error:
        raise ValueError(f"tegula.accelerate: cannot quantise {name}, and the model is unchanged: {error}") from None
    copy = QuantisedParameter.of(packed, transposed, name, weight.dtype)
    return copy.as_parameter(weight.dtype, weight.requires_grad)


def exchange(model: nn.Module, copies: list[tuple[list[Use], QuantisedParameter]]) -> None:
    """The model works, and is guarded, after each step."""
    copy_out_of_files(model, [uses[0].weight for uses, _ in copies])
    layers = {use.module for uses, _ in copies for use in uses}
    for module in model.modules():
        if not layers.isdisjoint(module.modules()) or quantised_parameters(module):
            guard(module)
    for uses, weight in copies:
        for use in uses:
            use.module._parameters[use.key] = cast(nn.Parameter, weight)
    trim_heap()


def describe_weights(model: nn.Module) -> tuple[dict[str, str], dict[str, str]]:
    """The scheme of each quantised weight, and why each other matrix is not quantised. Both are empty if none is."""
    schemes = {name: str(weight.packed.quantize) for name, weight in quantised_parameters(model).items()}
    reasons: dict[str, str] = {}
    if schemes:
        choices, adapters = {module: vars(module).get(STATE) for module in model.modules()}, kept_for_peft(model)
        for uses in uses_of_matrices(model):
            if uses[0].name not in schemes:
                found = why_float(uses, choices, adapters) or ["accelerate was not asked to quantise it"] * len(uses)
                reasons.update(zip((use.name for use in uses), found, strict=True))
    return schemes, reasons
