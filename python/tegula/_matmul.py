"""Matrix products: batched, and in groups."""

import contextlib
import itertools
from collections.abc import Collection

import torch
from torch import Tensor
from torch.nn import functional as F

from tegula import _native
from tegula._autograd import Arguments, Backward, empty_like_matrices
from tegula._linear import MEMORY_BOUND_ROWS
from tegula._operator import autocast_operand, check_float_type, native, on_pytorch, refuse


def plain_product(a: Tensor, b: Tensor, out_dtype: torch.dtype | None = None) -> Tensor:
    """`torch.matmul` for any mix of float types, which autocast does not change."""
    dtype = out_dtype or a.dtype
    with contextlib.nullcontext() if a.is_meta else torch.autocast(a.device.type, enabled=False):
        return a @ b if a.dtype == b.dtype == dtype else (a.float() @ b.float()).to(dtype)


def _unread(_arguments: Arguments, needed: Collection[str]) -> list[str]:
    """Each operand's gradient reads only the other."""
    return [name for name, other in (("a", "b"), ("b", "a")) if other not in needed]


def _backward(name: str) -> Backward:
    layouts = {"a": empty_like_matrices, "b": empty_like_matrices}
    return Backward(name, ("a", "b"), uncopied=lambda _: ("a", "b"), unread=_unread, layouts=layouts)


@native("matmul", backward=_backward("matmul_backward"))
def _matmul(a: Tensor, b: Tensor, out_dtype: torch.dtype | None) -> Tensor:
    return plain_product(a, b, out_dtype)


def _suits_matrix_unit(a: Tensor, b: Tensor, out_dtype: torch.dtype | None) -> bool:
    if not (isinstance(a, Tensor) and _native.has_matrix_unit(a.dtype) and isinstance(b, Tensor)):
        return False
    if b.dtype != a.dtype or out_dtype not in (None, a.dtype) or a.dim() < 2 or b.dim() < 2:
        return False
    rows = a.shape[:-1].numel() if b.shape[:-2].numel() == 1 else a.shape[-2]
    return rows > MEMORY_BOUND_ROWS


def matmul(a: Tensor, b: Tensor, *, out_dtype: torch.dtype | None = None) -> Tensor:
    """Returns the product of a [..., M, K] and b [..., K, N], with vectors and broadcasting as in `torch.matmul`.

    Each operand may have its own float type and any strides. Sums are fp32, and are rounded once to out_dtype, which
    is a's type by default. Under autocast the operands are cast as for `torch.matmul`.
    """
    if out_dtype is not None:
        check_float_type("matmul", "out_dtype", out_dtype)
    if torch._C._is_any_autocast_enabled():
        a, b = autocast_operand(a), autocast_operand(b)
    if _suits_matrix_unit(a, b, out_dtype):
        return on_pytorch(_matmul, a, b, out_dtype)
    return _matmul(a, b, out_dtype)


def _groups(offs: Tensor, limit: int) -> list[int]:
    """The size of each group, then that of what lies past the last."""
    ends: list[int] = [0] * len(offs) if offs.is_meta else offs.tolist()
    for index, (begin, end) in enumerate(itertools.pairwise([0, *ends])):
        if not begin <= end <= limit:
            refuse("grouped_matmul", "offs", f"non-decreasing within [0, {limit}]", f"{end} at index {index}")
    return [end - begin for begin, end in itertools.pairwise([0, *ends, limit])]


def _fake_grouped(a: Tensor, b: Tensor, offs: Tensor) -> Tensor:
    return a.new_empty(*(offs.shape if b.dim() == 2 else ()), a.shape[0], b.shape[-1])


@native("grouped_matmul", fake=_fake_grouped, backward=_backward("grouped_matmul_backward"))
def _grouped_matmul(a: Tensor, b: Tensor, offs: Tensor) -> Tensor:
    sizes = _groups(offs, a.shape[0 if b.dim() == 3 else 1])
    # A product of nothing stands for no groups, so that the result still depends on both operands.
    if not len(offs):
        nothing = plain_product(a[:, :0], b.flatten(0, -2)[:0])
        return nothing if b.dim() == 3 else nothing[None][:0]
    if b.dim() == 2:
        return torch.stack([*map(plain_product, a.split(sizes, 1)[:-1], b.split(sizes)[:-1])])
    return F.pad(torch.cat([*map(plain_product, a.split(sizes)[:-1], b.unbind())]), (0, 0, 0, sizes[-1]))


def grouped_matmul(a: Tensor, b: Tensor, offs: Tensor) -> Tensor:
    """Returns one product for each group, in a's type. offs [G], int32 or int64, holds the groups' cumulative ends.

    With a [M, K] and b [G, K, N], group g's rows of a meet b[g]. The result is [M, N], and zero past the last end.
    With a [M, K] and b [K, N], the groups cut K, and the result is [G, M, N].
    Groups may be empty. Under autocast the operands are cast as for `torch.matmul`.
    """
    if torch._C._is_any_autocast_enabled():
        a, b = autocast_operand(a), autocast_operand(b)
    return _grouped_matmul(a, b, offs)
