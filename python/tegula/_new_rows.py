"""Exports."""

from tegula._activation import geglu, gelu, silu
from tegula._rotary import apply_rotary

__all__ = [
    "apply_rotary",
    "geglu",
    "gelu",
    "silu",
]
