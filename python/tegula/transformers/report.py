"""What `accelerate` did to a model."""

import collections
from collections.abc import Iterable
from dataclasses import dataclass, field

from torch import nn

from tegula.transformers.install import FOREIGN_FORWARD, KINDS, check_model, reaches_dispatch
from tegula.transformers.quantisation import describe_weights
from tegula.transformers.replacement import STATE, Replacement, forward_owner, standing_obstacle


@dataclass(frozen=True, repr=False)
class AccelerationReport:
    """Prints as a summary by class.

    Attributes:
        replaced: The operators that each accelerated module runs, by module name.
        left: Why each other module was not replaced, by module name. Its children may still be accelerated.
        quantized: "int8" or "int4" for each quantised weight, by parameter name.
        unquantized: If there are any, why each other weight of two or more dimensions is not one of them.
    """

    replaced: dict[str, str]
    left: dict[str, str]
    _class_names: dict[str, str] = field(compare=False)
    quantized: dict[str, str] = field(default_factory=dict)
    unquantized: dict[str, str] = field(default_factory=dict)

    def __repr__(self) -> str:
        lines = []
        width = max(map(len, self._class_names.values()), default=0)
        for title, entries in (("Replaced", self.replaced), ("Left", self.left)):
            lines.append(f"{title}: {len(entries)} of {len(self._class_names)} modules")
            lines += tally(((self._class_names[name], text) for name, text in entries.items()), width)
        for title, entries in (("Quantised", self.quantized), ("Not quantised", self.unquantized)):
            if entries:
                lines.append(f"{title}: {len(entries)} of {len(self.quantized) + len(self.unquantized)} weights")
                kinds = (self._class_names.get(name.rpartition(".")[0], "") for name in entries)
                lines += tally(zip(kinds, entries.values(), strict=True), width)
        return "\n".join(lines)


def tally(entries: Iterable[tuple[str, str]], width: int) -> list[str]:
    return [f"{count:6}  {kind:{width}}  {text}" for (kind, text), count in collections.Counter(entries).most_common()]


def acceleration_report(model: nn.Module) -> AccelerationReport:
    """Says which modules run on Tegula's kernels, which do not, and why.

    The report describes the model as it is now, so it reflects hooks, moves and adapters that came after `accelerate`.
    It has two dictionaries keyed by module name, `replaced` and `left`, and two keyed by parameter name, `quantized`
    and `unquantized`. It prints as a summary.
    """
    check_model("acceleration_report", model)
    report = AccelerationReport({}, {}, {}, *describe_weights(model))
    absorbed: dict[int, str] = {}
    for name, module in model.named_modules():
        if forward_owner(module) is nn.Module:  # A mere container, such as a ModuleList.
            continue
        report._class_names[name] = type(module).__name__
        if reason := why_left(module):
            report.left[name] = absorbed.get(id(module), reason)
            continue
        replacement = vars(module)[STATE]
        report.replaced[name] = replacement.describe(module)
        for child in replacement.absorbs:
            absorbed[id(module._modules[child])] = f"fused into its parent's {replacement.operators}"
    return report


def why_left(module: nn.Module) -> str | None:
    choice: Replacement | str | None = vars(module).get(STATE)
    if isinstance(choice, Replacement):
        if not reaches_dispatch(module) or type(module).forward is not choice.own_forward:
            return FOREIGN_FORWARD
        return standing_obstacle(choice, module)
    if choice is not None:
        return choice
    if any(kind.covers(module) for kind in KINDS):
        return "accelerate has not been called on it"
    return "no kernel for its own code"
