"""Where sequences and their chunks lie, for the plain PyTorch forms. src/core/sequences.h does this for kernels."""

import itertools

import torch
from torch import Tensor

from tegula._operator import refuse


def sequence_bounds(
    name: str, cu_seqlens: Tensor | None, batch: int, tokens: int, argument: str = "cu_seqlens"
) -> list[int]:
    """The bounds of the sequences in [batch, tokens, ...], with those two axes flattened into one."""
    if cu_seqlens is None:
        return [index * tokens for index in range(batch + 1)]
    bounds: list[int] = cu_seqlens.tolist()
    if bounds[0] != 0 or bounds[-1] != tokens or bounds != sorted(bounds):
        refuse(name, argument, f"non-decreasing from 0 to {tokens}", bounds)
    return bounds


class Chunks:
    """Cuts a leading axis of tokens into chunks, which restart with each sequence, and pads them to one width."""

    def __init__(self, bounds: list[int], length: int, device: torch.device) -> None:
        starts = [range(begin, end, length) for begin, end in itertools.pairwise(bounds)]
        spans = [(at, min(length, each.stop - at)) for each in starts for at in each]
        self.counts = [len(each) for each in starts]
        """How many chunks each sequence has."""
        self.width = max([1, *(size for _, size in spans)])
        """The length of the longest chunk."""

        first, size = torch.tensor(spans, dtype=torch.int64, device=device).view(-1, 2, 1).unbind(1)
        place = torch.arange(self.width, device=device)
        self.is_real = place < size
        """[chunks, width], false in the padding."""
        self._tokens = first + torch.minimum(place, size - 1)
        # A stable sort finds the real places without a size that depends on values.
        self._real_places = (~self.is_real).flatten().byte().argsort(stable=True)[: bounds[-1]]

    def split(self, x: Tensor, *, repeat_last: bool = False) -> Tensor:
        """From [T, ...] to [chunks, width, ...], padded with zeros or with each chunk's last token."""
        chunks = x[self._tokens]
        return chunks if repeat_last else chunks.where(self.is_real[(..., *[None] * (x.dim() - 1))], 0)

    def join(self, chunks: Tensor) -> Tensor:
        """The inverse of `split`."""
        return chunks.flatten(0, 1)[self._real_places]
