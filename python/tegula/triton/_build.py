"""Compiles generated C++, and keeps the libraries by their source, so that options for GPUs cost no second build."""

import ctypes
import functools
import tempfile
from pathlib import Path

from filelock import FileLock

from tegula import _native
from tegula._cache import cache_folder, digest, is_intact, publish, writable
from tegula._compiler import Compiler, find_compiler, run_tool

_AVX2 = ("-mavx2", "-mfma", "-mf16c")
# Each instruction set's bytes in a vector, and flags. The bf16 instructions would flush denormals.
INSTRUCTION_SETS: dict[str, tuple[int, tuple[str, ...]]] = {
    "baseline": (16, ()),
    "neon": (16, ()),
    "avx2": (32, _AVX2),
    "avx512": (64, (*_AVX2, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl")),
}
# The emitter has already vectorised, and Triton's integers wrap.
_FLAGS = (
    "-std=c++20",
    "-O2",
    "-fno-tree-vectorize",
    "-fwrapv",
    "-fno-strict-aliasing",
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fPIC",
    "-fvisibility=hidden",
    "-w",
    "-Wno-psabi",
)


def active_instruction_set() -> str:
    return _native.active_instruction_set().removesuffix("_bf16")


def lanes(instruction_set: str) -> int:
    return INSTRUCTION_SETS[instruction_set][0] // 4


@functools.cache
def own_digest() -> str:
    """Of all of Tegula that a compiled kernel depends on."""
    headers = [
        file for part in ("triton", "simd", "core") for file in _native.installed_file(f"kernels/{part}").rglob("*.h")
    ]
    files = [
        _native.installed_file("lib/libtegula_triton.so"),
        *sorted(headers),
        *sorted(Path(__file__).parent.glob("*.py")),
    ]
    return digest(*(file.read_bytes() for file in files))


def _command(compiler: Compiler, instruction_set: str) -> list[str]:
    vector_bytes, flags = INSTRUCTION_SETS[instruction_set]
    defines = f"-DTEGULA_ISA={instruction_set}", f"-DTEGULA_VECTOR_BYTES={vector_bytes}"
    if compiler.is_clang:
        # It would refuse its precompiled header once Tegula has been installed again.
        flags += ("-Xclang", "-fno-pch-timestamp")
    return [*compiler.command, *_FLAGS, *flags, *defines, f"-I{_native.installed_file('kernels')}"]


def _precompiled_header(folder: Path, command: list[str]) -> Path:
    """The intrinsics' headers take longer to read than most kernels to compile."""
    header = folder / "kernel.h"
    with FileLock(folder / "kernel.lock"):
        if not (compiled := header.with_suffix(".h.gch")).exists():
            header.write_text('#include "triton/runtime/kernel.h"\n', encoding="utf-8")
            run_tool("compile the kernels' header", *command, "-xc++-header", header, "-o", folder / "unfinished.gch")
            (folder / "unfinished.gch").replace(compiled)
    return header


def build(source: str, instruction_set: str) -> bytes:
    """A shared library. The lock only spares other processes the same work."""
    compiler = find_compiler()
    command = _command(compiler, instruction_set)
    folder = (cache_folder() / "triton" / digest(repr((compiler, command, own_digest())).encode())).absolute()
    library = folder / f"{digest(source.encode())}.so"
    if is_intact(library):
        return library.read_bytes()
    library = writable(folder) / library.name
    header = _precompiled_header(library.parent, command)
    with FileLock(library.with_suffix(".lock")), tempfile.TemporaryDirectory() as work:
        if not is_intact(library):
            code, built = Path(work, "kernel.cpp"), Path(work, "kernel.so")
            code.write_text(source, encoding="utf-8")
            run_tool(
                "compile the kernel's C++",
                *command,
                "-include",
                header,
                "-shared",
                "-nostdlib",
                code,
                "-o",
                built,
                "-lgcc",
            )
            publish(library, built.read_bytes())
    return library.read_bytes()


@functools.cache
def entry_point(library: bytes) -> int:
    """Loads it for good, since a launch on another thread may outlive Triton's handle."""
    folder = writable(cache_folder() / "triton")
    with tempfile.NamedTemporaryFile(dir=folder.absolute(), suffix=".so") as file:
        file.write(library)
        file.flush()
        return int(ctypes.cast(ctypes.CDLL(file.name).tegula_kernel, ctypes.c_void_p).value or 0)
