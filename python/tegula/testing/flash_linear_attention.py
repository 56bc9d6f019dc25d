"""flash-linear-attention's Triton kernels, as peers to time the delta rule against on a GPU."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

from tegula.testing.inputs import Arguments


@functools.cache
def obstacle() -> str | None:
    """Why the comparison cannot be made here, if it cannot."""
    try:
        importlib.import_module("fla.ops")
    except Exception as error:  # It probes Triton and the driver as it loads, and they raise what they like.
        return f"importing fla failed: {error}"
    return None


def peers(name: str, arguments: Arguments) -> dict[str, Callable[[], Any]]:
    """Its function of this name, which has our signature. The first call tunes it, which can take minutes."""
    if obstacle():
        return {}
    return {"fla": functools.partial(getattr(importlib.import_module("fla.ops"), name), **arguments)}
