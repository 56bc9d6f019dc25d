"""Triton's view of the compiler. Only a kernel for the target `cpu` makes one."""

from types import ModuleType
from typing import Any

from triton.backends import compiler

from tegula_triton.loader import load


class CpuBackend(compiler.BaseBackend):
    binary_ext = "so"

    def __init__(self, target: Any) -> None:
        super().__init__(target)
        self._stages = load("_stages")
        self._arch = self._stages.architecture_of(target)

    @staticmethod
    def supports_target(target: Any) -> bool:
        return bool(target.backend == "cpu")

    def hash(self) -> str:
        return str(self._stages.identity(self._arch))

    def parse_options(self, options: dict[str, Any]) -> Any:
        return self._stages.Options(self._arch, options)

    def add_stages(self, stages: dict[str, Any], options: Any, language: Any = None) -> None:
        stages.update(self._stages.stages(options, language))

    def load_dialects(self, context: Any) -> None:
        """TTIR needs only Triton's own."""

    def get_module_map(self) -> dict[str, ModuleType]:
        return {"triton.language.extra.libdevice": load("_libdevice")}

    def get_codegen_implementation(self, options: Any) -> dict[str, Any]:
        return {"min_dot_size": lambda _left, _right: (1, 1, 1)}

    def pack_metadata(self, metadata: Any) -> None:
        """The launcher has all that it needs."""


# If another release asked for one more method, `import triton` would fail for everyone.
CpuBackend.__abstractmethods__ = frozenset()
