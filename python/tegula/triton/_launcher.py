"""Packs a call's arguments, and runs its grid."""

import abc
import ctypes
import os
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from triton.backends.driver import decompose_descriptor

from tegula.triton import _library, _settings
from tegula.triton._library import Argument, Launch

_ALL_BITS = 2**64 - 1
_MOST_PROGRAMS = 2**31 - 1
_HALF_TYPES = {"f16": torch.float16, "bf16": torch.bfloat16}


def _flattened(name: str, kind: Any, value: Any) -> Iterator[tuple[str, Any]]:
    """The compiled function's arguments within one of the kernel's."""
    if isinstance(kind, tuple):
        for place, (each_kind, each) in enumerate(zip(kind, value, strict=True)):
            yield from _flattened(f"{name}[{place}]", each_kind, each)
    elif kind.startswith("tensordesc"):
        yield from ((name, each) for each in decompose_descriptor(value))
    elif kind != "constexpr":
        yield name, value


def _address(value: Any) -> int:
    if isinstance(value, torch.Tensor) and value.is_cpu:
        return value.data_ptr()
    if value is None or isinstance(value, int):
        return value or 0
    if not getattr(getattr(value, "base", value), "is_cpu", True):
        raise _NotOnCpuError(value)
    return int(value.data_ptr())


class _NotOnCpuError(Exception):
    pass


def _converter(kind: str) -> Callable[[Any], int]:
    """To the bits of an argument's word."""
    if kind == "pointer":
        return _address
    if kind == "f64":
        return lambda value: int.from_bytes(struct.pack("d", value), "little")
    if kind == "f32":
        # Unlike struct, this lets a large number become infinite.
        return lambda value: int.from_bytes(ctypes.c_float(value), "little")
    if kind in _HALF_TYPES:
        return lambda value: int(torch.tensor(value, dtype=_HALF_TYPES[kind]).view(torch.int16)) & _ALL_BITS
    return lambda value: int(value) & _ALL_BITS


def _extent(name: str, value: Any) -> Argument | None:
    """From a tensor's first element to its last."""
    tensor = getattr(value, "base", value)
    if not isinstance(tensor, torch.Tensor):
        return None
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    size = (last + 1) * tensor.element_size() if tensor.numel() else 0
    return Argument(name.encode(), tensor.data_ptr(), tensor.data_ptr() + size)


class Launcher(abc.ABC):
    """What the targets share."""

    def __init__(self, source: Any, metadata: Any) -> None:
        self._name, self._location, kinds = metadata.name, metadata.tegula["location"], metadata.tegula["parameters"]
        self._converters, self._words = [_converter(kind) for kind in kinds], struct.Struct(f"{len(kinds)}Q")
        self._signature = [(str(name), kind) for name, kind in source.signature.items()]
        is_flat = all(isinstance(kind, str) and not kind.startswith("tensordesc") for _, kind in self._signature)
        self._kept = (
            [place for place, (_, kind) in enumerate(self._signature) if kind != "constexpr"] if is_flat else None
        )

    def _named(self, arguments: Sequence[Any]) -> list[tuple[str, Any]]:
        signature = self._signature
        if len(arguments) < len(signature):
            signature = [(name, kind) for name, kind in signature if kind != "constexpr"]
        pairs = zip(signature, arguments, strict=True)
        return [each for (name, kind), value in pairs for each in _flattened(name, kind, value)]

    def _pack(self, arguments: Sequence[Any]) -> bytes:
        if self._kept is not None and len(arguments) == len(self._signature):
            values = [arguments[place] for place in self._kept]
        else:
            values = [value for _, value in self._named(arguments)]
        try:
            return self._words.pack(*[convert(value) for convert, value in zip(self._converters, values, strict=True)])
        except _NotOnCpuError as error:
            name, value = next(each for each in self._named(arguments) if each[1] is error.args[0])
            where = f"{self._location}: kernel {self._name}"
            raise ValueError(f"{where}: {name} must be a CPU tensor, got one on {value.device}") from None

    def __call__(
        self,
        x: int,
        y: int,
        z: int,
        _stream: Any,
        entry: int,
        _packed: Any,
        facts: Any,
        on_enter: Any,
        on_exit: Any,
        *arguments: Any,
    ) -> None:
        if min(x, y, z) < 0 or max(x, y, z) > _MOST_PROGRAMS or x * y * z > _MOST_PROGRAMS**2:
            raise ValueError(
                f"kernel {self._name}: the grid must have sizes from 0 to {_MOST_PROGRAMS}, got {(x, y, z)}"
            )
        if on_enter is not None:
            on_enter(facts)
        self._run(entry, (x, y, z), arguments)
        if on_exit is not None:
            on_exit(facts)

    def _tensors(self, arguments: Sequence[Any]) -> list[Argument]:
        return [extent for name, value in self._named(arguments) if (extent := _extent(name, value)) is not None]

    @abc.abstractmethod
    def _run(self, entry: int, grid: tuple[int, int, int], arguments: Sequence[Any]) -> None: ...


class CpuLauncher(Launcher):
    def __init__(self, source: Any, metadata: Any) -> None:
        super().__init__(source, metadata)
        self._arena_bytes, sites = metadata.tegula["arena_bytes"], metadata.tegula["sites"]
        self._places = [place for place, _ in sites]
        self._texts = (ctypes.c_char_p * len(sites))(*(os.fsencode(text) for _, text in sites))

    def _run(self, entry: int, grid: tuple[int, int, int], arguments: Sequence[Any]) -> None:
        launch = Launch(entry, self._arena_bytes, self._texts, self._pack(arguments), *grid)
        if _settings.state.is_checked:
            tensors = self._tensors(arguments)
            launch.is_checked, launch.tensor_count = True, len(tensors)
            launch.tensors = (Argument * len(tensors))(*tensors)
        site = ctypes.c_int()
        if failure := _library.launch(launch, site):
            place = self._places[site.value] if site.value >= 0 else self._location
            raise _settings.LaunchError(f"{place or self._location}: kernel {self._name}: {os.fsdecode(failure)}")
