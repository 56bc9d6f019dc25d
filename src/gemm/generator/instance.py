"""What every target's instances have in common."""

from dataclasses import dataclass
from typing import NamedTuple

BYTES = {"fp32": 4, "bf16": 2, "fp16": 2, "int8": 1, "int32": 4}
KIB = 1024

NUMBERED_NAMES = {
    "basic_matmul": "00_basic_matmul",
    "grouped_matmul_slice_m": "02_grouped_matmul_slice_m",
    "optimized_matmul_without_padding": "06_optimized_matmul_without_padding",
    "optimized_matmul_padding_a_only": "06_optimized_matmul_padding_a_only",
    "optimized_matmul_padding_b_only": "06_optimized_matmul_padding_b_only",
    "optimized_matmul_padding_ab": "06_optimized_matmul_padding_ab",
    "grouped_matmul": "08_grouped_matmul",
    "quant_matmul": "12_quant_matmul",
    "ascend950_basic_matmul": "43_ascend950_basic_matmul",
}


class Operand(NamedTuple):
    dtype: str
    """`float` stands for any of the float types."""
    layout: str
    """RowMajor, ColumnMajor, Packed or AnyLayout."""

    def __str__(self) -> str:
        return f"{self.dtype}x{self.layout}"


class Operands(NamedTuple):
    a: Operand
    b: Operand
    c: Operand


class Extent(NamedTuple):
    m: int
    n: int
    k: int

    def __str__(self) -> str:
        return f"{self.m}x{self.n}x{self.k}"


@dataclass(frozen=True)
class Instance:
    family: str
    operands: Operands
    block: Extent
    """What the outer buffer holds: a CPU's second-level cache, or an NPU's L1."""

    def details(self) -> list[str]:
        """The rest of its name."""
        return []

    @property
    def name(self) -> str:
        return "_".join([self.family, *map(str, self.operands), str(self.block), *self.details()])
