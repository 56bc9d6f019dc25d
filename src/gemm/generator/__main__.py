"""Enumerates the GEMM instances, keeps those that a filter names, and writes them as C++. The build runs this."""

import argparse
import runpy
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

import ascend
import cpu
from emit import cpu_source
from instance import NUMBERED_NAMES, Instance

# Importing the package would need its libraries.
_matches: Callable[[list[str], str, str, str | None], bool] = runpy.run_path(
    str(Path(__file__).parents[3] / "python" / "tegula" / "gemm" / "names.py")
)["matches"]


def is_kept(instance: Instance, patterns: list[str]) -> bool:
    return _matches(patterns, instance.name, instance.family, NUMBERED_NAMES.get(instance.family))


def complaint(pattern: str, target: str, own: list[cpu.CpuInstance]) -> str | None:
    """Each pattern must match, or a misspelt one would quietly cost its family."""

    def matches_any(instances: Iterable[Instance]) -> bool:
        return any(is_kept(instance, [pattern]) for instance in instances)

    if pattern and matches_any(own):
        return None
    others = {chip: ascend.instances(chip) for chip in ascend.CHIPS if pattern}
    problem = f"no GEMM instance of the target {target} matches {pattern!r}"
    if owners := [chip for chip, instances in others.items() if matches_any(instances)]:
        return f"{problem}. It belongs to: {', '.join(owners)}"
    return f"{problem}. Its families are: {', '.join(dict.fromkeys(instance.family for instance in own))}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="cpu", help="its name, for messages")
    parser.add_argument("--isas", nargs="+", choices=cpu.INSTRUCTION_SETS, default=list(cpu.INSTRUCTION_SETS))
    parser.add_argument("--kernels", default="", metavar="a,b", help="substrings or globs (default: keep all)")
    parser.add_argument("--output", type=Path, metavar="FILE", help="without it, the filter is only checked")
    arguments = parser.parse_args()

    isas = {name: cpu.INSTRUCTION_SETS[name] for name in arguments.isas}
    found = {name: cpu.instances(isa) for name, isa in isas.items()}
    general = {name: cpu.general_instance(isa) for name, isa in isas.items()}
    if arguments.kernels:
        patterns = [pattern.strip() for pattern in arguments.kernels.split(",")]
        own = [instance for name in isas for instance in (*found[name], general[name])]
        for pattern in patterns:
            if message := complaint(pattern, arguments.target, own):
                sys.exit(message)
        found = {name: [each for each in found[name] if is_kept(each, patterns)] for name in isas}

    source = cpu_source({name: [*found[name], general[name]] for name in isas})
    # An unchanged file is not compiled again.
    if (output := arguments.output) and not (output.exists() and output.read_text() == source):
        output.write_text(source)


if __name__ == "__main__":
    main()
