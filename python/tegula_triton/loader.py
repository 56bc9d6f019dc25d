"""Imports the back end, once Triton asks for it."""

import importlib
from typing import Any

import triton

RELEASES = ("3.9",)


def load(module: str) -> Any:
    """Raises only RuntimeError. torch.compile asks for a driver even when it needs none, and forgives nothing else."""
    if ".".join(triton.__version__.split(".")[:2]) not in RELEASES:
        raise RuntimeError(
            f"Tegula's CPU back end supports Triton {', '.join(RELEASES)}, and this is {triton.__version__}"
        )
    try:
        return importlib.import_module(f"tegula.triton.{module}")
    except Exception as error:
        raise RuntimeError(f"Tegula's CPU back end for Triton cannot be loaded: {error}") from error
