"""Exports."""

from tegula.compat.torch_mlu_ops._allreduce import matmul_allreduce
from tegula.compat.torch_mlu_ops._experts import fused_moe
from tegula.compat.torch_mlu_ops._groups import group_gemm, smooth_quant_group_gemm
from tegula.compat.torch_mlu_ops._routing import (
    moe_active,
    moe_combine_result,
    moe_expand_input,
    moe_gen_idx,
    moe_sigmoid_topk,
    moe_softmax_topk,
)

__all__ = [
    "fused_moe",
    "group_gemm",
    "matmul_allreduce",
    "moe_active",
    "moe_combine_result",
    "moe_expand_input",
    "moe_gen_idx",
    "moe_sigmoid_topk",
    "moe_softmax_topk",
    "smooth_quant_group_gemm",
]
