"""A built kernel file, and the calls of its launchers."""

import ctypes
import json
import math
import os
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path

import torch

from tegula._compiler import find_compiler
from tegula.ascend import _simulator
from tegula.ascend._build import Unit
from tegula.ascend._parameters import Parameter
from tegula.ascend._reports import KernelWarning, Reports, raise_errors
from tegula.ascend._simulator import Options, Region, Suppression
from tegula.ascend._target import Chip, Kinds

_PathLike = str | os.PathLike[str]
_Suppress = str | tuple[str, int] | tuple[str, _PathLike, int]
_MOST_CORES = 1024


class Prototype(ctypes.Structure):
    _fields_ = (("types", ctypes.c_char_p), ("call", ctypes.c_void_p))


class _Launcher:
    def __init__(
        self, name: str, names: list[str], prototype: Prototype, options: Options, suppressions: list[Suppression]
    ) -> None:
        self._name, self._call, self._options, self._suppressions = name, prototype.call, options, suppressions
        types = prototype.types.decode()
        count = len(types) // 2
        given = dict(enumerate(names, 1))
        self._result, *self._parameters = (
            Parameter(name, given.get(place) or f"argument{place}", types[place], types[count + place] == "*")
            for place in range(count)
        )

    def __repr__(self) -> str:
        return f"{self._name}({', '.join(map(str, self._parameters))})"

    def __call__(self, *values: object) -> Reports:
        if len(values) != len(self._parameters):
            raise TypeError(f"{self!r} takes {len(self._parameters)} arguments, got {len(values)}")
        pairs = list(zip(self._parameters, values, strict=True))
        arguments = [parameter.convert(value) for parameter, value in pairs]
        tensors = [
            Region(f"`{parameter.name}`", value.data_ptr(), value.nbytes)
            for parameter, value in pairs
            if isinstance(value, torch.Tensor)
        ]
        result = self._result.room_for_result()
        reports, failure = _simulator.run(self._call, arguments, result, tensors, self._options, self._suppressions)
        if doubts := raise_errors(reports, failure and f"In {self._name}: {failure}"):
            warnings.warn(KernelWarning(doubts), stacklevel=2)
        reports.returned = self._result.result_in(result)
        return reports


class Library:
    """What `load` returns. Each `extern "C"` host function of the file is an attribute, and returns Reports."""

    def __init__(self, source: Path, built: ctypes.CDLL, options: Options, suppressions: list[Suppression]) -> None:
        self.__source = source
        self.__launchers = {
            name: _Launcher(name, names, Prototype.in_dll(built, f"tegula_prototype_{name}"), options, suppressions)
            for name, names in json.loads(ctypes.c_char_p.in_dll(built, "tegula_launchers").value or b"").items()
        }

    def __getattr__(self, name: str) -> _Launcher:
        if name.startswith(("__", "_Library__")):
            raise AttributeError(name)
        if name not in self.__launchers:
            known = ", ".join(self.__launchers) or "none"
            raise AttributeError(f'{self.__source.name} has no extern "C" host function {name!r}; it has {known}')
        return self.__launchers[name]

    def __dir__(self) -> list[str]:
        return list(self.__launchers)

    def __repr__(self) -> str:
        return f"<Library of {self.__source}: {', '.join(self.__launchers)}>"


def _suppression(entry: object) -> Suppression:
    match entry:
        case str(kind) if kind in _simulator.KINDS:
            return Suppression(kind, "", 0)
        case (str(kind), int(line)) if kind in _simulator.KINDS and 0 < line < 2**31:
            return Suppression(kind, "", line)
        case (str(kind), str() | os.PathLike() as file, int(line)) if kind in _simulator.KINDS and 0 <= line < 2**31:
            return Suppression(kind, os.path.normpath(file).lstrip("/"), line)
    forms = f"kinds, (kind, line) or (kind, file, line), with the kinds {', '.join(_simulator.KINDS)}"
    raise ValueError(f"suppress must be a list of {forms}; got {entry!r}")


def options_for(
    chip: Chip,
    *,
    check: bool = True,
    debug: bool = False,
    trace: bool = False,
    cores: int | None = None,
    timeout: float | None = None,
) -> Options:
    if cores is not None and not (isinstance(cores, int) and 1 <= cores <= _MOST_CORES):
        raise ValueError(f"cores must be an integer from 1 to {_MOST_CORES}, got {cores!r}")
    if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
        raise ValueError(f"timeout must be a number of seconds above 0, or None, got {timeout!r}")
    return Options(bool(check), bool(debug), bool(trace), cores or chip.cube_cores, timeout or math.inf)


def _absolute(path: _PathLike) -> Path:
    return Path(path).expanduser().absolute()


def load(
    path: _PathLike,
    *,
    kind: str | Mapping[str, str],
    soc: str = "ascend910b",
    defines: Mapping[str, object] | None = None,
    include_dirs: Iterable[_PathLike] = (),
    check: bool = True,
    debug: bool = False,
    cores: int | None = None,
    timeout: float | None = 60,
    suppress: Iterable[_Suppress] = (),
    trace: bool = False,
) -> Library:
    """Builds an Ascend kernel file for the simulator, unless the cache has it, and returns its launchers.

    `kind` is "vector", "cube" or "mixed", or maps each kernel's name to one of those. `cores` counts cube cores, each
    with two vector cores. `timeout` is in seconds, for each launch. docs/ascend.md has the rest.
    """
    chip, kinds, source = Chip.named(soc), Kinds(kind), _absolute(path)
    options = options_for(chip, check=check, debug=debug, trace=trace, cores=cores, timeout=timeout)
    if not isinstance(defines, Mapping | None):
        raise TypeError(f"defines must map the names of macros to their values, got {type(defines).__name__}")
    suppressions = [_suppression(entry) for entry in ([suppress] if isinstance(suppress, str) else suppress)]
    folders = [include_dirs] if isinstance(include_dirs, str | os.PathLike) else include_dirs
    if not source.is_file():
        raise FileNotFoundError(f"there is no kernel file {source}")

    unit = Unit(source, find_compiler(), chip, kinds, defines or {}, map(_absolute, folders), debug)
    _simulator.library()
    return Library(source, ctypes.CDLL(str(unit.cached_library())), options, suppressions)
