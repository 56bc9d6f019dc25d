"""What the records of ops-multimodal-fusion's operators share."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tegula.testing.inputs import Arguments, Draw
from tegula.testing.record import Record

PACKAGE = "compat.ops_multimodal_fusion"


def catalogue_record(name: str, *parts: Any, **options: Any) -> Record:
    """They stand on a few skeletons, so the quick tests leave most generic checks to the slow ones."""
    return Record(f"{PACKAGE}.{name}", *parts, **{"is_variant": True, **options})


def seeded(seed: int) -> torch.Generator:
    return torch.Generator().manual_seed(seed)


def integers(low: int, high: int, *shape: int, dtype: torch.dtype = torch.int64) -> Tensor:
    return torch.randint(low, high, shape, dtype=dtype, generator=seeded(high + sum(shape)))


def with_ties(draw: Draw, *shape: int) -> Tensor:
    return draw.normal(*shape, scale=3.0).round()


def types_of(*names: str) -> Callable[[Arguments], tuple[torch.dtype, ...]]:
    """For results that take the types of these arguments."""
    return lambda call: tuple(call[name].dtype for name in names)
