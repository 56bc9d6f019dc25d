"""The host's C++ compiler and binutils, and their failures in readable form."""

import functools
import os
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

_MOST_LINES_SHOWN = 60


class CompileError(RuntimeError):
    """A kernel could not be built. The message says why, or has the C++ compiler's own."""


def _shortened(output: str) -> str:
    lines = output.rstrip().splitlines()
    if len(lines) > _MOST_LINES_SHOWN:
        # Warnings must not crowd out the first error.
        error = next((number for number, line in enumerate(lines) if "error" in line), 0)
        first = max(0, min(error - 10, len(lines) - _MOST_LINES_SHOWN))
        lines = [*lines[first : first + _MOST_LINES_SHOWN], f"(and {len(lines) - _MOST_LINES_SHOWN} more lines)"]
    return "\n".join(lines)


def run_tool(purpose: str, *words: str | Path, folder: Path | None = None) -> str:
    """Returns what it printed. A failure is a CompileError that begins "could not <purpose>"."""
    try:
        done = subprocess.run(
            words, capture_output=True, stdin=subprocess.DEVNULL, cwd=folder, env=os.environ | {"LC_ALL": "C"}
        )
    except OSError as error:
        raise CompileError(f"could not {purpose}: {words[0]} does not run ({error.strerror})") from None
    if done.returncode != 0:
        output = done.stderr.decode(errors="replace") or f"{words[0]} ended with the status {done.returncode}"
        raise CompileError(f"could not {purpose}:\n{_shortened(output)}")
    return done.stdout.decode(errors="surrogateescape")


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]
    version: str

    @property
    def is_clang(self) -> bool:
        return "clang" in self.version


@functools.cache
def _identify(program: str, *options: str) -> Compiler:
    return Compiler((program, *options), run_tool("start the C++ compiler", program, *options, "--version"))


def find_compiler(command: list[str] | None = None) -> Compiler:
    """By default the one in $CXX, or else the first on the path."""
    command = command or shlex.split(os.environ.get("CXX", ""))
    program = next(filter(None, map(shutil.which, command[:1] or ["c++", "g++", "clang++"])), None)
    if program is None:
        lack = f"the C++ compiler {command[0]!r} was not found" if command else "no C++ compiler was found"
        raise CompileError(f"{lack}; install GCC or Clang, or name one in the variable CXX")
    if missing := [tool for tool in ("ld", "nm", "objcopy", "addr2line") if shutil.which(tool) is None]:
        raise CompileError(f"{', '.join(missing)} not found; install binutils")
    return _identify(str(Path(program).absolute()), *command[1:])
