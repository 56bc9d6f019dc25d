"""The functions of Cambricon's torch_mlu_ops that serving engines call, with its conventions, on Tegula's kernels."""

from tegula.compat.torch_mlu_ops._activations import active, per_token_smooth_quantize
from tegula.compat.torch_mlu_ops._allreduce import matmul_allreduce
from tegula.compat.torch_mlu_ops._attention import flash_attention, single_query_cached_kv_attn, update_out_and_lse
from tegula.compat.torch_mlu_ops._cache import (
    copy_blocks,
    dequant_from_paged_cache,
    quant_to_paged_cache,
    reshape_paged_cache,
    swap_blocks,
)
from tegula.compat.torch_mlu_ops._experts import fused_moe
from tegula.compat.torch_mlu_ops._groups import group_gemm, smooth_quant_group_gemm
from tegula.compat.torch_mlu_ops._norms import fused_layer_norm, fused_rms_norm
from tegula.compat.torch_mlu_ops._products import (
    batch_matmul,
    ffn,
    matmul,
    smooth_quant_matmul,
    weight_only_quant_matmul,
)
from tegula.compat.torch_mlu_ops._rotary import apply_rotary
from tegula.compat.torch_mlu_ops._routing import (
    moe_active,
    moe_combine_result,
    moe_expand_input,
    moe_gen_idx,
    moe_sigmoid_topk,
    moe_softmax_topk,
)

__all__ = [
    "active",
    "apply_rotary",
    "batch_matmul",
    "copy_blocks",
    "dequant_from_paged_cache",
    "ffn",
    "flash_attention",
    "fused_layer_norm",
    "fused_moe",
    "fused_rms_norm",
    "group_gemm",
    "matmul",
    "matmul_allreduce",
    "moe_active",
    "moe_combine_result",
    "moe_expand_input",
    "moe_gen_idx",
    "moe_sigmoid_topk",
    "moe_softmax_topk",
    "per_token_smooth_quantize",
    "quant_to_paged_cache",
    "reshape_paged_cache",
    "single_query_cached_kv_attn",
    "smooth_quant_group_gemm",
    "smooth_quant_matmul",
    "swap_blocks",
    "update_out_and_lse",
    "weight_only_quant_matmul",
]
