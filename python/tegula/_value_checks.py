"""The plain forms' checks of what tensors hold. Each is skipped where Python cannot read a tensor."""

from torch import Tensor

from tegula._operator import has_values, refuse


def check_values(operator: str, argument: str, requirement: str, values: Tensor, are_valid: Tensor) -> None:
    if has_values(values) and not are_valid.all():
        refuse(operator, argument, requirement, values[~are_valid][0].item())


def _check_range(operator: str, argument: str, values: Tensor, begin: int, end: int, wording: str) -> None:
    """The bounds may be symbolic while a graph is traced, so they are not put into words before that is ruled out."""
    if has_values(values):
        wide = values.long()  # A bound could wrap round in int32.
        if (outside := (wide < begin) | (wide >= end)).any():
            refuse(operator, argument, wording.format(begin=begin, end=end, last=end - 1), values[outside][0].item())


# These differ only in their words, which follow those of the kernels that they stand in for.


def check_between(operator: str, argument: str, values: Tensor, lowest: int, highest: int) -> None:
    _check_range(operator, argument, values, lowest, highest + 1, "from {begin} to {last}")


def check_below(operator: str, argument: str, values: Tensor, bound: int) -> None:
    _check_range(operator, argument, values, 0, bound, "in [0, {end})")


def check_indices(operator: str, argument: str, indices: Tensor, begin: int, end: int) -> None:
    _check_range(operator, argument, indices, begin, end, "within [{begin}, {end})")
