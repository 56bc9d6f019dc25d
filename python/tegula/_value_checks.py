"""The plain forms' checks of what tensors hold.

Where Python cannot read a CPU tensor, in a traced graph or under torch.func, an operator makes the check once the
values are there. Other devices then go unchecked, since waiting would stall them. So do exported graphs, which may be
loaded without Tegula.
"""

from typing import Any

import torch
from torch import Tensor

from tegula._operator import has_values, refuse


def _check(
    values: Tensor, are_valid: Tensor, operator: str, argument: str, requirement: str, bounds: list[int]
) -> None:
    if not are_valid.all():
        refuse(operator, argument, requirement.format(*bounds), values[~are_valid][0].item())


def _check_batch(
    _info: Any, axes: tuple[Any, ...], values: Tensor, are_valid: Tensor, *words: Any
) -> tuple[None, None]:
    both = [x if axis is None else x.movedim(axis, 0) for x, axis in zip((values, are_valid), axes, strict=False)]
    _check_later(*torch.broadcast_tensors(*both), *words)
    return None, None


_library = torch.library.Library("tegula", "FRAGMENT")
_library.define(
    "refuse_unless(Tensor values, Tensor are_valid, str name, str argument, str wanted, SymInt[] bounds) -> ()"
)
_library.impl("refuse_unless", _check, "CPU")
_check_later = torch.ops.tegula.refuse_unless.default
torch.library.register_fake(_check_later, lambda *_: None, lib=_library)
torch.library.register_vmap(_check_later, _check_batch, lib=_library)
torch.fx.node.has_side_effect(_check_later)


def check_values(
    operator: str, argument: str, requirement: str, values: Tensor, are_valid: Tensor, *bounds: int
) -> None:
    """The bounds may be symbolic, so they fill the requirement's braces only when it has failed."""
    if has_values(values):
        _check(values, are_valid, operator, argument, requirement, list(bounds))
    elif values.is_cpu and not torch.compiler.is_exporting():
        _check_later(values.detach(), are_valid, operator, argument, requirement, bounds)


def _check_range(operator: str, argument: str, values: Tensor, begin: int, end: int, wording: str) -> None:
    wide = values.long()  # A bound could wrap round in int32.
    check_values(operator, argument, wording, values, (wide >= begin) & (wide < end), begin, end, end - 1)


# These differ only in their words, which follow those of the kernels that they stand in for.


def check_between(operator: str, argument: str, values: Tensor, lowest: int, highest: int) -> None:
    _check_range(operator, argument, values, lowest, highest + 1, "from {0} to {2}")


def check_below(operator: str, argument: str, values: Tensor, bound: int) -> None:
    _check_range(operator, argument, values, 0, bound, "in [0, {1})")


def check_indices(operator: str, argument: str, indices: Tensor, begin: int, end: int) -> None:
    _check_range(operator, argument, indices, begin, end, "within [{0}, {1})")
