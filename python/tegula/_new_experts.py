"""Exports."""

from tegula import distributed
from tegula._experts import fused_moe
from tegula._routing import moe_combine, moe_expand, moe_sort, moe_topk

__all__ = ["distributed", "fused_moe", "moe_combine", "moe_expand", "moe_sort", "moe_topk"]
