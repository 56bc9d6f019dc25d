"""Any layer that calls transformers' attention interface.

Such layers differ in every other way, so each runs its own code, in a copy of its forward that finds stand-ins under
two or three global names. Registering an implementation instead would change the config, which models share, and which
transformers reads in many places to decide how to build a mask.
"""

import functools
import sys
from collections.abc import Callable
from types import CellType, FunctionType
from typing import Any

from torch import Tensor, nn

from tegula.transformers import trial
from tegula.transformers.attention_functions import ROTARIES, Attend, attention_for, rotary_for
from tegula.transformers.attention_step import AttentionStep, step_for
from tegula.transformers.replacement import Replacement, is_llama_or_qwen

_INTERFACE = "ALL_ATTENTION_FUNCTIONS"
_MOST_DECORATORS = 8


class _Interface:
    """transformers' table of attention functions, with one exchanged."""

    def __init__(self, table: Any, sdpa: Callable[..., Any], ours: Callable[..., Any]) -> None:
        self.table, self.sdpa, self.ours = table, sdpa, ours

    def get_interface(self, *args: Any, **kwargs: Any) -> Any:
        function = self.table.get_interface(*args, **kwargs)
        return self.ours if function is self.sdpa else function

    def __getitem__(self, name: str) -> Any:
        function = self.table[name]
        return self.ours if function is self.sdpa else function


def _path_to_body(function: Any, depth: int = 0) -> list[FunctionType]:
    """From a forward, through its decorators' closures, to the function that uses the interface. Empty if none does."""
    if not isinstance(function, FunctionType) or depth > _MOST_DECORATORS:
        return []
    if _INTERFACE in function.__code__.co_names:
        return [function]
    paths = (_path_to_body(_content(cell), depth + 1) for cell in function.__closure__ or ())
    return next(([function, *path] for path in paths if path), [])


def _content(cell: CellType) -> Any:
    return None if cell == CellType() else cell.cell_contents


def _copy(function: FunctionType, names: dict[str, Any], closure: tuple[CellType, ...] | None) -> FunctionType:
    copy = FunctionType(function.__code__, names, function.__name__, function.__defaults__, closure)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


class _Rebound:
    """A class's forward with the stand-ins."""

    def __init__(self, forward: Callable[..., Any], rotates_halves: bool) -> None:
        *decorators, body = _path_to_body(forward)
        home = body.__globals__
        self.home = sys.modules[home["__name__"]]
        self.originals = tuple((name, home[name]) for name in body.__code__.co_names if name in home)
        rotaries = {name: rotary_for(name, own) for name, own in self.originals if rotates_halves and name in ROTARIES}
        stand_ins: dict[str, Any] = {name: function for name, function in rotaries.items() if function}
        self.rotates = bool(stand_ins)
        sdpa = sys.modules["transformers.integrations.sdpa_attention"].sdpa_attention_forward
        self.attend = attention_for(sdpa)
        self.interface = stand_ins[_INTERFACE] = _Interface(home[_INTERFACE], sdpa, self.attend or sdpa)

        # Given the module's name, torch.compile would look the globals up there.
        names = {name: value for name, value in home.items() if name != "__name__"} | stand_ins
        inner, self.forward = body, _copy(body, names, body.__closure__)
        for outer in reversed(decorators):
            cells = (CellType(self.forward) if _content(cell) is inner else cell for cell in outer.__closure__ or ())
            inner, self.forward = outer, _copy(outer, outer.__globals__, tuple(cells))

    def is_stale(self) -> bool:
        # torch.compile guards on a module's attributes, so it notices a patch too.
        return any(getattr(self.home, name, None) is not value for name, value in self.originals)


_rebound = functools.cache(_Rebound)


class Attention(Replacement):
    operators = "flash_attention"
    step: AttentionStep | None = None  # found by a trial, and so by `mismatch`

    def __init__(self, module: nn.Module) -> None:
        super().__init__(module)
        # Only there is it known that both halves of the rotary tables are equal.
        self.rotates_halves = is_llama_or_qwen(module, "Attention")
        self._bind()

    def _bind(self) -> None:
        if _rebound(self.own_forward, self.rotates_halves).is_stale():
            _rebound.cache_clear()
        self.rebound = _rebound(self.own_forward, self.rotates_halves)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "rebound": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._bind()

    @staticmethod
    def covers(module: nn.Module) -> bool:
        return bool(_path_to_body(type(module).forward))

    def obstacle(self, module: Any) -> str | None:
        if getattr(getattr(module, "config", None), "_attn_implementation", None) != "sdpa":
            return "its attn_implementation is not 'sdpa'"
        if self.rebound.is_stale():
            return "other code has since patched a function that it calls"
        return None

    def gpu_obstacle(self, module: Any) -> str | None:
        return "on a GPU, attention stays with PyTorch"

    def describe(self, module: Any) -> str:
        return f"apply_rotary, {self.operators}" if self.rebound.rotates else self.operators

    def mismatch(self, module: Any) -> str | None:
        if self.rebound.attend is None:
            return trial.DIFFERENT_RESULT
        if self.rebound.rotates:
            self.step = step_for(module, self.own_forward, self.argument_names, self.rebound.attend)
        return None

    def run(self, module: Any, x: Tensor, /, *args: Any, **kwargs: Any) -> Any:
        if self.step is not None and not args:
            attend = self.rebound.interface["sdpa"]  # Other code may have registered its own under this name.
            if type(attend) is Attend and (result := self.step.run(module, attend, x, kwargs)):
                return result
        return self.rebound.forward(module, x, *args, **kwargs)
