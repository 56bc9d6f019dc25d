"""Weights laid out ahead of time in the order in which `linear` reads them."""

import pickle
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from tegula import _native
from tegula._operator import native, refuse
from tegula._quantised_weight import PANEL_TYPES, Codes, quantise, refuse_state

_FLOAT_FORMAT = 1
_QUANTISED_FORMAT = 2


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


def from_panels(panels: Tensor, out_features: int, in_features: int, group_size: int) -> Tensor:
    if not panels.is_floating_point():
        return Codes.from_panels(panels, out_features, in_features, group_size).dequantise()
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

    def __init__(self, weight: Tensor, quantize: str | None = None, group_size: int = 128) -> None:
        if quantize is not None and (not isinstance(quantize, str) or quantize not in PANEL_TYPES):
            refuse("pack_weight", "quantize", "None, 'int8' or 'int4'", repr(quantize))
        if not isinstance(group_size, int) or group_size < 1:
            refuse("pack_weight", "group_size", "a positive integer", repr(group_size))
        if isinstance(weight, Tensor) and weight.dim() not in (2, 3):
            refuse("pack_weight", "weight", "[N, K] or [E, N, K]", list(weight.shape))

        self._in_panels, self._group_size = True, 0
        if quantize is not None and isinstance(weight, Tensor):
            row = max(weight.shape[-1], 1)
            self._group_size = row if quantize == "int8" else min(int(group_size), row)
            self._data = quantise(weight.detach(), quantize == "int4", self._group_size)
        elif isinstance(weight, Tensor) and _native.has_matrix_unit(weight.dtype):
            # Products that go to PyTorch need the weight as it lies.
            self._in_panels, self._data = False, weight.clone(memory_format=torch.contiguous_format)
        else:
            self._data = _to_panels(weight)
        self._shape = tuple(weight.shape)

    @property
    def shape(self) -> torch.Size:
        return torch.Size(self._shape)

    @property
    def dtype(self) -> torch.dtype:
        """The type that `unpack` gives: the weight's own, or float32 if it is quantised."""
        return torch.float32 if self.quantize else self._data.dtype

    @property
    def device(self) -> torch.device:
        return self._data.device

    @property
    def quantize(self) -> str | None:
        """None, "int8" or "int4"."""
        return None if self._data.is_floating_point() else "int8" if self._data.dtype == torch.int8 else "int4"

    @property
    def nbytes(self) -> int:
        """The memory that it holds, with scales and padding."""
        return self._data.numel() * self._data.element_size()

    def unpack(self) -> Tensor:
        """Returns the weight as a new tensor. If it is quantised, these are exactly the values that `linear` uses."""
        if self.quantize:
            return self._codes().dequantise()
        weight = from_panels(self._data, self._shape[-2], self._shape[-1], 0) if self._in_panels else self._data
        return weight.clone(memory_format=torch.contiguous_format)

    def _codes(self) -> Codes:
        return Codes.from_panels(self._data, self._shape[-2], self._shape[-1], self._group_size)

    def __repr__(self) -> str:
        kind = f"quantize={self.quantize!r}" if self.quantize else f"dtype={self.dtype}"
        groups = f", group_size={self._group_size}" if self.quantize == "int4" else ""
        return f"PackedWeight(shape={list(self._shape)}, {kind}{groups})"

    def __getstate__(self) -> dict[str, Any]:
        if self.quantize:
            return {"format": _QUANTISED_FORMAT, **self._codes().to_state()}
        return {"format": _FLOAT_FORMAT, "weight": self.unpack().detach()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if not isinstance(state, dict):
            refuse_state("it", "a dict", type(state).__name__)
        if state.get("format") == _QUANTISED_FORMAT:
            codes = Codes.from_state(state)
            self._in_panels, self._group_size = True, codes.group_size
            self._data, self._shape = codes.to_panels(), tuple(codes.codes.shape)
        elif state.get("format") != _FLOAT_FORMAT:
            raise ValueError(
                f"tegula.PackedWeight: this release reads formats {_FLOAT_FORMAT} and {_QUANTISED_FORMAT}, "
                f"got {state.get('format')!r}; a newer tegula may have saved it"
            )
        elif isinstance(weight := state.get("weight"), Tensor):
            PackedWeight.__init__(self, weight)
        else:
            refuse_state("weight", "a tensor", type(weight).__name__)


torch.serialization.add_safe_globals([PackedWeight])
# PyTorch would send the state's tensors as shared memory, and they are gone before another process can open it.
ForkingPickler.register(PackedWeight, lambda weight: (pickle.loads, (pickle.dumps(weight),)))


def pack_weight(weight: Tensor, *, quantize: str | None = None, group_size: int = 128) -> PackedWeight:
    """Packs weight, [N, K] or [E, N, K], so that `linear` need not rearrange it at every call.

    quantize="int8" keeps a byte for each value and a scale for each row. "int4" keeps half a byte, with a scale and an
    offset for each group_size neighbours in a row. A quantised weight must be finite, and gets no gradient.
    """
    return PackedWeight(weight, quantize, group_size)
