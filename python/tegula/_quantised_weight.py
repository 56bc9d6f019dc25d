"""Weights as int8 or int4 codes: in panels for the kernels (see src/gemm/quantised.h), and plainly for pickles."""

from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor
from torch.nn import functional as F

from tegula._operator import native

PANEL_TYPES = {"int8": torch.int8, "int4": torch.uint8}

_WIDTH = 16
_BUNDLE = 64
_STEP = 8
_HEADER_BYTES = 4 * _WIDTH


def _ceil_div(value: int, divisor: int) -> int:
    return (value + divisor - 1) // divisor


class _Layout:
    def __init__(self, is_int4: bool, out_features: int, in_features: int, group_size: int) -> None:
        step_bytes = _STEP * _WIDTH // (2 if is_int4 else 1)
        self.panels = _ceil_div(out_features, _BUNDLE) * _BUNDLE // _WIDTH
        self.groups = _ceil_div(in_features, group_size)
        self.group_steps = _ceil_div(group_size, _STEP)
        self.group_bytes = _HEADER_BYTES + self.group_steps * step_bytes
        steps = in_features // group_size * self.group_steps + _ceil_div(in_features % group_size, _STEP)
        self.panel_bytes = self.groups * _HEADER_BYTES + steps * step_bytes
        self.runs = (self.group_steps, _WIDTH, _STEP // 2) if is_int4 else (self.group_steps * _STEP, _WIDTH, 1)
        """The shape of a group's bytes: runs along the depth, columns, and the bytes of a run."""


def _fake_quantise(weight: Tensor, is_int4: bool, group_size: int) -> Tensor:
    layout = _Layout(is_int4, weight.shape[-2], weight.shape[-1], group_size)
    dtype = torch.uint8 if is_int4 else torch.int8
    return weight.new_empty(*weight.shape[:-2], layout.panels, layout.panel_bytes, dtype=dtype)


@native("pack_weight_quantised", fake=_fake_quantise, composite=True)
def quantise(weight: Tensor, is_int4: bool, group_size: int) -> Tensor:
    """It happens once, and every device must get the same codes, so the CPU does it for all."""
    panels: Tensor = torch.ops.tegula.pack_weight_quantised(weight.cpu(), is_int4, group_size)
    return panels.to(weight.device)


def _split_nibbles(pairs: Tensor) -> Tensor:
    return torch.stack([pairs & 15, pairs >> 4], -1).flatten(-2)


def _join_nibbles(codes: Tensor) -> Tensor:
    codes = F.pad(codes, (0, codes.shape[-1] % 2))
    return codes[..., 0::2] | codes[..., 1::2] << 4


class Codes(NamedTuple):
    """The weight is scales * (codes - zeros / 16), with a scale and a zero for each group of a row."""

    codes: Tensor
    """[..., N, K]: int8, or uint8 below 16."""
    scales: Tensor
    """float32 [..., N, groups], with 16 significant bits."""
    zeros: Tensor
    """uint8 [..., N, groups]."""
    group_size: int

    @classmethod
    def from_panels(cls, panels: Tensor, out_features: int, in_features: int, group_size: int) -> "Codes":
        is_int4 = panels.dtype == torch.uint8
        layout = _Layout(is_int4, out_features, in_features, group_size)
        padded = F.pad(panels, (0, layout.groups * layout.group_bytes - layout.panel_bytes))
        groups = padded.reshape(*panels.shape[:-1], layout.groups, layout.group_bytes)

        headers = groups[..., :_HEADER_BYTES].contiguous().view(torch.int32).mT.flatten(-3, -2)[..., :out_features, :]
        codes = groups[..., _HEADER_BYTES:].unflatten(-1, layout.runs).movedim(-2, -4).flatten(-5, -4).flatten(-2)
        codes = (_split_nibbles(codes) if is_int4 else codes)[..., :out_features, :, :group_size].flatten(-2)
        scales, zeros = (headers & ~0xFF).view(torch.float32), (headers & 0xFF).to(torch.uint8)
        return cls(codes[..., :in_features], scales, zeros, group_size)

    def to_panels(self) -> Tensor:
        is_int4 = self.codes.dtype == torch.uint8
        *experts, out_features, in_features = self.codes.shape
        layout = _Layout(is_int4, out_features, in_features, self.group_size)
        rows = (0, layout.panels * _WIDTH - out_features)

        headers = F.pad(self.scales.view(torch.int32) | self.zeros, (0, 0, *rows))
        headers = headers.reshape(*experts, layout.panels, _WIDTH, layout.groups).mT
        codes = F.pad(self.codes, (0, -in_features % self.group_size, *rows))
        codes = codes.reshape(*experts, layout.panels, _WIDTH, layout.groups, self.group_size)
        codes = F.pad(codes, (0, -self.group_size % _STEP))
        runs = (_join_nibbles(codes) if is_int4 else codes).unflatten(-1, layout.runs[::2]).movedim(-4, -2)
        header_bytes = headers.clone(memory_format=torch.contiguous_format).view(codes.dtype)
        return torch.cat([header_bytes, runs.flatten(-3)], -1).flatten(-2)[..., : layout.panel_bytes].contiguous()

    def dequantise(self) -> Tensor:
        """Exact in float32."""
        in_features = self.codes.shape[-1]
        codes = F.pad(self.codes, (0, -in_features % self.group_size)).reshape(*self.scales.shape, self.group_size)
        weight = codes.float().sub_(self.zeros.float()[..., None] / 16).mul_(self.scales[..., None])
        return weight.flatten(-2)[..., :in_features].contiguous()

    def to_state(self) -> dict[str, Any]:
        """Each tensor has memory of its own, since a pickle holds the whole storage of a view."""
        if self.codes.dtype == torch.int8:
            state: dict[str, Any] = {"quantize": "int8"}
            tensors = {"codes": self.codes, "scales": self.scales}
        else:
            state = {"quantize": "int4", "group_size": self.group_size}
            tensors = {"codes": _join_nibbles(self.codes), "scales": self.scales, "zeros": self.zeros}
        state["shape"] = list(self.codes.shape)
        return state | {name: x.clone(memory_format=torch.contiguous_format) for name, x in tensors.items()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Codes":
        quantize, shape = state.get("quantize"), state.get("shape")
        if not isinstance(quantize, str) or quantize not in PANEL_TYPES:
            refuse_state("quantize", "'int8' or 'int4'", repr(quantize))
        if not (isinstance(shape, list) and len(shape) in (2, 3) and all(type(n) is int and n >= 0 for n in shape)):
            refuse_state("shape", "[N, K] or [E, N, K]", repr(shape))
        *rows, in_features = shape
        longest = max(in_features, 1)
        group_size = state.get("group_size") if quantize == "int4" else longest
        if type(group_size) is not int or not 1 <= group_size <= longest:
            refuse_state("group_size", f"an integer from 1 to {longest}", repr(group_size))

        groups = [*rows, _ceil_div(in_features, group_size)]
        scales = _tensor_in(state, "scales", torch.float32, groups)
        if not scales.is_meta and not (scales.isfinite() & (scales.view(torch.int32) & 0xFF == 0)).all():
            refuse_state("scales", "finite, with at most 16 significant bits", "other values")
        if quantize == "int8":
            codes, zeros = _tensor_in(state, "codes", torch.int8, shape), torch.zeros_like(scales, dtype=torch.uint8)
        else:
            pairs = _tensor_in(state, "codes", torch.uint8, [*rows, _ceil_div(in_features, 2)])
            codes, zeros = _split_nibbles(pairs)[..., :in_features], _tensor_in(state, "zeros", torch.uint8, groups)
        return cls(codes, scales, zeros, group_size)


def refuse_state(field: str, requirement: str, got: object) -> NoReturn:
    raise ValueError(f"tegula.PackedWeight: the saved state is damaged: {field} must be {requirement}, got {got}")


def _tensor_in(state: dict[str, Any], field: str, dtype: torch.dtype, shape: list[int]) -> Tensor:
    value = state.get(field)
    if not isinstance(value, Tensor) or value.layout != torch.strided:
        refuse_state(field, "a dense tensor", type(value).__name__)
    if value.dtype != dtype or list(value.shape) != shape:
        refuse_state(field, f"{dtype} {shape}", f"{value.dtype} {list(value.shape)}")
    return value
