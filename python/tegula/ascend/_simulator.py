"""The C interface of tegula/ascend/simulator.h."""

import ctypes
import functools
import os
from collections import Counter
from collections.abc import Sequence
from ctypes import POINTER, c_char_p, c_double, c_int, c_int64, c_size_t, c_void_p
from typing import Any, NamedTuple

from tegula import _native
from tegula.ascend._reports import Finding, LaunchReport, Reports

KINDS = ("race", "deadlock", "flag", "overflow", "alignment", "uninitialized", "out_of_bounds", "trap", "barrier")
_PIPES = ("S", "V", "M", "MTE1", "MTE2", "MTE3", "FIX")
_BUFFERS = ("UB", "L1", "L0A", "L0B", "L0C", "BT")


class Options(ctypes.Structure):
    _fields_ = (("check", c_int), ("debug", c_int), ("trace", c_int), ("cores", c_int), ("timeout", c_double))


class Region(NamedTuple):
    name: str
    start: int
    size: int


class Suppression(NamedTuple):
    kind: str
    file: str
    line: int


class _Finding(ctypes.Structure):
    _fields_ = (
        ("kind", c_char_p),
        ("message", c_char_p),
        ("file", c_char_p),
        ("line", c_int),
        ("other_file", c_char_p),
        ("other_line", c_int),
        ("is_warning", c_int),
        ("count", c_int64),
    )


class _Report(ctypes.Structure):
    _fields_ = (
        ("kernel", c_char_p),
        ("blocks", c_int64),
        ("findings", POINTER(_Finding)),
        ("finding_count", c_size_t),
        ("error_count", c_size_t),
        ("instructions", c_int64 * len(_PIPES)),
        ("peak_bytes", c_int64 * len(_BUFFERS)),
        ("bytes_loaded", c_int64),
        ("bytes_stored", c_int64),
        ("trace", c_char_p),
    )


@functools.cache
def library() -> ctypes.CDLL:
    loaded = _native.load_library("libtegula_ascend.so")
    prototypes: dict[str, tuple[Any, ...]] = {
        "current_options": (POINTER(Options),),
        "register": (None, c_void_p, c_size_t, c_char_p),
        "suppress": (c_int, c_char_p, c_char_p, c_int),
        "guarded_call": (c_char_p, c_void_p, c_void_p, c_void_p),
        "report_count": (c_size_t,),
        "report_at": (POINTER(_Report), c_size_t),
        "reset": (None,),
    }
    for name, (result, *arguments) in prototypes.items():
        function = getattr(loaded, f"tegula_ascend_{name}")
        function.restype, function.argtypes = result, arguments
    return loaded


def _finding(raw: _Finding) -> Finding:
    file, other_file, message = os.fsdecode(raw.file), os.fsdecode(raw.other_file), raw.message.decode(errors="replace")
    return Finding(raw.kind.decode(), file, raw.line, message, other_file, raw.other_line, raw.count)


def _counts(names: Sequence[str], numbers: Sequence[int]) -> Counter[str]:
    return +Counter(dict(zip(names, numbers, strict=True)))


def _report(raw: _Report) -> LaunchReport:
    findings = [_finding(each) for each in raw.findings[: raw.finding_count]]
    errors, warnings = findings[: raw.error_count], findings[raw.error_count :]
    peaks, instructions = _counts(_BUFFERS, raw.peak_bytes), _counts(_PIPES, raw.instructions)
    return LaunchReport(
        raw.kernel.decode(),
        raw.blocks,
        errors,
        warnings,
        peaks,
        instructions,
        raw.bytes_loaded,
        raw.bytes_stored,
        raw.trace,
    )


def run(
    call: int,
    arguments: Sequence[Any],
    result: Any,
    regions: Sequence[Region],
    options: Options,
    suppressions: Sequence[Suppression],
) -> tuple[Reports, str | None]:
    """Calls a launcher on ctypes objects. Returns the reports, and why it did not return if it did not."""
    simulator = library()
    simulator.tegula_ascend_reset()
    try:
        simulator.tegula_ascend_current_options()[0] = options
        for name, start, size in regions:
            simulator.tegula_ascend_register(start, size, name.encode())
        for kind, file, line in suppressions:
            simulator.tegula_ascend_suppress(kind.encode(), os.fsencode(file), line)
        pointers = (c_void_p * len(arguments))(*map(ctypes.addressof, arguments))
        failure = simulator.tegula_ascend_guarded_call(call, pointers, ctypes.byref(result))
        numbers = range(simulator.tegula_ascend_report_count())
        reports = Reports(_report(simulator.tegula_ascend_report_at(number)[0]) for number in numbers)
        return reports, failure and failure.decode(errors="replace")
    finally:
        simulator.tegula_ascend_reset()
