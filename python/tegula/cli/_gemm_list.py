"""List the instances that this build has for the active instruction set, or for an Ascend chip."""

import argparse
from collections.abc import Sequence
from typing import Any

from tegula.cli._shared import print_json
from tegula.cli.errors import CommandError
from tegula.gemm.ascend import AscendInstance
from tegula.gemm.manifest import Instance
from tegula.gemm.product import Operand
from tegula.gemm.request import spelled, takes

Listed = Instance | AscendInstance


def _describe(instance: Listed) -> dict[str, Any]:
    common = {
        "name": instance.name,
        "family": instance.family,
        "numbered_family": instance.numbered_family,
        **{name: str(operand) for name, operand in zip("abc", instance.operands, strict=True)},
        "slicing": instance.slicing,
        "block": dict(zip("mnk", instance.block, strict=True)),
    }
    if isinstance(instance, AscendInstance):
        return common | {"l0_depth": instance.l0_depth, "swizzle": instance.swizzle}
    return common | {"tile": dict(zip("mn", instance.tile, strict=True)), "transposed": instance.is_transposed}


def run(arguments: argparse.Namespace, chosen: Sequence[Listed], operands: Sequence[Operand]) -> int:
    listed = [instance for instance in chosen if takes(instance, operands)]
    if not listed:
        raise CommandError(f"no instance that --kernels matches takes {spelled(operands)}")
    if arguments.json:
        print_json([_describe(instance) for instance in listed])
    else:
        # A name says all that a table would.
        print("\n".join(instance.name for instance in listed))
    return 0
