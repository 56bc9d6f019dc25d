"""Weights laid out ahead of time in the order in which `linear` reads them."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from tegula import _native
from tegula._operator import native, refuse

_PICKLE_FORMAT = 1


def _interleave(dtype: torch.dtype) -> int:
    """How many consecutive input features a panel keeps side by side; see src/gemm/panel.h."""
    return 2 if dtype == torch.bfloat16 else 1


@native("pack_weight")
def _to_panels(weight: Tensor) -> Tensor:
    width, run = _native.panel_width(), _interleave(weight.dtype)
    padded = F.pad(weight, (0, -weight.shape[-1] % run, 0, -weight.shape[-2] % width))
    *experts, features, depth = padded.shape
    panels = padded.reshape(*experts, features // width, width, depth // run, run).transpose(-3, -2)
    return panels.reshape(*experts, features // width, depth, width).contiguous()


def from_panels(panels: Tensor, out_features: int, in_features: int) -> Tensor:
    *experts, count, depth, width = panels.shape
    run = _interleave(panels.dtype)
    rows = panels.reshape(*experts, count, depth // run, width, run).transpose(-3, -2)
    return rows.reshape(*experts, count * width, depth)[..., :out_features, :in_features]


class PackedWeight:
    """A copy of a weight in the layout that suits this CPU, made by `pack_weight`.

    It does not follow later changes to the weight. Its pickled form is the same on every CPU.
    """

    # Pickles name the class by this path.
    __module__ = "tegula"

    def __init__(self, weight: Tensor) -> None:
        if isinstance(weight, Tensor) and weight.dim() not in (2, 3):
            refuse("pack_weight", "weight", "[N, K] or [E, N, K]", list(weight.shape))
        # Products that go to PyTorch need the weight as it lies.
        self._in_panels = not isinstance(weight, Tensor) or not _native.has_matrix_unit(weight.dtype)
        self._data = _to_panels(weight) if self._in_panels else weight.clone(memory_format=torch.contiguous_format)
        self._shape = tuple(weight.shape)

    @property
    def shape(self) -> torch.Size:
        return torch.Size(self._shape)

    @property
    def dtype(self) -> torch.dtype:
        return self._data.dtype

    @property
    def device(self) -> torch.device:
        return self._data.device

    def unpack(self) -> Tensor:
        """Returns the weight as a new tensor."""
        weight = from_panels(self._data, *self._shape[-2:]) if self._in_panels else self._data
        return weight.clone(memory_format=torch.contiguous_format)

    def __repr__(self) -> str:
        return f"PackedWeight(shape={list(self._shape)}, dtype={self.dtype})"

    def __getstate__(self) -> dict[str, Any]:
        return {"format": _PICKLE_FORMAT, "weight": self.unpack().detach()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state.get("format") != _PICKLE_FORMAT:
            raise ValueError(
                f"tegula.PackedWeight: this release reads format {_PICKLE_FORMAT}, got {state.get('format')!r}; "
                "a newer tegula may have saved it"
            )
        PackedWeight.__init__(self, state["weight"])


torch.serialization.add_safe_globals([PackedWeight])


def pack_weight(weight: Tensor, *, quantize: str | None = None, group_size: int = 128) -> PackedWeight:
    """Packs weight, [N, K] or [E, N, K], so that `linear` need not rearrange it at every call.

    quantize must be None. group_size matters only to quantised weights.
    """
    if quantize is not None:
        refuse("pack_weight", "quantize", "None", repr(quantize))
    if not isinstance(group_size, int) or group_size < 1:
        refuse("pack_weight", "group_size", "a positive integer", repr(group_size))
    return PackedWeight(weight)
