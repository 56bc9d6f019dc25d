"""The gated-delta layers of Qwen3.5 and Qwen3-Next."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

import tegula
from tegula._operator import needs_gradients
from tegula.transformers import trial
from tegula.transformers.decode_step import bare_weights, gated_delta_step, is_bare
from tegula.transformers.delta_layer import DeltaLayer, Product, Projected
from tegula.transformers.norms import GatedNorm
from tegula.transformers.replacement import STATE, UNFIT_WEIGHTS, fits, is_llama_or_qwen

PROJECTIONS = ("in_proj_qkv", "in_proj_z", "in_proj_b", "in_proj_a", "out_proj")


class GatedDelta(DeltaLayer):
    operators = "convolution and gated delta rule"
    essential = True
    key_width = "head_k_dim"

    @staticmethod
    def covers(module: nn.Module) -> bool:
        return is_llama_or_qwen(module, "GatedDeltaNet")

    def obstacle(self, module: Any) -> str | None:
        parameters = module._parameters
        if not (fits(parameters.get("A_log")) and fits(parameters.get("dt_bias"))):
            return UNFIT_WEIGHTS
        return super().obstacle(module)

    def step(self, module: Any, x: Tensor, cache: Any, past_inputs: Tensor, state: Tensor) -> Tensor | None:
        children = module._modules
        bare = None if needs_gradients(past_inputs, state) else bare_weights(x, module, PROJECTIONS)
        if not bare or not is_bare(children["norm"], GatedNorm):
            return None
        weights, packing = bare
        conv, norm, own = children["conv1d"]._parameters, children["norm"], module._parameters
        weights += [conv["weight"], conv.get("bias"), own["A_log"], own["dt_bias"], norm._parameters["weight"]]
        arguments: Any = (x, *weights, past_inputs, state, getattr(norm, norm.__dict__[STATE].eps_name), packing)
        self.caches.count_token(cache, module.layer_idx)
        out = gated_delta_step(*arguments)
        self.caches.write_state(cache, module.layer_idx, state)  # Copies nothing, but the cache may take note.
        return out

    def project(self, module: Any, x: Tensor) -> Projected:
        children, own = module._modules, module._parameters
        options = {"use_gate_in_kernel": True, "A_log": own["A_log"], "dt_bias": own["dt_bias"]}
        if "in_proj_qkv" in children:
            qkv, gate = children["in_proj_qkv"](x), children["in_proj_z"](x)
            return Projected(qkv, gate, children["in_proj_b"](x), children["in_proj_a"](x), options)
        # Qwen3-Next has two projections, which interleave these by key head.
        q, k, v, gate, beta, decay = module.fix_query_key_value_ordering(
            children["in_proj_qkvz"](x), children["in_proj_ba"](x)
        )
        return Projected(torch.cat([q.flatten(2), k.flatten(2), v.flatten(2)], -1), gate, beta, decay, options)

    def split_heads(self, module: Any, mixed: Tensor) -> tuple[Tensor, ...]:
        q, k, v = mixed.split_with_sizes((module.key_dim, module.key_dim, module.value_dim), -1)
        key_shape = (*mixed.shape[:2], module.num_k_heads, module.head_k_dim)
        return q.view(key_shape), k.view(key_shape), v.view(*mixed.shape[:2], module.num_v_heads, module.head_v_dim)

    def rule(self, tokens: int) -> Callable[..., Any]:
        return tegula.fused_recurrent_gated_delta_rule if tokens == 1 else tegula.chunk_gated_delta_rule

    def finish(self, module: Any, out: Tensor, gate: Tensor) -> Tensor:
        children = module._modules
        normed = children["norm"](out.reshape(-1, module.head_v_dim), gate.reshape(-1, module.head_v_dim))
        result: Tensor = children["out_proj"](normed.reshape(*out.shape[:2], module.value_dim))
        return result

    def small_twin(self, module: Any) -> Any:
        heads, keys, values = module.num_v_heads, module.key_dim, module.value_dim
        if "in_proj_qkv" in module._modules:
            widths = {"in_proj_qkv": 2 * keys + values, "in_proj_z": values, "in_proj_b": heads, "in_proj_a": heads}
        else:
            widths = {"in_proj_qkvz": 2 * (keys + values), "in_proj_ba": 2 * heads}
        projections = trial.projections(**{name: (8, width) for name, width in widths.items()}, out_proj=(values, 8))
        twin = trial.stand_in(module, **projections, conv1d=trial.stand_in(module.conv1d), norm=Product())
        twin.layer_idx = 0
        return twin
