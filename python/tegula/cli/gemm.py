"""List the instances of the matrix product, or find and store the fastest."""

import argparse

from tegula.cli import _gemm_list, _gemm_tune
from tegula.cli._shared import add_json_flag
from tegula.cli.errors import CommandError
from tegula.gemm import manifest
from tegula.gemm.manifest import Instance
from tegula.gemm.names import matches
from tegula.gemm.request import RequestError, parse_operand


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(title="commands", dest="action", metavar="COMMAND", required=True)
    for name, module in (("list", _gemm_list), ("tune", _gemm_tune)):
        action = actions.add_parser(name, help=module.__doc__, description=module.__doc__, allow_abbrev=False)
        action.add_argument("--kernels", metavar="A,B", help="keep the names that hold one of these words or globs")
        for operand in "ABC":
            advice = f"{operand}'s type and layout, or either; such as bf16:row, fp32:column, int4:packed"
            action.add_argument(f"--{operand}", default="", metavar="TYPE:LAYOUT", help=advice)
        if module is _gemm_tune:
            _gemm_tune.add_tuning_flags(action)
        add_json_flag(action)
        action.set_defaults(run_action=module.run)


def _matching(patterns: list[str]) -> list[Instance]:
    return [each for each in manifest.instances() if matches(patterns, each.name, each.family, each.numbered_family)]


def _chosen(kernels: str) -> list[Instance]:
    """As in the build, each pattern must match, or a misspelt one would go unnoticed."""
    patterns = [pattern.strip() for pattern in kernels.split(",")]
    for pattern in patterns:
        if not pattern or not _matching([pattern]):
            families = ", ".join(dict.fromkeys(each.family for each in manifest.instances()))
            raise CommandError(f"no instance in this build matches {pattern!r}. Its families are: {families}")
    return _matching(patterns)


def run(arguments: argparse.Namespace) -> int:
    try:
        chosen = None if arguments.kernels is None else _chosen(arguments.kernels)
        operands = tuple(parse_operand(f"--{name}", getattr(arguments, name)) for name in "ABC")
        status: int = arguments.run_action(arguments, chosen, operands)
    except RequestError as error:
        raise CommandError(str(error)) from error
    return status
