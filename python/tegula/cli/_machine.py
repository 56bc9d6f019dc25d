"""The facts about this machine that a report needs in order to be compared with another."""

import contextlib
import platform
from pathlib import Path
from typing import Any

import torch

from tegula import _native
from tegula.cli._devices import describe_gpu
from tegula.testing.inputs import CPU


def _cpu_name() -> str:
    with contextlib.suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.machine()


def describe_machine(device: torch.device = CPU) -> dict[str, Any]:
    """With the GPU that was used, if one was."""
    return {
        "cpu": _cpu_name(),
        "threads": torch.get_num_threads(),
        "instruction_set": _native.active_instruction_set(),
        "torch": str(torch.__version__),
        **({"gpu": describe_gpu(device)} if device.type == "cuda" else {}),
    }
