"""The flags --device and --soc, and the GPUs and chips that they can name."""

import argparse
import re
from collections.abc import Sequence
from typing import Any

import torch

from tegula import _cuda, _native
from tegula.ascend._target import Chip
from tegula.cli.errors import CommandError
from tegula.testing.inputs import CPU
from tegula.testing.record import Record


def add_device_flag(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument("--device", metavar="NAME", help=f"cpu, cuda or cuda:N (default: {default})")


def gpus() -> list[torch.device]:
    """ROCm's devices are called "cuda" too."""
    count = torch.cuda.device_count() if torch.version.cuda and torch.cuda.is_available() else 0
    return [torch.device("cuda", index) for index in range(count)]


def driven_gpus() -> list[torch.device]:
    return [gpu for gpu in gpus() if _cuda.drives(gpu.index)] if _cuda.IS_BUILT else []


def describe_gpu(device: torch.device) -> dict[str, Any]:
    card = torch.cuda.get_device_properties(device)
    return {"device": str(device), "name": card.name, "architecture": f"sm_{card.major}{card.minor}"}


def select_device(name: str | None) -> torch.device:
    if name is None or name == "cpu":
        return CPU
    if not (found := re.fullmatch(r"cuda(?::([0-9]+))?", name)):
        raise CommandError(f"--device must be cpu, cuda or cuda:N, got {name!r}")
    if (target := _native.build_info().target) != "cuda":
        raise CommandError(f"--device={name} needs a build for cuda, and this is for {target}: ./build.sh --soc=cuda")
    index, present = int(found[1] or 0), gpus()
    if not present:
        raise CommandError(f"--device={name} needs an NVIDIA GPU, and torch {torch.__version__} finds none")
    if index >= len(present):
        raise CommandError(f"--device must be one of cpu, {', '.join(map(str, present))} here, got {name!r}")
    if not _cuda.drives(index):
        oldest, card = "sm_{}{}".format(*_cuda.OLDEST_CAPABILITY), describe_gpu(present[index])
        raise CommandError(f"--device={name} must be {oldest} or newer, got {card['name']} ({card['architecture']})")
    return present[index]


def with_cuda_kernels(records: Sequence[Record], *, named: bool) -> list[Record]:
    if named and (lacking := [record.short_name for record in records if record.cuda_kernel is None]):
        raise CommandError(f"--device=cuda needs operators with CUDA kernels, got {', '.join(lacking)}")
    return [record for record in records if record.cuda_kernel]


def select_chip(soc: str) -> Chip:
    try:
        return Chip.named(soc)
    except ValueError as error:
        raise CommandError(f"--{error}") from None
