"""Enumerates the GEMM instances, keeps those that a filter names, and writes them as C++. The build runs this."""

import argparse
import runpy
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import ascend
import cpu
import emit_ascend
from emit import cpu_source
from instance import NUMBERED_NAMES, Instance

# Each is a library of its own.
_MOST_ASCEND_INSTANCES = 10000

# Importing the package would need its libraries.
_matches: Callable[[list[str], str, str, str | None], bool] = runpy.run_path(
    str(Path(__file__).parents[3] / "python" / "tegula" / "gemm" / "names.py")
)["matches"]


def is_kept(instance: Instance, patterns: list[str]) -> bool:
    return _matches(patterns, instance.name, instance.family, NUMBERED_NAMES.get(instance.family))


def complaint(pattern: str, target: str, own: Sequence[Instance]) -> str | None:
    """Each pattern must match, or a misspelt one would quietly cost its family."""

    def matches_any(instances: Iterable[Instance]) -> bool:
        return any(is_kept(instance, [pattern]) for instance in instances)

    if pattern and matches_any(own):
        return None
    others = {chip: ascend.instances(chip) for chip in ascend.ARCHITECTURES if pattern}
    problem = f"no GEMM instance of the target {target} matches {pattern!r}"
    if owners := [chip for chip, instances in others.items() if matches_any(instances)]:
        return f"{problem}. It belongs to: {', '.join(owners)}"
    return f"{problem}. Its families are: {', '.join(dict.fromkeys(instance.family for instance in own))}"


def _check(patterns: list[str], target: str, own: Sequence[Instance]) -> None:
    for pattern in patterns:
        if message := complaint(pattern, target, own):
            sys.exit(message)


def _cpu_instances(names: list[str], target: str, patterns: list[str]) -> dict[str, list[cpu.CpuInstance]]:
    isas = {name: cpu.INSTRUCTION_SETS[name] for name in names}
    found = {name: [*cpu.instances(isa), cpu.general_instance(isa)] for name, isa in isas.items()}
    if not patterns:
        return found
    _check(patterns, target, [instance for instances in found.values() for instance in instances])
    return {name: [*(one for one in all_[:-1] if is_kept(one, patterns)), all_[-1]] for name, all_ in found.items()}


def _ascend_instances(target: str, patterns: list[str]) -> list[ascend.AscendInstance]:
    """Every build has the defaults of both architectures, for the simulator. A filter replaces those of its target."""
    found = []
    for chip in ("ascend910b", "ascend950"):
        chosen, general = ascend.default_instances(chip), ascend.general_instances(chip)
        if patterns and ascend.ARCHITECTURES[target] == ascend.ARCHITECTURES[chip]:
            space = ascend.instances(chip)
            _check(patterns, target, [*space, *general])
            chosen = [instance for instance in space if is_kept(instance, patterns)]
        if len(chosen) > _MOST_ASCEND_INSTANCES:
            sys.exit(f"the filter keeps {len(chosen)} GEMM instances, and a build takes {_MOST_ASCEND_INSTANCES}")
        found += [*chosen, *general]
    return found


def _write(path: Path, text: str) -> None:
    """An unchanged file is not compiled again."""
    if not (path.exists() and path.read_text() == text):
        path.write_text(text)


def _write_kernels(folder: Path, instances: Sequence[ascend.AscendInstance]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    sources = {f"{instance.name}.cpp": emit_ascend.kernel_source(instance) for instance in instances}
    for stale in folder.glob("*.cpp"):
        if stale.name not in sources:
            stale.unlink()
    for name, text in {**sources, "manifest.json": emit_ascend.manifest(instances)}.items():
        _write(folder / name, text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="cpu", help="for an Ascend chip, the filter is of its instances")
    parser.add_argument("--isas", nargs="+", choices=cpu.INSTRUCTION_SETS, default=list(cpu.INSTRUCTION_SETS))
    parser.add_argument("--kernels", default="", metavar="a,b", help="substrings or globs (default: keep all)")
    parser.add_argument("--output", type=Path, metavar="FILE", help="without it, the filter is only checked")
    parser.add_argument("--ascend", type=Path, metavar="FOLDER", help="for the Ascend instances' table and kernels")
    arguments = parser.parse_args()

    patterns = [pattern.strip() for pattern in arguments.kernels.split(",")] if arguments.kernels else []
    is_chip = arguments.target in ascend.ARCHITECTURES
    for_cpus = _cpu_instances(arguments.isas, arguments.target, [] if is_chip else patterns)
    for_chips = _ascend_instances(arguments.target, patterns if is_chip else [])
    if arguments.output:
        _write(arguments.output, cpu_source(for_cpus))
    if arguments.ascend:
        _write_kernels(arguments.ascend / "gemm" / "instances", for_chips)
        _write(arguments.ascend / "ascend_instances.cpp", emit_ascend.table_source(for_chips))


if __name__ == "__main__":
    main()
