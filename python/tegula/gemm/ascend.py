"""The Ascend instances of this build, and their trials on the simulator, which count bytes and measure no time."""

import json
import warnings
from typing import NamedTuple

from torch import Tensor

import tegula
from tegula import _native
from tegula.ascend import KernelError, KernelWarning, UnsupportedError
from tegula.ascend._library import options_for
from tegula.ascend._simulate import simulation
from tegula.ascend._target import Chip
from tegula.gemm.product import Operand
from tegula.gemm.workload import Workload


class AscendInstance(NamedTuple):
    name: str
    family: str
    numbered_family: str
    architecture: str
    slicing: str
    operands: tuple[Operand, ...]
    block: tuple[int, ...]
    l0_depth: int
    swizzle: tuple[int, ...]


class Trial(NamedTuple):
    instance: AscendInstance
    status: str
    """"correct", "incorrect" or "refused"."""
    reason: str = ""
    bytes_loaded: int = 0
    bytes_stored: int = 0


def instances(chip: Chip) -> list[AscendInstance]:
    entries = json.loads(_native.installed_file("kernels/gemm/instances/manifest.json").read_bytes())
    for entry in entries:
        entry["operands"] = tuple(Operand(*operand) for operand in entry["operands"])
        entry.update(block=tuple(entry["block"]), swizzle=tuple(entry["swizzle"]))
    return [AscendInstance(**entry) for entry in entries if entry["architecture"] == chip.architecture]


def _multiply(work: Workload) -> Tensor:
    if work.scales:
        return tegula.quant_matmul(work.a[0], work.b[0], *work.scales, out_dtype=work.c.dtype)
    if work.ends is None:
        return tegula.matmul(work.a, work.b, out_dtype=work.c.dtype)
    if work.c.dtype != work.a.dtype:
        raise UnsupportedError("a product in groups has the type of A")
    return tegula.grouped_matmul(work.a[0], work.b if work.product.slicing == "m" else work.b[0], work.ends)


def try_instance(instance: AscendInstance, work: Workload, chip: Chip) -> Trial:
    """A finding of the checker makes it incorrect, as a wrong result does."""
    try:
        with (
            warnings.catch_warnings(),
            _native.poisoned_memory(),
            simulation(chip, options_for(chip), instance.name) as reports,
        ):
            warnings.simplefilter("error", KernelWarning)
            work.c.copy_(_multiply(work))
    except UnsupportedError as refusal:
        return Trial(instance, "refused", str(refusal).split(": ", 1)[-1])
    except (KernelError, KernelWarning) as findings:
        return Trial(instance, "incorrect", str(findings))
    mistake = work.mistake()
    loaded, stored = sum(each.bytes_loaded for each in reports), sum(each.bytes_stored for each in reports)
    return Trial(instance, "incorrect" if mistake else "correct", mistake or "", loaded, stored)
