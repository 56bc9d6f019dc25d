"""Fused operators for PyTorch, written in C++ on tiles."""

from tegula import _torch_release  # noqa: F401 (first, before any module can miss a part of torch)

# isort: split
from tegula import _elementwise, ascend, compat, distributed, geometry, kit, special, triton  # noqa: F401
from tegula._activation import geglu, gelu, silu, swiglu
from tegula._attention import flash_attention, merge_attention, paged_attention
from tegula._convolution import causal_conv1d_fn, causal_conv1d_update
from tegula._delta_rule import chunk_gated_delta_rule, fused_recurrent_gated_delta_rule
from tegula._experts import fused_moe
from tegula._kda import chunk_kda, fused_recurrent_kda
from tegula._linear import linear
from tegula._matmul import grouped_matmul, matmul
from tegula._norm import add_rms_norm, layer_norm, layer_norm_quant, rms_norm, rms_norm_gated, rms_norm_quant
from tegula._operator import FallbackWarning
from tegula._packed_weight import PackedWeight, pack_weight
from tegula._paged_cache import copy_blocks, write_paged_cache
from tegula._quant_matmul import dynamic_quant, quant_matmul
from tegula._rotary import apply_rotary
from tegula._routing import moe_combine, moe_expand, moe_sort, moe_topk
from tegula._sampling import sample
from tegula._triangular import unit_tri_inv
from tegula.gemm.tuning_file import use_winners as _use_winners
from tegula.transformers import accelerate, acceleration_report, restore

__all__ = [
    "FallbackWarning",
    "PackedWeight",
    "accelerate",
    "acceleration_report",
    "add_rms_norm",
    "apply_rotary",
    "ascend",
    "causal_conv1d_fn",
    "causal_conv1d_update",
    "chunk_gated_delta_rule",
    "chunk_kda",
    "compat",
    "copy_blocks",
    "distributed",
    "dynamic_quant",
    "flash_attention",
    "fused_moe",
    "fused_recurrent_gated_delta_rule",
    "fused_recurrent_kda",
    "geglu",
    "gelu",
    "geometry",
    "grouped_matmul",
    "kit",
    "layer_norm",
    "layer_norm_quant",
    "linear",
    "matmul",
    "merge_attention",
    "moe_combine",
    "moe_expand",
    "moe_sort",
    "moe_topk",
    "pack_weight",
    "paged_attention",
    "quant_matmul",
    "restore",
    "rms_norm",
    "rms_norm_gated",
    "rms_norm_quant",
    "sample",
    "silu",
    "special",
    "swiglu",
    "triton",
    "unit_tri_inv",
    "write_paged_cache",
]

_use_winners()
