"""What the functions that span ranks have in common."""

import re
import zlib
from collections.abc import Iterable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.autograd.function import once_differentiable

from tegula._operator import refuse, under_transform

_MOST_FACTS = 7


class Agreement:
    """A context for checking a call's arguments, which then tells the other ranks how that went.

    A rank that raised alone would leave the others waiting, and messages of unequal sizes can abort the process.
    """

    def __init__(self, operator: str, group: "dist.ProcessGroup | None", main_input: object) -> None:
        if not (dist.is_available() and dist.is_initialized()):
            refuse(operator, "group", "a process group", "none, since torch.distributed is not initialised")
        if group is not None and not isinstance(group, dist.ProcessGroup):
            refuse(operator, "group", "None or a process group that this rank is in", repr(group))
        self.operator, self.group = operator, group
        self.rank, self.size = dist.get_rank(group), dist.get_world_size(group)
        self.facts: dict[str, object] = {}
        """What every rank must have alike, by its name in the message."""
        self._device = main_input.device if isinstance(main_input, Tensor) else torch.device("cpu")

    def __enter__(self) -> "Agreement":
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if error is not None and not isinstance(error, Exception):
            return
        digests = [zlib.crc32(f"{name}={fact}".encode()) for name, fact in self.facts.items()]
        values = [0 if error is None else self.rank + 1, *digests] + [0] * (_MOST_FACTS - len(digests))
        # One maximum gives both ends of each value's range.
        self._extremes = torch.tensor([values, [-value for value in values]], device=self._device)
        self._exchange: Any = dist.all_reduce(self._extremes, dist.ReduceOp.MAX, self.group, async_op=True)
        if error is not None:
            self._exchange.wait()
            if type(error) in (ValueError, TypeError):
                raise type(error)(re.sub(r"^tegula\.\w+:", f"tegula.{self.operator}:", str(error))) from None

    def wait(self) -> None:
        """Raises unless every rank's arguments were good, and fit together. No data may be sent before this."""
        self._exchange.wait()
        (failed, *highest), (_, *negated_lowest) = self._extremes.tolist()
        if failed:
            raise RuntimeError(f"tegula.{self.operator}: rank {failed - 1} of the group refused its arguments")
        for (name, fact), high, negated_low in zip(self.facts.items(), highest, negated_lowest, strict=False):
            if high != -negated_low:
                refuse(self.operator, name, "the same on every rank", f"{fact} on rank {self.rank}")


def as_rows(operator: str, name: str, x: Tensor) -> Tensor:
    if not isinstance(x, Tensor) or x.dim() == 0:
        refuse(
            operator, name, "a tensor of at least one dimension", "[]" if isinstance(x, Tensor) else type(x).__name__
        )
    return x.reshape(x.shape[:-1].numel(), x.shape[-1])


def refuse_transforms(operator: str) -> None:
    if under_transform():
        raise RuntimeError(f"tegula.{operator} does not work under torch.func or in forward mode")


class _Joined(torch.autograd.Function):
    """Every rank holds the same sum and finds the same gradient for it, which is then that of its own term."""

    @staticmethod
    def forward(context: Any, *pieces: Tensor) -> Tensor:
        context.lengths = [len(piece) for piece in pieces]
        return torch.cat(pieces)

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        return torch.split_with_sizes(gradient, context.lengths)


def sum_over_ranks(agreement: Agreement, pieces: Iterable[Tensor]) -> Tensor:
    """Joins the sums of these new tensors, which it overwrites. Each travels while the next is being computed."""
    sent: list[Tensor] = []
    exchanges: list[Any] = []
    for piece in pieces:
        if not sent:
            agreement.wait()
        sent.append(piece)
        exchanges.append(dist.all_reduce(piece.detach(), group=agreement.group, async_op=True))
    for exchange in exchanges:
        exchange.wait()
    joined: Tensor = _Joined.apply(*sent) if len(sent) > 1 or sent[0].requires_grad else sent[0]
    return joined


def count_pieces(rows: int) -> int:
    """The last piece's exchange is not hidden, so more are better until one no longer repays reading the weight."""
    return min(max(rows // 128, 1), 4)
