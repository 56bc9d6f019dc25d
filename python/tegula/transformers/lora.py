"""peft's LoRA layers. The base layer is always called as a module."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tegula._autograd import Arguments, Backward
from tegula._operator import native
from tegula.transformers import trial
from tegula.transformers.decode_step import is_bare
from tegula.transformers.linear import Linear
from tegula.transformers.replacement import Replacement, fits, forward_owner, is_watched


def _uncopied(arguments: Arguments) -> tuple[str, ...]:
    """peft keeps x itself unless it, or autocast, casts it."""
    is_cast = arguments["x"].dtype != arguments["down"].dtype or torch.is_autocast_enabled("cpu")
    return ("down", "up") if is_cast else ("x", "down", "up")


@native(
    "add_low_rank", backward=Backward("add_low_rank_backward", ("x", "down", "up"), uncopied=_uncopied, added="base")
)
def add_low_rank(base: Tensor, x: Tensor, down: Tensor, up: Tensor) -> Tensor:
    """Returns base + x @ down.T @ up.T in base's type, rounded once."""
    return (base.float() + F.linear(F.linear(x.float(), down.float()), up.float())).to(base.dtype)


class Lora(Replacement):
    operators = "low-rank update"

    @staticmethod
    def covers(module: nn.Module) -> bool:
        owner = forward_owner(module)
        return (owner.__module__, owner.__name__) == ("peft.tuners.lora.layer", "Linear")

    def obstacle(self, module: Any) -> str | None:
        if module.disable_adapters or module.merged:
            return "its adapters are disabled or merged"
        active = module.active_adapters
        if len(active) != 1 or active[0] not in module.lora_A or active[0] in module.lora_variant:
            return "its active adapters are not one plain LoRA"
        return None

    def mismatch(self, module: Any) -> str | None:
        name = module.active_adapters[0]
        layers = trial.projections(base_layer=(8, 12), lora_A=(8, 3), lora_B=(3, 12)) | {"lora_dropout": nn.Identity()}
        children = {
            key: layer if key == "base_layer" else nn.ModuleDict({name: layer}) for key, layer in layers.items()
        }
        twin, x = trial.stand_in(module, **children), trial.rows_of_every_scale(8)
        twin.scaling = {name: 0.75}
        return trial.compare(lambda: (adapt(twin, name, x), self.own_forward(twin, x)))

    def run(self, module: Any, x: Tensor, /, *args: Any, **kwargs: Any) -> Tensor | None:
        name = module.active_adapters[0]
        if args or kwargs or not (is_bare(module.lora_A[name], Linear) and is_bare(module.lora_B[name], Linear)):
            return None
        return adapt(module, name, x)


def adapt(module: Any, name: str, x: Tensor) -> Tensor:
    down, up, dropout = module.lora_A[name].weight, module.lora_B[name].weight, module.lora_dropout[name]
    base: Tensor = module.base_layer(x)
    if type(dropout) is not nn.Identity or is_watched(dropout):
        x = dropout(x.to(down.dtype))
    up = up.float() * module.scaling[name]
    if fits(base) and fits(x) and base.shape == (*x.shape[:-1], up.shape[0]):
        return add_low_rank(base, x, down, up)
    # A hook or a wrapper returned something of its own.
    return (base + F.linear(F.linear(x.float(), down.float()), up)).to(base.dtype)
