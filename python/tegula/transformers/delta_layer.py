"""What gated-delta and KDA layers share: projections, a convolution, a delta rule, a gated norm, and two cached states.

A child with a hook or an adapter is always called as a module.
"""

import logging
import sys
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, cast

import torch
from torch import Tensor, nn

import tegula
from tegula._cuda import cuda_kernels
from tegula._operator import needs_gradients
from tegula.transformers import trial
from tegula.transformers.caches import caches_for, last_inputs
from tegula.transformers.replacement import UNFIT_WEIGHTS, Replacement, has_fit_weights, is_on_gpu, is_watched

KNOWN_ARGUMENTS = {"hidden_states", "cache", "cache_params", "cache_position", "attention_mask", "kwargs"}

# Some releases call these packages' GPU kernels whatever the device, once they are installed.
GPU_PACKAGES = ("fla", "causal_conv1d")


class Projected(NamedTuple):
    qkv: Tensor
    """[B, T, C], the convolution's input."""
    gate: Tensor
    """Of the output."""
    beta: Tensor
    """Before its sigmoid."""
    decay: Tensor
    gate_options: dict[str, Any]
    """The rule's keywords that turn `decay` into its logarithm."""


class DeltaLayer(Replacement):
    absorbs: tuple[str, ...] = ("conv1d",)
    key_width: ClassVar[str]  # the module's name for it
    # For the pickles of a release that had neither.
    has_fla: bool = False
    widest_on_gpu: int | None = None

    def __init__(self, module: nn.Module) -> None:
        super().__init__(module)
        modeling = sys.modules[self.owner.__module__]
        self.caches = caches_for(modeling, self.owner.__name__.removesuffix("GatedDeltaNet"))
        # Releases differ on which masks they apply, so this one's own function decides.
        self.mask_padding: Any = getattr(modeling, "apply_mask_to_padding_states", None)
        # transformers imports it, and runs the layer's rule on it, whenever it is installed.
        self.has_fla = sys.modules.get("fla.ops") is not None
        self.widest_on_gpu = cuda_kernels[self.rule(2).__name__].widest

    @abstractmethod
    def project(self, module: Any, x: Tensor) -> Projected: ...

    @abstractmethod
    def split_heads(self, module: Any, mixed: Tensor) -> tuple[Tensor, ...]:
        """q, k and v, from [B, T, C]."""

    @abstractmethod
    def rule(self, tokens: int) -> Callable[..., Any]: ...

    @abstractmethod
    def finish(self, module: Any, out: Tensor, gate: Tensor) -> Tensor:
        """The layer's result, from the rule's."""

    @abstractmethod
    def small_twin(self, module: Any) -> Any:
        """A stand-in with a model width of 8, which is layer 0."""

    def step(self, module: Any, x: Tensor, cache: Any, past_inputs: Tensor, state: Tensor) -> Tensor | None:
        """One token in a single call that updates both states in place, if there is such a call for this layer."""
        return None

    def obstacle(self, module: Any) -> str | None:
        conv = module._modules["conv1d"]
        if type(conv) is not nn.Conv1d or is_watched(conv):
            return "its convolution is wrapped or hooked"
        if not has_fit_weights(conv):
            return UNFIT_WEIGHTS
        return None if module.activation in ("silu", "swish") else "its activation is not SiLU"

    def gpu_obstacle(self, module: Any) -> str | None:
        if self.widest_on_gpu and getattr(module, self.key_width) > self.widest_on_gpu:
            return f"its keys are wider than the {self.widest_on_gpu} that the CUDA kernel takes"
        return None

    def describe(self, module: Any) -> str:
        if self.has_fla and is_on_gpu(module):
            return f"{self.operators}, for single tokens; prompts stay with flash-linear-attention"
        return self.operators

    def run(self, module: Any, x: Tensor, /, *args: Any, **kwargs: Any) -> Tensor | None:
        if self.has_fla and x.is_cuda and x.shape[1] > 1:
            return None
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
            cu_seqlens = cu_seqlens.to(x.device)
            places = torch.arange(tokens, device=x.device)
            seq_idx = torch.bucketize(places, cu_seqlens[1:], out_int32=True, right=True)[None]

        x = self.mask_padding(x, kwargs.get("attention_mask"))
        if tokens == 1 and depth is None and past_inputs is not None and state is not None:
            result = self.step(module, x, cache, past_inputs, state)
            if result is not None:
                return result

        qkv, gate, beta, decay, gate_options = self.project(module, x)
        mixed = self.convolve(module, qkv.mT, cache, past_inputs, seq_idx, recording=depth is not None)
        inputs = (*self.split_heads(module, mixed.mT), decay, beta)
        if depth:
            out, states = self.advance_with_history(inputs, state, depth, **gate_options)
        else:
            out, states = self.advance(inputs, state, cache is not None, cu_seqlens=cu_seqlens, **gate_options)
        if cache is not None:
            # A cache goes on from the end of the row, so of packed sequences it keeps the last.
            self.caches.write_state(cache, module.layer_idx, states if cu_seqlens is None else states[-1:])
        return self.finish(module, out, gate)

    def advance(self, inputs: tuple[Tensor, ...], state: Tensor | None, keep_state: bool, **options: Any) -> Any:
        q, k, v, decay, beta = inputs
        options.update(use_qk_l2norm_in_kernel=True, use_beta_sigmoid_in_kernel=True, output_final_state=keep_state)
        return self.rule(q.shape[1])(q, k, v, g=decay, beta=beta, initial_state=state, **options)

    def advance_with_history(
        self, inputs: tuple[Tensor, ...], state: Tensor | None, depth: int, **options: Any
    ) -> tuple[Tensor, list[Any]]:
        """Also returns the state before each of the last `depth` tokens, which speculative decoding may undo."""
        tokens = inputs[0].shape[1]
        cuts = list(range(max(tokens - depth, 1), tokens))
        outputs, states = [], []
        for piece in zip(*(tensor.tensor_split(cuts, 1) for tensor in inputs), strict=True):
            out, state = self.advance(piece, state, keep_state=True, **options)
            outputs.append(out)
            states.append(state)
        return torch.cat(outputs, 1), states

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
        twin, x, mask = self.small_twin(module), trial.noise("x", 2, 8, 8) / 8, torch.ones(2, 5)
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


class Product(nn.Module):
    def forward(self, x: Tensor, gate: Tensor) -> Tensor:
        return x * gate
