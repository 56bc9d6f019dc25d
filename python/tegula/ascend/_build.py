"""Builds one kernel file for the simulator: once for each kind of core, and then into one object."""

import json
import re
import tempfile
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tegula import _native
from tegula._cache import cache_folder, digest, is_intact, publish, writable
from tegula._compiler import CompileError, Compiler, run_tool
from tegula.ascend._launchers import find_launchers
from tegula.ascend._launches import rewrite
from tegula.ascend._target import Chip, Core, Kinds
from tegula.ascend._tokens import DEVICE_MARK, own_tokens

# The sanitizers' hooks, and the few other functions that the simulator must see, are in src/ascend/hooks.cpp.
_HOOK_PREFIXES = ("__tsan_", "__ubsan_", "__sanitizer_cov_")
_HOOKED_FUNCTIONS = {"memcpy", "memmove", "memset", "abort", "exit", "__assert_fail", "rtGetC2cCtrlAddr"}

_UNDECLARED = re.compile(r"error: (?=.*(?:not declared|undeclared|not a member|no member|no arguments to)).*?'(\w+)'")
_INSTRUCTION = re.compile(r"[TM][A-Z]{2}\w*|SET_?[A-Z]\w*")

_LANGUAGE = ["-std=gnu++17", "-fPIC"]
# Without optimisation every call has a frame and a line of its own, and a file compiles in a second or two.
_CODE = ["-O0", "-fno-omit-frame-pointer", "-fno-threadsafe-statics", "-fno-stack-protector", "-Wno-attributes"]
_CHECKS = ["-fsanitize=thread,integer-divide-by-zero,return", "-fsanitize-coverage=trace-pc"]
# An array of variable length could otherwise step over the end of its stack.
_CHECKS += ["-fstack-clash-protection"]
_GCC = ["-fsanitize=bounds", "--param=tsan-instrument-func-entry-exit=0", "-fno-gnu-unique", "-Wno-tsan"]
_GCC += ["-Werror=frame-larger-than=1048576"]
_CLANG = ["-fsanitize=array-bounds", "-mllvm", "-tsan-instrument-func-entry-exit=0", "-gdwarf-4"]
_CLANG += ["-mllvm", "-tsan-instrument-read-before-write=1", "-Wframe-larger-than=1048576", "-Werror=frame-larger-than"]


def _definitions(defines: Mapping[str, object]) -> list[str]:
    options = []
    for name, value in defines.items():
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_]\w*(\([\w, .]*\))?", name):
            raise ValueError(f"defines must have the names of macros as keys, got {name!r}")
        if not isinstance(value, int | float | str | None) or re.search(r"[\n\r\0]", str(value)):
            raise ValueError(f"defines[{name!r}] must be a number, one line of text or None, got {value!r}")
        options.append(f"-D{name}" if value is None else f"-D{name}={int(value) if isinstance(value, int) else value}")
    return options


def _hook_for(symbol: str) -> str | None:
    if symbol in _HOOKED_FUNCTIONS or symbol.startswith(_HOOK_PREFIXES):
        return "tegula_" + symbol.lstrip("_")
    return None


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


class Unit:
    """A file after preprocessing, which settles all that its object depends on."""

    def __init__(
        self,
        path: Path,
        compiler: Compiler,
        chip: Chip,
        kinds: Kinds,
        defines: Mapping[str, object],
        include_dirs: Iterable[Path],
        debug: bool,
    ) -> None:
        self.path, self._compiler, self._kinds = path, compiler, kinds
        self._options = [*_LANGUAGE, *_CODE, *_CHECKS, *(_CLANG if compiler.is_clang else _GCC)]
        self._options.append("-g" if debug else "-g1")
        builtins = _native.installed_file("include/tegula/ascend/builtins.h")
        command = [*compiler.command, *_LANGUAGE, "-E", "-include", str(builtins), f"-DTEGULA_ON_DEVICE={DEVICE_MARK}"]
        # Otherwise GCC breaks a line wherever it expands a macro of a system header.
        command += [] if compiler.is_clang else ["-ftrack-macro-expansion=0"]
        command += [f"-I{folder}" for folder in (builtins.parents[2], *include_dirs)]
        self._sources = {
            core: self._run("read", core, *command, *_definitions({**chip.macros(core), **defines}), "-xc++", path)
            for core in kinds.cores()
        }
        builder = b"".join(file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py")))
        self.digest = digest(builder, _bytes(repr((compiler, kinds, debug, self._sources))))

    def _run(self, verb: str, core: Core, *words: str | Path, folder: Path | None = None) -> str:
        try:
            return run_tool(f"{verb} {self.path} for the {core} cores", *words, folder=folder)
        except CompileError as error:
            head, _, output = str(error).partition("\n")
            unknown = dict.fromkeys(name for name in _UNDECLARED.findall(output) if _INSTRUCTION.fullmatch(name))
            if not unknown:
                raise
            lacks = (f"The simulator has no instruction {name}." for name in unknown)
            raise CompileError("\n".join([head, *lacks, output])) from None

    def included_files(self) -> list[Path]:
        quoted = {name for text in self._sources.values() for name in re.findall(r'(?m)^# \d+ "(/.*)"', text)}
        return sorted(Path(re.sub(r"\\(.)", r"\1", name)) for name in quoted)

    def _translated(self, core: Core, describes_launchers: bool) -> str:
        source = self._sources[core]
        tokens = own_tokens(source)
        lines = [rewrite(source, tokens, self._kinds), '# 1 "<tegula>"']
        lines.append(f'const char* const tegula::ascend::kUnit = "{self.digest}";')
        if describes_launchers:
            launchers = find_launchers([token.text for token in tokens])
            names = json.dumps(json.dumps({each.name: each.parameters for each in launchers}))
            lines.append(f'extern "C" const char* const tegula_launchers = {names};')
            lines += [
                f'extern "C" const tegula::ascend::Prototype tegula_prototype_{name} = '
                f"tegula::ascend::describe<&{function}>(&{function});"
                for name, function, _ in launchers
            ]
        return "\n".join([*lines, ""])

    def _compile(self, core: Core, folder: Path, describes_launchers: bool) -> str:
        """The copies give one name different bodies. So only the first keeps any public, and none that is inline."""
        is_first = core == self._kinds.cores()[0]

        def run(*words: str) -> str:
            return self._run("compile", core, *words, folder=folder)

        (folder / f"{core}.ii").write_bytes(_bytes(self._translated(core, is_first and describes_launchers)))
        run(*self._compiler.command, *self._options, "-c", f"{core}.ii", "-o", f"{core}.raw.o")
        run("ld", "-r", "--force-group-allocation", f"{core}.raw.o", "-o", f"{core}.o")
        symbols = [line.split()[:2] for line in run("nm", "--portability", "--extern-only", f"{core}.o").splitlines()]
        public = [name for name, kind in symbols if is_first and kind in "TDBR" and "6ascend5kUnit" not in name]
        # objcopy takes an empty list to mean all.
        (folder / f"{core}.public").write_text("\n".join([*public, "tegula_nothing\n"]), encoding="utf-8")
        renamed = [
            f"--redefine-sym={name}={hook}" for name, kind in symbols if kind == "U" and (hook := _hook_for(name))
        ]
        run("objcopy", f"--keep-global-symbols={core}.public", *renamed, f"{core}.o")
        return f"{core}.o"

    def build_object(self, folder: Path, describes_launchers: bool) -> Path:
        with ThreadPoolExecutor() as threads:
            objects = list(threads.map(lambda core: self._compile(core, folder, describes_launchers), self._sources))
        run_tool(f"link {self.path}", "ld", "-r", *objects, "-o", "unit.o", folder=folder)
        return folder / "unit.o"

    def cached_library(self) -> Path:
        """It appears whole or not at all. The lock only spares other processes the same work."""
        folder = (cache_folder() / "ascend").absolute()
        library = folder / f"{self.digest}.so"
        if is_intact(library):
            return library
        library = writable(folder) / library.name
        from filelock import FileLock  # It would slow every import of Tegula.

        # The work is done elsewhere, since the cache may be deleted meanwhile.
        with FileLock(library.with_suffix(".lock")), tempfile.TemporaryDirectory() as work:
            if not is_intact(library):
                parts = [self.build_object(Path(work), True), _native.installed_file("lib/libtegula_ascend.so")]
                built = Path(work, "unit.so")
                link = [*self._compiler.command, "-shared", "-Wl,-Bsymbolic,-z,defs"]
                run_tool(f"link {self.path}", *link, *parts, "-o", built)
                publish(library, built.read_bytes())
        return library
