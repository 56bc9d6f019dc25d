"""The gated-delta layers of Qwen3.5 and Qwen3-Next. A child with a hook or an adapter is always called as a module."""

import logging
import sys
from typing import Any, cast

import torch
from torch import Tensor, nn

import tegula
from tegula._operator import needs_gradients
from tegula.transformers import trial
from tegula.transformers.caches import caches_for, last_inputs
from tegula.transformers.decode_step import bare_weights, gated_delta_step, is_bare
from tegula.transformers.norms import GatedNorm
from tegula.transformers.replacement import (
    STATE,
    UNFIT_WEIGHTS,
    Replacement,
    fits,
    has_fit_weights,
    is_llama_or_qwen,
    is_watched,
)

KNOWN_ARGUMENTS = {"hidden_states", "cache", "cache_params", "cache_position", "attention_mask", "kwargs"}
PROJECTIONS = ("in_proj_qkv", "in_proj_z", "in_proj_b", "in_proj_a", "out_proj")

# Some releases call these packages' GPU kernels whatever the device, once they are installed.
GPU_PACKAGES = ("fla", "causal_conv1d")


class GatedDelta(Replacement):
    operators = "convolution and gated delta rule"
    absorbs = ("conv1d",)
    essential = True

    def __init__(self, module: nn.Module) -> None:
        super().__init__(module)
        modeling = sys.modules[self.owner.__module__]
        self.caches = caches_for(modeling, self.owner.__name__.removesuffix("GatedDeltaNet"))
        # Releases differ on which masks they apply, so this one's own function decides.
        self.mask_padding: Any = getattr(modeling, "apply_mask_to_padding_states", None)

    @staticmethod
    def covers(module: nn.Module) -> bool:
        return is_llama_or_qwen(module, "GatedDeltaNet")

    def obstacle(self, module: Any) -> str | None:
        conv, parameters = module._modules["conv1d"], module._parameters
        if type(conv) is not nn.Conv1d or is_watched(conv):
            return "its convolution is wrapped or hooked"
        if not (has_fit_weights(conv) and fits(parameters.get("A_log")) and fits(parameters.get("dt_bias"))):
            return UNFIT_WEIGHTS
        return None if module.activation in ("silu", "swish") else "its activation is not SiLU"

    def run(self, module: Any, x: Tensor, /, *args: Any, **kwargs: Any) -> Tensor | None:
        if args:
            kwargs.update(zip(self.argument_names[1:], args, strict=False))
        cache = kwargs.get("cache", kwargs.get("cache_params"))
        past_inputs = state = depth = None
        if cache is not None:
            past_inputs, state = self.caches.read(cache, module.layer_idx)
            depth = self.caches.rollback_depth(cache, module.layer_idx)

        batch, tokens, _ = x.shape
        cu_seqlens, seq_idx = kwargs.get("cu_seq_lens_q"), kwargs.get("seq_idx")
        if cu_seqlens is not None or seq_idx is not None:
            if cu_seqlens is None or batch != 1 or state is not None or depth is not None:
                return None
            seq_idx = torch.bucketize(torch.arange(tokens), cu_seqlens[1:], out_int32=True, right=True)[None]

        x = self.mask_padding(x, kwargs.get("attention_mask"))
        steps = tokens == 1 and depth is None and not needs_gradients(past_inputs, state)
        weights = bare_weights(x, module, PROJECTIONS) if steps else None
        children = module._modules
        if weights and past_inputs is not None and state is not None and is_bare(children["norm"], GatedNorm):
            conv, norm, own = children["conv1d"]._parameters, children["norm"], module._parameters
            weights += [conv["weight"], conv.get("bias"), own["A_log"], own["dt_bias"], norm._parameters["weight"]]
            arguments: Any = (x, *weights, past_inputs, state, getattr(norm, norm.__dict__[STATE].eps_name))
            self.caches.count_token(cache, module.layer_idx)
            out = gated_delta_step(*arguments)
            self.caches.write_state(cache, module.layer_idx, state)  # Copies nothing, but the cache may take note.
            return out

        qkv, gate, beta, decay = project(module, x)
        mixed = self.convolve(module, qkv.mT, cache, past_inputs, seq_idx, recording=depth is not None)
        q, k, v = mixed.mT.split_with_sizes((module.key_dim, module.key_dim, module.value_dim), -1)
        key_shape = (batch, tokens, module.num_k_heads, module.head_k_dim)
        value_shape = (batch, tokens, module.num_v_heads, module.head_v_dim)
        inputs = (q.view(key_shape), k.view(key_shape), v.view(value_shape), decay, beta)
        if depth:
            out, states = delta_rule_with_history(module, inputs, state, depth)
        else:
            out, states = delta_rule(module, inputs, state, cache is not None, cu_seqlens)
        if cache is not None:
            # A cache goes on from the end of the row, so of packed sequences it keeps the last.
            self.caches.write_state(cache, module.layer_idx, states if cu_seqlens is None else states[-1:])

        normed = children["norm"](out.reshape(-1, module.head_v_dim), gate.reshape(-1, module.head_v_dim))
        result: Tensor = children["out_proj"](normed.reshape(batch, tokens, module.value_dim))
        return result

    def convolve(
        self, module: Any, x: Tensor, cache: Any, past: Tensor | None, seq_idx: Tensor | None, *, recording: bool
    ) -> Tensor:
        """Convolves x [B, C, T], and adds it to the cache."""
        parameters = module._modules["conv1d"]._parameters
        weight, bias = parameters["weight"].squeeze(1), parameters.get("bias")
        if x.shape[2] == 1 and past is not None and not recording and not needs_gradients(x, past, weight, bias):
            self.caches.count_token(cache, module.layer_idx)
            return tegula.causal_conv1d_update(x, past, weight, bias, "silu")
        width = weight.shape[1]
        earlier = None if past is None else last_inputs(past, None, width - 1)
        out = tegula.causal_conv1d_fn(x, weight, bias, seq_idx, earlier, activation="silu")
        if cache is not None:
            latest = x if seq_idx is None else x * (seq_idx == seq_idx[:, -1:])[:, None]
            self.caches.write_inputs(cache, module.layer_idx, latest, past, width)
        return cast(Tensor, out)

    def mismatch(self, module: Any) -> str | None:
        if unknown := set(self.argument_names) - KNOWN_ARGUMENTS:
            return f"its forward has the unknown arguments {sorted(unknown)}"
        # The layer's own forward logs that it is slow, which would mislead someone who is curing just that.
        logger = logging.getLogger("transformers.integrations.hub_kernels")
        was_disabled, logger.disabled = logger.disabled, True
        try:
            return trial.compare(lambda: self.decode_both_ways(module))
        finally:
            logger.disabled = was_disabled

    def decode_both_ways(self, module: Any) -> tuple[Tensor, Tensor]:
        """Runs a padded prompt and three more tokens. One of our steps is the layer's own, to try the cache's form."""
        twin, x, mask = small_twin(module), trial.noise("x", 2, 8, 8) / 8, torch.ones(2, 5)
        mask[1, 0] = 0

        def decode(*forwards: Any) -> Tensor:
            cache = self.caches.new()
            results: list[Tensor] = []
            for forward, part in zip(forwards, x.split([5, 1, 1, 1], 1), strict=True):
                named = {"attention_mask": None if results else mask, "cache_position": torch.zeros(1)}
                options = {name: value for name, value in named.items() if name in self.argument_names}
                results.append(forward(twin, part, cache, **options))
            return torch.cat(results, 1)

        ours, own = self.run, self.own_forward
        try:
            expected = decode(own, own, own, own)
        except Exception:
            if not any(sys.modules.get(package) for package in GPU_PACKAGES):
                raise
            # The layer's own forward cannot run here, so all that is left to try is that the cache works.
            uncached = ours(twin, x, attention_mask=torch.cat([mask, torch.ones(2, 3)], 1))
            assert uncached is not None
            return decode(ours, ours, ours, ours), uncached
        return decode(ours, ours, own, ours), expected


def project(module: Any, x: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The convolution's input [B, T, C], the output gate, and beta and the decay before their activations."""
    children = module._modules
    if "in_proj_qkv" in children:
        return children["in_proj_qkv"](x), children["in_proj_z"](x), children["in_proj_b"](x), children["in_proj_a"](x)
    # Qwen3-Next has two projections, which interleave these by key head.
    q, k, v, gate, beta, decay = module.fix_query_key_value_ordering(
        children["in_proj_qkvz"](x), children["in_proj_ba"](x)
    )
    return torch.cat([q.flatten(2), k.flatten(2), v.flatten(2)], -1), gate, beta, decay


def delta_rule(
    module: Any, inputs: tuple[Tensor, ...], state: Tensor | None, keep_state: bool, cu_seqlens: Tensor | None = None
) -> tuple[Tensor, Any]:
    q, k, v, decay, beta = inputs
    rule = tegula.fused_recurrent_gated_delta_rule if q.shape[1] == 1 else tegula.chunk_gated_delta_rule
    return rule(
        q,
        k,
        v,
        g=decay,
        beta=beta,
        initial_state=state,
        output_final_state=keep_state,
        use_qk_l2norm_in_kernel=True,
        use_gate_in_kernel=True,
        A_log=module._parameters["A_log"],
        dt_bias=module._parameters["dt_bias"],
        use_beta_sigmoid_in_kernel=True,
        cu_seqlens=cu_seqlens,
    )


def delta_rule_with_history(
    module: Any, inputs: tuple[Tensor, ...], state: Tensor | None, depth: int
) -> tuple[Tensor, list[Tensor]]:
    """Also returns the state before each of the last `depth` tokens, so that speculative decoding can undo them."""
    tokens = inputs[0].shape[1]
    cuts = list(range(max(tokens - depth, 1), tokens))
    outputs, states = [], []
    for piece in zip(*(tensor.tensor_split(cuts, 1) for tensor in inputs), strict=True):
        out, state = delta_rule(module, piece, state, keep_state=True)
        outputs.append(out)
        states.append(state)
    return torch.cat(outputs, 1), states


class Product(nn.Module):
    def forward(self, x: Tensor, gate: Tensor) -> Tensor:
        return x * gate


def small_twin(module: Any) -> Any:
    """A stand-in with the layer's heads, but a model width of 8."""
    heads, keys, values = module.num_v_heads, module.key_dim, module.value_dim
    if "in_proj_qkv" in module._modules:
        widths = {"in_proj_qkv": 2 * keys + values, "in_proj_z": values, "in_proj_b": heads, "in_proj_a": heads}
    else:
        widths = {"in_proj_qkvz": 2 * (keys + values), "in_proj_ba": 2 * heads}
    projections = trial.projections(**{name: (8, width) for name, width in widths.items()}, out_proj=(values, 8))
    twin = trial.stand_in(module, **projections, conv1d=trial.stand_in(module.conv1d), norm=Product())
    twin.layer_idx = 0
    return twin
