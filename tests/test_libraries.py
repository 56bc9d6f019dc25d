"""The installed libraries as files: their instructions, their symbols, and how they load."""

import importlib.resources
import os
import platform
import re
import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

import tegula
from tegula import _native

BUILD = _native.build_info()
FOLDER = Path(str(importlib.resources.files("tegula") / "lib" / "build.json")).parent
LIBRARIES = [
    "libtegula.so",
    "libtegula_torch.so",
    "libtegula_ascend.so",
    "libtegula_triton.so",
    *(f"libtegula_{name}.so" for name in BUILD.libraries),
]
STANDALONE = sorted(path.name for path in FOLDER.glob("*_standalone.so"))

# In 64-bit code these first bytes mean nothing else. Only a segment or address-size prefix may come before them.
WIDE_INSTRUCTION = re.compile(r"\s*[0-9a-f]+:\t(?:(?:2e|3e|26|36|64|65|67) )*(c4|c5|62) ")
ENCODINGS = {"c4": "VEX", "c5": "VEX", "62": "EVEX"}
ALLOWED_ENCODINGS = {"avx2": {"VEX"}, "avx512": {"VEX", "EVEX"}, "avx512_bf16": {"VEX", "EVEX"}}

each_library = pytest.mark.parametrize("library", LIBRARIES)
x86_only = pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86-64 has several instruction sets")


def output_of(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def run_python(code, flags=(), **variables):
    command = [sys.executable, *flags, "-c", code]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


def wide_encodings(path):
    """For each function with instructions beyond the baseline, how they are encoded."""
    functions = defaultdict(set)
    for line in output_of("objdump", "--disassemble", "--demangle", "--insn-width=15", path).splitlines():
        if label := re.fullmatch(r"[0-9a-f]+ <(.*)>:", line):
            function = label[1]
        elif instruction := WIDE_INSTRUCTION.match(line):
            functions[function].add(ENCODINGS[instruction[1]])
    return functions


def misplaced_instructions(path):
    """A function belongs to a set if its name mentions the set's namespace, since no other set can then share it."""
    misplaced = {}
    for function, encodings in wide_encodings(path).items():
        # objdump gives up on some nested lambdas, and leaves their names mangled.
        namespace = re.search(r"(?:tegula::|6tegula\d+)(avx2|avx512_bf16|avx512)", function)
        if forbidden := encodings - ALLOWED_ENCODINGS.get(namespace and namespace[1], set()):
            misplaced[function] = forbidden
    return misplaced


@x86_only
@pytest.mark.parametrize("library", LIBRARIES + [pytest.param(each, marks=pytest.mark.slow) for each in STANDALONE])
def test_wide_instructions_stay_in_their_namespaces(library):
    assert misplaced_instructions(FOLDER / library) == {}


@x86_only
def test_the_search_finds_misplaced_instructions(tmp_path):
    source = tmp_path / "leak.cpp"
    source.write_text("""
        void shared() { asm("vaddps %ymm0, %ymm0, %ymm0"); }
        namespace tegula::baseline { void narrow() { asm("addps %xmm0, %xmm0"); } }
        namespace tegula::avx2 { void leak() { asm("vzeroupper; vaddps %xmm16, %xmm0, %xmm0"); } }
        namespace tegula::avx512 { void wide() { asm("vaddps %zmm0, %zmm0, %zmm0"); } }
    """)
    output_of("c++", "-std=c++17", "-c", source, "-o", tmp_path / "leak.o")
    assert misplaced_instructions(tmp_path / "leak.o") == {"shared()": {"VEX"}, "tegula::avx2::leak()": {"EVEX"}}


@x86_only
@each_library
def test_loading_runs_no_wide_instruction(library):
    """A static initialiser runs on every CPU, whatever its namespace."""
    initialisers = re.compile(r"_GLOBAL__sub_I|__static_initialization|__cxx_global_var_init")
    assert [function for function in wide_encodings(FOLDER / library) if initialisers.search(function)] == []


@each_library
def test_few_symbols_are_exported(library):
    symbols = output_of("nm", "--dynamic", "--defined-only", "--demangle", "--just-symbols", FOLDER / library)
    names = {name for name in symbols.splitlines() if not name.startswith(("typeinfo", "vtable"))}
    assert [name for name in names if not name.startswith("tegula")] == []
    assert [name for name in names if re.match(r"tegula::(baseline|avx\w+|neon|bridge)::", name)] == []
    if library == "libtegula.so":
        assert 0 < len(names) <= 80
    elif library == "libtegula_ascend.so":
        assert [name for name in names if "(" in name and not name.startswith("tegula::ascend::")] == []
    else:
        # The entry points of kernel.h are data, so no function is left.
        assert [name for name in names if "(" in name] == []


@each_library
def test_a_library_looks_only_beside_itself(library):
    dynamic_section = output_of("readelf", "--dynamic", FOLDER / library)
    assert re.findall(r"\(R(?:UN)?PATH\).*\[(.*)\]", dynamic_section) == ["$ORIGIN"]


def test_a_library_from_another_build_is_refused(tmp_path):
    package = shutil.copytree(Path(tegula.__file__).parent, tmp_path / "tegula")
    shutil.copytree(FOLDER, package / "lib", dirs_exist_ok=True)
    stale = package / "lib" / LIBRARIES[-1]
    stale.write_bytes(stale.read_bytes().replace(BUILD.build_id.encode(), b"0" * len(BUILD.build_id)))

    # Without the site module, an editable install cannot redirect the import.
    result = run_python("import tegula", flags=["-S"], PYTHONPATH=os.pathsep.join([str(tmp_path), *sys.path]))
    assert result.returncode == 1
    assert f"ImportError: tegula: {stale.name} comes from another build" in result.stderr


@pytest.mark.parametrize("release", ["1.13.1+cu117", "2.9.1", "2.2.0a0+git1234567"])
def test_an_old_torch_is_refused_before_anything_is_asked_of_it(tmp_path, release):
    (tmp_path / "torch.py").write_text(f"__version__ = {release!r}")
    result = run_python("import tegula", PYTHONPATH=str(tmp_path))
    assert f"ImportError: tegula needs torch 2.10 or newer, found {release}" in result.stderr


@pytest.mark.parametrize("library", STANDALONE)
def test_a_standalone_library_needs_no_pytorch(library):
    needed = re.findall(r"\(NEEDED\).*\[(lib(?:t|c10).*)\]", output_of("readelf", "--dynamic", FOLDER / library))
    assert {name for name in needed if not name.endswith("_standalone.so")} == {"libtegula.so"}


@pytest.mark.parametrize("choice", ["", _native.instruction_sets()[0]])
def test_the_variable_forces_an_instruction_set(choice):
    result = run_python("from tegula import _native; print(_native.active_instruction_set())", TEGULA_ISA=choice)
    assert result.stdout.strip() == (choice or _native.instruction_sets()[-1]), result.stderr


def test_an_unknown_instruction_set_is_refused_with_the_choices():
    result = run_python("import tegula", TEGULA_ISA="mmx")
    choices = ", ".join(_native.instruction_sets())
    assert result.returncode == 1
    assert f"TEGULA_ISA must be an instruction set that this CPU runs ({choices}), got 'mmx'" in result.stderr
