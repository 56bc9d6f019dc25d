"""The `tegula` command line.

A command is a module of this package with `add_arguments(parser)` and `run(arguments) -> int`. The first line of its
docstring is its help. Every command is imported to build the parser, so optional packages are imported inside `run`.
"""

import argparse
import importlib
import os
import pkgutil
import sys
from collections.abc import Sequence

from tegula.cli.errors import CommandError

__all__ = ["main"]


def build_parser() -> argparse.ArgumentParser:
    # Abbreviated flags would stop working as soon as a new flag shared their prefix.
    parser = argparse.ArgumentParser(prog="tegula", description="Fused operators for PyTorch.", allow_abbrev=False)
    commands = parser.add_subparsers(title="commands", dest="command", metavar="COMMAND", required=True)
    for found in pkgutil.iter_modules(__path__):
        module = importlib.import_module(f"{__name__}.{found.name}")
        if hasattr(module, "add_arguments"):
            summary = (module.__doc__ or "").partition("\n")[0]
            name = found.name.replace("_", "-")
            command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command and returns its exit status."""
    arguments = build_parser().parse_args(argv)
    try:
        status: int = arguments.run(arguments)
        sys.stdout.flush()
    except CommandError as error:
        print(f"tegula {arguments.command}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader has gone, as in `tegula ops | head`. Python flushes once more at exit, and must not fail there.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return status
