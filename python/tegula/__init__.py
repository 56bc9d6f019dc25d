"""Fused operators for PyTorch, written in C++ on tiles."""

from tegula import compat
from tegula._activation import swiglu
from tegula._attention import flash_attention, merge_attention, paged_attention
from tegula._convolution import causal_conv1d_fn, causal_conv1d_update
from tegula._delta_rule import chunk_gated_delta_rule, fused_recurrent_gated_delta_rule
from tegula._kda import chunk_kda, fused_recurrent_kda
from tegula._linear import linear
from tegula._matmul import grouped_matmul, matmul
from tegula._new_experts import *  # noqa: F403
from tegula._new_rows import *  # noqa: F403
from tegula._norm import rms_norm, rms_norm_gated
from tegula._operator import FallbackWarning
from tegula._packed_weight import PackedWeight, pack_weight
from tegula._paged_cache import copy_blocks, write_paged_cache
from tegula._quant_matmul import dynamic_quant, quant_matmul
from tegula._triangular import unit_tri_inv
from tegula.gemm.tuning_file import use_winners as _use_winners
from tegula.transformers import accelerate, acceleration_report, restore

__all__ = [
    "FallbackWarning",
    "PackedWeight",
    "accelerate",
    "acceleration_report",
    "causal_conv1d_fn",
    "causal_conv1d_update",
    "chunk_gated_delta_rule",
    "chunk_kda",
    "compat",
    "copy_blocks",
    "dynamic_quant",
    "flash_attention",
    "fused_recurrent_gated_delta_rule",
    "fused_recurrent_kda",
    "grouped_matmul",
    "linear",
    "matmul",
    "merge_attention",
    "pack_weight",
    "paged_attention",
    "quant_matmul",
    "restore",
    "rms_norm",
    "rms_norm_gated",
    "swiglu",
    "unit_tri_inv",
    "write_paged_cache",
]

_use_winners()
