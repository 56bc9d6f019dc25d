"""What the geometry operators do to their arguments. A wrong type passes through, for the operator to name."""

from typing import Any

import numpy as np
from torch import Tensor

from tegula._operator import has_values, refuse


def detached(argument: Any) -> Any:
    """Indices have no derivative, so an input that needs gradients can still go to the kernel."""
    return argument.detach() if isinstance(argument, Tensor) else argument


def per_axis(argument: Any, axes: int) -> Any:
    """One number stands for the same along every axis."""
    if isinstance(argument, Tensor | np.ndarray | np.generic):
        argument = argument.tolist()
    return [argument] * axes if isinstance(argument, int | float) else argument


def check_different(operator: str, name: str, values: Tensor) -> None:
    if has_values(values) and len(values.unique()) < len(values):
        refuse(operator, name, "all different", "a repeat")
