"""The functions of huawei-csl/pto-kernels 0.1.7, for any size, float type and strides."""

from tegula.compat.pto_kernels._attention import pto_flash_attention
from tegula.compat.pto_kernels._general import (
    pto_abs,
    pto_batch_matrix_square,
    pto_csr_gather,
    pto_scan_ul1,
    pto_simple_matmul,
    pto_swiglu,
)
from tegula.compat.pto_kernels._inverses import pto_tri_inv, pto_tri_inv_ns, pto_tri_inv_rec_unroll, pto_tri_inv_trick
from tegula.compat.pto_kernels._stages import (
    pto_chunk_h,
    pto_gdn_chunk_cumsum,
    pto_gdn_chunk_o,
    pto_gdn_scaled_dot_kkt,
    pto_gdn_wy_fast,
    pto_kda_chunk_h,
    pto_kda_chunk_o,
    pto_kda_gate_cumsum,
    pto_kda_kkt,
    pto_kda_wy,
)

__all__ = [
    "pto_abs",
    "pto_batch_matrix_square",
    "pto_chunk_h",
    "pto_csr_gather",
    "pto_flash_attention",
    "pto_gdn_chunk_cumsum",
    "pto_gdn_chunk_o",
    "pto_gdn_scaled_dot_kkt",
    "pto_gdn_wy_fast",
    "pto_kda_chunk_h",
    "pto_kda_chunk_o",
    "pto_kda_gate_cumsum",
    "pto_kda_kkt",
    "pto_kda_wy",
    "pto_scan_ul1",
    "pto_simple_matmul",
    "pto_swiglu",
    "pto_tri_inv",
    "pto_tri_inv_ns",
    "pto_tri_inv_rec_unroll",
    "pto_tri_inv_trick",
]
