"""What tegula_add_simulator_library runs for each kernel file: it writes the object and its dependencies."""

import argparse
import re
import shutil
import sys
import tempfile
from pathlib import Path

from tegula._compiler import CompileError, find_compiler
from tegula.ascend._build import Unit
from tegula.ascend._target import Chip, Kinds


def _for_make(path: Path) -> str:
    return re.sub(r"([ #])", r"\\\1", str(path)).replace("$", "$$")


def _build(arguments: argparse.Namespace) -> None:
    is_by_name = all("=" in each for each in arguments.kind)
    if not is_by_name and len(arguments.kind) > 1:
        raise ValueError("KIND takes one kind, or KERNEL=KIND for each kernel")
    kinds = Kinds(dict(each.split("=", 1) for each in arguments.kind) if is_by_name else arguments.kind[0])
    defines = {
        name: value if sign else None for name, sign, value in (each.partition("=") for each in arguments.define)
    }
    compiler, chip = find_compiler([arguments.compiler]), Chip.named(arguments.soc)
    unit = Unit(arguments.source, compiler, chip, kinds, defines, arguments.include, arguments.debug)
    arguments.object.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as work:
        shutil.move(unit.build_object(Path(work), describes_launchers=False), arguments.object)
    rule = f"{_for_make(arguments.object)}: {' '.join(map(_for_make, unit.included_files()))}\n"
    arguments.object.with_suffix(".d").write_text(rule, errors="surrogateescape")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("object", type=Path)
    parser.add_argument("--compiler", required=True)
    parser.add_argument("--soc", required=True)
    parser.add_argument("--kind", action="append", required=True)
    parser.add_argument("--define", action="append", default=[])
    parser.add_argument("--include", action="append", default=[], type=Path)
    parser.add_argument("--debug", action="store_true")
    try:
        _build(parser.parse_args())
    except (CompileError, ValueError) as error:
        sys.exit(f"tegula: {error}")


if __name__ == "__main__":
    main()
