"""Builds Tegula's own kernel files, each of which ends in one TEGULA_ASCEND_KERNEL."""

import re
from collections.abc import Iterable
from pathlib import Path

from tegula._compiler import find_compiler
from tegula.ascend._build import Unit
from tegula.ascend._target import Chip, Kinds


def build(source: Path, soc: str, include_dirs: Iterable[Path], compiler: list[str] | None = None) -> Path:
    [kind] = re.findall(r"(?m)^TEGULA_ASCEND_KERNEL\(\s*(\w+)", source.read_text(encoding="utf-8"))
    return Unit(source, find_compiler(compiler), Chip.named(soc), Kinds(kind), {}, include_dirs, False).cached_library()
