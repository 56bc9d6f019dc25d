"""Exports."""

from tegula._activation import geglu, gelu, silu
from tegula._norm import add_rms_norm, layer_norm, layer_norm_quant, rms_norm_quant
from tegula._rotary import apply_rotary
from tegula._sampling import sample

__all__ = [
    "add_rms_norm",
    "apply_rotary",
    "geglu",
    "gelu",
    "layer_norm",
    "layer_norm_quant",
    "rms_norm_quant",
    "sample",
    "silu",
]
