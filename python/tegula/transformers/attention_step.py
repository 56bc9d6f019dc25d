"""One token of an attention layer that is built like Llama's, as two calls around the cache's update."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from tegula._attention import flash_attention
from tegula._norm import rms_norm
from tegula._operator import native
from tegula._rotary import apply_rotary
from tegula.transformers import trial
from tegula.transformers.attention_functions import Attend, is_jit_tracing
from tegula.transformers.decode_step import bare_weights, is_bare, projections
from tegula.transformers.norms import ScaledNorm, ZeroCentredNorm
from tegula.transformers.replacement import STATE, fits, forward_owner

# A trial cannot show what depends on a token's position, so only these are tried.
_FAMILIES = r"transformers\.models\.(llama|mistral|mixtral|smollm3|qwen(2|3|3_5)(_moe)?|qwen3_next)\."
_CACHE_NAMES = ("cache", "past_key_values")
_INPUTS = ("q_proj", "k_proj", "v_proj")
_WEIGHT_OFFSETS: dict[type, float] = {ScaledNorm: 0.0, ZeroCentredNorm: 1.0}

# The weights of q's and k's norms, their epsilon, and the offset of their weights.
Norms = tuple[Tensor | None, Tensor | None, float, float]
_NO_NORMS: Norms = (None, None, 0.0, 0.0)


def _fake_inputs(*args: Any, **kwargs: Any) -> list[Tensor]:
    plain: Any = attention_inputs_step
    return [each.new_empty(each.shape) for each in plain.__wrapped__(*args, **kwargs)]


@native("attention_inputs_step", fake=_fake_inputs, composite=True)
def attention_inputs_step(
    x: Tensor,
    q_weight: Tensor,
    k_weight: Tensor,
    v_weight: Tensor,
    q_bias: Tensor | None,
    k_bias: Tensor | None,
    v_bias: Tensor | None,
    q_norm: Tensor | None,
    k_norm: Tensor | None,
    cos: Tensor | None,
    sin: Tensor | None,
    head_dim: int,
    is_gated: bool,
    eps: float,
    weight_offset: float,
    packing: Sequence[int] = (),
) -> list[Tensor]:
    """q, k and v, [B, heads, 1, head_dim], and for a gated layer the whole projection of q, with the gates behind."""

    def finish(heads: Tensor, norm: Tensor | None) -> Tensor:
        if norm is not None:
            heads = rms_norm(heads, norm, eps=eps, weight_offset=weight_offset)
        if cos is not None and sin is not None:
            heads = apply_rotary(heads, *(table[..., : table.shape[-1] // 2] for table in (cos, sin)))
        return heads.transpose(1, 2)

    to_q, to_k, to_v = projections(packing, q_weight, k_weight, v_weight)
    q = to_q(x, q_bias).unflatten(2, (-1, head_dim * (1 + is_gated)))
    k, v = to_k(x, k_bias).unflatten(2, (-1, head_dim)), to_v(x, v_bias).unflatten(2, (-1, head_dim))
    return [finish(q[..., :head_dim], q_norm), finish(k, k_norm), v.transpose(1, 2), *[q] * is_gated]


@native("attention_output_step", composite=True)
def attention_output_step(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    attn_mask: Tensor | None,
    scale: float,
    weight: Tensor,
    bias: Tensor | None,
    packing: Sequence[int] = (),
) -> Tensor:
    """Attention on [B, H, S, d], and then the output projection."""
    read = flash_attention(*(each.transpose(1, 2) for each in (q, k, v)), softmax_scale=scale, attn_mask=attn_mask)
    return projections(packing, weight)[0](read.flatten(2), bias)


def _bare_norms(x: Tensor, children: dict[str, Any]) -> Norms | None:
    if "q_norm" not in children:
        return _NO_NORMS
    q_norm, k_norm = children["q_norm"], children["k_norm"]
    replacement = q_norm.__dict__.get(STATE)
    kind = type(replacement)
    if kind not in _WEIGHT_OFFSETS or not (is_bare(q_norm, kind) and is_bare(k_norm, kind)):
        return None
    q_weight, k_weight = q_norm._parameters["weight"], k_norm._parameters["weight"]
    eps = getattr(q_norm, replacement.eps_name)
    if not (q_weight.dtype is k_weight.dtype is x.dtype and eps == getattr(k_norm, replacement.eps_name)):
        return None
    return q_weight, k_weight, eps, _WEIGHT_OFFSETS[kind]


@dataclass(frozen=True)
class AttentionStep:
    """What differs between layers and releases."""

    arguments: frozenset[str]
    """Those that the forward names. It hands the rest on."""
    cache_name: str
    is_gated: bool
    may_skip_rotary: bool
    gives_cache_the_rest: bool

    def run(self, module: Any, attend: Attend, x: Tensor, kwargs: dict[str, Any]) -> tuple[Tensor, None] | None:
        """The layer's result, or None, before any side effect, if the call is not one of plain decoding."""
        if x.dim() != 3 or x.shape[1] != 1 or module.training or kwargs.get(self.cache_name) is None:
            return None
        if "attention_mask" not in kwargs or is_jit_tracing():
            return None
        tables: Any = (None, None)
        if self._rotates(module):
            tables = kwargs.get("position_embeddings") or ()
            if len(tables) != 2 or not all(fits(each) and self._suits(each, x) for each in tables):
                return None
        bare = bare_weights(x, module, _INPUTS, biased=True)
        norms = _bare_norms(x, module._modules) if bare else None
        return self._step(module, attend, x, kwargs, *bare, norms, tables) if bare and norms else None

    def _rotates(self, module: Any) -> bool:
        return not self.may_skip_rotary or bool(module.use_rope)

    @staticmethod
    def _suits(table: Tensor, x: Tensor) -> bool:
        return table.dtype is x.dtype and table.dim() == 3 and table.shape[1] == 1 and not table.requires_grad

    def _step(
        self,
        module: Any,
        attend: Attend,
        x: Tensor,
        kwargs: dict[str, Any],
        weights: list[Tensor],
        packing: list[int],
        norms: Norms,
        tables: Sequence[Tensor | None],
    ) -> tuple[Tensor, None]:
        children, rest = module._modules, {name: each for name, each in kwargs.items() if name not in self.arguments}
        biases = [children[name]._parameters.get("bias") for name in _INPUTS]
        options: Any = (*weights, *biases, *norms[:2], *tables, module.head_dim, self.is_gated, *norms[2:], packing)
        q, k, v, *with_gates = attention_inputs_step(x, *options)
        extra = {"kwargs": rest} if self.gives_cache_the_rest else {}
        k, v = kwargs[self.cache_name].update(k, v, module.layer_idx, **extra)

        mask = kwargs["attention_mask"]
        bare = None if with_gates else bare_weights(x, module, ("o_proj",), biased=True)
        if bare and attend.takes(q, k, v, mask, rest) and v.shape == k.shape and module.scaling is not None:
            (weight,), packing = bare
            bias = children["o_proj"]._parameters.get("bias")
            return attention_output_step(q, k, v, mask, module.scaling, weight, bias, packing), None
        read = attend(module, q, k, v, mask, dropout=0.0, scaling=module.scaling, **rest)[0].flatten(2)
        if with_gates:
            read = read * with_gates[0][..., module.head_dim :].flatten(2).sigmoid()
        return children["o_proj"](read), None


class _TrialCache:
    """Puts three tokens in front, and notes what else it was told."""

    def update(self, k: Tensor, v: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        self.told = args, kwargs
        past = trial.noise("past", 2, *k.shape[:2], 3, k.shape[3])
        return torch.cat([past[0], k], 2), torch.cat([past[1], v], 2)


def _small_twin(module: Any, is_gated: bool) -> tuple[Any, Norms]:
    head_dim, heads = module.head_dim, 2 * module.num_key_value_groups
    children: dict[str, Any] = trial.projections(
        q_proj=(8, heads * head_dim * (1 + is_gated)),
        k_proj=(8, 2 * head_dim),
        v_proj=(8, 2 * head_dim),
        o_proj=(heads * head_dim, 8),
    )
    norms = _NO_NORMS
    if "q_norm" in module._modules:
        children |= {name: trial.norm(name, head_dim, 0.1) for name in ("q_norm", "k_norm")}
        norms = children["q_norm"].weight, children["k_norm"].weight, 0.1, 0.0
    twin = trial.stand_in(module, **children)
    twin.training, twin.scaling = False, 0.3 / head_dim
    return twin, norms


def step_for(module: Any, own: Callable[..., Any], names: tuple[str, ...], attend: Attend) -> AttentionStep | None:
    """The step that gives what the layer's own forward does, whose arguments have these names, if there is one."""
    cache_name = next((name for name in _CACHE_NAMES if name in names), None)
    if cache_name is None or not re.match(_FAMILIES, forward_owner(module).__module__):
        return None
    if "sliding_window" in attend.unknown:  # The step leaves that to the mask.
        return None
    found: list[AttentionStep] = []

    def run_both() -> tuple[Tensor, Tensor]:
        is_gated = module.q_proj.out_features == 2 * module.o_proj.in_features
        (twin, norms), x = _small_twin(module, is_gated), trial.rows_of_every_scale(8)[:, None]
        angles = trial.noise("angles", 3, 1, module.head_dim // 2).tile(2)
        tables, mask = (angles.cos(), angles.sin()), trial.noise("mask", 3, 1, 1, 4)
        given = {"position_embeddings": tables, "attention_mask": mask, "use_cache": True}
        own_cache, our_cache = _TrialCache(), _TrialCache()
        want = own(twin, x, **given, **{cache_name: own_cache})[0]

        step = AttentionStep(
            frozenset(names), cache_name, is_gated, "use_rope" in vars(module), bool(own_cache.told[1])
        )
        weights = [twin._modules[name].weight for name in _INPUTS]
        used = tables if step._rotates(twin) else (None, None)
        got = step._step(twin, attend, x, given | {cache_name: our_cache}, weights, [], norms, used)[0]
        if our_cache.told == own_cache.told:
            found.append(step)
        return got, want

    return found[0] if trial.compare(run_both) is None and found else None
