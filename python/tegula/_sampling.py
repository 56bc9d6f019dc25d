"""Drawing tokens from logits."""

import numbers

import torch
from torch import Tensor

from tegula._operator import has_values, native, refuse

_MOST_TOKENS = 2**31 - 1
# Each option is at least 0. These are its largest value, and how errors put that.
_LIMITS = {
    "uniform": (1.0, "in [0, 1]"),
    "temperature": (torch.finfo(torch.float32).max, "finite and at least 0"),
    "top_k": (float("inf"), "at least 0"),
    "top_p": (1.0, "in [0, 1]"),
    "min_p": (1.0, "in [0, 1]"),
}


def _check_values(logits: Tensor, **options: Tensor) -> None:
    for name, values in options.items():
        most, requirement = _LIMITS[name]
        outside = values[~((values >= 0) & (values.float() <= most))]
        if len(outside):
            refuse("sample", name, requirement, outside[0].item())
    largest = logits.amax(-1)
    for row in (~(largest > -torch.inf)).nonzero()[:1, 0].tolist():
        fault = "NaN" if largest[row].isnan() else "only -inf"
        refuse("sample", "logits", "free of NaN, with a value above -inf in each row", f"{fault} in row {row}")


def _fake(logits: Tensor, *_: Tensor) -> Tensor:
    return logits.new_empty(logits.shape[:1], dtype=torch.int64)


@native("sample", fake=_fake)
def _sample(
    logits: Tensor, uniform: Tensor, temperature: Tensor, top_k: Tensor, top_p: Tensor, min_p: Tensor
) -> Tensor:
    if has_values(logits):
        _check_values(logits, uniform=uniform, temperature=temperature, top_k=top_k, top_p=top_p, min_p=min_p)
    logits, vocabulary = logits.float(), logits.shape[1]
    uniform, temperature, top_p, min_p = (each.float()[:, None] for each in (uniform, temperature, top_p, min_p))
    ranked, order = logits.sort(-1, descending=True)
    largest = ranked[:, :1]
    masses = ((logits - largest) / temperature).exp().where(logits < largest, 1.0).double()

    last = top_k.long().where(top_k > 0, vocabulary).clamp(max=vocabulary)[:, None] - 1
    masses = masses * (logits >= ranked.gather(1, last))
    sums = masses.gather(1, order).cumsum(1)
    last = (sums < top_p * sums[:, -1:]).sum(1, keepdim=True)
    masses = masses * ((logits >= ranked.gather(1, last)) & (masses >= min_p))

    sums = masses.cumsum(1)
    drawn = ((sums <= uniform * sums[:, -1:]) & (sums < sums[:, -1:])).sum(1)
    return drawn.where(temperature[:, 0] > 0, logits.argmax(1))


def _for_each_row(name: str, value: float | Tensor, logits: Tensor) -> Tensor:
    if isinstance(value, Tensor):
        return value
    is_count = name == "top_k"
    if isinstance(value, bool) or not isinstance(value, numbers.Integral if is_count else numbers.Real):
        kind = "an integer" if is_count else "a number"
        raise TypeError(f"tegula.sample: {name} must be {kind} or a tensor, got {type(value).__name__}")
    most, requirement = _LIMITS[name]
    if not 0 <= value <= most:
        refuse("sample", name, requirement, value)
    value, dtype = (min(value, _MOST_TOKENS), torch.int32) if is_count else (value, torch.float32)
    return torch.full(logits.shape[:1], value, dtype=dtype, device=logits.device)


def sample(
    logits: Tensor,
    *,
    temperature: float | Tensor = 1.0,
    top_k: int | Tensor = 0,
    top_p: float | Tensor = 1.0,
    min_p: float | Tensor = 0.0,
    generator: torch.Generator | None = None,
    uniform: Tensor | None = None,
) -> Tensor:
    """Draws a token from each row of softmax(logits / temperature), for logits [B, V]. Returns int64 ids [B].

    Each option is a number or a tensor [B]. Temperature 0 takes the first of the largest logits. Otherwise these apply
    in turn: top_k keeps the k likeliest tokens, or all if it is 0; top_p keeps the fewest whose share of what is left
    reaches p; and min_p keeps those at least p times as likely as the best. Tokens with equal logits stay or go
    together. A logit of -inf is never drawn, and a row with a NaN, or with nothing but -inf, raises.

    Each row takes one number from the generator. To supply those yourself, pass uniform [B], in [0, 1].
    """
    if not isinstance(logits, Tensor):
        raise TypeError(f"tegula.sample: logits must be of type Tensor, got {type(logits).__name__}")
    options = (
        _for_each_row("temperature", temperature, logits),
        _for_each_row("top_k", top_k, logits),
        _for_each_row("top_p", top_p, logits),
        _for_each_row("min_p", min_p, logits),
    )
    if generator is not None:
        if uniform is not None:
            refuse("sample", "generator", "None when uniform is given", type(generator).__name__)
        if not isinstance(generator, torch.Generator):
            raise TypeError(f"tegula.sample: generator must be a torch.Generator, got {type(generator).__name__}")
        uniform = torch.rand(logits.shape[:1], dtype=torch.float32, device=generator.device, generator=generator)
        uniform = uniform.to(logits.device)
    elif uniform is None:
        uniform = torch.rand(logits.shape[:1], dtype=torch.float32, device=logits.device)
    # Ids have no gradient, so nothing need be recorded.
    with torch.no_grad():
        return _sample(logits, uniform, *options)
