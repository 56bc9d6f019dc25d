"""Builds Tegula's own kernel files, each of which ends in one TEGULA_ASCEND_KERNEL."""

import ctypes
import re
from collections.abc import Iterable
from pathlib import Path

from tegula._compiler import find_compiler
from tegula.ascend import _simulator
from tegula.ascend._build import Unit
from tegula.ascend._library import Prototype
from tegula.ascend._target import Chip, Kinds


def build(source: Path, soc: str, include_dirs: Iterable[Path], compiler: list[str] | None = None) -> Path:
    [kind] = re.findall(r"(?m)^TEGULA_ASCEND_KERNEL\(\s*(\w+)", source.read_text(encoding="utf-8"))
    return Unit(source, find_compiler(compiler), Chip.named(soc), Kinds(kind), {}, include_dirs, False).cached_library()


def launcher_in(library: Path) -> int:
    _simulator.library()
    return int(Prototype.in_dll(ctypes.CDLL(str(library)), "tegula_prototype_tegula_launch").call)
