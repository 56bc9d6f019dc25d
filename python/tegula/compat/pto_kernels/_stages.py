"""The stages of the gated delta rule (GDN), and of KDA, which has a gate for each key channel."""

from typing import Any

import torch
from torch import Tensor

from tegula._operator import native
from tegula._sequences import Chunks, sequence_bounds
from tegula.compat.pto_kernels._conventions import ABSENT, unless_absent


def _fake_sums(g: Tensor, *_: Any, **__: Any) -> Tensor:
    return g.new_empty(g.shape, dtype=torch.float32)


def _sums(name: str, g: Tensor, batch_size: int, seq_len: int, cu_seqlens: Tensor | None, chunk_size: int) -> Tensor:
    cu_seqlens = unless_absent(cu_seqlens)
    bounds = sequence_bounds(name, cu_seqlens, batch_size, seq_len if cu_seqlens is None else len(g))
    chunks = Chunks(bounds, chunk_size, g.device)
    return chunks.join(chunks.split(g.float()).cumsum(1))


@native("pto_gdn_chunk_cumsum", fake=_fake_sums)
def pto_gdn_chunk_cumsum(
    g: Tensor, batch_size: int, seq_len: int, cu_seqlens: Tensor | None = ABSENT, *, chunk_size: int = 128
) -> Tensor:
    """Returns G [T, H] in fp32, the running sum of the gates g [T, H] within each chunk."""
    return _sums("pto_gdn_chunk_cumsum", g, batch_size, seq_len, cu_seqlens, chunk_size)


@native("pto_kda_gate_cumsum", fake=_fake_sums)
def pto_kda_gate_cumsum(
    g: Tensor, batch_size: int, seq_len: int, cu_seqlens: Tensor | None = ABSENT, *, chunk_size: int = 128
) -> Tensor:
    """Returns G [T, H, K] in fp32, the running sum of the gates g [T, H, K] within each chunk."""
    return _sums("pto_kda_gate_cumsum", g, batch_size, seq_len, cu_seqlens, chunk_size)
