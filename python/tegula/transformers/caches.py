"""Where a gated-delta or KDA layer keeps its two states, in each generation of transformers' cache.

States stay in the form that transformers gives them, so a cache can pass between plain and accelerated calls. The
convolution's is the last W inputs, [B, C, W], one more than it needs; the rule's is [B, H, K, V].
"""

import sys
from types import ModuleType, SimpleNamespace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


class ListCaches:
    """Up to 5.4: each model has a cache class of its own, with a list of tensors for each state."""

    def __init__(self, cache_class: type) -> None:
        self.cache_class = cache_class

    def new(self) -> Any:
        """An empty cache for a single layer."""
        return self.cache_class(SimpleNamespace(layer_types=["linear_attention"], num_hidden_layers=1))

    def read(self, cache: Any, index: int) -> tuple[Tensor, Tensor] | tuple[None, None]:
        return cache.conv_states[index], cache.recurrent_states[index]

    def rollback_depth(self, cache: Any, index: int) -> int | None:
        """For how many of the last tokens the cache wants the rule's state, or None if it cannot be rolled back."""
        return None

    def count_token(self, cache: Any, index: int) -> None:
        """Tells the cache of one token whose convolution state was updated in place."""

    def write_inputs(self, cache: Any, index: int, inputs: Tensor, previous: Tensor | None, width: int) -> None:
        cache.conv_states[index] = last_inputs(inputs, previous, width)

    def write_state(self, cache: Any, index: int, state: Any) -> None:
        cache.recurrent_states[index] = state


class LayerCaches(ListCaches):
    """5.5 to 5.13: the common cache class, with an object for each layer."""

    def new(self) -> Any:
        return self.cache_class(layers=[sys.modules[self.cache_class.__module__].LinearAttentionLayer()])

    def read(self, cache: Any, index: int) -> tuple[Tensor, Tensor] | tuple[None, None]:
        if not cache.has_previous_state(index):
            return None, None
        return cache.layers[index].conv_states, cache.layers[index].recurrent_states

    def write_inputs(self, cache: Any, index: int, inputs: Tensor, previous: Tensor | None, width: int) -> None:
        cache.update_conv_state(last_inputs(inputs, previous, width), index)

    def write_state(self, cache: Any, index: int, state: Any) -> None:
        cache.update_recurrent_state(state, index)


class IndexedCaches(LayerCaches):
    """5.14 to 5.20: a layer may have several states, and may keep all its inputs so as to be rolled back."""

    def read(self, cache: Any, index: int) -> tuple[Tensor, Tensor] | tuple[None, None]:
        if not cache.has_previous_state(index, state_idx=0):
            return None, None
        return cache.layers[index].conv_states[0], cache.layers[index].recurrent_states[0]

    def rollback_depth(self, cache: Any, index: int) -> int | None:
        return 0 if cache.layers[index].record_past else None

    def write_inputs(self, cache: Any, index: int, inputs: Tensor, previous: Tensor | None, width: int) -> None:
        cache.update_conv_state(inputs, index, conv_kernel_size=width)


class AccessorCaches(IndexedCaches):
    """5.21 to 5.24: the cache has methods for what was read from its layers."""

    def read(self, cache: Any, index: int) -> tuple[Tensor, Tensor] | tuple[None, None]:
        return cache.get_conv_state(index), cache.get_recurrent_state(index)

    def rollback_depth(self, cache: Any, index: int) -> int | None:
        return 0 if cache.is_recording_past(index) else None


class CountingCaches(AccessorCaches):
    """From 5.25: a layer counts its tokens, and the rule's state can be rolled back too."""

    def rollback_depth(self, cache: Any, index: int) -> int | None:
        return cache.get_recurrent_states_to_keep(index) if cache.is_recording_past(index) else None

    def count_token(self, cache: Any, index: int) -> None:
        cache.increase_count(index, 0)


def caches_for(modeling: ModuleType, family: str) -> ListCaches:
    """Picks by feature and not by version number, which says little about a development install."""
    if hasattr(modeling, f"{family}DynamicCache"):
        return ListCaches(getattr(modeling, f"{family}DynamicCache"))
    cache_class = sys.modules["transformers.cache_utils"].Cache
    if hasattr(cache_class, "increase_count"):
        return CountingCaches(cache_class)
    if hasattr(cache_class, "get_conv_state"):
        return AccessorCaches(cache_class)
    if hasattr(cache_class, "activate_past_recording"):
        return IndexedCaches(cache_class)
    return LayerCaches(cache_class)


def last_inputs(inputs: Tensor, previous: Tensor | None, width: int) -> Tensor:
    """A copy of the last `width` tokens of `previous` followed by `inputs`, with zeros before the first."""
    if previous is not None:
        inputs = torch.cat([previous, inputs[..., -width:]], -1)
    return F.pad(inputs, (width - inputs.shape[-1], 0))
