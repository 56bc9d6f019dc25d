"""Routed experts whose weights are stacked in two parameters, as in most of transformers' models."""

from typing import Any

import torch
from torch import Tensor, nn

import tegula
from tegula import _native
from tegula._experts import with_packing
from tegula._linear import MEMORY_BOUND_ROWS
from tegula._operator import needs_gradients, under_transform
from tegula.transformers import trial
from tegula.transformers.frozen_experts import ThroughFrozenExperts
from tegula.transformers.mlp import SiluGated
from tegula.transformers.quantised_parameter import QuantisedParameter, fits_a_product
from tegula.transformers.replacement import UNFIT_WEIGHTS, fits, forward_owner


class Experts(SiluGated):
    operators = "fused_moe"
    quantisable = ("gate_up_proj", "down_proj")

    def __init__(self, module: nn.Module) -> None:
        super().__init__(module)
        self.transposed = bool(getattr(module, "is_transposed", False))

    @staticmethod
    def covers(module: nn.Module) -> bool:
        owner = forward_owner(module)
        is_named_so = owner.__name__.endswith("Experts") and owner.__module__.startswith("transformers.models.")
        return is_named_so and any(name in module._parameters for name in Experts.quantisable)

    def obstacle(self, module: Any) -> str | None:
        for name in self.quantisable:
            if name not in module._parameters and "parametrizations" not in module._modules:
                return f"it has no {name}"
            if not fits_a_product(module._parameters.get(name), self.transposed):
                return UNFIT_WEIGHTS
        return super().obstacle(module)

    def mismatch(self, module: Any) -> str | None:
        weights = [module._parameters[name] for name in self.quantisable]
        if any(weight.dim() != 3 for weight in weights) or len(self.argument_names) < 3:
            return "it is not built as expected"
        experts, order = weights[0].shape[0], -1 if self.transposed else 1
        twin = trial.resized(module, gate_up_proj=(experts, *(24, 8)[::order]), down_proj=(experts, *(8, 12)[::order]))
        x, topk_weights = trial.rows_of_every_scale(8), trial.noise("topk_weights", 3, 2)
        ids = torch.tensor([[0, 1], [-1, 0], [1, -1]], device="cpu") % max(experts, 1)
        return trial.compare(
            lambda: (self.run(twin, x, ids, topk_weights), self.own_forward(twin, x, ids, topk_weights))
        )

    def run(self, module: Any, x: Tensor, /, *args: Any, **kwargs: Any) -> Tensor | None:
        if len(args) + len(kwargs) != 2:
            return None
        ids, topk_weights = args + tuple(kwargs.get(name) for name in self.argument_names[1 + len(args) : 3])
        if type(ids) is not Tensor or not fits(topk_weights):
            return None
        weights = [module._parameters[name] for name in self.quantisable]
        quantised = [weight for weight in weights if type(weight) is QuantisedParameter]
        if needs_gradients(x, topk_weights, *weights):
            # The module's own forward would unpack every expert, and more than once.
            is_frozen = len(quantised) == len(weights) and not under_transform()
            return self.differentiably(x, quantised, topk_weights, ids) if is_frozen else None
        if not quantised and _native.has_matrix_unit(x.dtype) and ids.numel() > MEMORY_BOUND_ROWS * weights[0].shape[0]:
            return None
        return self.mix(x, weights, topk_weights, ids)

    def mix(self, x: Tensor, weights: list[Any], topk_weights: Tensor, ids: Tensor) -> Tensor:
        w1, w2 = (w.packed if type(w) is QuantisedParameter else w.mT if self.transposed else w for w in weights)
        # In transformers, the id after the last stands for no expert.
        return tegula.fused_moe(x, w1, w2, topk_weights, ids, num_experts=weights[0].shape[0] + 1, out_dtype=x.dtype)

    def differentiably(self, x: Tensor, weights: list[QuantisedParameter], topk_weights: Tensor, ids: Tensor) -> Tensor:
        out = self.mix(x.detach(), weights, topk_weights.detach(), ids)
        (w1, w1_packing), (w2, w2_packing) = (with_packing(weight.packed) for weight in weights)
        out = ThroughFrozenExperts.apply(out, x, topk_weights, ids, w1, w2, w1_packing, w2_packing)
        for weight in weights:
            out = weight.wired(out)
        return out
