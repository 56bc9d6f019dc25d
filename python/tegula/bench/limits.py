"""What this machine can do at best, on PyTorch's current threads."""

from dataclasses import astuple, dataclass
from functools import partial

import torch

from tegula import _native
from tegula.bench.timing import time_in_turn

_FMA_ITERATIONS = 1 << 21
# More than a last-level cache holds.
UNCACHED_BYTES = 1 << 30


@dataclass(frozen=True)
class Limits:
    operations_per_second: float
    """fp32 multiply-adds in registers, each counted as two. On a GPU, a large bf16 product."""
    bytes_per_second: float
    """Reading main memory. On a GPU, the reads and writes of a copy."""

    def best_with(self, other: "Limits") -> "Limits":
        return Limits(*map(max, astuple(self), astuple(other)))


def measure_limits(seconds: float) -> Limits:
    multiply = partial(_native.run_fma_probe, _FMA_ITERATIONS)
    memory = torch.ones(UNCACHED_BYTES // 4, dtype=torch.float32)
    multiply_times, read_times = time_in_turn([multiply, partial(_native.run_read_probe, memory)], seconds)
    return Limits(multiply() / min(multiply_times), memory.nbytes / min(read_times))
