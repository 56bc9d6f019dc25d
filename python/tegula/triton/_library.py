"""The C interface of src/triton/capi.cpp."""

import ctypes
import json
import os
from ctypes import POINTER, c_bool, c_char_p, c_int, c_int32, c_int64, c_size_t, c_void_p
from typing import Any, NamedTuple

from tegula import _native
from tegula._compiler import CompileError


class Argument(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("begin", c_int64), ("end", c_int64))


class Launch(ctypes.Structure):
    _fields_ = (
        ("entry", c_void_p),
        ("arena_bytes", c_int64),
        ("site_texts", POINTER(c_char_p)),
        ("arguments", c_char_p),
        *((f"grid_{axis}", c_int32) for axis in "xyz"),
        ("is_checked", c_bool),
        ("tensors", POINTER(Argument)),
        ("tensor_count", c_int64),
    )


class Kernel(NamedTuple):
    name: str
    parameters: list[str]
    arena_bytes: int
    sites: list[tuple[str, str]]
    """For each, FILE:LINE and the text of an assertion or a print."""
    source: str
    location: str


class AscendKernel(NamedTuple):
    """As src/triton/ascend/compile.h has it."""

    name: str
    location: str
    parameters: list[str]
    source: str
    ub_bytes: int
    parts: int
    workspace_bytes: int


_library = _native.load_library("libtegula_triton.so")
_compile, launch = _library.tegula_triton_compile, _library.tegula_triton_launch
_compile.restype, _compile.argtypes = c_char_p, (c_char_p, c_size_t, c_int, c_bool)
_compile_for_ascend = _library.tegula_triton_compile_for_ascend
_compile_for_ascend.restype, _compile_for_ascend.argtypes = c_char_p, (c_char_p, c_size_t, c_int)
launch.restype, launch.argtypes = c_char_p, (POINTER(Launch), POINTER(c_int))


def _text(one_character_a_byte: str) -> str:
    return os.fsdecode(one_character_a_byte.encode("latin-1"))


def _answer(compile_text: Any, ttir: str, *options: int) -> dict[str, Any]:
    data = os.fsencode(ttir)
    answer: dict[str, Any] = json.loads(compile_text(data, len(data), *options))
    if "error" in answer:
        raise CompileError(_text(answer["error"]))
    return answer | {key: _text(answer[key]) for key in ("name", "location")}


def translate_for_ascend(ttir: str, ub_bytes: int) -> AscendKernel:
    return AscendKernel(**_answer(_compile_for_ascend, ttir, ub_bytes))


def translate(ttir: str, lanes: int, *, optimise: bool = True) -> Kernel:
    """From MLIR's generic form to C++, for vectors of this many floats."""
    answer = _answer(_compile, ttir, lanes, optimise)
    answer["sites"] = [(_text(place), _text(text)) for place, text in answer["sites"]]
    return Kernel(**answer)
