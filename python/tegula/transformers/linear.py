"""Linear layers, run on their weights as they lie, or on quantised ones."""

from typing import Any

from torch import Tensor, nn
from torch.nn.modules.linear import NonDynamicallyQuantizableLinear

import tegula
from tegula.transformers.quantised_parameter import QuantisedParameter, fits_a_product
from tegula.transformers.replacement import UNFIT_WEIGHTS, Replacement, forward_owner, has_fit_bias


class Linear(Replacement):
    operators = "linear"
    quantisable = ("weight",)

    @staticmethod
    def covers(module: nn.Module) -> bool:
        # nn.MultiheadAttention reads the weight of this subclass, and never calls it.
        return forward_owner(module) is nn.Linear and not isinstance(module, NonDynamicallyQuantizableLinear)

    def obstacle(self, module: Any) -> str | None:
        is_fit = fits_a_product(module._parameters.get("weight"), self.transposed)
        return None if is_fit and has_fit_bias(module) else UNFIT_WEIGHTS

    def run(self, module: Any, x: Tensor, /) -> Tensor:
        weight, bias = module._parameters["weight"], module._parameters.get("bias")
        if type(weight) is QuantisedParameter:
            return weight.project(x, bias)
        return tegula.linear(x, weight.t() if self.transposed else weight, bias)


class TransposedLinear(Linear):
    """GPT-2's `Conv1D`, a linear layer whose weight is [K, N]."""

    transposed = True

    @staticmethod
    def covers(module: nn.Module) -> bool:
        owner = forward_owner(module)
        return (owner.__module__, owner.__name__) == ("transformers.pytorch_utils", "Conv1D")
