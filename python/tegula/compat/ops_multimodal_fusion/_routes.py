"""What each name runs on."""

import importlib.resources
from dataclasses import dataclass


@dataclass(frozen=True)
class Route:
    name: str
    operator: str | None
    """The operator of Tegula that does its work, or None for PyTorch."""
    is_only_for_ascend: bool
    """Whether other devices get PyTorch all the same."""


def routes() -> list[Route]:
    text = importlib.resources.files(__package__).joinpath("routes.txt").read_text()
    rows = [line.split() for line in text.splitlines() if line[:1].isalpha()]
    return [Route(name, None if operator == "-" else operator, where == ["ascend"]) for name, operator, *where in rows]
