"""RMS norms. Their class names do not tell the formulas apart; the trials do."""

from typing import Any

import torch
from torch import Tensor, nn

import tegula
from tegula.transformers import trial
from tegula.transformers.replacement import (
    UNFIT_WEIGHTS,
    Replacement,
    fits,
    forward_owner,
    has_fit_weights,
    is_llama_or_qwen,
)


class Norm(Replacement):
    operators = "rms_norm"
    elementwise = True

    def __init__(self, module: nn.Module) -> None:
        super().__init__(module)
        self.eps_name = "variance_epsilon" if hasattr(module, "variance_epsilon") else "eps"

    @staticmethod
    def covers(module: nn.Module) -> bool:
        return is_llama_or_qwen(module, "RMSNorm") and not type(module).__name__.endswith("UnweightedRMSNorm")

    def obstacle(self, module: Any) -> str | None:
        return None if has_fit_weights(module) else UNFIT_WEIGHTS

    def gpu_obstacle(self, module: Any) -> str | None:
        return None

    def mismatch(self, module: Any) -> str | None:
        twin, x = trial.stand_in(module), trial.rows_of_every_scale(module.weight.numel())
        inputs = [x, x.flip(0, 1)][: len(self.argument_names)]
        return trial.compare(lambda: (self.run(twin, *inputs), self.own_forward(twin, *inputs)))


class ScaledNorm(Norm):
    """Llama's: scales by the weight, and the result takes the wider of the two types."""

    def run(self, module: Any, x: Tensor, /) -> Tensor:
        weight = module._parameters["weight"]
        if x.dtype is not weight.dtype:
            x = x.float()
        return tegula.rms_norm(x, weight, eps=getattr(module, self.eps_name))


class ZeroCentredNorm(Norm):
    """Qwen3.5's: scales by one plus the weight."""

    def run(self, module: Any, x: Tensor, /) -> Tensor:
        return tegula.rms_norm(x, module._parameters["weight"], eps=getattr(module, self.eps_name), weight_offset=1.0)


class GatedNorm(Norm):
    operators = "rms_norm_gated"
    activation = "silu"

    @staticmethod
    def covers(module: nn.Module) -> bool:
        return is_llama_or_qwen(module, "RMSNormGated")

    def run(self, module: Any, x: Tensor, /, gate: Tensor) -> Tensor | None:
        if not fits(gate) or gate.shape != x.shape:
            return None
        weight, eps = module._parameters["weight"], getattr(module, self.eps_name)
        return tegula.rms_norm_gated(x, gate, weight, eps=eps, activation=self.activation)


class SigmoidGatedNorm(GatedNorm):
    """That of KDA layers."""

    activation = "sigmoid"


class TorchNorm(Norm):
    """`torch.nn.RMSNorm`."""

    @staticmethod
    def covers(module: nn.Module) -> bool:
        return forward_owner(module) is nn.RMSNorm

    def obstacle(self, module: Any) -> str | None:
        if len(module.normalized_shape) != 1:
            return "it normalises over several dimensions"
        return super().obstacle(module) if module.elementwise_affine else None

    def gpu_obstacle(self, module: Any) -> str | None:
        return "on a GPU it is a single kernel already"

    def mismatch(self, module: Any) -> str | None:
        return None

    def run(self, module: Any, x: Tensor, /) -> Tensor | None:
        if x.shape[-1:] != module.normalized_shape:
            return None
        eps = torch.finfo(torch.float32).eps if module.eps is None else module.eps
        return tegula.rms_norm(x, module._parameters["weight"], eps=eps)
