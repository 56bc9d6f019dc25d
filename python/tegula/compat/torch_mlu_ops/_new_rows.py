"""Exports."""

from tegula.compat.torch_mlu_ops._activations import active, per_token_smooth_quantize
from tegula.compat.torch_mlu_ops._norms import fused_layer_norm, fused_rms_norm
from tegula.compat.torch_mlu_ops._products import (
    batch_matmul,
    ffn,
    matmul,
    smooth_quant_matmul,
    weight_only_quant_matmul,
)
from tegula.compat.torch_mlu_ops._rotary import apply_rotary

__all__ = [
    "active",
    "apply_rotary",
    "batch_matmul",
    "ffn",
    "fused_layer_norm",
    "fused_rms_norm",
    "matmul",
    "per_token_smooth_quantize",
    "smooth_quant_matmul",
    "weight_only_quant_matmul",
]
