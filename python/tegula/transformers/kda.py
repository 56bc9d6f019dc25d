"""KDA layers, as Kimi Linear, GLM-5-Next and Bailing Hybrid have them."""

import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

import tegula
from tegula.transformers import trial
from tegula.transformers.delta_layer import DeltaLayer, Product, Projected
from tegula.transformers.replacement import fits, forward_owner, is_watched


class Kda(DeltaLayer):
    operators = "convolution and KDA"
    absorbs = ("conv1d", "forget_gate")
    key_width = "head_dim"

    def __init__(self, module: nn.Module) -> None:
        super().__init__(module)
        self.tried_gate = type(module.get_submodule("forget_gate")).forward

    @staticmethod
    def covers(module: nn.Module) -> bool:
        """Goes by the function that every such layer of transformers calls, so as to know later models too."""
        if "forget_gate" not in module._modules or "conv1d" not in module._modules:
            return False
        return hasattr(sys.modules.get(forward_owner(module).__module__), "chunk_kimi_delta_attention")

    def project(self, module: Any, x: Tensor) -> Projected:
        children = module._modules
        qkv = torch.cat([children["q_proj"](x), children["k_proj"](x), children["v_proj"](x)], -1)
        forget_gate = children["forget_gate"]
        if options := self.gate_options(forget_gate):
            decay = projection(forget_gate, "f", x).unflatten(-1, (module.num_heads, module.head_dim))
        else:
            decay = forget_gate(x)
        return Projected(qkv, projection(module, "g", x), children["b_proj"](x), decay, options)

    def gate_options(self, gate: Any) -> dict[str, Any]:
        """Empty unless the rule can apply the gate's activation in its stead."""
        A_log, dt_bias = gate._parameters.get("A_log"), gate._parameters.get("dt_bias")
        is_known = type(gate).forward is self.tried_gate and type(gate).__module__ == self.owner.__module__
        if not is_known or is_watched(gate) or not (fits(A_log) and fits(dt_bias)):
            return {}
        settings = vars(gate)
        bound = settings["lower_bound"] if settings.get("safe_gate") else settings.get("safe_gate_lower_bound")
        return {"use_gate_in_kernel": True, "A_log": A_log.flatten(), "dt_bias": dt_bias, "lower_bound": bound}

    def split_heads(self, module: Any, mixed: Tensor) -> tuple[Tensor, ...]:
        return mixed.view(*mixed.shape[:2], 3, module.num_heads, module.head_dim).unbind(2)

    def rule(self, tokens: int) -> Callable[..., Any]:
        return tegula.fused_recurrent_kda if tokens == 1 else tegula.chunk_kda

    def finish(self, module: Any, out: Tensor, gate: Tensor) -> Tensor:
        children = module._modules
        result: Tensor = children["o_proj"](children["o_norm"](out, gate.reshape(out.shape)).flatten(2))
        return result

    def small_twin(self, module: Any) -> Any:
        """It has just two heads, since the layer's own forward needs megabytes for each."""
        width = 2 * module.head_dim
        own = {"q_proj": (8, width), "k_proj": (8, width), "v_proj": (8, width), "b_proj": (8, 2), "o_proj": (width, 8)}
        conv = trial.stand_in(module.conv1d)
        conv.weight = nn.Parameter(trial.noise("taps", 3 * width, *conv.weight.shape[1:]))
        conv.bias = None if conv.bias is None else nn.Parameter(trial.noise("bias", 3 * width))
        gate = trial.stand_in(module.forget_gate, **small_projection(module.forget_gate, "f", width))
        gate.A_log = nn.Parameter(trial.noise("A_log", 2).view([1, 1, 2, 1] if gate.A_log.dim() == 4 else [2]) - 1)
        gate.dt_bias = nn.Parameter(trial.noise("dt_bias", width))
        children = trial.projections(**own) | small_projection(module, "g", width)
        twin = trial.stand_in(module, **children, conv1d=conv, forget_gate=gate, o_norm=Product())
        twin.layer_idx = 0
        for each in (twin, gate):
            each.num_heads, each.qkv_dim = 2, width
        return twin


def projection(module: Any, prefix: str, x: Tensor) -> Tensor:
    """Some models have one projection for a gate, and some a pair of low rank."""
    children = module._modules
    if f"{prefix}_proj" not in children:
        x, prefix = children[f"{prefix}_a_proj"](x), f"{prefix}_b"
    result: Tensor = children[f"{prefix}_proj"](x)
    return result


def small_projection(module: Any, prefix: str, width: int) -> dict[str, nn.Module]:
    if f"{prefix}_proj" in module._modules:
        return trial.projections(**{f"{prefix}_proj": (8, width)})
    return trial.projections(**{f"{prefix}_a_proj": (8, 4), f"{prefix}_b_proj": (4, width)})
