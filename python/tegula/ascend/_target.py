"""What a kernel file is built for: a chip, and the kind of each of its kernels."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

Core = Literal["vector", "cube"]

_CORES_OF_KIND: dict[str, tuple[Core, ...]] = {"vector": ("vector",), "cube": ("cube",), "mixed": ("vector", "cube")}


@dataclass(frozen=True)
class Chip:
    is_a5: bool
    cube_cores: int

    @classmethod
    def named(cls, soc: str) -> "Chip":
        name = soc.lower() if isinstance(soc, str) else ""
        if re.fullmatch(r"ascend910b([1-4][\w-]*)?|ascend910_93\w*", name):
            return cls(False, 20 if name.startswith(("ascend910b3", "ascend910b4")) else 24)
        if re.fullmatch(r"ascend950\w*", name):
            return cls(True, 28)
        raise ValueError(f"soc must be ascend910b, ascend910_93, ascend950 or a model of one, got {soc!r}")

    @property
    def architecture(self) -> str:
        return "3510" if self.is_a5 else "2201"

    def macros(self, core: Core) -> dict[str, int]:
        """What the vendor's compiler and its usual options define."""
        unit = "VEC" if core == "vector" else "CUBE"
        generation = 310 if self.is_a5 else 220
        own = ["__DAV_C310__", "REGISTER_BASE"] if self.is_a5 else ["MEMORY_BASE"]
        numbers = {"__CCE_AICORE__": generation, "__NPU_ARCH__": int(self.architecture)}
        return numbers | dict.fromkeys([f"__DAV_{unit}__", f"__DAV_C{generation}_{unit}__", *own], 1)


class Kinds:
    def __init__(self, kind: str | Mapping[str, str]) -> None:
        self._by_name = dict(kind) if isinstance(kind, Mapping) else None
        self._all = [kind] if self._by_name is None else list(self._by_name.values())
        if not self._all or not all(isinstance(each, str) and each in _CORES_OF_KIND for each in self._all):
            choices = '"vector", "cube", "mixed", or a mapping from the names of kernels to those'
            raise ValueError(f"kind must be {choices}, got {kind!r}")

    def __repr__(self) -> str:
        return repr(self._all[0] if self._by_name is None else sorted(self._by_name.items()))

    def cores(self) -> list[Core]:
        """The file is compiled for each. Its launchers come from the first."""
        return [core for core in _CORES_OF_KIND["mixed"] if any(core in _CORES_OF_KIND[str(k)] for k in self._all)]

    def of(self, kernel: str) -> str:
        if self._by_name is None:
            return str(self._all[0])
        if kernel not in self._by_name:
            raise ValueError(f"kind must name every kernel that the file launches, and lacks {kernel!r}")
        return self._by_name[kernel]
