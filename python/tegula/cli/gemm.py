"""List the instances of the matrix product, or find and store the fastest."""

import argparse
from collections.abc import Sequence
from typing import TypeVar

from tegula.cli import _gemm_list, _gemm_simulate, _gemm_tune
from tegula.cli._devices import select_chip
from tegula.cli._shared import add_json_flag
from tegula.cli.errors import CommandError
from tegula.gemm import ascend, manifest
from tegula.gemm.names import matches
from tegula.gemm.request import Described, RequestError, parse_operand

_Instance = TypeVar("_Instance", bound=Described)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(title="commands", dest="action", metavar="COMMAND", required=True)
    for name, module in (("list", _gemm_list), ("tune", _gemm_tune)):
        action = actions.add_parser(name, help=module.__doc__, description=module.__doc__, allow_abbrev=False)
        action.add_argument("--kernels", metavar="A,B", help="keep the names that hold one of these words or globs")
        action.add_argument(
            "--soc", metavar="NAME", help="take this Ascend chip's instances, which run on the simulator"
        )
        for operand in "ABC":
            advice = f"{operand}'s type and layout, or either; such as bf16:row, fp32:column, int4:packed"
            action.add_argument(f"--{operand}", default="", metavar="TYPE:LAYOUT", help=advice)
        if module is _gemm_tune:
            _gemm_tune.add_tuning_flags(action)
        add_json_flag(action)


def _chosen(kernels: str | None, instances: Sequence[_Instance]) -> list[_Instance] | None:
    """As in the build, each pattern must match, or a misspelt one would go unnoticed."""

    def matching(patterns: list[str]) -> list[_Instance]:
        return [each for each in instances if matches(patterns, each.name, each.family, each.numbered_family)]

    if kernels is None:
        return None
    patterns = [pattern.strip() for pattern in kernels.split(",")]
    for pattern in patterns:
        if not pattern or not matching([pattern]):
            families = ", ".join(dict.fromkeys(each.family for each in instances))
            raise CommandError(f"no instance in this build matches {pattern!r}. Its families are: {families}")
    return matching(patterns)


def _run(arguments: argparse.Namespace) -> int:
    operands = tuple(parse_operand(f"--{name}", getattr(arguments, name)) for name in "ABC")
    chip = None if arguments.soc is None else select_chip(arguments.soc)
    if arguments.action == "list":
        instances: Sequence[_gemm_list.Listed] = manifest.instances() if chip is None else ascend.instances(chip)
        return _gemm_list.run(arguments, _chosen(arguments.kernels, instances) or instances, operands)
    if chip is None:
        return _gemm_tune.run(arguments, _chosen(arguments.kernels, manifest.instances()), operands)
    return _gemm_simulate.run(arguments, chip, _chosen(arguments.kernels, ascend.instances(chip)), operands)


def run(arguments: argparse.Namespace) -> int:
    try:
        return _run(arguments)
    except RequestError as error:
        raise CommandError(str(error)) from error
