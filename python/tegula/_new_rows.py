"""Exports."""

from tegula._rotary import apply_rotary

__all__ = ["apply_rotary"]
