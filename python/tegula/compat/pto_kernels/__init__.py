"""The functions of huawei-csl/pto-kernels 0.1.7, for any size, float type and strides."""

from tegula.compat.pto_kernels._stages import pto_gdn_chunk_cumsum, pto_kda_gate_cumsum

__all__ = [
    "pto_gdn_chunk_cumsum",
    "pto_kda_gate_cumsum",
]
