"""Stand-ins for the functions that an attention layer of transformers calls: its rotary and its attention.

Each is given the function that it replaces, and calls that whenever the kernels do not apply.
"""

import functools
import inspect
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

import tegula
from tegula import _native
from tegula._linear import MEMORY_BOUND_ROWS
from tegula._operator import needs_gradients
from tegula.transformers import trial
from tegula.transformers.replacement import fits

Function = Callable[..., Any]

_KNOWN_PARAMETERS = ("module", "query", "key", "value", "attention_mask", "dropout", "scaling", "is_causal", "kwargs")
# transformers raises or warns about these.
_NOTICED_KEYWORDS = ("softcap", "output_attentions", "head_mask")


def is_jit_tracing() -> bool:
    """Under `torch.jit.trace` sizes are tensors, which the kernels' options cannot be."""
    return bool(torch.jit.is_tracing())  # type: ignore[attr-defined, no-untyped-call]


def _suit_kernels(*tensors: Any) -> bool:
    return all(fits(x) and x.is_cpu for x in tensors) and not (needs_gradients(*tensors) or is_jit_tracing())


def _rotated(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    """For [B, S, H, D]. transformers' tables hold each angle twice."""
    half = cos.shape[-1] // 2
    cos, sin = cos[..., :half], sin[..., :half]
    return tegula.apply_rotary(q, cos, sin), tegula.apply_rotary(k, cos, sin)


def _rotate_heads_first(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    q, k = _rotated(q.transpose(1, 2), k.transpose(1, 2), cos, sin)
    return q.transpose(1, 2), k.transpose(1, 2)


def _are_heads_first(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> bool:
    """Tables of another type would change that of the results."""
    return _suit_kernels(q, k, cos, sin) and q.dim() == 4 and cos.shape[-2] == q.shape[2] and cos.dtype == q.dtype


def rotate_text(own: Function, q: Tensor, k: Tensor, cos: Tensor, sin: Tensor, *args: Any, **kwargs: Any) -> Any:
    if args or kwargs or not _are_heads_first(q, k, cos, sin) or cos.dim() != 3:
        return own(q, k, cos, sin, *args, **kwargs)
    return _rotate_heads_first(q, k, cos, sin)


def rotate_multimodal(own: Function, q: Tensor, k: Tensor, cos: Tensor, sin: Tensor, *args: Any, **kwargs: Any) -> Any:
    """The tables have an angle for time, height and width, and sections of the channels take each in turn."""
    if len(args) != 1 or kwargs or not _are_heads_first(q, k, cos, sin) or cos.dim() != 4:
        return own(q, k, cos, sin, *args, **kwargs)
    cos, sin = (
        torch.cat([part[index % 3] for index, part in enumerate(table.split(args[0] * 2, -1))], -1)
        for table in (cos, sin)
    )
    return _rotate_heads_first(q, k, cos, sin)


def rotate_vision(own: Function, q: Tensor, k: Tensor, cos: Tensor, sin: Tensor, *args: Any, **kwargs: Any) -> Any:
    if args or kwargs or not _suit_kernels(q, k, cos, sin) or (q.dim(), cos.dim()) != (3, 2):
        return own(q, k, cos, sin, *args, **kwargs)
    q, k = _rotated(q[None], k[None], cos[None], sin[None])
    return q[0], k[0]


# By the name that a forward calls: the stand-in, the shapes of q and of a table's half, and any further arguments.
ROTARIES: dict[str, tuple[Function, tuple[int, ...], tuple[int, ...], tuple[Any, ...]]] = {
    "apply_rotary_pos_emb": (rotate_text, (2, 3, 5, 12), (2, 5, 6), ()),
    "apply_multimodal_rotary_pos_emb": (rotate_multimodal, (2, 3, 5, 12), (3, 2, 5, 6), ([1, 2, 3],)),
    "apply_rotary_pos_emb_vision": (rotate_vision, (5, 3, 12), (5, 6), ()),
}


@functools.cache
def rotary_for(name: str, own: Function) -> Function | None:
    """The stand-in, if it gives what the model's own function does."""
    ours, heads, angles, rest = ROTARIES[name]

    def run_both() -> tuple[Tensor, Tensor]:
        angle = trial.noise("angles", *angles).tile(2)
        arguments = (trial.noise("q", *heads), trial.noise("k", *heads), angle.cos(), angle.sin(), *rest)
        return torch.cat(ours(own, *arguments)), torch.cat(own(*arguments))

    return None if trial.compare(run_both) else functools.partial(ours, own)


def _suits_mask(mask: Any, query: Tensor, key: Tensor) -> bool:
    if type(mask) is not Tensor or not mask.is_cpu or mask.dim() != 4 or mask.shape[3] != key.shape[2]:
        return False
    return mask.dtype == torch.bool or (mask.dtype == query.dtype and not needs_gradients(mask))


class Attend:
    """transformers' "sdpa", on [B, H, S, D], with the masks that are made for it."""

    def __init__(self, own: Function) -> None:
        self.own = own
        new = (name for name in inspect.signature(own).parameters if name not in _KNOWN_PARAMETERS)
        self.unknown = (*new, *_NOTICED_KEYWORDS)

    def takes(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, kwargs: dict[str, Any]) -> bool:
        return not (
            F.scaled_dot_product_attention is not torch._C._nn.scaled_dot_product_attention
            or kwargs.get("dropout")
            or any(kwargs.get(name) is not None and kwargs[name] is not False for name in self.unknown)
            or not _suit_kernels(query, key, value)
            or not (query.dim() == key.dim() == 4 and query.shape[0] == key.shape[0])
            or not (mask is None or _suits_mask(mask, query, key))
            or (_native.has_matrix_unit(query.dtype) and query.shape[2] > MEMORY_BOUND_ROWS)
        )

    def __call__(
        self, module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, *args: Any, **kwargs: Any
    ) -> Any:
        if args or not self.takes(query, key, value, attention_mask, kwargs):
            return self.own(module, query, key, value, attention_mask, *args, **kwargs)

        is_causal = getattr(module, "is_causal", True) if kwargs.get("is_causal") is None else kwargs["is_causal"]
        queries, right = query.shape[2], -1
        if is_causal and queries > 1 and attention_mask is None:
            # Without a mask, the first query lies at the first key. The rest of a static cache is still empty.
            key, value = key[:, :, :queries], value[:, :, :queries]
            right = queries - key.shape[2]
        q, k, v = query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2)
        options = {"softmax_scale": kwargs.get("scaling"), "window_size": (-1, right), "attn_mask": attention_mask}
        return tegula.flash_attention(q, k, v, **options), None


@functools.cache
def attention_for(sdpa: Function) -> Attend | None:
    """The stand-in, if it gives what this release's function does."""
    ours = Attend(sdpa)

    def run_both() -> tuple[Tensor, Tensor]:
        module = SimpleNamespace(is_causal=True, num_key_value_groups=2, training=False)
        q, k, v = trial.noise("q", 2, 4, 3, 8), trial.noise("k", 2, 2, 5, 8), trial.noise("v", 2, 2, 5, 8)
        masks = (None, trial.noise("mask", 2, 1, 3, 5) < 1)
        got, want = ([each(module, q, k, v, mask, scaling=0.5)[0] for mask in masks] for each in (ours, sdpa))
        return torch.cat(got), torch.cat(want)

    return None if trial.compare(run_both) else ours
