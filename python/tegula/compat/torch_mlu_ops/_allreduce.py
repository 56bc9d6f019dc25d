"""A product that is summed over ranks."""

import torch.distributed as dist
from torch import Tensor

from tegula._collectives import Agreement, count_pieces, refuse_transforms, sum_over_ranks
from tegula._operator import refuse
from tegula.compat.torch_mlu_ops._arguments import expect_floats
from tegula.compat.torch_mlu_ops._products import matmul

_NAME = "matmul_allreduce"


def matmul_allreduce(
    cncl_comm: "dist.ProcessGroup | None",
    a: Tensor,
    b: Tensor,
    bias: Tensor | None = None,
    c: Tensor | None = None,
    alpha: float = 1.0,
    beta: float = 0.0,
    block_m: int = 0,
) -> Tensor:
    """Returns the sum over the ranks of alpha * a @ b.T + beta * c + bias, for a [M, K] and b [N, K].

    cncl_comm is a process group, or None for the default one. Every rank's bias and c count. The rows go in block_m
    pieces, each travelling while the next is computed; 0 chooses the number.
    """

    def product(a: Tensor, c: Tensor | None) -> Tensor:
        return matmul(a, b, bias, c, alpha=alpha, beta=beta)

    if isinstance(cncl_comm, int):
        refuse(_NAME, "cncl_comm", "a process group that this rank is in", cncl_comm)
    with Agreement(_NAME, cncl_comm, a) as agreement:
        refuse_transforms(_NAME)
        if a.dim() != 2:
            refuse(_NAME, "a", "[M, K]", list(a.shape))
        if block_m < 0:
            refuse(_NAME, "block_m", "at least 0", block_m)
        outline = product(a[:0], None)
        shape = [len(a), outline.shape[1]]
        expect_floats(_NAME, "c", c, shape)
        count = min(block_m, len(a)) or count_pieces(len(a))
        agreement.facts = {"the result's shape": shape, "the type of a": outline.dtype, "block_m": count}
    return sum_over_ranks(
        agreement, map(product, a.tensor_split(count), [None] * count if c is None else c.tensor_split(count))
    )
