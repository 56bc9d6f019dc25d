"""Gated MLPs. A projection with a hook or an adapter is always called as a module."""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F

import tegula
from tegula.transformers import trial
from tegula.transformers.decode_step import bare_weights, gated_mlp_step
from tegula.transformers.replacement import Replacement, fits, is_llama_or_qwen, is_watched

SILU_CLASSES = ("torch.nn.modules.activation.SiLU", "transformers.activations.SiLUActivation")


class SiluGated(Replacement):
    """For a module whose activation, a child, is fused away."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__(module)
        self.absorbs = ("activation_fn" if "activation_fn" in module._modules else "act_fn",)
        found: Any = type(module._modules.get(self.absorbs[0]))
        self.silu_class: type[nn.Module] = found if f"{found.__module__}.{found.__name__}" in SILU_CLASSES else nn.SiLU

    def obstacle(self, module: Any) -> str | None:
        activation = module._modules.get(self.absorbs[0])
        if activation is None and module.__dict__.get(self.absorbs[0]) is F.silu:
            return None
        if type(activation) is not self.silu_class:
            return "its activation is not a plain SiLU"
        return "its activation is hooked" if is_watched(activation) else None


class GatedMlp(SiluGated):
    operators = "swiglu"
    elementwise = True

    @staticmethod
    def covers(module: nn.Module) -> bool:
        return is_llama_or_qwen(module, "MLP") and "gate_proj" in module._modules

    def gpu_obstacle(self, module: Any) -> str | None:
        return None

    def mismatch(self, module: Any) -> str | None:
        twin = trial.stand_in(module, **trial.projections(gate_proj=(8, 12), up_proj=(8, 12), down_proj=(12, 8)))
        x = trial.rows_of_every_scale(8)
        return trial.compare(lambda: (self.run(twin, x), self.own_forward(twin, x)))

    def run(self, module: Any, x: Tensor, /) -> Tensor:
        if bare := bare_weights(x, module, ("gate_proj", "up_proj", "down_proj")):
            (gate, up, down), packing = bare
            return gated_mlp_step(x, gate, up, down, packing)
        children = module._modules
        gate, up = children["gate_proj"](x), children["up_proj"](x)
        if fits(gate) and fits(up) and gate.dtype is up.dtype and gate.shape == up.shape:
            hidden = tegula.swiglu(gate, up)
        else:  # A hook or a wrapper returned something of its own.
            hidden = getattr(module, self.absorbs[0])(gate) * up
        result: Tensor = children["down_proj"](hidden)
        return result
