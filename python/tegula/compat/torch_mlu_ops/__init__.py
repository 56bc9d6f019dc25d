"""The functions of Cambricon's torch_mlu_ops that serving engines call, with its conventions, on Tegula's kernels."""

from tegula.compat.torch_mlu_ops._new_experts import *  # noqa: F403
from tegula.compat.torch_mlu_ops._new_rows import *  # noqa: F403
