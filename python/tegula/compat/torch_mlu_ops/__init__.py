"""The functions of Cambricon's torch_mlu_ops that serving engines call, with its conventions, on Tegula's kernels."""

from tegula.compat.torch_mlu_ops._attention import flash_attention, single_query_cached_kv_attn, update_out_and_lse
from tegula.compat.torch_mlu_ops._cache import (
    copy_blocks,
    dequant_from_paged_cache,
    quant_to_paged_cache,
    reshape_paged_cache,
    swap_blocks,
)
from tegula.compat.torch_mlu_ops._new_experts import *  # noqa: F403
from tegula.compat.torch_mlu_ops._new_rows import *  # noqa: F403
