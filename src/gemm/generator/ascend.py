"""The search spaces of the Ascend chips. No kernel is emitted from them yet; they tell whose names a filter holds."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from instance import BYTES, KIB, Extent, Instance, Operand, Operands


@dataclass(frozen=True)
class AscendInstance(Instance):
    l0_depth: int
    swizzle: str

    def details(self) -> list[str]:
        return [str(self.block._replace(k=self.l0_depth)), f"swizzle{self.swizzle}"]


@dataclass(frozen=True)
class Space:
    """Each range includes its end."""

    family: str
    dtype: str
    layouts: tuple[str, str]
    m: tuple[int, int] = (128, 256)
    n: tuple[int, int] = (128, 256)
    k: tuple[int, int] = (128, 256)
    l0_depth: tuple[int, int] = (32, 64)
    step: int = 16
    l0a_buffers: int = 2
    swizzle: str = "3x0"

    def instances(self, l0c_bytes: int) -> Iterator[AscendInstance]:
        size = BYTES[self.dtype]
        c = Operand("fp16" if self.dtype == "int8" else self.dtype, "RowMajor")
        operands = Operands(Operand(self.dtype, self.layouts[0]), Operand(self.dtype, self.layouts[1]), c)
        ranges = (range(first, last + 1, self.step) for first, last in (self.m, self.n, self.k, self.l0_depth))
        for m, n, k, l0_depth in product(*ranges):
            # L1 and L0B are double buffers.
            fits_l1 = 2 * (m + n) * k * size <= 512 * KIB
            fits_l0 = max(self.l0a_buffers * m, 2 * n) * l0_depth * size <= 64 * KIB and m * n * 4 <= l0c_bytes
            if l0_depth <= k and fits_l1 and fits_l0:
                yield AscendInstance(self.family, operands, Extent(m, n, k), l0_depth, self.swizzle)


_ROWS = ("RowMajor", "RowMajor")
_A2_SPACES = [
    Space("basic_matmul", "fp16", _ROWS, m=(32, 128)),
    *(
        Space(family, "fp16", ("ColumnMajor", "RowMajor"), l0a_buffers=4, swizzle="3x1")
        for family in ("grouped_matmul_slice_m", "grouped_matmul")
    ),
    *(
        Space(f"optimized_matmul_{packing}", "fp16", _ROWS, m=(32, 256))
        for packing in ("without_padding", "padding_a_only", "padding_b_only", "padding_ab")
    ),
    Space(
        "quant_matmul",
        "int8",
        ("ColumnMajor", "ColumnMajor"),
        n=(128, 512),
        k=(128, 512),
        l0_depth=(32, 128),
        step=32,
        l0a_buffers=4,
        swizzle="3x1",
    ),
]
_A5_SPACES = [Space("ascend950_basic_matmul", "fp32", _ROWS, swizzle="3x1")]

# Each chip's spaces, and the size of its L0C.
CHIPS = {
    "ascend910b": (_A2_SPACES, 128 * KIB),
    "ascend910_93": (_A2_SPACES, 128 * KIB),
    "ascend950": (_A5_SPACES, 256 * KIB),
}


def instances(chip: str) -> list[AscendInstance]:
    spaces, l0c_bytes = CHIPS[chip]
    return [instance for space in spaces for instance in space.instances(l0c_bytes)]
