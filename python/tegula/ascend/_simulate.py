"""Sends operators on CPU tensors to their Ascend kernels, on the simulator."""

import contextlib
import ctypes
import functools
import warnings
from collections.abc import Iterator, Sequence
from ctypes import POINTER, c_bool, c_char_p, c_int64, c_size_t, c_uint32, c_void_p

from tegula import _native, _npu
from tegula._operator import kernels_only
from tegula.ascend import _programs, _simulator
from tegula.ascend._library import options_for
from tegula.ascend._reports import KernelWarning, Reports, raise_errors
from tegula.ascend._simulator import Options, Region
from tegula.ascend._target import Chip


class _Region(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("start", c_void_p), ("bytes", c_int64))


_Start = ctypes.CFUNCTYPE(c_bool, c_char_p, c_uint32, c_void_p, POINTER(_Region), c_size_t)
_begin = _native.c_function("tegula_begin_simulation", c_void_p, c_bool, c_int64, c_char_p, c_bool, _Start)
_end = _native.c_function("tegula_end_simulation", None, c_void_p)


@functools.cache
def _launcher(program: str, is_a5: bool) -> int:
    soc, build = "ascend950" if is_a5 else "ascend910b", _native.build_info()
    library = _native.installed_file(f"lib/ascend/{program}.so")
    if build.ascend_kernels != "simulator" or Chip.named(build.target).is_a5 != is_a5 or not library.exists():
        own = _npu.SOURCE_FOLDERS[0]
        folder = next((each for each in _npu.SOURCE_FOLDERS if (each / f"{program}.cpp").exists()), own)
        library = _programs.build(folder / f"{program}.cpp", soc, dict.fromkeys([folder, own]))
    return _programs.launcher_in(library)


def _launch(
    launcher: int, blocks: int, arguments: int, regions: Sequence[Region], options: Options, log: Reports
) -> None:
    values = [c_uint32(blocks), c_void_p(), c_void_p(arguments)]
    reports, failure = _simulator.run(launcher, values, c_int64(), regions, options, [])
    log += reports
    if doubts := raise_errors(reports, failure and f"In the launcher: {failure}"):
        warnings.warn(KernelWarning(doubts), stacklevel=2)


@contextlib.contextmanager
def simulation(chip: Chip, options: Options, instance: str = "", *, checks_values: bool = True) -> Iterator[Reports]:
    """`instance` names the GEMM instance that every product must use. A chip never checks values, such as offsets."""
    log = Reports()
    state = _npu.Simulation(chip.architecture, options.cores, functools.partial(_launch, options=options, log=log), log)

    def start(program: bytes, blocks: int, arguments: int, regions: Sequence[_Region], count: int) -> bool:
        try:
            memory = [Region(each.name.decode(), each.start, each.bytes) for each in regions[:count]]
            state.launch(_launcher(program.decode(), chip.is_a5), blocks, arguments, memory)
        except BaseException as error:  # It cannot pass through C++, so the operator raises it.
            state.failure = error
            return False
        return True

    callback = _Start(start)
    queue = _begin(chip.is_a5, options.cores, instance.encode(), checks_values, callback)
    try:
        with _npu.simulating(state), kernels_only():
            yield log
    finally:
        _end(queue)


def simulate(
    soc: str = "ascend910b",
    *,
    check: bool = True,
    cores: int | None = None,
    timeout: float | None = None,
    trace: bool = False,
) -> contextlib.AbstractContextManager[Reports]:
    """Makes this thread's operators run their Ascend kernels on the simulator, and gives the list of their reports.

    An operator with no such kernel, or a call that its kernel cannot take, raises UnsupportedError. Kernels are
    compiled on first use, and cached. The options are those of `load`.
    """
    chip = Chip.named(soc)
    return simulation(chip, options_for(chip, check=check, cores=cores, timeout=timeout, trace=trace))
