"""Linear layers, run on their weights as they lie."""

from typing import Any

from torch import Tensor, nn
from torch.nn.modules.linear import NonDynamicallyQuantizableLinear

import tegula
from tegula.transformers.replacement import UNFIT_WEIGHTS, Replacement, forward_owner, has_fit_weights


class Linear(Replacement):
    operators = "linear"

    @staticmethod
    def covers(module: nn.Module) -> bool:
        # nn.MultiheadAttention reads the weight of this subclass, and never calls it.
        return forward_owner(module) is nn.Linear and not isinstance(module, NonDynamicallyQuantizableLinear)

    def obstacle(self, module: Any) -> str | None:
        return None if has_fit_weights(module) else UNFIT_WEIGHTS

    def run(self, module: Any, x: Tensor, /) -> Tensor:
        parameters = module._parameters
        return tegula.linear(x, parameters["weight"], parameters.get("bias"))


class TransposedLinear(Linear):
    """GPT-2's `Conv1D`, a linear layer whose weight is [K, N]."""

    @staticmethod
    def covers(module: nn.Module) -> bool:
        owner = forward_owner(module)
        return (owner.__module__, owner.__name__) == ("transformers.pytorch_utils", "Conv1D")

    def run(self, module: Any, x: Tensor, /) -> Tensor:
        parameters = module._parameters
        return tegula.linear(x, parameters["weight"].t(), parameters.get("bias"))
