"""Write a package with an operator of your own to ./NAME: kernels for CPUs and Ascend, a record and tests."""

import argparse
import importlib.util
import keyword
import re
import shutil
from pathlib import Path

import torch

from tegula import _native
from tegula.cli.errors import CommandError
from tegula.testing.record import load_records

# The name becomes that of a C++ function, a Python function and a CMake target.
_RESERVED = """
    alignas alignof and_eq asm auto bitand bitor bool case catch char char16_t char32_t char8_t co_await co_return
    co_yield compl concept const const_cast consteval constexpr constinit decltype default delete do double dynamic_cast
    enum explicit export extern false float friend goto inline int long mutable namespace new noexcept not_eq nullptr
    operator or_eq private protected public register reinterpret_cast requires short signed sizeof static static_assert
    static_cast struct switch template this thread_local throw true typedef typeid typename union unsigned using virtual
    void volatile wchar_t xor xor_eq alloca offsetof stderr stdin stdout
    bridge build_check compiled core flags got kernels kit name number_text shape_of to_text values
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="of the operator, its package and its folder, such as soft_cap")


def _check(name: str) -> None:
    if not re.fullmatch(r"[a-z][a-z0-9]*(_[a-z0-9]+)*", name) or len(name) > 60:
        raise CommandError(f"NAME must be at most 60 characters in lower_snake_case, such as soft_cap, got {name!r}")
    if Path(name).exists() or Path(name).is_symlink():
        raise CommandError(f"./{name} already exists")
    if keyword.iskeyword(name) or name in _RESERVED.split() or name.endswith(("_torch", "_standalone")):
        raise CommandError(f"{name!r} has another meaning in C++, Python or the package's own files")
    has_library = _native.installed_file(f"lib/libtegula_{name}.so").exists()
    if has_library or name in load_records() or hasattr(torch.ops.tegula, name):
        raise CommandError(f"Tegula already has an operator or a library named {name!r}")
    if importlib.util.find_spec(name):
        raise CommandError(f"there is already a Python module named {name!r}")


def _write(name: str, folder: Path) -> None:
    spellings = {"new_op": name, "NewOp": name.title().replace("_", "")}

    def renamed(text: str) -> str:
        return re.sub("|".join(spellings), lambda found: spellings[found[0]], text)

    template = _native.installed_file("template")
    for source in template.rglob("*"):
        if source.is_file() and source.suffix != ".pyc":
            copy = folder / renamed(str(source.relative_to(template)))
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_text(renamed(source.read_text(encoding="utf-8")), encoding="utf-8")


def run(arguments: argparse.Namespace) -> int:
    _check(name := arguments.name)
    folder = Path(name)
    try:
        folder.mkdir()
        try:
            _write(name, folder)
        except BaseException:
            shutil.rmtree(folder)
            raise
    except OSError as error:
        raise CommandError(f"cannot write ./{name}: {error.strerror}") from None
    print(f"Wrote ./{name}; its README.md says what each file does. Next:\n")
    print(f'    cd {name}\n    pip install ".[test]"\n    pytest')
    return 0
